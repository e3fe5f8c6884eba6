"""The convolutions of tests/cases.json: inputs that libraries are known to get wrong."""

import json
from pathlib import Path

import pytest

import pycudnn
from tests.conformance.policies import POLICIES
from tests.support.arrays import arrange, normal, place

torch = pytest.importorskip("torch")

from tests.support import oracle  # noqa: E402

CASES = json.loads((Path(__file__).parents[1] / "cases.json").read_text())


@pytest.mark.filterwarnings("ignore:Using padding='same'")
@pytest.mark.parametrize("choice", POLICIES)
@pytest.mark.parametrize(
    "case", [pytest.param(case, id=case["id"]) for case in CASES if "conv" in case["op"]]
)
def test_case(device, choice, case):
    if (device, choice) == ("cpu", "classic"):
        pytest.skip("the classic calls are cuDNN's")
    assert case["fill"] == "normal"
    dtype, options = case["dtype"], case["kwargs"]
    arrays = [arrange(normal(case["x"], dtype), case["view"]), normal(case["w"], dtype, 1)]
    if case["bias"]:
        transposed = "transpose" in case["op"]
        channels = case["w"][1] * options.get("groups", 1) if transposed else case["w"][0]
        arrays.append(normal((channels,), dtype, 2))

    def ours():
        operands = [place(array, device) for array in arrays]
        return getattr(pycudnn, case["op"])(*operands, **options, policy=POLICIES[choice][0])

    def theirs():
        return getattr(torch.nn.functional, case["op"])(*map(oracle.tensor, arrays), **options)

    if case["expect"] == "error":
        with pytest.raises(pycudnn.ArgumentError):
            ours()
    else:
        oracle.assert_matches(ours(), theirs().numpy(), dtype)
