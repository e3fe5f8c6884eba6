"""The one-call poolings: known hard cases, any strides, and bad input."""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import pycudnn
from pycudnn import ArgumentError, Policy, PoolProblem
from tests.support import strategies
from tests.support.arrays import arrange, is_channels_last, normal, place, to_numpy

torch = pytest.importorskip("torch")

from tests.support import oracle, pooling  # noqa: E402

CASES = json.loads((Path(__file__).parents[1] / "cases.json").read_text())


@pytest.mark.parametrize("policy", [Policy(), Policy().fastest()], ids=["default", "measured"])
@pytest.mark.parametrize(
    "case", [pytest.param(case, id=case["id"]) for case in CASES if "pool" in case["op"]]
)
def test_case(device, policy, case):
    assert case["expect"] == "value"
    dtype, options = case["dtype"], case["kwargs"]
    x = arrange(pooling.filled(case["x"], dtype, case["fill"]), case["view"])
    ours = getattr(pycudnn, case["op"])(place(x, device), **options, policy=policy)
    theirs = getattr(torch.nn.functional, case["op"])(oracle.tensor(x), **options)
    if options.get("return_indices"):
        np.testing.assert_array_equal(to_numpy(ours[1]), theirs[1].numpy(), strict=True)
        ours, theirs = ours[0], theirs[0]
    pooling.assert_close(ours, theirs.numpy(), dtype, exact="max" in case["op"])


@pytest.mark.parametrize("kind", ["max", "avg"])
@settings(max_examples=6)
@given(data=st.data())
def test_any_strides_both_ways(device, kind, data):
    def placed(values, views=strategies.views):
        arranged = arrange(values, data.draw(views))
        return arranged, place(arranged, device)

    shape, options = data.draw(pooling.poolings(kind))
    x, x_there = placed(normal(shape))
    expected, indices = pooling.forward(kind, x, **options)
    dy, dy_there = placed(normal(expected.shape, seed=1))
    _, out = placed(np.full(expected.shape, np.nan, np.float32), strategies.writable_views)
    function = getattr(pycudnn, f"{kind}_pool{len(shape) - 2}d")
    assert function(x_there, **options, out=out) is out
    pooling.assert_close(out, expected, "float32")

    if kind == "avg":
        found = [pycudnn.avg_pool_backward(dy_there, shape, **options)]
    else:
        given_indices = None, place(np.asfortranarray(indices), device)
        found = [
            pycudnn.max_pool_backward(dy_there, x_there, **options, indices=each)
            for each in given_indices
        ]
    for dx in found:
        pooling.assert_close(dx, pooling.backward(kind, dy, x, **options), "float32")


def test_unbatched_input_and_a_pair_for_out(device):
    x = normal((3, 6, 7))
    expected, indices = pooling.forward("max", x[None], kernel_size=2)
    out = place(np.ones((3, 3, 3), np.float32), device), place(np.zeros((3, 3, 3), int), device)
    found = pycudnn.max_pool2d(place(x, device), 2, return_indices=True, out=out, alpha=2, beta=1)
    assert found[0] is out[0]
    assert found[1] is out[1]
    pooling.assert_close(out[0], 2 * expected[0] + 1, "float32")
    np.testing.assert_array_equal(to_numpy(out[1]), indices[0])


def test_channels_last_is_kept(device):
    x = place(arrange(normal((2, 3, 4, 6, 6)), "channels_last"), device)
    y, indices = pycudnn.max_pool3d(x, 2, return_indices=True)
    gradients = pycudnn.max_pool_backward(y, x, 2), pycudnn.avg_pool_backward(y, x.shape, 2)
    assert all(map(is_channels_last, (y, indices, *gradients)))


def test_numpy_arrays_go_to_the_gpu_and_back(gpu):
    x = normal((2, 3, 9))
    y, indices = pycudnn.max_pool1d(x, 3, 2, return_indices=True, device=gpu)
    expected = pooling.forward("max", x, kernel_size=3, stride=2)
    np.testing.assert_array_equal(y, expected[0])
    np.testing.assert_array_equal(indices, expected[1])
    dx = pycudnn.max_pool_backward(y, x, 3, 2, indices=indices, device=gpu)
    pooling.assert_close(dx, pooling.backward("max", y, x, kernel_size=3, stride=2), "float32")


def test_an_empty_batch(device):
    x = place(np.empty((0, 3, 6, 4), np.float32), device)
    y, indices = pycudnn.max_pool2d(x, 2, return_indices=True)
    assert tuple(y.shape) == tuple(indices.shape) == tuple(pycudnn.avg_pool2d(x, 2).shape)
    assert tuple(y.shape) == (0, 3, 3, 2)
    assert tuple(pycudnn.max_pool_backward(y, x, 2, indices=indices).shape) == (0, 3, 6, 4)


@pytest.mark.parametrize(
    ("kind", "count_include_pad"), [("max", True), ("avg", True), ("avg", False)]
)
@pytest.mark.parametrize(
    ("shape", "kernel", "stride", "pairs", "ceil_mode", "outputs"),
    [
        ((2, 3, 6, 21), (3, 4), (2, 1), ((0, 1), (1, 2)), False, (3, 21)),
        ((2, 3, 7, 6), (3, 3), (2, 2), ((2, 0), (0, 2)), True, (4, 3)),
        ((1, 2, 6, 7), (3, 3), (2, 2), ((1, 0), (1, 2)), False, (3, 4)),
        ((1, 2, 3, 4, 5), (9, 2, 40), (9, 2, 40), ((0, 0), (0, 0), (1, 1)), True, (1, 2, 1)),
        ((1, 2, 2, 2, 2), (3, 3, 3), (1, 1, 1), ((1, 1), (1, 1), (1, 1)), False, (2, 2, 2)),
    ],
)
def test_uneven_padding_and_oversized_windows(
    device, kind, count_include_pad, shape, kernel, stride, pairs, ceil_mode, outputs
):
    x = normal(shape)
    expected, source = pooling.by_loop(kind, x, kernel, stride, pairs, outputs, count_include_pad)
    dy = normal(expected.shape, seed=1)
    expected.backward(oracle.tensor(dy))
    options = {"kernel_size": kernel, "stride": stride, "padding": pairs, "ceil_mode": ceil_mode}
    for direction, values in (("forward", expected.detach()), ("backward", source.grad)):
        problem = PoolProblem.like(
            x, kind=kind, direction=direction, count_include_pad=count_include_pad, **options
        )
        operands = [place(x if name == "input" else dy, device) for name in problem.operands]
        for plan in pooling.plans(problem, device):
            pooling.assert_close(plan(*operands), values.numpy(), "float32")


def test_the_largest_window_and_stride(device):
    x, most = normal((1, 2, 3, 5)), 2**31 - 1
    found = pycudnn.avg_pool2d(place(x, device), most, ceil_mode=True)
    pooling.assert_close(found, x.mean((2, 3), np.float64, keepdims=True), "float32")
    dx = pycudnn.max_pool_backward(found, place(x, device), most, ceil_mode=True)
    expected = (x == x.max((2, 3), keepdims=True)) * to_numpy(found)
    pooling.assert_close(dx, expected, "float32")


def test_a_very_long_sum_stays_accurate(device):
    x = np.full((1, 1, 40, 40, 40), 0.7, np.float32)
    for plan in pooling.plans(PoolProblem.like(x, kind="avg", kernel_size=40), device):
        np.testing.assert_allclose(to_numpy(plan(place(x, device))), 0.7, rtol=5e-6)


def test_a_backward_maximum_needs_no_workspace(device):
    x, dy = normal((2, 3, 9, 9)), normal((2, 3, 4, 4), seed=1)
    policy = Policy(workspace_limit=0)
    dx = pycudnn.max_pool_backward(place(dy, device), place(x, device), 3, 2, policy=policy)
    pooling.assert_close(dx, pooling.backward("max", dy, x, kernel_size=3, stride=2), "float32")


def test_pins_of_convolution_leave_pooling_alone(device):
    policy = Policy().set_mode("CUDNN_CONVOLUTION_FWD_ALGO_IMPLICIT_GEMM")
    problem = PoolProblem(input_shape=(1, 2, 8), kind="max", kernel_size=2)
    assert "pool" in pycudnn.plan(problem, policy, device=device).algorithm


@pytest.mark.parametrize(
    ("options", "offered"),
    [
        ({"kind": "max"}, True),
        ({"kind": "max", "padding": 1, "ceil_mode": True}, True),
        ({"kind": "avg", "count_include_pad": False, "direction": "backward"}, True),
        ({"kind": "max", "direction": "backward"}, False),
        ({"kind": "max", "return_indices": True}, False),
        ({"kind": "max", "dilation": 2}, False),
        ({"kind": "avg", "divisor_override": 3}, False),
        ({"kind": "avg", "stride": 3, "ceil_mode": True}, False),
        ({"kind": "avg", "padding": [(1, 0)], "stride": 3, "ceil_mode": True}, False),
    ],
)
def test_where_cudnn_competes(gpu, options, offered):
    problem = PoolProblem(input_shape=(2, 3, 13, 13), kernel_size=3, **{"stride": 2} | options)
    names = [each.algorithm for each in pycudnn.find.candidates(problem, device=gpu)]
    assert names[0].startswith("kernels:")
    assert any(name.startswith("classic:") for name in names) == offered


def test_a_cudnn_that_loses_minus_infinity_is_not_used(simulator, monkeypatch):
    from tests.simulator import numerics

    pool = numerics.pool
    monkeypatch.setattr(numerics, "pool", lambda *arguments: np.maximum(pool(*arguments), -1e38))
    problem = PoolProblem(input_shape=(1, 7, 13, 13), kind="max", kernel_size=5)
    trials = {trial.algorithm: trial for trial in pycudnn.find.search(problem, device="cuda")}
    assert "does not keep -inf" in trials["classic:cudnnPoolingForward"].status


def test_without_numba(no_gpu_env):
    code = """
import sys
sys.modules["numba"] = sys.modules["llvmlite"] = None
import numpy as np, pycudnn
x = np.arange(6, dtype=np.float32).reshape(1, 1, 6)
y = pycudnn.max_pool1d(x, 3)
print(y.ravel(), pycudnn.max_pool_backward(y, x, 3).ravel())
"""
    printed = subprocess.check_output([sys.executable, "-c", code], env=no_gpu_env, text=True)
    assert printed.strip() == "[2. 5.] [0. 0. 2. 0. 0. 5.]"


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("max_pool2d", {"kernel_size": 0}, "kernel_size must be at least 1"),
        ("max_pool2d", {"kernel_size": 2.0}, "kernel_size must be an integer"),
        ("max_pool2d", {"kernel_size": (2, 2, 2)}, "one entry for each of 2 axes"),
        ("max_pool2d", {"stride": 0}, "stride must be at least 1"),
        ("max_pool2d", {"padding": -1}, "padding must be at least 0"),
        ("max_pool2d", {"padding": "same"}, "padding must be an integer"),
        ("max_pool2d", {"padding": 2}, "more than half of kernel_size"),
        ("max_pool2d", {"padding": [(2, 0)]}, "no real cell"),
        ("avg_pool2d", {"padding": [(0, 2)]}, "no real cell"),
        ("max_pool2d", {"padding": 1, "dilation": 7}, "no real cell"),
        ("max_pool2d", {"kernel_size": 7}, "larger than the padded input"),
        ("max_pool2d", {"dilation": 6}, "larger than the padded input"),
        ("avg_pool2d", {"kernel_size": 2**31}, "at most"),
        ("avg_pool2d", {"divisor_override": 0}, "must not be zero"),
        ("avg_pool2d", {"ceil_mode": "yes"}, "ceil_mode must be True or False"),
        ("avg_pool2d", {"beta": 1}, "needs out"),
        ("avg_pool1d", {}, "must have 2 or 3 axes"),
    ],
)
def test_bad_options(name, options, message):
    with pytest.raises(ArgumentError, match=message):
        getattr(pycudnn, name)(normal((1, 2, 6, 6)), **{"kernel_size": 2} | options)


def test_bad_operands():
    x, dy = normal((1, 2, 6, 6)), normal((1, 2, 3, 3))
    indices = np.zeros(dy.shape, np.int64)
    for call, message in [
        (lambda: pycudnn.max_pool2d(x.astype(np.int32), 2), "input has type int32"),
        (lambda: pycudnn.max_pool2d(x[:, :, :0], 2), "at least 1"),
        (lambda: pycudnn.max_pool2d(x, 1, out=x), "overlaps"),
        (lambda: pycudnn.avg_pool_backward(dy, (1, 2, 8, 6), 2), "grad_output has shape"),
        (lambda: pycudnn.max_pool_backward(dy, x.astype(float), 2), "input has type float64"),
        (lambda: pycudnn.max_pool_backward(dy, x, 2, indices=dy), "indices has type float32"),
        (lambda: pycudnn.max_pool_backward(dy, x, 2, indices=indices[0]), "indices has shape"),
        (lambda: pycudnn.max_pool_backward(dy, x, 2, indices=indices + 36), "indices has 36"),
        (lambda: pycudnn.max_pool_backward(dy, x, 2, indices=indices - 1), "indices has -1"),
        (lambda: PoolProblem.like(x, kind="min", kernel_size=2), "kind must be one of"),
        (lambda: PoolProblem.like(x, kind="avg", kernel_size=2, dilation=2), "kind='max' only"),
        (lambda: PoolProblem.like(x, kind="max", kernel_size=2, divisor_override=2), "'avg' only"),
    ]:
        with pytest.raises(ArgumentError, match=message):
            call()


def test_stray_indices_on_a_gpu_match_no_cell(gpu):
    x, dy = place(normal((1, 1, 6)), gpu), place(np.ones((1, 1, 3), np.float32), gpu)
    dx = pycudnn.max_pool_backward(dy, x, 2, indices=place(np.array([[[-5, 3, 2**32 + 4]]]), gpu))
    assert to_numpy(dx).ravel().tolist() == [0, 0, 0, 1, 0, 0]


def test_sizes_and_refusals_are_those_of_pytorch():
    for size, kernel, stride, padding, dilation, ceil_mode in np.ndindex(5, 4, 3, 3, 4, 2):
        options = {"kernel_size": kernel + 1, "stride": stride + 1, "padding": padding}
        options |= {"dilation": dilation + 1, "ceil_mode": bool(ceil_mode)}
        x = np.ones((1, 1, size + 1))
        try:
            theirs = pooling.forward("max", x, **options)[0]
        except RuntimeError:
            theirs = None
        if theirs is None or np.isinf(theirs).any():  # -inf comes from a window with no real cell
            with pytest.raises(ArgumentError):
                PoolProblem.like(x, kind="max", **options)
        else:
            assert PoolProblem.like(x, kind="max", **options).output_shape == theirs.shape
