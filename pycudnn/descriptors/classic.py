"""Descriptors for cuDNN's classic calls. None of them needs a GPU.

Shapes are always written N, C, spatial. cuDNN has no one-dimensional convolution, so one spatial
axis is described to it as two, the first of size one.
"""

import ctypes
import math
from collections.abc import Sequence
from typing import Any

from pycudnn import bindings
from pycudnn.arrays.dtypes import float_name
from pycudnn.arrays.layouts import CHANNELS_FIRST, CHANNELS_LAST, LAYOUTS, Shape, packed_strides
from pycudnn.descriptors.enums import CONVOLUTION_MODES, DATA_TYPES
from pycudnn.descriptors.owner import Owner
from pycudnn.errors import ArgumentError
from pycudnn.problems import ConvProblem, arguments
from pycudnn.problems.arguments import LARGEST, PerAxis


def _lifted(spatial: Shape, filler: int) -> Shape:
    return spatial if len(spatial) > 1 else (filler, *spatial)


def _check_strides(shape: Shape, strides: Shape) -> None:
    """Refuse strides that overlap or span too much, which cuDNN does not always do itself."""
    span = 1
    for stride, size in sorted(zip(strides, shape, strict=True)):
        if size > 1 and stride < span:
            raise ArgumentError(f"strides {strides} make elements of shape {shape} overlap")
        span += stride * (size - 1)
    if span > LARGEST:
        raise ArgumentError(
            f"shape {shape} spans {span} elements, but the classic calls stop at 2**31 - 1; "
            "pycudnn.plan has no such limit"
        )


class TensorDescriptor(Owner):
    """A `cudnnTensorDescriptor_t`, packed in `layout` unless `strides` (in elements) are given."""

    def __init__(
        self,
        shape: Sequence[int],
        dtype: Any = "float32",
        *,
        layout: str = CHANNELS_FIRST,
        strides: Sequence[int] | None = None,
    ) -> None:
        self.shape = arguments.tensor_shape(shape, "shape")
        self.dtype = float_name(dtype)
        arguments.one_of(layout, "layout", LAYOUTS)
        if strides is None:
            self.strides = packed_strides(self.shape, layout)
        elif arguments.is_sequence(strides) and len(strides) == len(self.shape):
            self.strides = tuple(arguments.integer(stride, "strides", 1) for stride in strides)
        else:
            raise ArgumentError(f"strides needs one entry for each axis of shape {self.shape}")
        _check_strides(self.shape, self.strides)

        super().__init__(
            bindings.cudnnCreateTensorDescriptor, bindings.cudnnDestroyTensorDescriptor
        )
        sizes = self.shape[:2] + _lifted(self.shape[2:], 1)
        steps = self.strides[:2] + _lifted(self.strides[2:], self.shape[2] * self.strides[2])
        bindings.cudnnSetTensorNdDescriptor(self, DATA_TYPES[self.dtype], len(sizes), sizes, steps)


class FilterDescriptor(Owner):
    """A `cudnnFilterDescriptor_t`: packed weights of shape (filters, channels per group, ...)."""

    def __init__(
        self, shape: Sequence[int], dtype: Any = "float32", *, layout: str = CHANNELS_FIRST
    ) -> None:
        self.shape = arguments.tensor_shape(shape, "shape")
        self.dtype = float_name(dtype)
        arguments.one_of(layout, "layout", LAYOUTS)
        self.layout = layout
        arguments.integer(math.prod(self.shape), "the number of weights", 1)

        super().__init__(
            bindings.cudnnCreateFilterDescriptor, bindings.cudnnDestroyFilterDescriptor
        )
        sizes = self.shape[:2] + _lifted(self.shape[2:], 1)
        form = bindings.CUDNN_TENSOR_NHWC if layout == CHANNELS_LAST else bindings.CUDNN_TENSOR_NCHW
        bindings.cudnnSetFilterNdDescriptor(self, DATA_TYPES[self.dtype], form, len(sizes), sizes)


class ConvolutionDescriptor(Owner):
    """A `cudnnConvolutionDescriptor_t` over `rank` spatial axes, padded alike on both sides.

    `rank` defaults to the length of the options given per axis, and otherwise to 3. The default
    `math_type` keeps float32 from running as TF32; pass `bindings.CUDNN_TENSOR_OP_MATH` to let
    16-bit tensors use tensor cores.
    """

    def __init__(
        self,
        stride: PerAxis = 1,
        padding: PerAxis = 0,
        dilation: PerAxis = 1,
        groups: int = 1,
        *,
        rank: int | None = None,
        mode: str = "cross_correlation",
        compute_type: Any = "float32",
        math_type: int = bindings.CUDNN_FMA_MATH,
    ) -> None:
        if rank is None:
            options: tuple[Any, ...] = (stride, padding, dilation)
            rank = max(map(len, filter(arguments.is_sequence, options)), default=3)
        self.rank = arguments.integer(rank, "rank", 1, 3)
        self.stride = arguments.per_axis(stride, "stride", self.rank)
        self.padding = arguments.per_axis(padding, "padding", self.rank, least=0)
        self.dilation = arguments.per_axis(dilation, "dilation", self.rank)
        self.groups = arguments.integer(groups, "groups", 1)
        arguments.one_of(mode, "mode", tuple(CONVOLUTION_MODES))
        self.mode = mode
        self.compute_type = float_name(compute_type, "compute_type")
        self.math_type = arguments.integer(math_type, "math_type", 0, bindings.CUDNN_FMA_MATH)

        super().__init__(
            bindings.cudnnCreateConvolutionDescriptor, bindings.cudnnDestroyConvolutionDescriptor
        )
        bindings.cudnnSetConvolutionNdDescriptor(
            self,
            max(self.rank, 2),
            _lifted(self.padding, 0),
            _lifted(self.stride, 1),
            _lifted(self.dilation, 1),
            CONVOLUTION_MODES[mode],
            DATA_TYPES[self.compute_type],
        )
        bindings.cudnnSetConvolutionGroupCount(self, self.groups)
        bindings.cudnnSetConvolutionMathType(self, self.math_type)

    def output_shape(self, input: TensorDescriptor, weight: FilterDescriptor) -> Shape:
        """The shape of the forward pass's output, as cuDNN works it out."""
        if not isinstance(input, TensorDescriptor) or not isinstance(weight, FilterDescriptor):
            raise ArgumentError("output_shape takes a TensorDescriptor and a FilterDescriptor")
        if len(input.shape) != self.rank + 2:
            raise ArgumentError(f"input {input.shape} does not have {self.rank} spatial axes")
        # cuDNN gives an answer even for mismatched groups and oversized kernels.
        ConvProblem(
            input_shape=input.shape,
            weight_shape=weight.shape,
            stride=self.stride,
            padding=self.padding,
            dilation=self.dilation,
            groups=self.groups,
        )
        sizes = (ctypes.c_int * (max(self.rank, 2) + 2))()
        bindings.cudnnGetConvolutionNdForwardOutputDim(self, input, weight, len(sizes), sizes)
        return (*sizes[:2], *sizes[-self.rank :])
