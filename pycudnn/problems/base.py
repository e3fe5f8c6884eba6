"""What all problems share, and the limits that backends see in place of a policy."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, fields
from typing import Any

from pycudnn.arrays.layouts import TensorSpec
from pycudnn.errors import OutOfMemoryError


class Problem(ABC):
    """A computation on packed arrays. Subclasses are frozen dataclasses with `eq=False`."""

    dtype: str
    layout: str
    direction: str
    scaled: bool
    _hash: int
    _values: tuple[Any, ...]

    @property
    @abstractmethod
    def operands(self) -> dict[str, TensorSpec]:
        """The arrays that it reads, by name, in the order of the matching function."""

    @property
    @abstractmethod
    def results(self) -> tuple[TensorSpec, ...]:
        """The arrays that it writes. Only the first is scaled by alpha and beta."""

    @property
    @abstractmethod
    def flops(self) -> int:
        """The arithmetic operations of the plain method."""

    @property
    def result_shape(self) -> tuple[int, ...]:
        """The shape of what this direction writes."""
        return self.results[0].shape

    @property
    def empty(self) -> bool:
        """Whether the batch holds no samples."""
        return not next(iter(self.operands.values())).size

    def _settle(self, **normalised: Any) -> None:
        """End construction: store the normalised fields, and hash them once for all lookups."""
        vars(self).update(normalised)
        values = tuple(getattr(self, field.name) for field in fields(self))  # type: ignore[arg-type]
        vars(self).update(_values=values, _hash=hash(values))

    def _check_addressable(self) -> None:
        for spec in (*self.operands.values(), *self.results):
            if spec.nbytes >= 2**62:
                raise OutOfMemoryError(f"an array of shape {spec.shape} cannot be allocated")

    def __eq__(self, other: object) -> bool:
        return isinstance(other, type(self)) and self._values == other._values

    def __hash__(self) -> int:
        return self._hash

    def __getstate__(self) -> dict[str, Any]:
        return {field.name: getattr(self, field.name) for field in fields(self)}  # type: ignore[arg-type]

    def __setstate__(self, state: dict[str, Any]) -> None:
        self._settle(**state)  # strings hash differently in every process


@dataclass(frozen=True, kw_only=True)
class Limits:
    """What a candidate may do.

    A backend may use these to shape its candidates, but need not filter by them.
    """

    workspace: int  # bytes
    deterministic: bool = False
    allow_tf32: bool = False
    half_math: bool = False  # asks for candidates that accumulate in 16 bits, and only those
    measuring: bool = False  # the backend may run things to rank its candidates
