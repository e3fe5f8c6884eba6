"""The public descriptors against the real library; none needs a device."""

import copy
import ctypes

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from pycudnn import bindings
from pycudnn.descriptors import ConvolutionDescriptor, FilterDescriptor, TensorDescriptor
from pycudnn.errors import ArgumentError


def read_tensor(descriptor):
    kind, rank = ctypes.c_int(), ctypes.c_int()
    sizes, strides = (ctypes.c_int * 8)(), (ctypes.c_int * 8)()
    bindings.cudnnGetTensorNdDescriptor(descriptor.ptr, 8, kind, rank, sizes, strides)
    return kind.value, sizes[: rank.value], strides[: rank.value]


@pytest.mark.parametrize(
    ("options", "strides"),
    [
        ({}, [360, 120, 30, 6, 1]),
        ({"layout": "channels_last"}, [360, 1, 90, 18, 3]),
        ({"strides": (1000, 200, 40, 8, 1)}, [1000, 200, 40, 8, 1]),
    ],
)
def test_cudnn_holds_the_tensor(options, strides):
    descriptor = TensorDescriptor((2, 3, 4, 5, 6), np.float16, **options)
    assert read_tensor(descriptor) == (bindings.CUDNN_DATA_HALF, [2, 3, 4, 5, 6], strides)


def test_one_spatial_axis_is_described_as_two():
    descriptor = TensorDescriptor((2, 3, 7), layout="channels_last")
    assert read_tensor(descriptor)[1:] == ([2, 3, 1, 7], [21, 1, 21, 3])


def test_cudnn_holds_the_filter():
    descriptor = FilterDescriptor((8, 2, 3, 4, 5), "bfloat16", layout="channels_last")
    kind, form, rank = (ctypes.c_int() for _ in range(3))
    sizes = (ctypes.c_int * 5)()
    bindings.cudnnGetFilterNdDescriptor(descriptor, 5, kind, form, rank, sizes)
    assert (kind.value, form.value) == (bindings.CUDNN_DATA_BFLOAT16, bindings.CUDNN_TENSOR_NHWC)
    assert list(sizes) == [8, 2, 3, 4, 5]


def test_cudnn_holds_the_convolution():
    descriptor = ConvolutionDescriptor(
        (1, 2, 3), (4, 5, 6), (7, 8, 9), groups=2, mode="convolution", compute_type="float64"
    )
    rank, mode, kind, groups, math = (ctypes.c_int() for _ in range(5))
    arrays = [(ctypes.c_int * 3)() for _ in range(3)]
    bindings.cudnnGetConvolutionNdDescriptor(descriptor, 3, rank, *arrays, mode, kind)
    bindings.cudnnGetConvolutionGroupCount(descriptor, groups)
    bindings.cudnnGetConvolutionMathType(descriptor, math)
    assert [list(array) for array in arrays] == [[4, 5, 6], [1, 2, 3], [7, 8, 9]]
    assert (mode.value, kind.value) == (bindings.CUDNN_CONVOLUTION, bindings.CUDNN_DATA_DOUBLE)
    assert (groups.value, math.value) == (2, bindings.CUDNN_FMA_MATH)


AXIS = st.tuples(
    st.integers(7, 20), st.integers(1, 3), st.integers(1, 3), st.integers(0, 3), st.integers(1, 3)
)


@given(axes=st.lists(AXIS, min_size=1, max_size=3), groups=st.integers(1, 3))
def test_output_shape_counts_the_windows_that_fit(axes, groups):
    sizes, kernel, stride, padding, dilation = zip(*axes, strict=True)
    windows = [
        sum(start + d * (k - 1) < n + p for start in range(-p, n + p, s)) for n, k, s, p, d in axes
    ]
    shape = ConvolutionDescriptor(stride, padding, dilation, groups).output_shape(
        TensorDescriptor((2, 2 * groups, *sizes)), FilterDescriptor((3 * groups, 2, *kernel))
    )
    assert shape == (2, 3 * groups, *windows)


def output_shape(x, w, **options):
    return ConvolutionDescriptor(**options).output_shape(TensorDescriptor(x), FilterDescriptor(w))


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: TensorDescriptor((2**32 + 1, 1, 1, 1)), r"shape\[0\]"),
        (lambda: TensorDescriptor((0, 1, 1, 1)), r"shape\[0\]"),
        (lambda: TensorDescriptor((2048, 1024, 1024, 1)), "spans"),
        (lambda: TensorDescriptor((2, 2, 2, 2), strides=(8, 4, -2, 1)), "strides"),
        (lambda: TensorDescriptor((2, 2, 2, 2), strides=(8, 4, 1, 1)), "overlap"),
        (lambda: TensorDescriptor((2, 2, 2, 2), strides=(2, 1)), "strides"),
        (lambda: TensorDescriptor((2, 2, 2, 2), "int8"), "int8"),
        (lambda: FilterDescriptor((2, 2, 2, 2), layout="NHWC"), "layout"),
        (lambda: FilterDescriptor((2**16, 2**16, 1, 1)), "weights"),
        (lambda: ConvolutionDescriptor(stride=0), "stride"),
        (lambda: ConvolutionDescriptor(padding=-1), "padding"),
        (lambda: ConvolutionDescriptor(padding=[(0, 1)] * 3), "padding"),
        (lambda: ConvolutionDescriptor(stride=(1, 1), padding=(1, 1, 1)), "stride"),
        (lambda: ConvolutionDescriptor(math_type=9), "math_type"),
        (lambda: output_shape((1, 4, 5, 5, 5), (3, 2, 1, 1, 1), groups=2), "groups"),
        (lambda: output_shape((1, 1, 2, 2, 2), (1, 1, 3, 3, 3)), "larger"),
        (lambda: output_shape((1, 1, 4, 4), (1, 1, 3, 3)), "3 spatial axes"),
    ],
)
def test_bad_arguments_are_named(make, message):
    with pytest.raises(ArgumentError, match=message):
        make()


MAKERS = [
    lambda: TensorDescriptor((1, 1, 1, 1)),
    lambda: FilterDescriptor((1, 1, 1, 1)),
    ConvolutionDescriptor,
]


@pytest.mark.parametrize("make", MAKERS)
def test_a_closed_descriptor_gives_no_pointer(make):
    with make() as descriptor:
        assert descriptor.ptr
        with pytest.raises(ArgumentError, match="copied"):
            copy.copy(descriptor)
    descriptor.close()
    with pytest.raises(ArgumentError, match="closed"):
        bindings.cudnnDestroyTensorDescriptor(descriptor)


@pytest.mark.parametrize("make", MAKERS)
def test_a_dropped_descriptor_is_destroyed(simulator, make):
    before = simulator.live_objects()["descriptor"]
    descriptor = make()
    assert simulator.live_objects()["descriptor"] == before + 1
    del descriptor
    assert simulator.live_objects()["descriptor"] == before
