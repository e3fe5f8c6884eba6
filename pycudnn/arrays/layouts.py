"""Memory layouts. Shapes are always N, C, spatial; a layout orders those axes in memory."""

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache

from pycudnn.arrays.dtypes import ITEMSIZE

CHANNELS_FIRST = "channels_first"
CHANNELS_LAST = "channels_last"
LAYOUTS = (CHANNELS_FIRST, CHANNELS_LAST)

Shape = tuple[int, ...]


def axis_order(rank: int, layout: str) -> Shape:
    """The axes from the slowest in memory to the fastest."""
    if layout == CHANNELS_LAST and rank > 2:
        return (0, *range(2, rank), 1)
    return tuple(range(rank))


def packed_strides(shape: Sequence[int], layout: str = CHANNELS_FIRST, unit: int = 1) -> Shape:
    """The strides of a gapless array whose elements are `unit` apart."""
    strides = [0] * len(shape)
    for axis in reversed(axis_order(len(shape), layout)):
        strides[axis] = unit
        unit *= max(shape[axis], 1)
    return tuple(strides)


def same_strides(shape: Shape, first: Shape, second: Shape) -> bool:
    """Whether two sets of strides put every element in the same place."""
    return 0 in shape or all(
        size == 1 or a == b for size, a, b in zip(shape, first, second, strict=True)
    )


@lru_cache(maxsize=1024)
def layout_of(shape: Shape, strides: Shape) -> str | None:
    """The layout that strides suggest, or None where both would lay the array out alike."""
    if len(shape) < 3 or shape[1] == 1 or math.prod(shape[2:]) == 1:
        return None
    steps = [
        abs(strides[axis]) for axis in axis_order(len(shape), CHANNELS_LAST)[1:] if shape[axis] > 1
    ]
    ordered = steps[-1] > 0 and all(a >= b for a, b in itertools.pairwise(steps))
    return CHANNELS_LAST if ordered else CHANNELS_FIRST


@dataclass(frozen=True)
class TensorSpec:
    """A packed array that is not yet anywhere in memory."""

    shape: Shape
    dtype: str
    layout: str = CHANNELS_FIRST

    @cached_property
    def size(self) -> int:
        return math.prod(self.shape)

    @cached_property
    def nbytes(self) -> int:
        return self.size * ITEMSIZE[self.dtype]

    @cached_property
    def strides(self) -> Shape:
        """In elements."""
        return packed_strides(self.shape, self.layout)

    @cached_property
    def byte_strides(self) -> Shape:
        return packed_strides(self.shape, self.layout, ITEMSIZE[self.dtype])
