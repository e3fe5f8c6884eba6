import os

import pytest

from tests.simulator import activation


@pytest.fixture(scope="session", params=["cpu", "cuda"])
def device(request):
    """PyTorch's own kernels cannot run on the simulator."""
    if request.param == "cuda":
        torch = pytest.importorskip("torch")
        if os.environ[activation.GPU] != "real" or not torch.cuda.is_available():
            pytest.skip("needs a real GPU and a CUDA build of PyTorch")
    return request.param


@pytest.fixture(autouse=True)
def seeded_and_exact():
    torch = pytest.importorskip("torch")
    torch.manual_seed(0)
    with torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
        yield
