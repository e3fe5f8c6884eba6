"""How a depthwise convolution is cut into the tiles that threads keep in registers."""

import math
from typing import NamedTuple

from pycudnn.arrays.dtypes import ITEMSIZE
from pycudnn.arrays.layouts import CHANNELS_FIRST
from pycudnn.problems import ConvProblem

_ACCESS_BYTES = 16
_TAP_REGISTERS = 64  # a kernel that needs more is taken one depth tap at a time
_PLANE_TAPS = 81  # at most, on the other axes together
_DEPTH_TAPS = 31
_STRIDES = 64  # their product, at most: a tile of the data gradient spans a stride on each axis
_PRODUCTS = 1800  # in a tile; compiling takes time in proportion
_DEEPEST = 16
_LARGEST = 2**30  # positions and tiles are counted in 32 bits


class Axis(NamedTuple):
    """One spatial axis. Tiles cover `tiled` positions, and read from `source` ones."""

    kernel: int = 1
    stride: int = 1
    dilation: int = 1
    padding: int = 0
    source: int = 1
    tiled: int = 1


class Tiling(NamedTuple):
    """A thread's tile: so many positions on each axis, of `pack` neighbouring channels."""

    sizes: tuple[int, int, int]
    pack: int
    rolled: bool
    registers: int  # for the tile and its taps

    @property
    def name(self) -> str:
        return "x".join(map(str, (*self.sizes, self.pack)))


class _Style(NamedTuple):
    """Upper bounds for a tile. Its depth is what the other axes leave of the registers."""

    registers: int
    height: int
    width: int
    one_access: bool = False  # no wider than that, which makes a warp's accesses contiguous


_FIRST = (_Style(32, 1, 4, one_access=True), _Style(32, 2, 4), _Style(32, 1, 8))
_LAST = (_Style(64, 2, 7), _Style(32, 2, 4), _Style(32, 1, 7))
_LAST_STRIDED = (_Style(32, 2, 4), _Style(32, 1, 4), _Style(16, 1, 4))  # their windows are larger


def axes_of(problem: ConvProblem) -> tuple[Axis, Axis, Axis]:
    """Depth, height and width. The outer axis of a 2D problem is the depth."""
    source, tiled = problem.input_shape[2:], problem.output_shape[2:]
    if problem.direction == "backward_data":
        source, tiled = tiled, source
    before = [pair[0] for pair in problem.padding]
    columns = problem.kernel_size, problem.stride, problem.dilation, before, source, tiled
    *outer, width = (Axis(*values) for values in zip(*columns, strict=True))
    depth, height, *_ = *outer, Axis(), Axis()
    return depth, height, width


def supported(problem: ConvProblem) -> bool:
    """Whether each channel has one filter of its own, of a size that the kernel takes."""
    depth, height, width = axes = axes_of(problem)
    padded = (n + sum(p) for n, p in zip(problem.input_shape[2:], problem.padding, strict=True))
    return (
        1 < problem.groups == problem.input_shape[1] == problem.weight_shape[0] < _LARGEST
        and depth.kernel <= _DEPTH_TAPS
        and height.kernel * width.kernel <= _PLANE_TAPS
        and math.prod(problem.stride) <= _STRIDES
        and max(padded) < _LARGEST
        and problem.input_shape[0] * math.prod(axis.tiled for axis in axes) < 2 * _LARGEST
    )


def run_length(problem: ConvProblem, *multiples: int) -> int:
    """The elements of the widest access that divides all of `multiples`."""
    return math.gcd(_ACCESS_BYTES // ITEMSIZE[problem.dtype], *multiples)


def tilings(problem: ConvProblem) -> list[Tiling]:
    """Up to three tilings that are worth timing."""
    strided = max(problem.stride) > 1 and problem.direction != "backward_data"
    styles = _FIRST if problem.layout == CHANNELS_FIRST else _LAST_STRIDED if strided else _LAST
    return list(dict.fromkeys(_tiling(problem, style) for style in styles))


def _tiling(problem: ConvProblem, style: _Style) -> Tiling:
    depth, height, width = axes_of(problem)
    words = 2 if problem.dtype == "float64" else 1  # registers to a sum
    taps = math.prod(problem.kernel_size)
    least_pack = 1 if problem.layout == CHANNELS_FIRST else 2
    rolled = taps * words * least_pack > _TAP_REGISTERS and depth.kernel > 1
    held = taps // depth.kernel if rolled else taps
    room = min(style.registers // words, _PRODUCTS // held)

    def take(axis: Axis, most: int, unit: int = 1) -> int:
        """The least size that covers an axis with as few tiles as `most` would."""
        nonlocal room
        if problem.direction == "backward_data":
            unit = unit if unit % axis.stride == 0 else axis.stride
        units = -(-axis.tiled // unit)
        count = -(-units // max(1, min(most, room) // unit))
        size = -(-units // count) * unit
        room //= size
        return size

    if problem.layout == CHANNELS_FIRST:
        pack, run = 1, run_length(problem, width.tiled, style.width)
        wide = take(width, run if style.one_access else style.width, run)
    else:
        pack = run_length(problem, problem.groups)
        while pack > 1 and pack * held * words > _TAP_REGISTERS:
            pack //= 2
        room //= pack
        wide = take(width, style.width if width.kernel > 1 or depth.kernel == 1 else 1)
    if rolled or depth.kernel == 1 < height.kernel:  # only rows share what a thread reads
        high = take(height, _DEEPEST)
    else:
        high = take(height, style.height if height.kernel > 1 else 1)
    deep = 1 if rolled else take(depth, _DEEPEST)
    return Tiling((deep, high, wide), pack, rolled, (deep * high * wide + held) * pack * words)
