"""Our own CUDA kernels, compiled by NVRTC. Their names start with `kernels:`."""

from collections.abc import Iterator
from typing import Any

from pycudnn.backends.base import Candidate
from pycudnn.backends.kernels import depthwise, pool
from pycudnn.errors import NoAlgorithmError
from pycudnn.problems import ConvProblem, Limits, PoolProblem, Problem


def candidates(problem: Problem, device: Any, limits: Limits) -> Iterator[Candidate]:
    """See `Backend.candidates`. None of them sums in 16 bits."""
    if limits.half_math:
        return
    if isinstance(problem, PoolProblem):
        yield from pool.candidates(problem, device)
    elif isinstance(problem, ConvProblem):
        yield from depthwise.candidates(problem, device)


def resolve(problem: Problem, device: Any, limits: Limits, algorithm: str) -> Candidate:
    """See `Backend.resolve`."""
    for candidate in candidates(problem, device, limits):
        if candidate.algorithm == algorithm:
            return candidate
    raise NoAlgorithmError(f"there is no kernel {algorithm!r} for this problem")
