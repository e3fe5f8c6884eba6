"""Checked calls: arguments are vetted on the way into C and the status on the way out."""

import ctypes
import operator
from collections.abc import Callable, Sequence
from typing import Any

from pycudnn.bindings import library
from pycudnn.bindings.generated.signatures import SIGNATURES
from pycudnn.errors import ArgumentError

# ctypes keeps the low bits of an integer that does not fit, and says nothing.
_RANGES: dict[Any, tuple[int, int]] = {
    ctypes.c_int: (-(2**31), 2**31 - 1),
    ctypes.c_int64: (-(2**63), 2**63 - 1),
    ctypes.c_size_t: (0, 2**64 - 1),
    ctypes.c_void_p: (0, 2**64 - 1),
}
_INT_POINTER = ctypes.POINTER(ctypes.c_int)
# The parameters that give the length of a call's `int` arrays.
_LENGTHS = ("nbDimsRequested", "arrayLengthRequested", "nbDims", "arrayLength")
# cuDNN answers most NULL arguments with a status, but these calls crash on them.
_NEVER_NULL = (
    "cudnnBackendCreateDescriptor",
    "cudnnGetConvolution2dForwardOutputDim",
    "cudnnGetFilterSizeInBytes",
    "cudnnGetPooling2dForwardOutputDim",
)


def integer(value: Any, kind: Any, name: str) -> int:
    """`value` as an integer that the C type `kind` can hold."""
    try:
        number = operator.index(value)
    except TypeError:
        raise ArgumentError(f"{name} must be an integer, not {value!r}") from None
    low, high = _RANGES[kind]
    if not low <= number <= high:
        raise ArgumentError(f"{name} must be from {low} to {high}, not {number}")
    return number


def array(values: Sequence[Any], kind: Any, name: str) -> "ctypes.Array[Any]":
    """A C array of `kind`, with integers range-checked."""
    if kind in _RANGES:
        values = [integer(value, kind, name) for value in values]
    result: ctypes.Array[Any] = (kind * len(values))(*values)
    return result


def _argument(value: Any, kind: Any, name: str) -> Any:
    value = getattr(value, "_as_parameter_", value)
    if kind is _INT_POINTER and isinstance(value, list | tuple):
        return array(value, ctypes.c_int, name)
    # A NumPy array has `__index__` too, but its one element is not an address.
    if kind in _RANGES and hasattr(value, "__index__") and not hasattr(value, "__len__"):
        return integer(value, kind, name)
    return value


def _vet(name: str, arguments: dict[str, Any]) -> None:
    """Refuse what cuDNN would follow into unmapped memory."""
    handle = arguments.get("handle", True)
    if name != "cudnnCreate" and not handle:
        raise ArgumentError(f"{name}: handle is NULL; create one with pycudnn.descriptors.Handle")
    if name in _NEVER_NULL:
        for key, kind in SIGNATURES[name][1].items():
            value = arguments[key]
            if value is None or (kind is ctypes.c_void_p and not value):
                raise ArgumentError(f"{name}: {key} is NULL")
    length = next((arguments[key] for key in _LENGTHS if key in arguments), None)
    if isinstance(length, int):
        for key, value in arguments.items():
            if key.endswith("A") and isinstance(value, ctypes.Array) and len(value) < length:
                raise ArgumentError(f"{name}: {key} needs {length} entries, not {len(value)}")


def checked(name: str) -> Callable[..., Any]:
    """The cuDNN function `name`, raising on failure. One that returns no status keeps its value."""
    result_type, parameters = SIGNATURES[name]
    labelled = [(key, kind, f"{name}: {key}") for key, kind in parameters.items()]
    signature = f"{name}({', '.join(parameters)})"

    def call(*values: Any) -> Any:
        if len(values) != len(labelled):
            raise ArgumentError(f"{signature} takes {len(labelled)} arguments, not {len(values)}")
        arguments = {
            key: _argument(value, kind, label)
            for value, (key, kind, label) in zip(values, labelled, strict=True)
        }
        _vet(name, arguments)
        try:
            result = library.unchecked(name)(*arguments.values())
        except ctypes.ArgumentError as error:
            raise ArgumentError(f"{signature}: {error}") from None
        if result_type is not ctypes.c_int:
            return result
        library.check(result, name)
        return None

    call.__name__ = call.__qualname__ = name
    call.__doc__ = signature
    return call
