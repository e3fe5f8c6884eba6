"""Bias, ReLU, alpha and beta as a second step, for algorithms that lack them."""

from collections.abc import Sequence
from dataclasses import replace

from pycudnn.arrays.view import View
from pycudnn.backends.base import Candidate, Run
from pycudnn.problems import ConvProblem
from pycudnn.runtime.device import Device, Epilogue, aligned


def epilogue_of(problem: ConvProblem) -> Epilogue:
    """What follows the bare convolution."""
    return Epilogue(scaled=problem.scaled, bias=problem.bias, relu=problem.activation == "relu")


def with_epilogue(problem: ConvProblem, device: Device, plain: Candidate) -> Candidate:
    """Extend a candidate for `problem.plain()` to `problem`, under the same name."""
    epilogue = epilogue_of(problem)
    if epilogue == Epilogue():
        return plain
    result = problem.results[0]
    # beta needs the old result intact, so a scaled convolution goes to scratch first.
    staging = aligned(result.nbytes) if problem.scaled else 0

    def build() -> Run:
        convolve = plain.build()
        finish = device.copier(View.packed(result), View.packed(result), epilogue)

        def run(
            pointers: Sequence[int], workspace: int, stream: int, alpha: float, beta: float
        ) -> None:
            bare = workspace if staging else pointers[-1]
            convolve((pointers[0], pointers[1], bare), workspace + staging, stream, 1.0, 0.0)
            finish(bare, pointers[-1], stream, pointers[2] if epilogue.bias else 0, alpha, beta)

        return run

    return replace(plain, workspace_bytes=staging + plain.workspace_bytes, build=build)
