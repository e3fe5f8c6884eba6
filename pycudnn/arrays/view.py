"""A strided array at an address, on the host or on a GPU."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from types import SimpleNamespace
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from pycudnn.arrays.dtypes import ITEMSIZE, numpy_dtype
from pycudnn.arrays.layouts import Shape, TensorSpec, same_strides

HOST = -1
SOME_GPU = -2  # the CUDA array interface does not say which


@dataclass(slots=True)
class View:
    """Strides are in bytes. A view at address 0 serves as a pattern of offsets."""

    ptr: int
    shape: Shape
    strides: Shape
    dtype: str
    device: int = HOST  # or a GPU's ordinal
    readonly: bool = False
    swapped: bool = False  # in the other byte order
    stream: int | None = None  # where its producer may still be working on it
    owner: Any = None  # keeps the memory alive

    @classmethod
    def packed(cls, spec: TensorSpec, ptr: int = 0, device: int = HOST) -> Self:
        return cls(ptr, spec.shape, spec.byte_strides, spec.dtype, device)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def regular(self) -> bool:
        """Whether each element can be loaded as it lies."""
        unit = ITEMSIZE[self.dtype]
        return not (self.swapped or self.ptr % unit or any(s % unit for s in self.strides))

    def is_packed(self, spec: TensorSpec) -> bool:
        """Whether this view, of the shape of `spec`, lies in memory as `spec` says."""
        wanted = spec.byte_strides
        return not self.swapped and (
            self.strides == wanted or same_strides(self.shape, self.strides, wanted)
        )

    def span(self) -> tuple[int, int]:
        """The lowest address that it covers, and the one past the highest."""
        if 0 in self.shape:
            return self.ptr, self.ptr
        back, forth = _reach(self.shape, self.strides)
        return self.ptr + back, self.ptr + forth + ITEMSIZE[self.dtype]

    def box(self, starts: Sequence[int], sizes: Sequence[int], steps: Sequence[int] = ()) -> Self:
        """`sizes` elements on each axis, from `starts` on and `steps` apart."""
        offset = sum(start * stride for start, stride in zip(starts, self.strides, strict=True))
        strides = self.strides
        if steps:
            strides = tuple(step * stride for step, stride in zip(steps, strides, strict=True))
        return replace(self, ptr=self.ptr + offset, shape=tuple(sizes), strides=strides)

    def channels(self, start: int, count: int) -> Self:
        """A run of the channels."""
        shape = (self.shape[0], count, *self.shape[2:])
        return replace(self, ptr=self.ptr + start * self.strides[1], shape=shape)

    def batched(self) -> Self:
        """The same with a leading axis of length one."""
        return replace(self, shape=(1, *self.shape), strides=(0, *self.strides))

    def as_bytes(self) -> Self:
        """The same with a last axis over each element's bytes, in native order."""
        unit = ITEMSIZE[self.dtype]
        return replace(
            self,
            ptr=self.ptr + (unit - 1 if self.swapped else 0),
            shape=(*self.shape, unit),
            strides=(*self.strides, -1 if self.swapped else 1),
            dtype="uint8",
            swapped=False,
        )

    def numpy(self, offset: int = 0) -> NDArray[Any]:
        """A NumPy array over the host memory `offset` bytes further on."""
        dtype = numpy_dtype(self.dtype)
        if 0 in self.shape:
            return np.empty(self.shape, dtype)
        interface = {
            "version": 3,
            "data": (self.ptr + offset, False),
            "shape": self.shape,
            "strides": self.strides,
            "typestr": f"u{dtype.itemsize}",
        }
        raw = np.asarray(SimpleNamespace(__array_interface__=interface, owner=self.owner))
        return raw.view(dtype.newbyteorder() if self.swapped else dtype)


@lru_cache(maxsize=1024)
def _reach(shape: Shape, strides: Shape) -> tuple[int, int]:
    """The offsets of the lowest and the highest element."""
    ends = [(size - 1) * stride for size, stride in zip(shape, strides, strict=True)]
    return sum(end for end in ends if end < 0), sum(end for end in ends if end > 0)


def host_array(ptr: int, spec: TensorSpec) -> NDArray[Any]:
    """A NumPy array, indexed N, C, spatial, over packed host memory that the caller keeps alive."""
    return View.packed(spec, ptr).numpy()


def overlaps(view: View, *others: View) -> bool:
    """Whether a view shares a byte with any other on its device. Interleaved views do not."""
    low, high = view.span()
    for other in others:
        other_low, other_high = other.span()
        if low < other_high and other_low < high:
            try:  # NumPy only does arithmetic on the addresses, so they may be a GPU's
                if np.shares_memory(view.numpy(), other.numpy(), max_work=100_000):  # type: ignore[arg-type]
                    return True
            except np.exceptions.TooHardError:
                return True
    return False


def repeats_elements(view: View) -> bool:
    """Whether two indices of a view may name the same bytes, as in a broadcast."""
    reach = ITEMSIZE[view.dtype]
    for stride, size in sorted(zip(map(abs, view.strides), view.shape, strict=True)):
        if size > 1:
            if stride < reach:
                return view.size > 0
            reach += (size - 1) * stride
    return False
