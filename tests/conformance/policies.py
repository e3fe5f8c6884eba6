"""Runs a property under each way of choosing an algorithm."""

import pytest
from hypothesis import given, seed, settings
from hypothesis import strategies as st

from pycudnn import Policy

# Each policy, with the examples that it gets; a measured one runs many candidates for each.
POLICIES = {
    "default": (Policy(), 30),
    "measured": (Policy().fastest(), 5),
    "classic": (Policy(backends=("classic",)), 15),
}


def under_each_policy(check):
    """Turn `check(draw, device, policy)` into a test."""

    @pytest.mark.parametrize("choice", POLICIES)
    def test(device, choice):
        if (device, choice) == ("cpu", "classic"):
            pytest.skip("the classic calls are cuDNN's")
        policy, examples = POLICIES[choice]

        def example(data):
            check(data.draw, device, policy)

        # Hypothesis would derive one seed from `example`, the same for every test.
        seeded = seed(f"{check.__name__} {choice}")(given(st.data())(example))
        settings(max_examples=examples)(seeded)()

    return test
