"""What every layer has: buffers, parameters, a policy and a saved form."""

import copy
import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any, ClassVar, Self

from pycudnn.arrays.reading import describe
from pycudnn.arrays.view import HOST
from pycudnn.errors import ArgumentError
from pycudnn.find import Policy
from pycudnn.nn import saving
from pycudnn.nn.buffers import copied, in_numpy
from pycudnn.ops.arrays import assign, to_device, zero
from pycudnn.problems.arguments import integer

_ARRAYS = ("weight", "bias", "gradWeight", "gradBias")


class Module(ABC):
    """A layer. Without weights, the methods for parameters do nothing, as in Torch7.

    `output` and `gradInput` are None until a call fills them; the next call reuses them.
    """

    # The settings that are integers, each with its least value.
    _SIZES: ClassVar[dict[str, int]]
    # What `clearState` drops and saving leaves out.
    _TRANSIENT: ClassVar[tuple[str, ...]] = ("output", "gradInput")

    output: Any
    gradInput: Any

    def __init__(self) -> None:
        self.policy = Policy()
        self._check_settings()
        self.clearState()

    @abstractmethod
    def updateOutput(self, input: Any) -> Any:
        """Compute `output` and return it."""

    @abstractmethod
    def updateGradInput(self, input: Any, gradOutput: Any) -> Any:
        """Compute `gradInput` and return it."""

    def accGradParameters(self, input: Any, gradOutput: Any, scale: float = 1) -> None:
        """Add `scale` times the parameters' gradients to `gradWeight` and `gradBias`."""
        return

    def forward(self, input: Any) -> Any:
        """The same as `updateOutput`."""
        return self.updateOutput(input)

    def backward(self, input: Any, gradOutput: Any, scale: float = 1) -> Any:
        """`updateGradInput`, then `accGradParameters`. Returns `gradInput`."""
        scale = finite(scale, "scale")
        self.updateGradInput(input, gradOutput)
        self.accGradParameters(input, gradOutput, scale)
        return self.gradInput

    def clearState(self) -> Self:
        """Drop buffers and plans. Parameters and their gradients stay."""
        vars(self).update(dict.fromkeys(self._TRANSIENT))
        return self

    def parameters(self) -> tuple[list[Any], list[Any]]:
        """`([weight, bias], [gradWeight, gradBias])`: the arrays themselves, not copies."""
        return [], []

    def zeroGradParameters(self) -> Self:
        for gradient in self.parameters()[1]:
            zero(gradient)
        return self

    def updateParameters(self, rate: float) -> Self:
        """Subtract `rate` times its gradient from each parameter, in place."""
        rate = finite(rate, "rate")
        for parameter, gradient in zip(*self.parameters(), strict=True):
            assign(parameter, gradient, alpha=-rate, beta=1)
        return self

    def cuda(self, like: Any = None) -> Self:
        """Move the parameters to a GPU: as `DeviceArray`s, or to the GPU and library of `like`."""
        if like is None:
            return self._convert(lambda array: to_device(array) if _on_host(array) else array)
        if _on_host(like, "like"):
            raise ArgumentError("like must be an array on a GPU, but it is on the host")
        return self._convert(lambda array: copied(array, like=like))

    def cpu(self) -> Self:
        """Move the parameters to NumPy."""
        return self._convert(in_numpy)

    def _cast(self, dtype: str) -> Self:
        return self._convert(
            lambda array: (
                array if describe(array, "weight").dtype == dtype else copied(array, dtype)
            )
        )

    def _convert(self, convert: Callable[[Any], Any]) -> Self:
        # All are converted before any is replaced, so a failure leaves the layer as it was.
        vars(self).update({name: convert(array) for name, array in self._arrays().items()})
        return self.clearState()

    def _arrays(self) -> dict[str, Any]:
        return {name: vars(self)[name] for name in _ARRAYS if name in vars(self)}

    def _settings(self) -> dict[str, Any]:
        apart = {"policy", *_ARRAYS, *self._TRANSIENT}
        return {name: value for name, value in vars(self).items() if name not in apart}

    def _check_settings(self) -> None:
        for name, least in self._SIZES.items():
            setattr(self, name, integer(getattr(self, name), name, least))

    def _listed(self, names: str, separator: str = ", ") -> str:
        """The values of some settings, for a `repr`."""
        return separator.join(str(getattr(self, name)) for name in names.split())

    def _unless_zero(self, names: str) -> str:
        shown = any(getattr(self, name) for name in names.split())
        return f", {self._listed(names)}" if shown else ""

    def __getstate__(self) -> dict[str, Any]:
        return saving.pack(self._settings(), self.policy, self._arrays())

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(saving.unpack(state))
        self.clearState()

    def __copy__(self) -> Self:
        """A layer that shares these parameters and gradients, with buffers of its own."""
        twin = object.__new__(type(self))
        vars(twin).update(vars(self))
        return twin.clearState()

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        """Unlike a pickle, the copy stays on the same device and in the same library."""
        twin = memo[id(self)] = copy.copy(self)
        vars(twin).update(copy.deepcopy(self._settings(), memo))
        for name, array in self._arrays().items():
            if id(array) not in memo:
                memo[id(array)] = copied(array)
            setattr(twin, name, memo[id(array)])
        return twin

    # These come last because `float` hides the built-in type from the rest of the class body.
    def half(self) -> Self:
        """Cast the parameters to float16. Sums are still kept in float32."""
        return self._cast("float16")

    def double(self) -> Self:
        """Cast the parameters to float64."""
        return self._cast("float64")

    def float(self) -> Self:
        """Cast the parameters to float32."""
        return self._cast("float32")


def finite(value: Any, name: str) -> float:
    """`value` as a float that is neither infinite nor NaN."""
    try:
        if math.isfinite(value):
            return float(value)
    except (TypeError, ValueError, OverflowError):
        pass
    raise ArgumentError(f"{name} must be a finite number, not {value!r}")


def _on_host(array: Any, name: str = "weight") -> bool:
    return describe(array, name).device == HOST
