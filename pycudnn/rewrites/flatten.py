"""The same memory as a problem with fewer spatial axes."""

import math
from dataclasses import replace
from typing import NamedTuple

from pycudnn.arrays.layouts import CHANNELS_LAST
from pycudnn.errors import NoAlgorithmError
from pycudnn.problems import Problem
from pycudnn.rewrites.stage import Stage, convolution, in_place


class _Axis(NamedTuple):
    size: int
    kernel: int = 1
    stride: int = 1
    padding: tuple[int, int] = (0, 0)
    dilation: int = 1

    @property
    def idle(self) -> bool:
        """Whether each output reads just the input at its own position."""
        return (self.kernel, self.stride, self.padding) == (1, 1, (0, 0))


def flat(problem: Problem) -> Stage:
    """Join the axes that the kernel does not span, with each other or with the batch."""
    outer = convolution(problem)
    columns = outer.input_shape[2:], outer.kernel_size, outer.stride, outer.padding, outer.dilation
    batch = outer.input_shape[0]
    axes: list[_Axis] = []
    for axis in map(_Axis._make, zip(*columns, strict=True)):
        if axis.idle and axes and axes[-1].idle:
            axes[-1] = _Axis(axes[-1].size * axis.size)
        else:
            axes.append(axis)
    if outer.layout == CHANNELS_LAST and axes[0].idle and len(axes) != 2:
        # Channels-last, nothing lies between the batch and the first spatial axis.
        batch *= axes.pop(0).size
    axes = [axis for axis in axes if not (axis.idle and axis.size == 1)] or [_Axis(1)]
    if len(axes) == outer.rank:
        raise NoAlgorithmError("the kernel leaves no axes that lie together in memory")
    sizes, kernel, stride, padding, dilation = zip(*axes, strict=True)
    inner = replace(
        outer.plain(),
        input_shape=(batch, outer.input_shape[1], *sizes),
        weight_shape=(*outer.weight_shape[:2], *kernel),
        stride=stride,
        padding=padding,
        dilation=dilation,
    )
    assert math.prod(inner.output_shape) == math.prod(outer.output_shape)
    return replace(in_place(outer, outer), inner=inner)
