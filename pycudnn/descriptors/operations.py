"""Problems as operations of cuDNN's graph API."""

from typing import NamedTuple

from pycudnn import bindings
from pycudnn.arrays.layouts import TensorSpec
from pycudnn.descriptors.backend import BackendDescriptor
from pycudnn.descriptors.enums import CONVOLUTION_MODES, DATA_TYPES
from pycudnn.problems import ConvProblem

# What plans ask of their operands' addresses.
_BYTE_ALIGNMENT = 16


class _Operation(NamedTuple):
    """The descriptor kind and attribute names of one direction."""

    kind: int
    tensors: tuple[int, int, int]  # in the order of `ConvProblem.roles`
    convolution: int
    alpha: int
    beta: int


_CONVOLUTIONS = {
    "forward": _Operation(
        bindings.CUDNN_BACKEND_OPERATION_CONVOLUTION_FORWARD_DESCRIPTOR,
        (
            bindings.CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_X,
            bindings.CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_W,
            bindings.CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_Y,
        ),
        bindings.CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_CONV_DESC,
        bindings.CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_ALPHA,
        bindings.CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_BETA,
    ),
    "backward_data": _Operation(
        bindings.CUDNN_BACKEND_OPERATION_CONVOLUTION_BACKWARD_DATA_DESCRIPTOR,
        (
            bindings.CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_DY,
            bindings.CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_W,
            bindings.CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_DX,
        ),
        bindings.CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_CONV_DESC,
        bindings.CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_ALPHA,
        bindings.CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_BETA,
    ),
    "backward_filter": _Operation(
        bindings.CUDNN_BACKEND_OPERATION_CONVOLUTION_BACKWARD_FILTER_DESCRIPTOR,
        (
            bindings.CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_X,
            bindings.CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_DY,
            bindings.CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_DW,
        ),
        bindings.CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_CONV_DESC,
        bindings.CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_ALPHA,
        bindings.CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_BETA,
    ),
}


def tensor(uid: int, spec: TensorSpec) -> BackendDescriptor:
    """A packed tensor.

    Axes of size one get their layout's own strides too, because cuDNN reads the layout from them.
    """
    return (
        BackendDescriptor(bindings.CUDNN_BACKEND_TENSOR_DESCRIPTOR)
        .set(
            bindings.CUDNN_ATTR_TENSOR_DATA_TYPE,
            bindings.CUDNN_TYPE_DATA_TYPE,
            DATA_TYPES[spec.dtype],
        )
        .set_integers(bindings.CUDNN_ATTR_TENSOR_DIMENSIONS, *spec.shape)
        .set_integers(bindings.CUDNN_ATTR_TENSOR_STRIDES, *spec.strides)
        .set_integers(bindings.CUDNN_ATTR_TENSOR_UNIQUE_ID, uid)
        .set_integers(bindings.CUDNN_ATTR_TENSOR_BYTE_ALIGNMENT, _BYTE_ALIGNMENT)
        .finalize()
    )


def convolution(problem: ConvProblem, compute_type: str) -> BackendDescriptor:
    """The bare convolution of `problem`. Its operands have the UIDs 1 and 2, and its result 3."""
    names = _CONVOLUTIONS[problem.direction]
    operation = BackendDescriptor(names.kind)
    for uid, (attribute, role) in enumerate(zip(names.tensors, problem.roles, strict=True), 1):
        operation.set_parts(attribute, tensor(uid, problem.tensors[role]))
    operation.set_parts(names.convolution, _geometry(problem, compute_type))
    scalar = bindings.CUDNN_TYPE_DOUBLE if compute_type == "float64" else bindings.CUDNN_TYPE_FLOAT
    return operation.set(names.alpha, scalar, 1.0).set(names.beta, scalar, 0.0).finalize()


def _geometry(problem: ConvProblem, compute_type: str) -> BackendDescriptor:
    before, after = zip(*problem.padding, strict=True)
    return (
        BackendDescriptor(bindings.CUDNN_BACKEND_CONVOLUTION_DESCRIPTOR)
        .set(
            bindings.CUDNN_ATTR_CONVOLUTION_COMP_TYPE,
            bindings.CUDNN_TYPE_DATA_TYPE,
            DATA_TYPES[compute_type],
        )
        .set(
            bindings.CUDNN_ATTR_CONVOLUTION_CONV_MODE,
            bindings.CUDNN_TYPE_CONVOLUTION_MODE,
            CONVOLUTION_MODES[problem.mode],
        )
        .set_integers(bindings.CUDNN_ATTR_CONVOLUTION_SPATIAL_DIMS, problem.rank)
        .set_integers(bindings.CUDNN_ATTR_CONVOLUTION_PRE_PADDINGS, *before)
        .set_integers(bindings.CUDNN_ATTR_CONVOLUTION_POST_PADDINGS, *after)
        .set_integers(bindings.CUDNN_ATTR_CONVOLUTION_DILATIONS, *problem.dilation)
        .set_integers(bindings.CUDNN_ATTR_CONVOLUTION_FILTER_STRIDES, *problem.stride)
        .finalize()
    )
