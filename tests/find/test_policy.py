"""Policies are values, and refuse what makes no sense."""

import pickle
from dataclasses import replace

import pytest

import pycudnn
from pycudnn import ArgumentError, ConvProblem, NoAlgorithmError, Policy, find

LAYER = ConvProblem(input_shape=(2, 4, 5, 6, 7), weight_shape=(6, 4, 3, 2, 3), padding=1)


def test_methods_return_copies():
    policy = Policy(workspace_limit=1 << 20)
    tuned = policy.fastest()
    assert (policy.search, tuned.search) == ("heuristic", "measure")
    assert tuned.fastest(False) == policy
    assert tuned.set_mode(forward=1).reset_mode() == tuned
    assert Policy(search="exhaustive").fastest().search == "exhaustive"


def test_none_leaves_a_pin_as_it_is():
    both = Policy().set_mode(forward=1).set_mode(backward_filter=0)
    assert both == Policy().set_mode(1, None, 0) != Policy().set_mode(1)
    assert hash(pickle.loads(pickle.dumps(both))) == hash(both)


@pytest.mark.parametrize(
    ("field", "value"),
    [
        ("search", "best"),
        ("workspace_limit", -1),
        ("workspace_limit", "1GiB"),
        ("deterministic", "no"),
        ("backends", ()),
        ("backends", ("cudnn",)),
    ],
)
def test_a_bad_field_is_named(field, value):
    with pytest.raises(ArgumentError, match=field):
        Policy(**{field: value})


def test_every_trial_can_be_pinned(device):
    trials = [trial for trial in find.search(LAYER, device=device) if trial.status == "ok"]
    assert [trial.seconds for trial in trials] == sorted(trial.seconds for trial in trials)
    assert sum(trial.first_guess for trial in trials) == 1
    for trial in trials:
        plan = pycudnn.plan(LAYER, Policy().set_mode(forward=trial), device=device)
        assert (plan.algorithm, plan.workspace_bytes) == (trial.algorithm, trial.workspace_bytes)


def test_a_pin_that_breaks_the_limit_is_refused(device):
    layer = replace(LAYER, dtype="float16")
    hungry = max(find.candidates(layer, device=device), key=lambda each: each.workspace_bytes)
    policy = Policy(workspace_limit=hungry.workspace_bytes - 1).set_mode(forward=hungry)
    with pytest.raises(NoAlgorithmError, match="workspace"):
        pycudnn.plan(layer, policy, device=device)


def test_a_backend_of_another_device_is_never_swapped_for_the_cpu():
    with pytest.raises(NoAlgorithmError, match="classic"):
        pycudnn.plan(LAYER, Policy(backends=("classic",)), device="cpu")
