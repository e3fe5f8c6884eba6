"""Faulty engines never win a search, and calls that fail leave nothing behind."""

import contextlib
import re

import pytest

import pycudnn
from pycudnn import Policy
from tests.support.arrays import arrange, normal, place

pytest.importorskip("torch")

FAULTS = ["wrong", "partial", "overrun", "workspace_overrun", "fail"]
OUT_OF_MEMORY, LAUNCH_FAILED, BAD_PARAM, INTERNAL_ERROR = 2, 719, 2000, 4000


@pytest.mark.parametrize("fault", FAULTS)
def test_a_faulty_classic_algorithm_is_rejected(simulator, new_layer, fault):
    layer, policy = new_layer(), Policy(backends=("classic",)).fastest()
    simulator.break_engines(fault, backend="classic", engine=1)
    simulator.break_engines("slow", backend="classic", engine=[0, 2])
    trials = pycudnn.find.search(layer.problem, policy, device="cuda")
    statuses = {trial.algo: trial.status for trial in trials}
    assert statuses.get(1) != "ok" and "ok" in (statuses[0], statuses[2])
    layer.check(pycudnn.plan(layer.problem, policy, device="cuda"))


@pytest.mark.parametrize("dtype", ["float32", "float16"])
@pytest.mark.parametrize("fault", ["wrong", "partial", "overrun", "fail"])
def test_a_faulty_graph_engine_is_rejected(simulator, new_layer, fault, dtype):
    layer, policy = new_layer(dtype), Policy(backends=("graph",))
    guess = pycudnn.plan(layer.problem, policy, device="cuda").algorithm
    simulator.break_engines(fault, engine=int(re.search(r"eng(\d+)", guess)[1]))
    trials = pycudnn.find.search(layer.problem, policy.fastest(), device="cuda")
    assert [trial.status != "ok" for trial in trials if trial.algorithm == guess] == [True]
    layer.check(pycudnn.plan(layer.problem, policy.fastest(), device="cuda"))


@pytest.mark.parametrize("direction", ["forward", "backward_data", "backward_filter"])
@pytest.mark.parametrize("fault", ["wrong", "partial", "overrun"])
def test_nothing_wins_when_every_engine_is_faulty(simulator, new_layer, fault, direction):
    layer = new_layer()
    problem = pycudnn.ConvProblem.like(layer.x, layer.w, direction=direction)
    simulator.break_engines(fault)
    with pytest.raises(pycudnn.NoAlgorithmError):
        pycudnn.plan(problem, Policy(backends=("graph",)).fastest(), device="cuda")


def test_a_slow_algorithm_loses(simulator, new_layer):
    for fast in (0, 1, 2):
        simulator.reset()
        simulator.break_engines("slow", engine={0, 1, 2} - {fast})
        policy = Policy(backends=("classic",)).fastest()
        assert pycudnn.find.search(new_layer().problem, policy, device="cuda")[0].algo == fast


def test_a_search_stays_within_free_memory(simulator, new_layer):
    layer, free = new_layer(), 1 << 20
    pycudnn.release_memory()
    simulator.limit_memory(free)
    plan = pycudnn.plan(layer.problem, Policy().fastest(), device="cuda")
    assert plan.workspace_bytes < free
    layer.check(plan)


def settled(simulator):
    pycudnn.release_memory()
    return simulator.live_objects()


@pytest.mark.parametrize(
    ("function", "status", "backend"),
    [
        ("cuMemAllocFromPoolAsync", OUT_OF_MEMORY, "graph"),
        ("cuLaunchKernel", LAUNCH_FAILED, "graph"),
        ("cudnnBackendExecute", INTERNAL_ERROR, "graph"),
        ("cudnnConvolutionForward", INTERNAL_ERROR, "classic"),
    ],
)
def test_a_failed_call_leaks_nothing(simulator, new_layer, function, status, backend):
    layer, policy = new_layer(), Policy(backends=(backend,))
    arrays = arrange(layer.x, "sliced"), layer.w, normal(layer.w.shape[:1])
    operands = [place(array, "cuda") for array in arrays]
    # A plan keeps descriptors for its last few sets of addresses; fill those places first.
    results = [pycudnn.conv3d(*operands, policy=policy) for _ in range(16)]
    expected = results[0].numpy()
    before = settled(simulator)
    simulator.calls.clear()
    pycudnn.conv3d(*operands, policy=policy)
    calls = simulator.calls[function]
    assert calls

    for successes in range(calls):
        pycudnn.release_memory()
        simulator.fail_next(function, status, after=successes, times=1000)
        with pytest.raises(pycudnn.Error):
            pycudnn.conv3d(*operands, policy=policy)
    simulator.reset()
    assert (pycudnn.conv3d(*operands, policy=policy).numpy() == expected).all()
    assert not settled(simulator) - before


@pytest.mark.parametrize(
    ("function", "status", "backend"),
    [
        ("cudnnBackendFinalize", BAD_PARAM, "graph"),
        ("cudnnBackendSetAttribute", BAD_PARAM, "graph"),
        ("cudnnBackendExecute", INTERNAL_ERROR, "graph"),
        ("cuMemAllocFromPoolAsync", OUT_OF_MEMORY, "graph"),
        ("cuEventRecord", LAUNCH_FAILED, "graph"),
        ("cudnnGetConvolutionForwardAlgorithm_v7", INTERNAL_ERROR, "classic"),
        ("cudnnConvolutionForward", INTERNAL_ERROR, "classic"),
    ],
)
def test_a_failed_search_leaks_nothing(simulator, new_layer, function, status, backend):
    policy = Policy(backends=(backend,)).fastest()
    # The first search makes what lasts by design: handles, modules, the pool.
    pycudnn.find.search(new_layer().problem, policy, device="cuda")
    before = settled(simulator)
    for successes in (0, 1, 3):
        simulator.calls.clear()
        simulator.fail_next(function, status, after=successes, times=10**5)
        with contextlib.suppress(pycudnn.Error):
            pycudnn.find.search(new_layer().problem, policy, device="cuda")
        assert simulator.calls[function]
    simulator.reset()
    assert not settled(simulator) - before
