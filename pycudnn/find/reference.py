"""float64 values of a result at sampled positions, worked out without any backend."""

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import singledispatch

import numpy as np
from numpy.typing import NDArray

from pycudnn.arrays.layouts import Shape
from pycudnn.arrays.view import View
from pycudnn.problems import BiasProblem, ConvProblem, Problem
from pycudnn.runtime.device import Device

_SAMPLES = 96
_FEWEST_SAMPLES = 12
_PRODUCTS = 1 << 25  # for all the samples together


@dataclass(frozen=True)
class Expected:
    """One result's values, before bias, scaling and activation."""

    positions: NDArray[np.int64]  # (samples, axes)
    values: NDArray[np.float64]
    sizes: NDArray[np.float64]  # the root of the sum of each value's squared terms; 0 if exact


def sum_length(problem: Problem) -> int:
    """About how many terms make one element of the result."""
    if isinstance(problem, ConvProblem):
        return max(1, problem.flops // (2 * problem.results[0].size))
    return max(1, problem.flops // problem.results[0].size)


def sample_positions(shape: Shape, length: int = 1) -> NDArray[np.int64]:
    """The first and last elements, corners, edges and random ones; fewer where sums are long."""
    count = max(_FEWEST_SAMPLES, min(_SAMPLES, _PRODUCTS // length))
    size, last = math.prod(shape), np.array(shape) - 1
    random = np.random.default_rng(0)
    anywhere = random.integers(0, shape, (count, len(shape)))
    corners = random.permutation([*itertools.product((0, 1), repeat=len(shape))]) * last
    edges = np.where(random.random(anywhere.shape) < 0.5, anywhere, last * (anywhere % 2))
    ends = np.transpose(np.unravel_index([0, max(0, size - 2), size - 1], shape))
    chosen = np.concatenate([ends, corners[: count // 3], edges[: count // 4], anywhere])
    return np.unique(chosen[:count].astype(np.int64), axis=0)


@singledispatch
def expected(
    problem: Problem, operands: Sequence[View], device: Device, stream: int
) -> list[Expected]:
    """What each result must hold, given the operands that lie on the device."""
    raise TypeError(f"{type(problem).__name__} has no reference")


def _from_dots(positions: NDArray[np.int64], sums: NDArray[np.float64]) -> list[Expected]:
    return [Expected(positions, sums[:, 0], np.sqrt(sums[:, 1]))]


@expected.register
def _bias(
    problem: BiasProblem, operands: Sequence[View], device: Device, stream: int
) -> list[Expected]:
    positions = sample_positions(problem.result_shape, sum_length(problem))
    planes = [operands[0].channels(int(channel), 1) for (channel,) in positions]
    one = device.allocate(8, stream)
    ones = View(one.ptr, planes[0].shape, (0,) * len(planes[0].shape), problem.dtype)
    device.upload(np.ones(1, ones.numpy().dtype), one.ptr, stream)
    return _from_dots(positions, device.dots([(plane, ones) for plane in planes], stream))


@expected.register
def _conv(
    problem: ConvProblem, operands: Sequence[View], device: Device, stream: int
) -> list[Expected]:
    positions = sample_positions(problem.result_shape, sum_length(problem))
    pairs = [_terms(problem, operands, position) for position in positions.tolist()]
    return _from_dots(positions, device.dots(pairs, stream))


def _terms(
    problem: ConvProblem, operands: Sequence[View], position: list[int]
) -> tuple[View, View]:
    """The boxes of the two operands whose dot product is the result's element at `position`."""
    first, second = position[:2]
    channels, filters = problem.weight_shape[1], problem.weight_shape[0] // problem.groups
    # For each operand and axis, the range of indices; the two boxes pair up axis by axis.
    if problem.direction == "forward":
        start = second // filters * channels
        ranges = {
            "x": [_at(first), range(start, start + channels)],
            "w": [_at(second), range(channels)],
        }
    elif problem.direction == "backward_data":
        group = range(second // channels * filters, (second // channels + 1) * filters)
        ranges = {"y": [_at(first), group], "w": [group, _at(second % channels)]}
    else:
        batch = range(problem.input_shape[0])
        ranges = {"x": [batch, _at(first // filters * channels + second)], "y": [batch, _at(first)]}
    for axis, index in enumerate(position[2:]):
        met = _meetings(problem, axis, index)
        for role, found in ranges.items():
            found.append(met[role])
    boxes = []
    for view, role in zip(operands[:2], problem.roles, strict=False):
        starts, sizes, steps = zip(*((r.start, len(r), r.step) for r in ranges[role]), strict=True)
        box = view.box(starts, sizes, steps)
        keep = [k for k, size in enumerate(sizes) if size != 1] or [0]
        box.shape, box.strides = (tuple(each[k] for k in keep) for each in (box.shape, box.strides))
        boxes.append(box)
    return boxes[0], boxes[1]


def _at(index: int) -> range:
    return range(index, index + 1)


def _meetings(problem: ConvProblem, axis: int, index: int) -> dict[str, range]:
    """On one axis, the input cells, taps and outputs that meet, when the result's is `index`."""
    size, outputs = problem.input_shape[axis + 2], problem.output_shape[axis + 2]
    stride, dilation = problem.stride[axis], problem.dilation[axis]
    taps, before = problem.kernel_size[axis], problem.padding[axis][0]
    flipped = problem.mode == "convolution"
    if problem.direction == "backward_filter":
        y = np.arange(outputs)
        w = np.full_like(y, index)
    else:
        w = np.arange(taps)
        y = np.full_like(w, index)
    offset = (taps - 1 - w if flipped else w) * dilation - before
    if problem.direction == "backward_data":
        y = (index - offset) // stride
    x = y * stride + offset
    real = (x >= 0) & (x < size) & (y >= 0) & (y < outputs)
    if problem.direction == "backward_data":
        real &= x == index
    met = {}
    for role, indices in zip("xwy", (x[real], w[real], y[real]), strict=True):
        start = int(indices[0]) if len(indices) else 0
        step = int(indices[1]) - start if len(indices) > 1 else 0
        met[role] = range(start, start + (step or 1) * len(indices), step or 1)
    return met
