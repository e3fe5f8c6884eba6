import itertools

import pytest

import pycudnn
from tests.support.arrays import normal, place

_filters = itertools.count(8)


class Layer:
    """A small convolution that no other test has planned, so that nothing about it is cached."""

    def __init__(self, dtype, device):
        self.device = device
        self.x = normal((2, 8, 4, 6, 6), dtype, 1)
        self.w = normal((next(_filters), 8, 3, 3, 3), dtype, 2)
        self.problem = pycudnn.ConvProblem.like(self.x, self.w, padding=1)

    def operands(self):
        return place(self.x, self.device), place(self.w, self.device)

    def check(self, plan):
        from tests.support import oracle

        expected = oracle.conv(self.x, self.w, padding=1)
        oracle.assert_matches(plan(*self.operands()), expected, self.problem.dtype)


@pytest.fixture
def new_layer():
    return lambda dtype="float32", device="cuda": Layer(dtype, device)
