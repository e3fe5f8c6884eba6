"""Our own CUDA kernels, compiled by NVRTC. Their names start with `kernels:`."""

from collections.abc import Iterator
from typing import Any

from pycudnn.backends.base import Candidate
from pycudnn.errors import NoAlgorithmError
from pycudnn.problems import Limits, Problem


def candidates(problem: Problem, device: Any, limits: Limits) -> Iterator[Candidate]:
    """See `Backend.candidates`. None of them sums in 16 bits."""
    if limits.half_math:
        return
    yield from ()


def resolve(problem: Problem, device: Any, limits: Limits, algorithm: str) -> Candidate:
    """See `Backend.resolve`."""
    for candidate in candidates(problem, device, limits):
        if candidate.algorithm == algorithm:
            return candidate
    raise NoAlgorithmError(f"there is no kernel {algorithm!r} for this problem")
