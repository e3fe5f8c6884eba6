"""What only SpatialConvolutionCUDA does."""

import numpy as np
import pytest
import torch

from pycudnn import ArgumentError, nn
from tests.nn.oracle import CONVOLUTIONS, convnet
from tests.support.arrays import arrange, normal, place
from tests.support.oracle import assert_matches, tensor

CONVNET = CONVOLUTIONS["convnet"]


# The output is 5x4: runs within a row, of a row, across rows, around a whole row, and of it all.
@pytest.mark.parametrize("run", [1, 2, 4, 5, 10, 20])
def test_partial_sums(run, device):
    layer = nn.SpatialConvolutionCUDA(*CONVNET.arguments, run)
    layer = layer.cuda() if device == "cuda" else layer
    x = normal((3, 5, 6, 2))
    _, dy, _, dw, db = CONVNET.passes(layer, x)
    assert dy.shape == (5, 5, 4, 2)
    w = tensor(layer.weight).requires_grad_()
    terms = (convnet(tensor(x), w, None) * tensor(dy)).sum((0, 3)).reshape(-1, run).sum(1)
    rows = torch.stack([torch.autograd.grad(term, w, retain_graph=True)[0] for term in terms])

    x, dy = place(arrange(x, "sliced"), device), place(dy, device)
    layer.backward(x, dy, 2)
    layer.accGradParameters(x, dy, -0.5)
    expected = rows.reshape(20 // run, 3, 8, 5).numpy()
    assert_matches(layer.gradWeightPartial, expected, "float32", alpha=-0.5)
    assert_matches(layer.gradWeight, dw, "float32", alpha=1.5)
    assert_matches(layer.gradBias, db, "float32", alpha=1.5)
    assert layer.clearState().gradWeightPartial is None


def test_partial_sums_must_divide_the_output():
    layer = nn.SpatialConvolutionCUDA(*CONVNET.arguments, 3)
    with pytest.raises(ArgumentError, match="partialSum=3 does not divide the 5x4"):
        layer.backward(normal((3, 5, 6, 2)), normal((5, 5, 4, 2)))
    assert not layer.gradWeight.any() and not layer.gradBias.any()


def test_copy_gives_the_spatial_layers_results(device):
    spatial = nn.SpatialConvolution(3, 5, 2, 4, 2, 1, 1, 1).double()
    layer = nn.SpatialConvolutionCUDA(3, 5, 2, 4, 2, 1, 2)
    layer = layer.cuda() if device == "cuda" else layer
    x = normal((2, 3, 7, 6))
    y = torch.conv2d(*map(tensor, (x, spatial.weight, spatial.bias)), (1, 2), 1).numpy()
    assert layer.copy(spatial) is layer
    spatial.reset()  # nothing is shared
    found = layer.forward(place(np.moveaxis(x, 0, -1), device))
    assert_matches(found, np.moveaxis(y, 0, -1), "float32")
    for wrong in (nn.SpatialConvolution(3, 5, 4, 2), layer):
        with pytest.raises(ArgumentError, match="SpatialConvolution"):
            layer.copy(wrong)
