"""What pooling should give, according to PyTorch on the CPU or, beyond its reach, a plain loop."""

import itertools
import math

import numpy as np
import torch
from hypothesis import strategies as st
from torch.nn import functional

import pycudnn
from tests.support import oracle
from tests.support.arrays import normal, numpy_type, to_numpy

FILLS = ("normal", "ties", "nan", "neg_inf", "constant", "edges")


def filled(shape, dtype, fill, seed=0):
    """Values that make the edges of a maximum matter."""
    values = normal(shape, "float64", seed)
    chance = np.random.default_rng(seed + 1).random(shape)
    if fill in ("ties", "edges"):
        values = values.round()
    if fill in ("neg_inf", "edges"):
        values[chance > (0.6 if fill == "edges" else -1)] = -np.inf
    if fill in ("nan", "edges"):
        values[chance < 0.08] = np.nan
    if fill == "constant":
        values[...] = 0.7
    return values.astype(numpy_type(dtype))


def _torch(kind, x, options):
    if kind == "max":
        return getattr(functional, f"max_pool{x.ndim - 2}d")(x, **options, return_indices=True)
    if x.ndim > 3:
        return getattr(functional, f"avg_pool{x.ndim - 2}d")(x, **options), None
    # PyTorch's avg_pool1d has no divisor_override.
    lifted = {
        name: (int(name != "padding"), *np.ravel(value).tolist())
        for name, value in options.items()
        if name in ("kernel_size", "stride", "padding")
    }
    return functional.avg_pool2d(x[:, :, None], **options | lifted)[:, :, 0], None


def forward(kind, x, **options):
    """The output and, of a maximum, the indices."""
    y, indices = _torch(kind, oracle.tensor(x), options)
    return y.numpy(), None if indices is None else indices.numpy()


def backward(kind, dy, x, **options):
    source = oracle.tensor(x).requires_grad_()
    _torch(kind, source, options)[0].backward(oracle.tensor(dy))
    return source.grad.numpy()


def by_loop(kind, x, kernel, stride, pairs, outputs, count_include_pad=True):
    """The output of undilated windows as a tensor with a gradient, and the input's tensor."""
    source, results = oracle.tensor(x).requires_grad_(), []
    for position in itertools.product(*map(range, outputs)):
        sides, counted = [], 1
        axes = zip(position, kernel, stride, pairs, x.shape[2:], strict=True)
        for index, size, step, (before, after), length in axes:
            cells = range(index * step - before, index * step - before + size)
            sides.append(slice(max(cells[0], 0), cells[-1] + 1))
            counted *= sum(cell < length + after for cell in cells)
        window = source[..., *sides].flatten(2)
        divisor = counted if count_include_pad else window.shape[2]
        results.append(window.amax(2) if kind == "max" else window.sum(2) / divisor)
    return torch.stack(results, 2).reshape(*x.shape[:2], *outputs), source


def plans(problem, device):
    """A plan for each candidate, pinned in turn."""
    found = []
    for candidate in pycudnn.find.candidates(problem, device=device):
        policy = pycudnn.Policy().set_mode(candidate, candidate)
        try:
            found.append(pycudnn.plan(problem, policy, device=device))
        except pycudnn.NoAlgorithmError as error:
            if "does not keep -inf and NaN" not in str(error):
                raise
        else:
            assert found[-1].algorithm == candidate.algorithm
    assert found
    return found


def assert_close(actual, expected, dtype, exact=False):
    """NaN and infinities must be where they are expected."""
    actual = to_numpy(actual)
    assert (actual.shape, actual.dtype.name) == (expected.shape, dtype)
    scale = np.abs(expected[np.isfinite(expected)]).max(initial=1)
    allowed = 0 if exact else oracle.TOLERANCE[dtype] * scale
    np.testing.assert_allclose(actual.astype(np.float64), expected, rtol=0, atol=allowed)


@st.composite
def poolings(draw, kind):
    """A shape and options that PyTorch accepts, and whose windows all have a real cell."""
    rank = draw(st.integers(1, 3))
    ceil_mode, axes = draw(st.booleans()), []
    for axis in range(rank):
        kernel, stride = draw(st.integers(1, 4)), draw(st.integers(1, 4))
        dilation = draw(st.sampled_from([1, 1, 2, 3])) if kind == "max" else 1
        room = draw(st.integers(0, 70 if axis == rank - 1 else 4))
        size = max(dilation * (kernel - 1) + 1, dilation) + room
        axes.append((size, kernel, stride, draw(st.integers(0, kernel // 2)), dilation))
    sizes, kernel, stride, padding, dilation = zip(*axes, strict=True)
    options = {"kernel_size": kernel, "stride": stride, "padding": padding, "ceil_mode": ceil_mode}
    if kind == "max":
        options["dilation"] = dilation
    else:
        options["count_include_pad"] = draw(st.booleans())
        options["divisor_override"] = draw(st.sampled_from([None, None, 5, -2]))
    channels = [1, 3, 8, 9, 16] if math.prod(sizes) > 200 else [1, 3, 8, 45, 48]
    return (draw(st.sampled_from([1, 2, 9])), draw(st.sampled_from(channels)), *sizes), options
