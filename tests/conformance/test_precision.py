"""float32 means float32, 16-bit sums are kept wide, and the fallback only ever steps up."""

import numpy as np
import pytest

import pycudnn
from pycudnn import Policy
from tests.conformance.policies import POLICIES
from tests.support.arrays import numpy_type, place, to_numpy

pytest.importorskip("torch")

HALF_MATH = Policy(half_math=True)


@pytest.mark.parametrize("choice", ["default", "measured"])
def test_float32_keeps_the_bits_that_tf32_drops(device, choice):
    value = 1 + 2.0**-12
    x = np.moveaxis(np.full((4, 16, 16, 64), value, np.float32), -1, 1)
    w = np.ones((64, 64, 1, 1), np.float32)
    result = pycudnn.conv2d(place(x, device), place(w, device), policy=POLICIES[choice][0])
    np.testing.assert_allclose(to_numpy(result), 64 * value, rtol=1e-6)


@pytest.mark.parametrize("choice", ["default", "measured"])
@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_small_terms_survive_beside_a_large_one(device, dtype, choice):
    # Kept in 16 bits, a sum that has reached 4096 does not move when 1 is added.
    x = np.ones((1, 1, 257), numpy_type(dtype))
    w = x.copy()
    w[..., 0] = 4096
    result = pycudnn.conv1d(place(x, device), place(w, device), policy=POLICIES[choice][0])
    assert to_numpy(result).item() == 4096 + 256


@pytest.mark.parametrize("policy", [Policy(), HALF_MATH])
def test_no_fallback_where_none_is_needed(gpu, new_layer, policy):
    assert pycudnn.plan(new_layer("float16").problem, policy, device=gpu).fallback is None


@pytest.mark.parametrize(
    ("fault", "policy"),
    [("absent", HALF_MATH), ("absent", HALF_MATH.fastest()), ("wrong", HALF_MATH.fastest())],
)
def test_half_math_steps_up_to_float32_math(simulator, new_layer, fault, policy):
    layer = new_layer("float16")
    simulator.break_engines(fault, compute_type="float16")
    simulator.break_engines("wrong", data_type="float32")
    plan = pycudnn.plan(layer.problem, policy, device="cuda")
    assert "float32" in plan.fallback and "copies" not in plan.fallback
    layer.check(plan)


@pytest.mark.parametrize(
    ("dtype", "fault", "policy"),
    [
        ("float16", "absent", Policy()),
        ("float16", "absent", HALF_MATH),
        ("bfloat16", "absent", Policy()),
        ("float16", "wrong", HALF_MATH.fastest()),
        ("bfloat16", "wrong", Policy().fastest()),
    ],
)
def test_16_bit_tensors_step_up_to_float32_copies(simulator, new_layer, dtype, fault, policy):
    layer = new_layer(dtype)
    simulator.break_engines(fault, data_type=dtype)
    plan = pycudnn.plan(layer.problem, policy, device="cuda")
    assert "float32 copies" in plan.fallback
    assert plan.workspace_bytes >= 2 * (layer.x.nbytes + layer.w.nbytes)
    layer.check(plan)


@pytest.mark.parametrize("dtype", ["float16", "float32"])
def test_it_never_steps_down(simulator, new_layer, dtype):
    simulator.break_engines("absent", compute_type="float32")
    with pytest.raises(pycudnn.NoAlgorithmError):
        pycudnn.plan(new_layer(dtype).problem, Policy(), device="cuda")
