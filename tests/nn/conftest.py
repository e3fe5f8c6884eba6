import pytest

from tests.nn.oracle import CASES, CONVOLUTIONS, POOLINGS


@pytest.fixture(params=CASES)
def case(request):
    """Each kind of layer in turn."""
    return CASES[request.param]


@pytest.fixture(params=CONVOLUTIONS)
def conv(request):
    return CONVOLUTIONS[request.param]


@pytest.fixture(params=POOLINGS)
def pooling(request):
    return POOLINGS[request.param]
