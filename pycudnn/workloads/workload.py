"""A named list of layers, and the problems that their passes pose."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from pycudnn.problems import ConvProblem
from pycudnn.problems.conv import DIRECTIONS


@dataclass(frozen=True)
class Layer:
    """One pass of one layer of a network."""

    network: str
    name: str
    problem: ConvProblem


@dataclass(frozen=True)
class Workload:
    """Layers as their forward problems."""

    layers: tuple[Layer, ...]

    def passes(
        self,
        *,
        directions: Sequence[str] = DIRECTIONS,
        dtype: str = "float32",
        layout: str = "channels_first",
        batch: int | None = None,
    ) -> Iterator[Layer]:
        """Every layer in each of `directions`, at its own batch size unless one is given."""
        for layer in self.layers:
            shape = layer.problem.input_shape
            shape = (batch or shape[0], *shape[1:])
            for direction in directions:
                problem = replace(
                    layer.problem,
                    input_shape=shape,
                    dtype=dtype,
                    layout=layout,
                    direction=direction,
                )
                yield replace(layer, problem=problem)
