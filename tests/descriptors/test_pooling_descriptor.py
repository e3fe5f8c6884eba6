"""What the real cuDNN holds after a `PoolingDescriptor` has set it."""

import ctypes

import pytest

from pycudnn import ArgumentError, bindings
from pycudnn.descriptors import PoolingDescriptor, TensorDescriptor


def settings_of(descriptor):
    mode, nan, rank = ctypes.c_int(), ctypes.c_int(), ctypes.c_int()
    arrays = [(ctypes.c_int * 3)() for _ in range(3)]
    bindings.cudnnGetPoolingNdDescriptor(
        descriptor, 3, *map(ctypes.byref, (mode, nan, rank)), *arrays
    )
    return mode.value, nan.value, *(each[: rank.value] for each in arrays)


def test_a_maximum_keeps_nan_and_strides_default_to_the_kernel():
    with PoolingDescriptor((2, 3, 4), padding=(0, 1, 2)) as pooling:
        mode = bindings.CUDNN_POOLING_MAX_DETERMINISTIC
        expected = mode, bindings.CUDNN_PROPAGATE_NAN, [2, 3, 4], [0, 1, 2], [2, 3, 4]
        assert settings_of(pooling) == expected
        assert pooling.output_shape(TensorDescriptor((5, 6, 7, 8, 9))) == (5, 6, 3, 3, 3)


def test_an_average_over_one_axis():
    pooling = PoolingDescriptor(3, 2, 1, kind="avg", count_include_pad=False, rank=1)
    mode, _, *geometry = settings_of(pooling)
    assert mode == bindings.CUDNN_POOLING_AVERAGE_COUNT_EXCLUDE_PADDING
    assert geometry == [[1, 3], [0, 1], [1, 2]]
    assert pooling.output_shape(TensorDescriptor((2, 3, 10))) == (2, 3, 5)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: PoolingDescriptor(2, padding=2), "more than half"),
        (lambda: PoolingDescriptor(2, kind="sum"), "kind must be one of"),
        (lambda: PoolingDescriptor((2, 2), (1, 1, 1)), "one entry for each"),
        (lambda: PoolingDescriptor(2).output_shape(TensorDescriptor((1, 1, 4))), "3 spatial axes"),
        (lambda: PoolingDescriptor([5]).output_shape(TensorDescriptor((1, 1, 4))), "larger than"),
    ],
)
def test_bad_arguments(make, message):
    with pytest.raises(ArgumentError, match=message):
        make()
