"""Making arrays, and borrowing streams and scratch, the way each array library does."""

import math
import sys
from typing import Any

import numpy as np

from pycudnn.arrays.dtypes import ITEMSIZE, numpy_dtype
from pycudnn.arrays.layouts import Shape
from pycudnn.arrays.view import HOST, View
from pycudnn.errors import OutOfMemoryError
from pycudnn.runtime import driver
from pycudnn.runtime.cpu import CPU, prefer_huge_pages
from pycudnn.runtime.device import Device
from pycudnn.runtime.streams import DEFAULT, stream_handle


class Library:
    """One whose results are NumPy arrays on the host and `DeviceArray`s on a GPU."""

    # Whether it has a current stream and a GPU allocator that is ordered on it.
    manages_gpu = False

    def stream(self, ordinal: int) -> int:
        return DEFAULT

    def empty(self, shape: Shape, strides: Shape, dtype: str, ordinal: int) -> tuple[Any, int]:
        """A gapless array with these strides in bytes, and its address."""
        buffer = CPU.allocate(math.prod(shape) * ITEMSIZE[dtype])
        return np.ndarray(shape, numpy_dtype(dtype), buffer.owner, 0, strides), buffer.ptr

    def vouches_for(self, view: View) -> bool:
        """Whether a view of one of its arrays on a GPU is known to lie within that memory."""
        return self.manages_gpu

    def adopt(self, array: Any) -> Any:
        """A finished result as the library's own kind of array."""
        return array


class _Torch(Library):
    manages_gpu = True

    def stream(self, ordinal: int) -> int:
        # `torch.cuda.current_stream` builds an object and costs more than the rest of a call.
        return stream_handle(sys.modules["torch"]._C._cuda_getCurrentRawStream(ordinal))

    def empty(self, shape: Shape, strides: Shape, dtype: str, ordinal: int) -> tuple[Any, int]:
        torch, unit = sys.modules["torch"], ITEMSIZE[dtype]
        steps = [stride // unit for stride in strides]
        place = "cpu" if ordinal == HOST else torch.device("cuda", ordinal)
        try:
            tensor = torch.empty_strided(shape, steps, dtype=getattr(torch, dtype), device=place)
        except RuntimeError as error:
            raise OutOfMemoryError(f"cannot allocate an array of shape {shape}: {error}") from error
        ptr = tensor.data_ptr()
        if ordinal == HOST:
            prefer_huge_pages(ptr, tensor.nbytes)
        return tensor, ptr


class _Cupy(Library):
    manages_gpu = True

    def stream(self, ordinal: int) -> int:
        return stream_handle(sys.modules["cupy"].cuda.get_current_stream(ordinal).ptr)

    def vouches_for(self, view: View) -> bool:
        if view.dtype not in ITEMSIZE:
            return True  # it is refused by name later
        memory, (low, high) = view.owner.data.mem, view.span()  # CuPy accepts any strides
        return bool(memory.ptr <= low and high <= memory.ptr + memory.size)

    def empty(self, shape: Shape, strides: Shape, dtype: str, ordinal: int) -> tuple[Any, int]:
        cupy = sys.modules["cupy"]
        try:  # CuPy allocates on the current device, which the caller has set
            memory = cupy.cuda.alloc(math.prod(shape) * ITEMSIZE[dtype])
        except MemoryError as error:
            raise OutOfMemoryError(f"cannot allocate an array of shape {shape}: {error}") from error
        return cupy.ndarray(shape, numpy_dtype(dtype), memory, strides), memory.ptr


class _Jax(Library):
    def adopt(self, array: Any) -> Any:
        jax = sys.modules["jax"]
        if isinstance(array, np.ndarray):
            return jax.device_put(array, jax.devices("cpu")[0], may_alias=True)
        # JAX lets go of an array once its last use is queued, on a stream that it does not name.
        array._pycudnn_view.owner.unordered = True
        return jax.numpy.from_dlpack(array)


PLAIN = Library()
BY_NAME = {"torch": _Torch(), "cupy": _Cupy(), "jax": _Jax()}


def any_capturing(gpu: Device, stream: int) -> bool:
    """Whether a graph is being captured on `stream` or on a loaded library's current one."""
    streams = [stream]
    if "torch" in sys.modules and sys.modules["torch"].cuda.is_initialized():
        streams.append(BY_NAME["torch"].stream(gpu.ordinal))
    if "cupy" in sys.modules:
        streams.append(BY_NAME["cupy"].stream(gpu.ordinal))
    with gpu.current():
        return any(map(driver.is_capturing, streams))
