"""A convolution in any of its three directions."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

from pycudnn.arrays.dtypes import float_name
from pycudnn.arrays.layouts import CHANNELS_FIRST, LAYOUTS, Shape, TensorSpec, layout_of
from pycudnn.arrays.reading import describe
from pycudnn.errors import ArgumentError
from pycudnn.problems import arguments
from pycudnn.problems.arguments import Padding, Pairs, PerAxis
from pycudnn.problems.base import Problem

DIRECTIONS = ("forward", "backward_data", "backward_filter")
MODES = ("cross_correlation", "convolution")


@dataclass(frozen=True, init=False, eq=False)
class ConvProblem(Problem):
    """What to compute: `activation(alpha * convolution + bias + beta * out)`.

    Shapes are those of the forward pass in every direction. `backward_data` is also a transposed
    convolution, and its bias then has one entry for each input channel. Only a `scaled` problem
    admits alpha and beta.
    """

    input_shape: Shape
    weight_shape: Shape
    stride: Shape
    padding: Pairs
    dilation: Shape
    groups: int
    mode: str
    dtype: str
    layout: str
    direction: str
    bias: bool
    activation: str | None
    scaled: bool

    def __init__(
        self,
        *,
        input_shape: Sequence[int],
        weight_shape: Sequence[int],
        stride: PerAxis = 1,
        padding: Padding = 0,
        dilation: PerAxis = 1,
        groups: int = 1,
        mode: str = "cross_correlation",
        dtype: Any = "float32",
        layout: str = CHANNELS_FIRST,
        direction: str = "forward",
        bias: bool = False,
        activation: str | None = None,
        scaled: bool = False,
    ) -> None:
        x = arguments.tensor_shape(input_shape, "input_shape", batch=True)
        w = arguments.tensor_shape(weight_shape, "weight_shape")
        if len(x) != len(w):
            raise ArgumentError(f"input {x} and weight {w} must have the same number of axes")
        stride = arguments.per_axis(stride, "stride", len(x) - 2)
        dilation = arguments.per_axis(dilation, "dilation", len(x) - 2)
        arguments.one_of(mode, "mode", MODES)
        arguments.one_of(layout, "layout", LAYOUTS)
        arguments.one_of(direction, "direction", DIRECTIONS)
        arguments.one_of(activation, "activation", (None, "relu"))
        self._settle(
            input_shape=x,
            weight_shape=w,
            stride=stride,
            padding=conv_padding(padding, w[2:], stride, dilation),
            dilation=dilation,
            groups=arguments.integer(groups, "groups", 1),
            mode=mode,
            dtype=float_name(dtype),
            layout=layout,
            direction=direction,
            bias=arguments.flag(bias, "bias"),
            activation=activation,
            scaled=arguments.flag(scaled, "scaled"),
        )
        self._check()

    def _check(self) -> None:
        channels, (filters, per_group) = self.input_shape[1], self.weight_shape[:2]
        if filters % self.groups:
            raise ArgumentError(f"groups={self.groups} does not divide weight's {filters} filters")
        if channels != per_group * self.groups:
            raise ArgumentError(
                f"input has {channels} channels, but weight {self.weight_shape} with "
                f"groups={self.groups} needs {per_group * self.groups}"
            )
        padded = tuple(n + sum(p) for n, p in zip(self.input_shape[2:], self.padding, strict=True))
        if min(self.output_shape[2:]) < 1:
            raise ArgumentError(
                f"weight's kernel {self.kernel_size} with dilation {self.dilation} is larger "
                f"than the padded input {padded}"
            )
        if max(padded) > arguments.LARGEST:
            raise ArgumentError(f"padding makes the input {padded}, past 2**31 - 1 on one axis")
        if self.direction == "backward_filter" and (self.bias or self.activation):
            raise ArgumentError("bias and activation do not apply to direction='backward_filter'")
        self._check_addressable()

    @classmethod
    def like(cls, input: Any, weight: Any, **options: Any) -> Self:
        """The problem whose shapes, type and layout are those of two arrays."""
        x, w = describe(input, "input"), describe(weight, "weight")
        if w.dtype != float_name(x.dtype, "input"):
            raise ArgumentError(f"weight has type {w.dtype}, but input has {x.dtype}")
        layout = layout_of(x.shape, x.strides) or layout_of(w.shape, w.strides) or CHANNELS_FIRST
        found: dict[str, Any] = {"input_shape": x.shape, "weight_shape": w.shape, "dtype": x.dtype}
        return cls(**{**found, "layout": layout, **options})

    @property
    def rank(self) -> int:
        """The number of spatial axes."""
        return len(self.stride)

    @property
    def kernel_size(self) -> Shape:
        return self.weight_shape[2:]

    @cached_property
    def output_shape(self) -> Shape:
        """The shape of the forward pass's output; `result_shape` is what this direction writes."""
        axes = self.input_shape[2:], self.kernel_size, self.stride, self.padding, self.dilation
        sizes = [
            (n + sum(p) - d * (k - 1) - 1) // s + 1 for n, k, s, p, d in zip(*axes, strict=True)
        ]
        return (self.input_shape[0], self.weight_shape[0], *sizes)

    @cached_property
    def tensors(self) -> dict[str, TensorSpec]:
        """The forward pass's input "x", weight "w" and output "y", or their gradients."""
        shapes = {"x": self.input_shape, "w": self.weight_shape, "y": self.output_shape}
        return {role: TensorSpec(shape, self.dtype, self.layout) for role, shape in shapes.items()}

    @property
    def roles(self) -> str:
        """The keys in `tensors` of the two operands and then the result."""
        return {"forward": "xwy", "backward_data": "ywx", "backward_filter": "xyw"}[self.direction]

    @cached_property
    def operands(self) -> dict[str, TensorSpec]:
        names = {"x": "input", "w": "weight", "y": "grad_output"}
        found = {names[role]: self.tensors[role] for role in self.roles[:2]}
        if self.bias:
            found["bias"] = TensorSpec(self.result_shape[1:2], self.dtype)
        return found

    @cached_property
    def results(self) -> tuple[TensorSpec, ...]:
        return (self.tensors[self.roles[2]],)

    @property
    def flops(self) -> int:
        return 2 * math.prod(self.output_shape) * math.prod(self.weight_shape[1:])

    def plain(self) -> Self:
        """The bare convolution: no bias, activation, alpha or beta."""
        if not (self.bias or self.activation or self.scaled):
            return self
        return replace(self, bias=False, activation=None, scaled=False)


def conv_padding(padding: Padding, kernel: Shape, stride: Shape, dilation: Shape) -> Pairs:
    """(before, after) for each axis, with "same" and "valid" worked out."""
    if not isinstance(padding, str):
        return arguments.padding_pairs(padding, len(kernel))
    arguments.one_of(padding, "padding given by name", ("same", "valid"))
    if padding == "valid":
        return ((0, 0),) * len(kernel)
    if max(stride) > 1:
        raise ArgumentError(f"padding='same' needs stride 1, not {stride}")
    totals = [d * (k - 1) for k, d in zip(kernel, dilation, strict=True)]
    return tuple((total // 2, total - total // 2) for total in totals)
