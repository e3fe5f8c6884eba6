"""Layers with all sizes different, and what PyTorch makes of them."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch.nn import functional

from pycudnn import nn
from tests.support.arrays import normal
from tests.support.oracle import tensor


def convnet(x, w, b, stride=(1, 2), padding=3):
    sides = [padding // 2, padding - padding // 2] * 2
    x = functional.pad(x.permute(3, 0, 1, 2), sides)
    return functional.conv2d(x, w.permute(3, 0, 1, 2), b, stride).permute(1, 2, 3, 0)


@dataclass
class Case:
    kind: type
    arguments: tuple
    input_shape: tuple
    function: Any

    def layer(self, device="cpu"):
        np.random.seed(0)
        layer = self.kind(*self.arguments)
        return layer.cuda() if device == "cuda" else layer

    def passes(self, layer, x):
        """The output, a gradOutput, and the gradients of the input and the parameters."""
        leaves = [tensor(array).requires_grad_() for array in (x, *layer.parameters()[0])]
        y = self.function(*leaves)
        dy = normal(y.shape, x.dtype.name, 5)
        gradients = torch.autograd.grad(y, leaves, tensor(dy))
        return y.detach().numpy(), dy, *(gradient.numpy() for gradient in gradients)


# Torch7's arguments go T, W, H and PyTorch's go T, H, W.
CONVOLUTIONS = {
    "volumetric": Case(
        nn.VolumetricConvolution,
        (3, 5, 2, 3, 4, 1, 2, 3, 0, 1, 2),
        (2, 3, 4, 9, 7),
        lambda x, w, b: functional.conv3d(x, w, b, (1, 3, 2), (0, 2, 1)),
    ),
    "spatial": Case(
        nn.SpatialConvolution,
        (3, 5, 2, 4, 1, 3, 0, 2),
        (2, 3, 9, 7),
        lambda x, w, b: functional.conv2d(x, w, b, (3, 1), (2, 0)),
    ),
    "full": Case(
        nn.VolumetricFullConvolution,
        (3, 5, 2, 3, 4, 1, 2, 3, 0, 1, 2, 0, 1, 2),
        (2, 3, 4, 5, 6),
        lambda x, w, b: functional.conv_transpose3d(x, w, b, (1, 3, 2), (0, 2, 1), (0, 2, 1)),
    ),
    "convnet": Case(nn.SpatialConvolutionCUDA, (3, 5, 2, 4, 2, 1, 3), (3, 7, 6, 2), convnet),
}
POOLINGS = {
    "max": Case(
        nn.VolumetricMaxPooling,
        (2, 3, 4, 1, 2, 3, 0, 1, 2),
        (2, 3, 4, 10, 8),
        lambda x, **options: functional.max_pool3d(x, (2, 4, 3), (1, 3, 2), (0, 2, 1), **options),
    ),
    "average": Case(
        nn.VolumetricAveragePooling,
        (2, 3, 4, 1, 2, 3, 0, 1, 2),
        (2, 3, 4, 10, 8),
        lambda x, **options: functional.avg_pool3d(x, (2, 4, 3), (1, 3, 2), (0, 2, 1), **options),
    ),
}
CASES = CONVOLUTIONS | POOLINGS
