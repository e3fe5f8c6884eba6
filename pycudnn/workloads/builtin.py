"""The workloads that ship with pycudnn: layers of published networks."""

import csv
from functools import cache
from importlib import resources

from pycudnn.errors import ArgumentError
from pycudnn.problems import ConvProblem
from pycudnn.workloads.workload import Layer, Workload


@cache
def _layers() -> tuple[Layer, ...]:
    text = (resources.files("pycudnn.workloads") / "layers.csv").read_text(encoding="utf-8")
    return tuple(_layer(row) for row in csv.DictReader(text.splitlines()))


def _layer(row: dict[str, str]) -> Layer:
    def axes(prefix: str) -> list[int]:
        return [int(row[prefix + axis]) for axis in "dhw"]

    channels, groups = int(row["c"]), int(row["groups"])
    problem = ConvProblem(
        input_shape=(int(row["n"]), channels, *axes("")),
        weight_shape=(int(row["k"]), channels // groups, *axes("k")),
        stride=axes("stride_"),
        padding=axes("pad_"),
        groups=groups,
    )
    return Layer(row["network"], row["layer"], problem)


def builtin_names() -> list[str]:
    """One name for each network, and "all"."""
    return [*dict.fromkeys(layer.network.lower() for layer in _layers()), "all"]


def builtin(name: str) -> Workload:
    layers = tuple(layer for layer in _layers() if name.lower() in ("all", layer.network.lower()))
    if not layers:
        raise ArgumentError(f"no workload is called {name!r}; use {', '.join(builtin_names())}")
    return Workload(layers)
