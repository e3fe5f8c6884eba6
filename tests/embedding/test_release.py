"""When GPU memory goes back to the pool. The simulator objects to a release that races a use."""

import sys
from types import SimpleNamespace

import pytest

import pycudnn
from pycudnn.runtime import devices
from pycudnn.runtime.call import Call
from pycudnn.runtime.libraries import BY_NAME
from tests.support.driver import ok

pytest.importorskip("cuda.bindings")

from cuda.bindings import driver


def test_a_result_outlasts_what_jax_has_queued_on_it(simulator, cuda, layer, monkeypatch):
    def from_dlpack(array):
        return array.__dlpack__(stream=cuda.stream())

    jax = SimpleNamespace(numpy=SimpleNamespace(from_dlpack=from_dlpack))
    monkeypatch.setitem(sys.modules, "jax", jax)
    array, computing, copy = pycudnn.to_device(layer.x), cuda.stream(), cuda.put(layer.x * 0)
    ptr, result = array.ptr, BY_NAME["jax"].adopt(array)
    ok(driver.cuCtxSynchronize())
    ok(driver.cuMemcpyDtoDAsync(copy, ptr, layer.x.nbytes, computing))
    simulator.calls.clear()
    del array, result
    assert simulator.calls["cuMemFreeAsync"] == 1
    assert (cuda.get(copy, layer.x.shape, computing) == layer.x).all()


def test_a_workspace_that_another_thread_drops_lasts_until_the_call_ends(simulator, cuda, layer):
    stream = cuda.stream()
    with Call(x := pycudnn.to_device(layer.x), "x", stream) as call:
        call.with_workspace(4096, lambda ptr: call.device.fill(ptr, 4096, 0, stream))
        simulator.calls.clear()
        pycudnn.release_memory()
        assert not simulator.calls["cuMemFreeAsync"]
    assert simulator.calls["cuMemFreeAsync"] == 1
    assert (x.numpy() == layer.x).all()


def test_an_array_dropped_during_a_blocking_capture_is_freed_after_it(simulator, cuda, layer):
    array, ptr, stream = pycudnn.to_device(layer.x), cuda.put(layer.x), cuda.stream(blocking=True)
    pycudnn.release_memory()
    simulator.calls.clear()
    with cuda.capture(stream) as replay:
        del array
        ok(driver.cuMemsetD8Async(ptr, 0, layer.x.nbytes, stream))
    assert not simulator.calls["cuMemFreeAsync"]
    pycudnn.release_memory()
    assert simulator.calls["cuMemFreeAsync"] == 1
    replay()
    assert not cuda.get(ptr, layer.x.shape, stream).any()


def test_a_gpu_without_memory_pools_is_refused_by_name(simulator, gpu, monkeypatch):
    from tests.simulator.driver import ATTRIBUTES

    kind = type(devices.gpu(0))
    supported = driver.CUdevice_attribute.CU_DEVICE_ATTRIBUTE_MEMORY_POOLS_SUPPORTED
    monkeypatch.setitem(ATTRIBUTES, int(supported), 0)
    with pytest.raises(pycudnn.DeviceError, match=r"cuda:0 \(.*\) lacks the memory pools"):
        kind(0)
