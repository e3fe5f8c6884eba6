"""One of two ranks. Its averaged gradients must be those of the whole batch, unconverted."""

import copy
import os
import sys

import torch
from torch import distributed, nn

import pycudnn.torch

rendezvous, rank = sys.argv[1], int(sys.argv[2])
os.environ["GLOO_SOCKET_IFNAME"] = "lo"
distributed.init_process_group("gloo", f"file://{rendezvous}", rank=rank, world_size=2)
torch.manual_seed(0)
torch.set_default_dtype(torch.float64)
original, x = nn.Sequential(nn.Conv3d(2, 4, 3), nn.MaxPool3d(2)), torch.randn(4, 2, 6, 6, 6)
model = pycudnn.torch.convert(copy.deepcopy(original), pycudnn.Policy().fastest())
parallel = nn.parallel.DistributedDataParallel(model)
for _ in range(2):
    parallel(x.chunk(2)[rank]).mean().backward()
    original(x).mean().backward()
for ours, theirs in zip(model.parameters(), original.parameters(), strict=True):
    torch.testing.assert_close(ours.grad, theirs.grad)
distributed.destroy_process_group()
