"""The descriptor for cuDNN's classic pooling calls. It needs no GPU."""

import ctypes
from typing import Any

from pycudnn import bindings
from pycudnn.arrays.layouts import Shape
from pycudnn.descriptors.classic import TensorDescriptor, _lifted
from pycudnn.descriptors.owner import Owner
from pycudnn.errors import ArgumentError
from pycudnn.problems import arguments
from pycudnn.problems.arguments import PerAxis
from pycudnn.problems.pool import KINDS, PoolProblem


class PoolingDescriptor(Owner):
    """A `cudnnPoolingDescriptor_t` over `rank` spatial axes, padded alike on both sides.

    `rank` defaults to the length of the options given per axis, and otherwise to 3. `stride`
    defaults to the kernel. A maximum keeps NaN, and its backward pass repeats exactly.
    """

    def __init__(
        self,
        kernel_size: PerAxis,
        stride: PerAxis | None = None,
        padding: PerAxis = 0,
        *,
        kind: str = "max",
        count_include_pad: bool = True,
        rank: int | None = None,
    ) -> None:
        if rank is None:
            options: tuple[Any, ...] = (kernel_size, stride, padding)
            rank = max(map(len, filter(arguments.is_sequence, options)), default=3)
        self.rank = arguments.integer(rank, "rank", 1, 3)
        self.kernel_size = kernel = arguments.per_axis(kernel_size, "kernel_size", self.rank)
        self.stride = kernel if stride is None else arguments.per_axis(stride, "stride", self.rank)
        self.padding = arguments.per_axis(padding, "padding", self.rank, least=0)
        arguments.one_of(kind, "kind", KINDS)
        self.kind = kind
        self.count_include_pad = arguments.flag(count_include_pad, "count_include_pad")
        if any(pad > size // 2 for pad, size in zip(self.padding, kernel, strict=True)):
            raise ArgumentError(f"padding {self.padding} is more than half of kernel_size {kernel}")

        if kind == "max":
            mode = bindings.CUDNN_POOLING_MAX_DETERMINISTIC
        elif count_include_pad:
            mode = bindings.CUDNN_POOLING_AVERAGE_COUNT_INCLUDE_PADDING
        else:
            mode = bindings.CUDNN_POOLING_AVERAGE_COUNT_EXCLUDE_PADDING
        super().__init__(
            bindings.cudnnCreatePoolingDescriptor, bindings.cudnnDestroyPoolingDescriptor
        )
        bindings.cudnnSetPoolingNdDescriptor(
            self,
            mode,
            bindings.CUDNN_PROPAGATE_NAN,
            max(self.rank, 2),
            _lifted(kernel, 1),
            _lifted(self.padding, 0),
            _lifted(self.stride, 1),
        )

    def output_shape(self, input: TensorDescriptor) -> Shape:
        """The shape of the forward pass's output, as cuDNN works it out."""
        if not isinstance(input, TensorDescriptor) or len(input.shape) != self.rank + 2:
            raise ArgumentError(f"input must be a TensorDescriptor with {self.rank} spatial axes")
        # cuDNN gives an answer even for an oversized window.
        PoolProblem(
            input_shape=input.shape,
            kind=self.kind,
            kernel_size=self.kernel_size,
            stride=self.stride,
            padding=self.padding,
        )
        sizes = (ctypes.c_int * (max(self.rank, 2) + 2))()
        bindings.cudnnGetPoolingNdForwardOutputDim(self, input, len(sizes), sizes)
        return (*sizes[:2], *sizes[-self.rank :])
