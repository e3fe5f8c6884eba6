"""TH's convolutions, under TH's names. Each gives `beta*r + alpha*conv(t, k)`.

An `r` with the result's number of elements is updated in place and returned in the result's shape.
With None or any other `r`, a new array is returned and `beta` is ignored. `vf` is "V" (valid) or
"F" (full); `xc` is "X" (cross-correlation) or "C" (convolution).
"""

from pycudnn.th.functions import (
    conv2Dcmul,
    conv2Dger,
    conv2Dmap,
    conv2Dmm,
    conv2Dmul,
    conv2Dmv,
    conv2DRevger,
    conv2DRevgerm,
    conv3Dcmul,
    conv3Dger,
    conv3Dmap,
    conv3Dmul,
    conv3Dmv,
    conv3DRevger,
)
from pycudnn.th.geometry import convsize

__all__ = [
    "conv2DRevger",
    "conv2DRevgerm",
    "conv2Dcmul",
    "conv2Dger",
    "conv2Dmap",
    "conv2Dmm",
    "conv2Dmul",
    "conv2Dmv",
    "conv3DRevger",
    "conv3Dcmul",
    "conv3Dger",
    "conv3Dmap",
    "conv3Dmul",
    "conv3Dmv",
    "convsize",
]
