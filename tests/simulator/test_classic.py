"""The simulator's classic calls other than convolutions, made on raw pointers."""

import ctypes

import numpy as np
import pytest

from pycudnn.bindings import library
from tests.support.arrays import normal
from tests.support.driver import ok

ONE, ZERO = (ctypes.pointer(ctypes.c_float(value)) for value in (1, 0))
X, Y = (2, 3, 4, 6), (2, 3, 2, 3)


def integers(values):
    return (ctypes.c_int * len(values))(*values)


class Session:
    """A cuDNN handle, with float32 tensors as (descriptor, pointer) pairs."""

    def __init__(self, cuda, cleanup):
        self.cuda, self.cleanup, self.cudnn = cuda, cleanup, library.load().cdll
        self.handle = self.create("")

    def create(self, kind):
        created = ctypes.c_void_p()
        assert getattr(self.cudnn, f"cudnnCreate{kind}")(ctypes.byref(created)) == 0
        self.cleanup(lambda: getattr(self.cudnn, f"cudnnDestroy{kind}")(created))
        return created

    def call(self, name, *arguments):
        assert getattr(self.cudnn, name)(self.handle, *arguments) == 0

    def put(self, array):
        descriptor, strides = self.create("TensorDescriptor"), [s // 4 for s in array.strides]
        self.cudnn.cudnnSetTensorNdDescriptor(
            descriptor, 0, 4, *map(integers, (array.shape, strides))
        )
        pointer = int(ok(self.cuda.cuMemAlloc(array.nbytes)))
        self.cleanup(lambda: self.cuda.cuMemFree(pointer))
        ok(self.cuda.cuMemcpyHtoDAsync(pointer, array, array.nbytes, 0))
        return descriptor, pointer

    def get(self, tensor, shape):
        array = np.empty(shape, np.float32)
        ok(self.cuda.cuMemcpyDtoHAsync(array, tensor[1], array.nbytes, 0))
        return array


@pytest.fixture
def session(cuda, request):
    return Session(cuda, request.addfinalizer)


def test_max_pooling_both_ways(session):
    values, pooling = normal(X), session.create("PoolingDescriptor")
    session.cudnn.cudnnSetPoolingNdDescriptor(
        pooling, 0, 1, 2, *map(integers, [(2, 2), (0, 0), (2, 2)])
    )
    x, y, dx = (session.put(array) for array in (values, normal(Y), values))
    session.call("cudnnPoolingForward", pooling, ONE, *x, ZERO, *y)
    session.call("cudnnPoolingBackward", pooling, ONE, *y, *y, *x, ZERO, *dx)
    largest = values.reshape(2, 3, 2, 2, 3, 2).max((3, 5))
    np.testing.assert_array_equal(session.get(y, Y), largest)
    chosen = values == largest.repeat(2, 2).repeat(2, 3)
    np.testing.assert_array_equal(session.get(dx, X), values * chosen)


def test_bias_and_activation(session):
    values, relu = normal(X), session.create("ActivationDescriptor")
    session.cudnn.cudnnSetActivationDescriptor(relu, 1, 1, 0)
    x, bias = session.put(values), session.put(normal((1, 3, 1, 1)))
    session.call("cudnnConvolutionBackwardBias", ONE, *x, ZERO, *bias)
    session.call("cudnnAddTensor", ONE, *bias, ONE, *x)
    session.call("cudnnActivationForward", relu, ONE, *x, ZERO, *x)
    expected = np.maximum(values + values.sum((0, 2, 3), keepdims=True), 0)
    np.testing.assert_allclose(session.get(x, X), expected, atol=1e-5)
