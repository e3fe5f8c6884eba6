"""The simulator's own arithmetic agrees with PyTorch."""

import numpy as np
import pytest
from hypothesis import given

from tests.simulator import numerics
from tests.support.arrays import normal

torch = pytest.importorskip("torch")

from tests.support import oracle  # noqa: E402
from tests.support.strategies import geometries  # noqa: E402


@given(geometries(named_padding=False, batches=(1, 2)))
def test_three_passes(geometry):
    options, shapes = geometry.options, (geometry.input_shape, geometry.weight_shape)
    x, w, dy = (normal(shape, "float64") for shape in (*shapes, geometry.output_shape))
    stride, dilation = (np.broadcast_to(options[k], geometry.rank) for k in ("stride", "dilation"))
    padding = np.broadcast_to(np.transpose(options["padding"]), (2, geometry.rank))
    window = numerics.Window(*padding, stride, dilation)
    flip = options["mode"] == "convolution"
    for direction, operands, expected in (
        ("forward", (x, w), oracle.conv(x, w, **options)),
        ("backward_data", (dy, w), oracle.conv_backward_data(dy, w, x.shape, **options)),
        ("backward_filter", (x, dy), oracle.conv_backward_filter(x, dy, w.shape, **options)),
    ):
        result = numerics.convolve(direction, *operands, expected.shape, window, flip)
        oracle.assert_matches(result, expected, "float64")


@pytest.mark.parametrize("kind", ["max", "average", "average_inside"])
def test_pooling(kind):
    x, kernel = normal((2, 3, 7, 8), "float64"), (3, 2)
    window = numerics.Window((1, 1), (1, 1), (2, 1), (1, 1))
    source = torch.tensor(x, requires_grad=True)
    if kind == "max":
        expected = torch.nn.functional.max_pool2d(source, kernel, (2, 1), 1)
    else:
        expected = torch.nn.functional.avg_pool2d(
            source, kernel, (2, 1), 1, False, kind == "average"
        )
    y = numerics.pool(kind, x, kernel, window, True)
    dy = normal(y.shape, "float64", 1)
    expected.backward(torch.tensor(dy))
    np.testing.assert_allclose(y, expected.detach().numpy())
    dx = numerics.pool_backward(kind, dy, x.shape, kernel, window, x, y)
    np.testing.assert_allclose(dx, source.grad.numpy())
