"""Each pass of each convolution layer, beside PyTorch in the same layout."""

import math
from argparse import Namespace
from collections.abc import Iterator
from functools import partial

import torch

from benchmarks._harness import Case, Row
from benchmarks._layers import layers
from benchmarks._pytorch import configure, normal, versus
from pycudnn import ArgumentError, ConvProblem


def cases(options: Namespace) -> Iterator[Case]:
    configure(options)
    for name, group, problem in layers(options, ConvProblem):
        yield Case(name, group, partial(measure, problem, options))


def measure(problem: ConvProblem, options: Namespace) -> Row:
    problem = problem.plain()
    if problem.mode == "convolution" or any(before != after for before, after in problem.padding):
        raise ArgumentError("PyTorch has no equal for uneven padding or a flipped kernel")
    deviations = {"x": 1, "y": 1, "w": math.prod(problem.weight_shape[1:]) ** -0.5}
    tensors = {
        role: normal(spec, options.device, deviations[role])
        for role, spec in problem.tensors.items()
    }
    x, w, y = (tensors[role] for role in "xwy")
    padding = [before for before, _ in problem.padding]
    geometry = problem.stride, padding, problem.dilation, False, [0] * problem.rank, problem.groups

    if problem.direction == "forward":
        theirs = partial(torch.convolution, x, w, None, *geometry)
    else:
        wanted = [problem.direction == "backward_data", problem.direction == "backward_filter"]
        backward, index = torch.ops.aten.convolution_backward.default, wanted.index(True)
        arguments = y, x, w, None, *geometry, [*wanted, False]

        def theirs() -> torch.Tensor:
            return backward(*arguments)[index]

    return versus(problem, [tensors[role] for role in problem.roles[:2]], theirs, options)
