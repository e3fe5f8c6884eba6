"""The algorithms of cuDNN's classic calls. They need a real GPU, even to be listed.

A name is `classic:` and cuDNN's own, then `.tensor_op` or `.tf32` where the algorithm may use
tensor cores, then `.half` where it accumulates in float16.
"""

from collections.abc import Iterator
from typing import Any

from pycudnn.backends.base import Candidate
from pycudnn.backends.classic import bias, convolution, pooling
from pycudnn.backends.cudnn_common import evenly_padded
from pycudnn.errors import CudnnError, NoAlgorithmError
from pycudnn.problems import BiasProblem, ConvProblem, Limits, PoolProblem, Problem
from pycudnn.problems.arguments import LARGEST


def candidates(problem: Problem, device: Any, limits: Limits) -> Iterator[Candidate]:
    """cuDNN's ranking: measured if `limits.measuring`, and otherwise from its heuristics."""
    if _obstacle(problem, device):
        return
    if isinstance(problem, ConvProblem):
        yield from convolution.candidates(problem, device, limits)
    elif isinstance(problem, PoolProblem) and not limits.half_math:
        yield pooling.candidate(problem, device)
    elif isinstance(problem, BiasProblem) and not limits.half_math:
        yield bias.candidate(problem, device)


def resolve(problem: Problem, device: Any, limits: Limits, algorithm: str) -> Candidate:
    """The candidate of that name.

    cuDNN's bare name, or `classic:` and its integer, get the math type that `limits` allow.
    """
    if obstacle := _obstacle(problem, device):
        raise NoAlgorithmError(f"{algorithm} cannot run: {obstacle}")
    if isinstance(problem, ConvProblem):
        try:
            return convolution.resolve(problem, device, limits, algorithm)
        except CudnnError as error:
            raise NoAlgorithmError(f"{algorithm} cannot run this problem: {error}") from error
    if isinstance(problem, BiasProblem) and algorithm == bias.NAME:
        return bias.candidate(problem, device)
    if isinstance(problem, PoolProblem):
        found = pooling.candidate(problem, device)
        if algorithm == found.algorithm:
            return found
    raise NoAlgorithmError(f"{algorithm!r} does not name a classic algorithm for this problem")


def _obstacle(problem: Problem, device: Any) -> str | None:
    """Why no classic call can take the problem."""
    if device.kind != "cuda":
        return f"the classic calls need a GPU, which {device.name} is not"
    if any(spec.size > LARGEST for spec in (*problem.operands.values(), *problem.results)):
        return "the classic calls stop at 2**31 - 1 elements"
    if isinstance(problem, ConvProblem) and any(a != b for a, b in evenly_padded(problem).padding):
        return "the classic calls pad both sides of an axis alike"
    return pooling.obstacle(problem) if isinstance(problem, PoolProblem) else None
