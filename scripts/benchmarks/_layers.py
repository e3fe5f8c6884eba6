"""The problems that the options ask for."""

from argparse import Namespace
from collections.abc import Iterator
from typing import Any

from pycudnn import workloads


def layers(options: Namespace, kind: type) -> Iterator[tuple[str, str, Any]]:
    """The name, group and problem of each row. Layouts alternate, so a short run has them all."""
    workload = workloads.load(options.workload, batch=options.batch)
    by_layout = [
        workload.passes(
            directions=options.passes, dtype=options.dtype, layout=layout, batch=options.batch
        )
        for layout in options.layout
    ]
    for twins in zip(*by_layout, strict=True):
        for layer in twins:
            problem = layer.problem
            if isinstance(problem, kind):
                group = f"{problem.layout} {problem.direction}"
                yield f"{layer.network} {layer.name}", group, problem
