"""The shapes of register tiles and of boxes in scratch, and what they cost in cycles."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from pycudnn.arrays.dtypes import ITEMSIZE, accumulator
from pycudnn.arrays.layouts import Shape
from pycudnn.backends.cpu.geometry import Axis, ceil_div, round_up
from pycudnn.backends.cpu.machine import lanes, vector_unit

LINE = 64  # bytes
PANEL_BYTES = 28 << 10  # of vectors that a kernel can count on finding in the L1 cache
_CACHED_ELEMENTS = 1 << 21  # an operand with more comes from main memory
_MOST_ROWS = 8  # each takes an address register


class Tile(NamedTuple):
    """The sums that a contraction kernel keeps in registers."""

    dtype: str
    lanes: int
    rows: int
    vectors: int
    lanewise: bool

    @property
    def width(self) -> int:
        return self.lanes * self.vectors

    def narrowed(self, columns: int) -> "Tile":
        """The tile for what is left of `columns` after whole tiles."""
        vectors = ceil_div(columns % self.width or self.width, self.lanes)
        return _tile(self.dtype, vectors, self.lanewise)

    def term_cycles(self, height: int) -> float:
        """Two multiply-adds or loads start in a cycle, and each sum waits four for the last."""
        cells = height * self.vectors
        loads: float = (1.4 * cells if self.lanewise else height) + self.vectors + 1
        if self.vectors == 1:  # a load for every multiply-add never keeps that pace
            loads *= 1.15
        return max(cells / 2, loads / 2, 4)

    def cycles(self, rows: int, terms: float, calls: int = 1) -> float:
        total = 0.0
        for height, count in ((self.rows, rows // self.rows), (rows % self.rows, 1)):
            if cells := height * self.vectors:
                total += count * (terms * self.term_cycles(height) + calls * (2 + 1.25 * cells))
        return total + 30 * calls


def _tile(dtype: str, vectors: int, lanewise: bool) -> Tile:
    rows = min(_MOST_ROWS, vector_unit().registers * 3 // 4 // vectors)
    return Tile(accumulator(dtype), lanes(dtype), rows, vectors, lanewise)


def tile_for_columns(dtype: str, columns: int, lanewise: bool) -> Tile:
    """The tile for a given width, where rows are plenty."""
    needed, usual = ceil_div(columns, lanes(dtype)), vector_unit().registers // 8
    if needed % usual and needed % 3 == 0:
        return _tile(dtype, 3, lanewise)
    return _tile(dtype, min(needed, usual), lanewise)


def tiles_for(dtype: str, columns: int, lanewise: bool) -> list[Tile]:
    """The tiles worth weighing for a given width, the better of equals first.

    Lanewise tiles are best wide, so that each position's cache lines are visited once.
    """
    needed, options = ceil_div(columns, lanes(dtype)), (4,) if lanewise else (3, 4, 2)
    return [_tile(dtype, n, lanewise) for n in dict.fromkeys(min(n, needed) for n in options)]


def tile_for_rows(dtype: str, rows: int, columns: int) -> Tile:
    """The tile for a given height, which may be low."""
    options = (_tile(dtype, vectors, False) for vectors in (2, 3, 4, 1))
    return min(options, key=lambda tile: tile.cycles(rows, 100) * ceil_div(columns, tile.width))


def skip_of(axis: Axis) -> int:
    """Only every so-manyth position of the source is ever read."""
    return axis.step if axis.taps == 1 else math.gcd(axis.step, axis.spacing)


def extent_of(axis: Axis, size: int) -> int:
    """How many positions of the source, padding included, a tile of this size reads."""
    return ((size - 1) * axis.step + axis.shifts[1] - axis.shifts[0]) // skip_of(axis) + 1


def spread(nbytes: int) -> int:
    """A stride of an odd number of cache lines, whose multiples use every set of the cache."""
    return nbytes if nbytes <= 2 * LINE else (ceil_div(nbytes, LINE) | 1) * LINE


class Box(NamedTuple):
    """The window of the source that a tile reads, as it lies in scratch."""

    shape: Shape  # channels and the three axes
    strides: Shape
    nbytes: int


def box_of(
    axes: Sequence[Axis], tile: Shape, channels: int, interleaved: bool, dtype: str, slack: int
) -> Box:
    """`slack` bytes past its end may be read by idle lanes."""
    d, h, w = (extent_of(axis, size) for axis, size in zip(axes, tile, strict=True))
    unit = ITEMSIZE[accumulator(dtype)]
    pixel = spread(channels * unit) if interleaved else unit
    channel = unit if interleaved else spread(d * h * w * unit)
    nbytes = d * h * w * pixel if interleaved else channels * channel
    strides = channel, h * w * pixel, w * pixel, pixel
    return Box((channels, d, h, w), strides, round_up(nbytes + slack, LINE))


def copy_cycles(shape: Shape, whole: Shape, last: bool, turned: bool, gaps: bool = False) -> float:
    """Between scratch and a box of an operand, which is channels-`last` or not.

    `turned` says that scratch has the other layout, and `gaps` that positions are skipped.
    """
    order = (0, 3, 2, 1) if last else (3, 2, 1)
    size, run = math.prod(shape), 1
    for axis in order:
        run *= shape[axis]
        if shape[axis] < whole[axis]:
            break
    if gaps and not last:  # moved one by one
        each = 5 if turned else 3.5
    else:
        each = 1 if not turned else 3.5 if shape[0] < 4 else 1.25
    # Each row starts the kernel's loop again, and each run starts with a miss in the cache.
    each += 2.5 / max(shape[0] if last else shape[3], 4) + 16 / max(run, 16) + 1 / run
    if math.prod(whole) > _CACHED_ELEMENTS:
        each += 4 / math.sqrt(max(run, 8))
    return size * each + 100
