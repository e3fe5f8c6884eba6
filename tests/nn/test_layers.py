"""What every layer does."""

import numpy as np
import pytest
import torch

import pycudnn
from pycudnn import ArgumentError, nn
from tests.nn.oracle import CASES
from tests.support.arrays import address, arrange, is_channels_last, normal, place, to_numpy
from tests.support.oracle import assert_matches


def check_passes(case, layer, x, device, view="packed"):
    y, dy, dx, *gradients = case.passes(layer, x)
    dtype = x.dtype.name
    x, dy = (place(arrange(array, view), device) for array in (x, dy))
    assert layer.forward(x) is layer.output
    assert_matches(layer.output, y, dtype)
    layer.zeroGradParameters()
    assert layer.backward(x, dy) is layer.gradInput
    assert_matches(layer.gradInput, dx, dtype)
    for found, expected in zip(layer.parameters()[1], gradients, strict=True):
        assert_matches(found, expected, dtype)


@pytest.mark.parametrize(
    ("cast", "dtype"), [("float", "float32"), ("half", "float16"), ("double", "float64")]
)
def test_matches_pytorch(case, cast, dtype, device):
    layer = getattr(case.layer(device), cast)()
    check_passes(case, layer, normal(case.input_shape, dtype), device)


@pytest.mark.parametrize("view", ["channels_last", "sliced", "reversed"])
def test_takes_any_strides(case, view, device):
    layer = case.layer(device)
    check_passes(case, layer, normal(case.input_shape), device, view)
    if view == "channels_last" and case.kind is not nn.SpatialConvolutionCUDA:
        assert is_channels_last(layer.output) and is_channels_last(layer.gradInput)


@pytest.mark.parametrize("name", [name for name in CASES if name != "convnet"])
def test_follows_the_inputs_shape(name, device):
    case = CASES[name]
    layer, sample = case.layer(device), case.input_shape[1:]
    for shape in (sample, (1, *sample), sample):
        check_passes(case, layer, normal(shape), device, "sliced")


def test_an_empty_batch_adds_no_gradient(conv, device):
    shape = list(conv.input_shape)
    shape[-1 if conv.kind is nn.SpatialConvolutionCUDA else 0] = 0
    check_passes(conv, conv.layer(device), normal(shape), device)


def test_reuses_buffers_until_the_state_is_cleared(case, device):
    layer, x = case.layer(device), place(normal(case.input_shape), device)
    output = layer.updateOutput(x)
    dy = place(normal(output.shape), device)
    gradInput = layer.updateGradInput(x, dy)
    assert layer.updateOutput(x) is output
    assert layer.updateGradInput(x, dy) is gradInput
    assert layer.clearState() is layer
    assert layer.output is None and layer.gradInput is None
    assert address(layer.updateOutput(x)) != address(output)


def test_takes_its_own_buffers_as_input(device):
    layer = nn.VolumetricConvolution(1, 1, 1, 1, 1)
    layer.weight[...], layer.bias[...] = 3, 1
    layer = layer.cuda() if device == "cuda" else layer
    x = place(np.ones((1, 1, 2, 2, 2), np.float32), device)
    assert (to_numpy(layer.forward(layer.forward(x))) == 13).all()
    assert (to_numpy(layer.backward(x, layer.backward(x, x))) == 9).all()


def test_results_are_in_the_inputs_library(case):
    layer, x = case.layer(), normal(case.input_shape)
    y, dy, dx, *_ = case.passes(layer, x)
    layer.backward(x, layer.forward(x))
    x, dy = torch.from_numpy(x), torch.from_numpy(dy)
    for found, expected in ((layer.forward(x), y), (layer.backward(x, dy), dx)):
        assert isinstance(found, torch.Tensor)
        assert_matches(found, expected, "float32")


def test_bad_arrays_change_nothing(case, device):
    layer, x = case.layer(device), normal(case.input_shape)
    output = layer.forward(place(x, device))
    dy = normal(output.shape)
    for arguments, message in [
        ((x[0, 0], dy), "input must have shape"),
        ((x, dy[..., 1:]), "gradOutput has shape"),
        ((x, dy[0]), "gradOutput has shape"),
        ((x, dy.astype(np.float64)), "gradOutput has type float64"),
        ((x, None), "gradOutput"),
    ]:
        with pytest.raises(ArgumentError, match=message):
            layer.backward(*(place(array, device) for array in arguments))
    with pytest.raises(ArgumentError, match="scale"):
        layer.backward(place(x, device), place(dy, device), "1")
    with pytest.raises(ArgumentError, match="int32"):
        layer.forward(x.astype(np.int32))
    assert layer.output is output and layer.gradInput is None
    assert not any(to_numpy(gradient).any() for gradient in layer.parameters()[1])


@pytest.mark.parametrize(
    ("kind", "arguments", "message"),
    [
        (nn.VolumetricConvolution, (0, 1, 1, 1, 1), "nInputPlane"),
        (nn.VolumetricConvolution, (1, 1, 1, 2.0, 1), "kW"),
        (nn.VolumetricConvolution, (1, 1, 1, 1, 1, 1, 1, 0), "dH"),
        (nn.VolumetricConvolution, (2**30,) * 5, "allocate"),
        (nn.SpatialConvolution, (1, 1, 1, 1, 1, 1, -1), "padW"),
        (nn.VolumetricFullConvolution, (1, 1, 2, 2, 2, 2, 2, 2, 0, 0, 0, 0, 2), "adjW"),
        (nn.SpatialConvolutionCUDA, (1, 1, 1, 1, 1, 1, 0, -1), "partialSum"),
        (nn.VolumetricMaxPooling, (2, 2, 2, 0), "dT"),
        (nn.VolumetricAveragePooling, (None, 2, 2), "kT"),
    ],
)
def test_bad_settings_are_named(kind, arguments, message):
    with pytest.raises(pycudnn.Error, match=message):
        kind(*arguments)


@pytest.mark.parametrize(
    ("kind", "arguments", "shown"),
    [
        (nn.VolumetricMaxPooling, (2, 3, 4, 1, 1, 1), "2x3x4, 1, 1, 1"),
        (nn.VolumetricMaxPooling, (2, 3, 4), "2x3x4, 2, 3, 4"),
        (nn.VolumetricAveragePooling, (2, 3, 4, 5, 6, 7, 0, 1), "2x3x4, 5, 6, 7, 0, 1, 0"),
        (nn.VolumetricConvolution, (1, 2, 3, 4, 5), "1 -> 2, 3x4x5, 1, 1, 1"),
        (nn.SpatialConvolution, (1, 2, 3, 4, 5, 6, 7), "1 -> 2, 3x4, 5, 6, 7, 0"),
        (nn.SpatialConvolutionCUDA, (1, 2, 3, 4, 5, 6, 7, 8), "1 -> 2, 3x4, 5, 6, 7, 8"),
        (
            nn.VolumetricFullConvolution,
            (1, 2, 3, 4, 5, 2, 2, 2, 0, 0, 0, 1),
            "1 -> 2, 3x4x5, 2, 2, 2, 0, 0, 0, 1, 0, 0",
        ),
    ],
)
def test_repr(kind, arguments, shown):
    assert repr(kind(*arguments)) == f"{kind.__name__}({shown})"
