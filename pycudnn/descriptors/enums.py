"""cuDNN's enumerators for pycudnn's names."""

import ctypes
from typing import Any

from pycudnn import bindings

DATA_TYPES = {
    "float16": bindings.CUDNN_DATA_HALF,
    "bfloat16": bindings.CUDNN_DATA_BFLOAT16,
    "float32": bindings.CUDNN_DATA_FLOAT,
    "float64": bindings.CUDNN_DATA_DOUBLE,
}

CONVOLUTION_MODES = {
    "cross_correlation": bindings.CUDNN_CROSS_CORRELATION,
    "convolution": bindings.CUDNN_CONVOLUTION,
}


def scalar_type(dtype: str) -> Any:
    """The C type in which cuDNN takes alpha and beta for tensors of `dtype`."""
    return ctypes.c_double if dtype == "float64" else ctypes.c_float
