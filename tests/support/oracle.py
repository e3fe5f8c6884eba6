"""What convolutions should give, according to PyTorch in float64 on the CPU."""

import numpy as np
import torch
from torch.nn import functional

from tests.support.arrays import to_numpy

# Errors allowed, as a share of the largest term. Sums of 16-bit values are kept in float32, which
# leaves three roundings: of the sum, of its scaled value and of the result. float32 has room for
# Winograd and FFT algorithms, and none for TF32, whose errors are ten times as large.
TOLERANCE = {"float16": 3 * 2.0**-11, "bfloat16": 3 * 2.0**-8, "float32": 3e-5, "float64": 1e-12}

torch.set_num_threads(1)


def tensor(array):
    return torch.from_numpy(np.array(to_numpy(array), np.float64, order="C"))


def _pairs(padding, rank):
    """Padding as (before, after) for each axis."""
    entries = [padding] * rank if isinstance(padding, int) else padding
    return [(entry, entry) if isinstance(entry, int) else tuple(entry) for entry in entries]


def _kernel(weight, mode):
    return weight.flip(list(range(2, weight.ndim))) if mode == "convolution" else weight


def _forward(x, w, stride=1, padding=0, dilation=1, groups=1, mode="cross_correlation"):
    rank = w.ndim - 2
    if not isinstance(padding, str):
        x = functional.pad(x, [side for pair in _pairs(padding, rank)[::-1] for side in pair])
        padding = 0
    function = getattr(functional, f"conv{rank}d")
    return function(x, _kernel(w, mode), None, stride, padding, dilation, groups)


def conv(input, weight, **options):
    return _forward(tensor(input), tensor(weight), **options).numpy()


def conv_backward_data(grad_output, weight, input_shape, **options):
    x = torch.zeros(input_shape, dtype=torch.float64, requires_grad=True)
    _forward(x, tensor(weight), **options).backward(tensor(grad_output))
    return x.grad.numpy()


def conv_backward_filter(input, grad_output, weight_shape, **options):
    w = torch.zeros(weight_shape, dtype=torch.float64, requires_grad=True)
    _forward(tensor(input), w, **options).backward(tensor(grad_output))
    return w.grad.numpy()


def conv_backward_bias(grad_output):
    dy = tensor(grad_output)
    return dy.sum([0, *range(2, dy.ndim)]).numpy()


def conv_transpose(input, weight, padding=0, output_padding=0, mode="cross_correlation", **options):
    """PyTorch's whole result, then cut by the padding and extended by the output padding."""
    rank = weight.ndim - 2
    function = getattr(functional, f"conv_transpose{rank}d")
    whole = function(tensor(input), _kernel(tensor(weight), mode), **options)
    extra = [output_padding] * rank if isinstance(output_padding, int) else output_padding
    whole = functional.pad(whole, [side for more in extra[::-1] for side in (0, more)])
    axes = zip(_pairs(padding, rank), whole.shape[-rank:], strict=True)
    return whole[..., *(slice(before, n - after) for (before, after), n in axes)].numpy()


def assert_matches(actual, plain, dtype, *, bias=None, old=None, alpha=1, beta=0, activation=None):
    """Compare with `activation(alpha * plain + bias + beta * old)`; `bias` must broadcast."""
    terms = [alpha * plain]
    if bias is not None:
        terms.append(np.asarray(bias, np.float64))
    if beta:
        terms.append(beta * np.asarray(old, np.float64))
    expected = sum(terms)
    scale = max(np.abs(term).max(initial=1) for term in [*terms, expected])
    if activation == "relu":
        expected = np.maximum(expected, 0)
    actual = to_numpy(actual)
    assert (actual.shape, actual.dtype.name) == (expected.shape, dtype)
    np.testing.assert_allclose(
        actual.astype(np.float64), expected, rtol=0, atol=TOLERANCE[dtype] * scale, equal_nan=False
    )
