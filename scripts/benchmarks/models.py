"""MONAI's 3D networks, converted and not: inference and a training step.

Both sides get the same weights, input and memory format, and 16-bit types run under autocast.
"""

import copy
import importlib.util
from argparse import Namespace
from collections.abc import Iterator
from functools import partial
from itertools import product

import torch

import pycudnn.torch
from benchmarks._harness import Case, Row, Work, race, wall
from benchmarks._pytorch import configure, policy_of

NETWORKS = {
    "UNet": lambda nets: nets.UNet(3, 1, 2, (16, 32, 64, 128, 256), (2, 2, 2, 2), num_res_units=2),
    "resnet18": lambda nets: nets.resnet18(spatial_dims=3, n_input_channels=1, num_classes=2),
}
# Of the largest output, after some twenty layers have each rounded theirs.
_TOLERANCE = {"float16": 2e-2, "bfloat16": 1e-1, "float32": 1e-3, "float64": 1e-10}


def cases(options: Namespace) -> Iterator[Case]:
    if not importlib.util.find_spec("monai"):
        raise pycudnn.Error("the models suite needs MONAI: pip install monai==1.6.2")
    configure(options)
    for network, layout, task in product(NETWORKS, options.layout, ("inference", "training")):
        yield Case(f"{network} {task}", layout, partial(measure, network, layout, task, options))


def measure(network: str, layout: str, task: str, options: Namespace) -> Row:
    from monai.networks import nets

    last = layout == "channels_last"
    placing = {
        "device": options.device,
        "dtype": torch.float64 if options.dtype == "float64" else torch.float32,
        "memory_format": torch.channels_last_3d if last else torch.contiguous_format,
    }
    side = 96 if options.on_gpu else 64
    x = torch.randn(options.batch or 4, 1, side, side, side).to(**placing)
    original = NETWORKS[network](nets).to(**placing).train(task == "training")
    converted = pycudnn.torch.convert(
        copy.deepcopy(original), policy_of(options), layout if last else None
    )
    rivals = [_work(model, x, options.dtype) for model in (converted, original)]
    (ours, our_start), (theirs, their_start) = (wall(work, options.on_gpu) for work in rivals)
    difference = ((ours - theirs).abs().max() / theirs.abs().max()).item()
    for work in rivals:  # the second step is the first with the optimiser's state in place
        work()
    return Row(
        *race(rivals, options.on_gpu),
        difference=difference,
        note="x".join(map(str, x.shape)),
        failure=None if difference <= _TOLERANCE[options.dtype] else "the results differ",
        details={"our_search_seconds": our_start, "their_search_seconds": their_start},
    )


def _work(model: torch.nn.Module, x: torch.Tensor, dtype: str) -> Work:
    optimiser = torch.optim.SGD(model.parameters(), 1e-3, momentum=0.9)
    mixed = dtype in ("float16", "bfloat16")

    def work() -> torch.Tensor:
        casting = torch.autocast(x.device.type, getattr(torch, dtype) if mixed else None, mixed)
        with torch.set_grad_enabled(model.training), casting:
            y = model(x).float()
        if model.training:
            optimiser.zero_grad()
            y.square().mean().backward()
            optimiser.step()
        return y.detach()

    return work
