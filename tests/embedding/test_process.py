"""Import, fork and exit, each in a process of its own."""

import importlib.util
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]

PRELUDE = """
import os, sys, threading
import numpy as np
import pycudnn

# No transform takes this kernel, so the sums are exact.
ones = np.ones((1, 8, 12, 12, 12), "float32"), np.ones((8, 8, 3, 2, 4), "float32")

def works(device):
    return bool((pycudnn.conv3d(*ones, device=device) == 8 * 24).all())

def in_fork(function):
    sys.stdout.flush()
    if not (child := os.fork()):
        try:
            print(function())
        except pycudnn.Error as error:
            print(type(error).__name__, error)
        sys.exit()  # through the interpreter's whole shutdown
    assert os.waitpid(child, 0)[1] == 0

def mapped(name):
    with open("/proc/self/maps") as maps:
        return {line.split()[-1] for line in maps if name in line}
"""


def python(*arguments, **options):
    command = [sys.executable, "-W", "ignore::DeprecationWarning", *arguments]
    result = subprocess.run(command, capture_output=True, text=True, timeout=200, **options)
    assert (result.returncode, result.stderr) == (0, "")
    return result.stdout.splitlines()


def script(text, **options):
    return python("-c", PRELUDE + textwrap.dedent(text), **options)


def test_import_starts_nothing(no_gpu_env):
    lines = script(
        """
        print(list({"torch", "numba", "cuda.bindings", "ml_dtypes"} & set(sys.modules)))
        for name in pycudnn.__all__:
            getattr(pycudnn, name)
        print(threading.active_count(), mapped("libcuda.so") | mapped("libcudnn"))
        """,
        env=no_gpu_env,
    )
    assert lines == ["[]", "1 set()"]


def test_fork(gpu):
    lines = script(
        """
        in_fork(lambda: works("cuda"))
        kept = pycudnn.to_device(ones[0])
        assert works("cuda")
        in_fork(lambda: works("cpu"))
        in_fork(lambda: works("cuda"))
        in_fork(kept.numpy)
        print(works("cuda"))
        """
    )
    assert lines[:2] + lines[4:] == ["True"] * 3
    assert all(line.startswith("DeviceError") and "'spawn'" in line for line in lines[2:4])


def test_exit_is_clean_with_everything_alive(gpu):
    lines = script(
        """
        x, w = map(pycudnn.to_device, ones)
        plan = pycudnn.plan(pycudnn.ConvProblem.like(x, w), device="cuda")
        thread = threading.Thread(target=plan, args=(x, w))
        thread.start()
        thread.join()
        cycle = [plan(x, w), x.__dlpack__(), pycudnn.descriptors.Handle()]
        cycle.append(cycle)
        print("done")
        """
    )
    assert lines == ["done"]


@pytest.mark.parametrize("order", ["ours(); theirs()", "theirs(); ours()"])
def test_pytorch_shares_our_cudnn(real_gpu, order):
    if not pytest.importorskip("torch").cuda.is_available():
        pytest.skip("needs a CUDA build of PyTorch")
    lines = script(
        f"""
        def ours():
            assert works("cuda")
        def theirs():
            import torch
            y = torch.conv3d(*(torch.from_numpy(each).cuda() for each in ones))
            assert (y - 8 * 24).abs().max() < 0.1
        {order}
        print(len(mapped("libcudnn.so")), len(mapped("libcudnn_graph.so")))
        """
    )
    assert lines == ["1 1"]


def test_the_framework_example(gpu):
    losses = [float(line.split()[-1]) for line in python(ROOT / "examples/framework.py")]
    assert losses == sorted(losses, reverse=True)
    assert losses[-1] < losses[0] / 100


@pytest.mark.skipif(not importlib.util.find_spec("torch"), reason="needs PyTorch")
def test_a_data_loaders_forked_workers_convolve():
    lines = script(
        """
        import torch.utils.data
        assert works("cpu")
        loader = torch.utils.data.DataLoader(
            ["cpu"] * 2, None, num_workers=1, collate_fn=works, multiprocessing_context="fork"
        )
        print(list(loader))
        """
    )
    assert lines == ["[True, True]"]
