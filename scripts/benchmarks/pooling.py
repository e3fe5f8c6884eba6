"""Each pass of each pooling layer, beside PyTorch in the same layout.

PyTorch's max pooling always writes indices, and its backward pass reads them. So the forward rows
are inference, where pycudnn writes none, and the backward rows give both sides the indices.
"""

from argparse import Namespace
from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import torch

from benchmarks._harness import Case, Row
from benchmarks._layers import layers
from benchmarks._pytorch import configure, normal, versus
from pycudnn import ArgumentError
from pycudnn.problems import PoolProblem


def cases(options: Namespace) -> Iterator[Case]:
    configure(options)
    for name, group, problem in layers(options, PoolProblem):
        yield Case(name, group, partial(measure, problem, options))


def measure(problem: PoolProblem, options: Namespace) -> Row:
    if problem.rank == 1 or any(before != after for before, after in problem.padding):
        raise ArgumentError("PyTorch has no kernel of its own for one axis or uneven padding")
    is_max, backward = problem.kind == "max", problem.direction == "backward"
    problem = replace(problem, scaled=False, return_indices=is_max and backward)
    window = [problem.kernel_size, problem.stride, [before for before, _ in problem.padding]]
    if is_max:
        name = f"max_pool{problem.rank}d_with_indices"
        window += [problem.dilation, problem.ceil_mode]
    else:
        name = f"avg_pool{problem.rank}d"
        window += [problem.ceil_mode, problem.count_include_pad, problem.divisor_override]

    x = normal(problem.tensors["x"], options.device)
    forward = partial(getattr(torch.ops.aten, name).default, x, *window)
    if not backward:
        return versus(problem, [x], (lambda: forward()[0]) if is_max else forward, options)
    gradient = normal(problem.tensors["y"], options.device)
    theirs = partial(getattr(torch.ops.aten, f"{name}_backward").default, gradient, x, *window)
    if not is_max:
        return versus(problem, [gradient], theirs, options)
    indices = torch.empty_like(gradient, dtype=torch.int64).copy_(forward()[1])
    return versus(problem, [gradient, x, indices], partial(theirs, indices), options)
