"""The backends by name."""

import importlib
from typing import cast

from pycudnn.backends.base import Backend

GPU_NAMES = ("graph", "kernels", "classic")  # in the order of the default guess
NAMES = (*GPU_NAMES, "cpu")


def names_for(kind: str) -> tuple[str, ...]:
    """Those that serve a kind of device."""
    return ("cpu",) if kind == "cpu" else GPU_NAMES


def backend(name: str) -> Backend:
    return cast(Backend, importlib.import_module(f"pycudnn.backends.{name}"))
