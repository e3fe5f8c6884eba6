"""cuDNN's C API under its own names: `cudnnXxx` calls, `CUDNN_XXX` constants, `cudnnXxx_t` types.

A call takes cuDNN's arguments in cuDNN's order and raises where C would return a failure. Pass
addresses as integers, results by `ctypes.byref`, and `int` arrays as lists, tuples or ctypes
arrays. The library is loaded by the first call.
"""

from collections.abc import Callable as _Callable
from typing import Any as _Any

from pycudnn.bindings import calls as _calls
from pycudnn.bindings.generated.constants import *  # noqa: F403
from pycudnn.bindings.generated.signatures import SIGNATURES as _SIGNATURES
from pycudnn.bindings.generated.types import *  # noqa: F403

globals().update({name: _calls.checked(name) for name in _SIGNATURES})


def __getattr__(name: str) -> _Callable[..., _Any]:
    # Reached only for unknown names; it also tells type checkers that the calls above exist.
    raise AttributeError(f"pycudnn.bindings does not declare {name!r}")
