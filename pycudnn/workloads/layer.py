"""One layer of a network, and the problems that its passes pose."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace
from typing import Any

from pycudnn.problems import BiasProblem, ConvProblem, PoolProblem, Problem

AnyProblem = ConvProblem | PoolProblem | BiasProblem

PASSES = ("forward", "backward_data", "backward_filter")
# What a source may leave to the options.
OPEN = frozenset({"direction", "dtype", "layout"})

# The pass that a direction belongs to, where the names differ.
_PASS = {"backward": "backward_data", "backward_bias": "backward_filter"}
# A transposed convolution computes its output as a data gradient, and the reverse.
_TRANSPOSED = dict(zip(PASSES, ("backward_data", "forward", "backward_filter"), strict=True))


@dataclass(frozen=True)
class Layer:
    """While "direction" is among its `open` fields it stands for all passes of the layer."""

    network: str
    name: str
    problem: AnyProblem
    calls: int = 1
    open: frozenset[str] = frozenset()

    @property
    def label(self) -> str:
        return f"{self.network} {self.name}".strip()

    def passes(self, wanted: Collection[str]) -> Iterator["Layer"]:
        """A layer for each wanted pass that this one has."""
        problem = self.problem
        if "direction" not in self.open or isinstance(problem, BiasProblem):
            if _PASS.get(problem.direction, problem.direction) in wanted:
                yield self
            return
        if isinstance(problem, PoolProblem):
            directions = {"forward": "forward", "backward_data": "backward"}
        elif problem.direction == "backward_data":
            directions = _TRANSPOSED
        else:
            directions = {name: name for name in PASSES}
        for name, direction in directions.items():
            if name not in wanted:
                continue
            changes: dict[str, Any] = {"direction": direction}
            if name != "forward" and isinstance(problem, ConvProblem):
                changes |= {"bias": False, "activation": None}
            yield replace(self, problem=replace(problem, **changes), open=self.open - {"direction"})


def kind_of(problem: Problem) -> str:
    """ "conv", "max", "avg" or "bias"."""
    if isinstance(problem, PoolProblem):
        return problem.kind
    return "conv" if isinstance(problem, ConvProblem) else "bias"


def geometry_of(problem: Problem) -> str:
    """The sizes in a few words, such as "8x64x56x56, 128 filters 3x3, stride 2x2"."""

    def sizes(values: tuple[int, ...]) -> str:
        return "x".join(map(str, values))

    assert isinstance(problem, AnyProblem)
    parts = [sizes(problem.input_shape)]
    if isinstance(problem, BiasProblem):
        return parts[0]
    if isinstance(problem, ConvProblem):
        parts.append(f"{problem.weight_shape[0]} filters {sizes(problem.kernel_size)}")
        parts += [f"{problem.groups} groups"] * (problem.groups > 1)
        parts += ["bias"] * problem.bias + ["relu"] * bool(problem.activation)
    else:
        parts.append(f"{problem.kind} of {sizes(problem.kernel_size)}")
    steps = {"stride": problem.stride, "dilation": problem.dilation}
    parts += [f"{name} {sizes(values)}" for name, values in steps.items() if max(values) > 1]
    if any(map(any, problem.padding)):
        pads = (str(a) if a == b else f"({a},{b})" for a, b in problem.padding)
        parts.append(f"padding {'x'.join(pads)}")
    return ", ".join(parts)
