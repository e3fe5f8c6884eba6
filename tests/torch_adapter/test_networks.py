"""Networks that others wrote, and training in two processes."""

import copy
import subprocess
import sys
from pathlib import Path

import pytest

import pycudnn

pytest.importorskip("torch")

import torch
from torch.testing import assert_close

from pycudnn.torch import convert

NETWORKS = {
    "UNet": lambda nets: nets.UNet(3, 1, 2, (4, 8, 16), (2, 2), num_res_units=2),
    "resnet18": lambda nets: nets.resnet18(
        spatial_dims=3, n_input_channels=1, num_classes=2, widen_factor=0.125
    ),
}


@pytest.mark.parametrize(("name", "layout"), [("UNet", "channels_last"), ("resnet18", None)])
def test_monai_trains_as_it_does_unconverted(device, name, layout):
    original = NETWORKS[name](pytest.importorskip("monai.networks.nets")).to(device, torch.float64)
    x = torch.randn(4, 1, 16, 16, 20, dtype=torch.float64, device=device)

    def train(model):
        optimiser, history = torch.optim.SGD(model.parameters(), 0.01, momentum=0.9), []
        for _ in range(3):
            optimiser.zero_grad()
            y = model(x)
            (y - 1).square().mean().backward()
            history.append((y, [parameter.grad.clone() for parameter in model.parameters()]))
            optimiser.step()
        return history, model.state_dict()

    with pycudnn.record() as recorded:
        found = train(convert(copy.deepcopy(original), layout=layout))
    assert_close(found, train(original))
    layers = [
        each for each in original.modules() if isinstance(each, torch.nn.modules.conv._ConvNd)
    ]
    passes = [each for each in recorded.layers if each.problem.direction == "backward_filter"]
    assert sum(each.calls for each in passes) == 3 * len(layers)


def test_distributed_data_parallel_with_one_cache_folder(tmp_path, empty_store):
    worker = Path(__file__).with_name("ddp_worker.py")
    command = [sys.executable, worker, tmp_path / "rendezvous"]
    workers = [subprocess.Popen([*command, str(rank)]) for rank in range(2)]
    try:
        assert [each.wait(180) for each in workers] == [0, 0]
    finally:
        for each in workers:
            each.kill()
    assert len(pycudnn.find.list_cache()) == 4
