"""Torch7's layers, under Torch7's names."""

from pycudnn.nn.convnet import SpatialConvolutionCUDA
from pycudnn.nn.convolution import (
    SpatialConvolution,
    VolumetricConvolution,
    VolumetricFullConvolution,
)
from pycudnn.nn.pooling import VolumetricAveragePooling, VolumetricMaxPooling

__all__ = [
    "SpatialConvolution",
    "SpatialConvolutionCUDA",
    "VolumetricAveragePooling",
    "VolumetricConvolution",
    "VolumetricFullConvolution",
    "VolumetricMaxPooling",
]

# A pickle names its classes by module, and only this one is promised to stay.
for _name in __all__:
    globals()[_name].__module__ = __name__
