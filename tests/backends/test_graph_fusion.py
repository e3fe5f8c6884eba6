"""Engines that add the bias and apply the ReLU themselves."""

from dataclasses import replace

import numpy as np
import pytest

import pycudnn
from pycudnn import ConvProblem, Policy, find
from tests.support import oracle
from tests.support.arrays import arrange, normal

LAYER = ConvProblem(
    input_shape=(2, 16, 4, 5, 6),
    weight_shape=(24, 16, 3, 3, 3),
    padding=1,
    dtype="float16",
    layout="channels_last",
    bias=True,
    activation="relu",
)
PROBLEMS = {
    "relu": LAYER,
    "bias_alone": replace(LAYER, activation=None, dtype="bfloat16"),
    "channels_first": replace(LAYER, layout="channels_first", dtype="float32"),
    "1d": replace(
        LAYER, input_shape=(2, 16, 21), weight_shape=(8, 16, 3), padding=1, stride=2, dilation=1
    ),
}


def fused(found):
    return [each for each in found if each.algorithm.startswith("graph:fused_")]


def operands_of(problem):
    view = "channels_last" if problem.layout == "channels_last" else "packed"
    specs = enumerate(problem.operands.values())
    return [arrange(normal(spec.shape, problem.dtype, seed), view) for seed, spec in specs]


def pinned_results(problem, operands, device):
    offered = fused(find.candidates(problem, Policy(), device=device))
    assert offered
    for candidate in offered:
        plan = pycudnn.plan(problem, Policy().set_mode(forward=candidate.algorithm), device=device)
        assert plan.algorithm == candidate.algorithm
        assert plan.workspace_bytes == candidate.workspace_bytes
        yield plan(*(pycudnn.to_device(array, device) for array in operands)).numpy()


@pytest.mark.parametrize("name", PROBLEMS)
def test_each_is_rebuilt_from_its_name(gpu, name):
    problem = PROBLEMS[name]
    x, w, bias = operands = operands_of(problem)
    plain = oracle.conv(x, w, stride=problem.stride, padding=problem.padding)
    bias = bias.reshape(-1, *[1] * problem.rank)
    for result in pinned_results(problem, operands, gpu):
        oracle.assert_matches(
            result, plain, problem.dtype, bias=bias, activation=problem.activation
        )


def test_the_relu_keeps_nan(gpu):
    operands = operands_of(LAYER)
    operands[0][1, 3, 2, 2, 2] = np.nan
    for result in pinned_results(LAYER, operands, gpu):
        assert np.isnan(result[1, :, 2, 2, 2]).all()


def test_a_search_times_a_few_and_the_guess_is_none_of_them(gpu):
    assert not fused([pycudnn.plan(LAYER, Policy(), device=gpu)])
    trials = find.search(LAYER, Policy(backends=("graph",)).fastest(), device=gpu)
    assert 1 <= len(fused(trial for trial in trials if trial.status == "ok")) <= 3


@pytest.mark.parametrize(
    "change", [{"bias": False}, {"scaled": True}, {"direction": "backward_data"}]
)
def test_what_cannot_be_fused(gpu, change):
    name = fused(find.candidates(LAYER, Policy(), device="h100"))[0].algorithm
    problem = replace(LAYER, **change)
    assert not fused(find.candidates(problem, Policy(), device="h100"))
    with pytest.raises(pycudnn.NoAlgorithmError, match="forward pass with a bias"):
        pycudnn.plan(problem, Policy().set_mode(**{problem.direction: name}), device="h100")
