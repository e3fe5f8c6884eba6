"""The public handle, and the example that makes the classic calls with it."""

import ctypes
import subprocess
import sys
from pathlib import Path

import pytest

from pycudnn import bindings
from pycudnn.descriptors import Handle
from pycudnn.errors import ArgumentError

PER_THREAD_STREAM = 2


def test_handle_holds_its_stream_until_closed(gpu):
    stream = ctypes.c_void_p()
    with Handle(gpu, stream=PER_THREAD_STREAM) as handle:
        bindings.cudnnGetStream(handle, ctypes.byref(stream))
    assert stream.value == PER_THREAD_STREAM
    handle.close()
    with pytest.raises(ArgumentError, match="closed"):
        bindings.cudnnGetStream(handle, ctypes.byref(stream))


def test_a_dropped_handle_is_destroyed(gpu, simulator):
    before = simulator.live_objects().total()
    handle = Handle(gpu)
    assert simulator.live_objects().total() == before + 1
    del handle
    assert simulator.live_objects().total() == before


@pytest.mark.parametrize("device", ["cpu", "h100"])
def test_handle_needs_a_gpu(device):
    with pytest.raises(ArgumentError, match="needs a GPU"):
        Handle(device)


def test_low_level_example(gpu):
    example = Path(__file__).parents[2] / "examples" / "low_level.py"
    done = subprocess.run([sys.executable, example], capture_output=True, text=True)
    assert "output (2, 8, 8, 16, 16) matches the CPU" in done.stdout, done.stderr
