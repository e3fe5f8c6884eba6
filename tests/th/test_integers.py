"""Integer arrays are exact or refused."""

import numpy as np
import pytest

import pycudnn
from pycudnn import ArgumentError, Policy, th
from tests.support.arrays import place, to_numpy
from tests.th import oracle

PLAIN = (1, 1, "V", "X")


@pytest.mark.parametrize("dtype", ["int8", "uint8", ">i2", "int32", "uint32", "int64", "uint64"])
def test_the_result_has_the_operands_type(dtype):
    t, k = np.array([[1, 2, 3]], dtype), np.array([[10, 20]], dtype)
    result = th.conv2Dmul(None, 0.5, 1, t, k, *PLAIN)
    assert (result.dtype.name, result.tolist()) == (t.dtype.name, [[50, 80]])


def test_sums_just_below_the_limit_are_exact(device):
    t, k = np.array([[2**52 - 1, 2**52, 0, 1]]), np.array([[1, 1]])
    result = th.conv2Dmul(None, 0, 1, place(t, device), place(k, device), *PLAIN)
    assert to_numpy(result).tolist() == [[2**53 - 1, 2**52, 1]]


@pytest.mark.parametrize(
    ("old", "alpha", "t", "k"),
    [
        (0, 1, [2**52 + 1, 2**52], [1, 1]),
        (0, 1, [2**53 + 1, 2**53], [1, -1]),  # the terms cancel, but not before they round
        (0, 1, [-(2**63), 0], [1, 1]),
        (0, 2**30, [2**23, 1], [1, 1]),
        (2**53, 1, [1, 0], [1, 1]),
    ],
)
def test_sums_that_could_pass_the_limit_are_refused(old, alpha, t, k):
    r = np.array([old])
    with pytest.raises(ArgumentError, match=r"2\*\*53"):
        th.conv2Dmul(r, 1, alpha, np.array([t]), np.array([k]), *PLAIN)
    assert r == old


def test_a_result_never_wraps_round():
    t, k, r = np.full((1, 2), 200, np.uint8), np.ones((1, 2), np.uint8), np.ones(1, np.uint8)
    for alpha in (1, -1):
        with pytest.raises(ArgumentError, match="uint8 cannot hold"):
            th.conv2Dmul(r, 0, alpha, t, k, *PLAIN)
    assert r == 1
    assert th.conv2Dmul(np.ones(1, np.int32), 1, -1, t, k, *PLAIN) == -399


def test_fractions_need_a_float64_result():
    t = np.array([[3, 4]])
    with pytest.raises(ArgumentError, match="float64 r"):
        th.conv2Dmul(None, 0, 0.5, t, t, *PLAIN)
    with pytest.raises(ArgumentError, match="float64 r"):
        th.conv2Dmul(np.ones(1, int), 0, 1, t, t / 8, *PLAIN)
    assert th.conv2Dmul(np.full(1, np.nan), 0, 0.5, t, t, *PLAIN) == 12.5
    assert th.conv2Dmul(None, 0, 1, t, t / 8, *PLAIN) == 3.125


@pytest.mark.parametrize("signed", [False, True])
def test_transform_algorithms_stay_exact(signed, device):
    """Many channels and a 3x3 kernel invite Winograd and FFT, whose transforms round."""
    rng, most = np.random.default_rng(0), int((2**53 / (32 * 9)) ** 0.5)
    least = -most if signed else most // 2
    t, k = rng.integers(least, most, (32, 10, 10)), rng.integers(least, most, (32, 32, 3, 3))
    expected = oracle.product("mv", t, k, (1, 1))
    policies = [Policy(), Policy().fastest()]
    if device == "cpu":
        problem = pycudnn.ConvProblem.like(t[None].astype(float), k.astype(float))
        policies += map(Policy().set_mode, pycudnn.find.candidates(problem, Policy(), device="cpu"))
    for policy in policies:
        result = th.conv2Dmv(None, 0, 1, t, k, *PLAIN, policy=policy, device=device)
        np.testing.assert_array_equal(result, expected, str(policy))
