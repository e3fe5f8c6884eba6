"""Owners of cuDNN objects, for making the classic calls of `pycudnn.bindings` by hand.

Each has its raw `ptr`, can be passed to a call as it is, and is destroyed by `close()`, at the end
of a `with` block, or when it is collected.
"""

from pycudnn.descriptors.classic import ConvolutionDescriptor, FilterDescriptor, TensorDescriptor
from pycudnn.descriptors.handle import Handle
from pycudnn.descriptors.pooling import PoolingDescriptor

__all__ = [
    "ConvolutionDescriptor",
    "FilterDescriptor",
    "Handle",
    "PoolingDescriptor",
    "TensorDescriptor",
]
