import pytest

from tests.support.driver import ok


@pytest.fixture
def cuda(simulator):
    """The driver, with the first device current."""
    from cuda.bindings import driver

    ok(driver.cuInit(0))
    ok(driver.cuCtxPushCurrent(ok(driver.cuDevicePrimaryCtxRetain(0))))
    yield driver
    ok(driver.cuCtxPopCurrent())
