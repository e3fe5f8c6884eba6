"""Calls keep to the caller's stream, device and thread, and can be captured in a graph."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import numpy as np
import pytest

import pycudnn
from pycudnn import Policy
from tests.support.arrays import arrange, place

pytest.importorskip("torch")

from tests.support import oracle
from tests.support.driver import ok


@contextmanager
def new_stream():
    """A stream that does not wait for the default one."""
    from cuda.bindings import driver

    ok(driver.cuInit(0))
    ok(driver.cuCtxPushCurrent(ok(driver.cuDevicePrimaryCtxRetain(0))))
    stream = ok(driver.cuStreamCreate(1))
    try:
        yield int(stream)
    finally:
        ok(driver.cuStreamSynchronize(stream))
        pycudnn.release_memory()
        ok(driver.cuCtxPopCurrent())


def test_results_pass_from_stream_to_stream(gpu, new_layer):
    layer = new_layer()
    with new_stream() as first, new_stream() as second:
        x, w = place(arrange(layer.x, "reversed"), gpu), place(layer.w, gpu)
        y = pycudnn.conv3d(x, w, stream=first)
        back = pycudnn.conv_transpose3d(y, w, stream=second)
        expected = oracle.conv_transpose(oracle.conv(layer.x, layer.w), layer.w)
        oracle.assert_matches(back, expected, "float32")


def test_threads_share_a_plan(device, new_layer):
    layer = new_layer(device=device)
    plan = pycudnn.plan(layer.problem, Policy(), device=device)
    with ThreadPoolExecutor(3) as pool:
        list(pool.map(layer.check, [plan] * 6))


def test_the_second_gpu(simulator, new_layer):
    layer = new_layer("float16", "cuda:1")
    layer.check(pycudnn.plan(layer.problem, Policy().fastest(), device="cuda:1"))
    assert simulator.peak_bytes(1) > 0


@pytest.mark.parametrize("backend", ["graph", "classic"])
def test_a_graph_captures_a_plan(gpu, new_layer, backend):
    from cuda.bindings import driver

    layer = new_layer()
    plan = pycudnn.plan(layer.problem, Policy(backends=(backend,)), device=gpu)
    with new_stream() as stream:
        x, w = (pycudnn.to_device(array, gpu) for array in (layer.x, layer.w))
        out = pycudnn.to_device(np.zeros(layer.problem.result_shape, np.float32), gpu)
        workspace = pycudnn.to_device(np.zeros(plan.workspace_bytes // 4 + 1, np.float32), gpu)
        ok(driver.cuCtxSynchronize())

        ok(driver.cuStreamBeginCapture(stream, driver.CUstreamCaptureMode(0)))
        try:
            plan(x, w, out=out, workspace=workspace, stream=stream)
        finally:
            status, graph = driver.cuStreamEndCapture(stream)
        assert status == 0
        assert not out.numpy().any()

        executable = ok(driver.cuGraphInstantiate(graph, 0))
        ok(driver.cuGraphLaunch(executable, stream))
        ok(driver.cuStreamSynchronize(stream))
        ok(driver.cuGraphExecDestroy(executable))
        ok(driver.cuGraphDestroy(graph))
        oracle.assert_matches(out, oracle.conv(layer.x, layer.w, padding=1), "float32")
