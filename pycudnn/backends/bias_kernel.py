"""The gradient of a bias on a GPU, summed in a fixed order."""

import math
from collections.abc import Sequence

from pycudnn.arrays.dtypes import ITEMSIZE, accumulator
from pycudnn.backends.base import Candidate, Run
from pycudnn.problems import BiasProblem, Limits
from pycudnn.runtime import kernels
from pycudnn.runtime.device import Target, aligned

_THREADS = 256
_BLOCKS = 2048  # enough to fill any GPU
_PER_THREAD = 16  # at least; with fewer, adding up the parts costs more than they save


def candidates(
    problem: BiasProblem, device: Target, limits: Limits, backend: str
) -> list[Candidate]:
    """A sum in two steps where that is worth it, and one in a single step with no workspace."""
    if limits.half_math:
        return []
    shape = problem.input_shape
    channels = shape[1]
    # The array as (outer, channels, inner), whatever its layout.
    inner = 1 if problem.layout == "channels_last" else math.prod(shape[2:])
    count = math.prod(shape) // channels
    # A block takes `side` neighbouring channels, so that its loads are contiguous either way.
    side = min(channels, 32) if inner == 1 else 1
    groups = -(-channels // side)
    slices = max(1, min(_BLOCKS // groups, count * side // (_THREADS * _PER_THREAD)))
    sums = accumulator(problem.dtype)

    def step(source: str, target: str, count: int, inner: int, slices: int) -> kernels.Launch:
        return kernels.prepare(
            device,
            package="pycudnn.backends",
            file="channel_sums.cu",
            name="channel_sums",
            macros={"SOURCE": source, "TARGET": target},
            pointers=2,
            constants=[count, channels, side, *kernels.divisor(inner)],
            grid=[groups, slices],
        )

    def in_one_step() -> Run:
        launch = step(problem.dtype, problem.dtype, count, inner, 1)
        return lambda pointers, workspace, stream, alpha, beta: launch(
            stream, alpha, beta, *pointers
        )

    def in_two_steps() -> Run:
        first = step(problem.dtype, sums, count, inner, slices)
        second = step(sums, problem.dtype, slices, 1, 1)

        def run(
            pointers: Sequence[int], parts: int, stream: int, alpha: float, beta: float
        ) -> None:
            first(stream, 1.0, 0.0, pointers[0], parts)
            second(stream, alpha, beta, parts, pointers[1])

        return run

    ways = [
        ("sum_in_parts", aligned(slices * channels * ITEMSIZE[sums]), in_two_steps),
        ("sum", 0, in_one_step),
    ]
    return [
        Candidate(
            algorithm=f"{backend}:{name}",
            workspace_bytes=workspace,
            deterministic=True,
            tensor_cores=False,
            math=sums,
            build=build,
        )
        for name, workspace, build in ways[slices == 1 :]
    ]
