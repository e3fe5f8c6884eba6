import re
from pathlib import Path

import pytest
import torch

import pycudnn


def flags_at(address):
    """The kernel's flags for the mapping that holds an address."""
    pattern = r"^([0-9a-f]+)-([0-9a-f]+) .*?^VmFlags:([^\n]*)"
    for start, end, flags in re.findall(pattern, Path("/proc/self/smaps").read_text(), re.M | re.S):
        if int(start, 16) <= address < int(end, 16):
            return flags.split()
    raise LookupError(address)


@pytest.mark.skipif(
    not Path("/sys/kernel/mm/transparent_hugepage").exists(), reason="Linux without huge pages"
)
def test_a_large_result_asks_for_huge_pages_and_stays_an_ordinary_tensor():
    y = pycudnn.conv3d(torch.ones(1, 1, 64, 128, 128), torch.full((16, 1, 1, 1, 1), 2.0))
    assert "hg" in flags_at(y.data_ptr() + y.nbytes // 2)
    assert (y == 2).all()
    assert y.resize_(y.numel() + 1).numel() == (1 << 24) + 1
