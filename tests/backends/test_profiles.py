"""The real library builds a plan for every built-in layer on the H100's profile, with no GPU."""

import pytest

import pycudnn
from pycudnn import workloads


@pytest.mark.parametrize("layout", ["channels_first", "channels_last"])
@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float32"])
def test_every_layer_and_pass_has_a_cudnn_plan(dtype, layout):
    passes = workloads.builtin("all").passes(dtype=dtype, layout=layout)
    passes = [layer for layer in passes if isinstance(layer.problem, pycudnn.ConvProblem)]
    assert len(passes) == 46 * 3
    policy = pycudnn.Policy(backends=("graph",))
    for layer in passes:
        plan = pycudnn.plan(layer.problem, policy, device="h100")
        assert "graph:eng" in plan.algorithm, layer
        assert plan.fallback is None, layer
