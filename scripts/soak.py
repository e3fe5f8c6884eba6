"""Make many calls over ever-changing shapes, and check that nothing keeps growing.

The first half of the calls fills the bounded caches. The exit status is 1 if memory or the
number of live cuDNN descriptors grows over the second half.
"""

import argparse
import gc
import itertools
import mmap
import sys
from collections.abc import Iterator
from pathlib import Path

import numpy as np

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

import pycudnn
from pycudnn.descriptors.owner import Owner
from pycudnn.runtime import devices

SAMPLES = 10
# Cached plans differ in size, allocators round up, and CUDA loads a kernel on its first use.
SLACK = {"resident KiB": 8192, "Python blocks": 20_000, "descriptors": 50, "GPU KiB": 8192}


def shapes(count: int) -> list[tuple[int, ...]]:
    """Distinct small shapes, shuffled so that their sizes have no trend."""
    side = int(count**0.2) + 1
    every = list(itertools.product(*[range(1, side + 1)] * 2, *[range(2, side + 2)] * 3))
    return [every[index] for index in np.random.default_rng(0).permutation(len(every))[:count]]


def calls(device: str, per_shape: int, count: int) -> Iterator[None]:
    for index, shape in enumerate(shapes(count)):
        x, w = np.ones(shape, np.float32), np.ones((2, shape[1], 2, 2, 2), np.float32)
        for _ in range(per_shape):
            if index % 2:
                found, expected = pycudnn.avg_pool3d(x, 2, device=device), 1
            else:
                found, expected = pycudnn.conv3d(x, w, device=device), 8 * shape[1]
            if not np.abs(found - expected).max() < 1e-3:
                raise SystemExit(f"a wrong result for shape {shape}")
            yield


def sample(device: str) -> dict[str, int]:
    gc.collect()
    pages = int(Path("/proc/self/statm").read_text().split()[1])
    found = {
        "resident KiB": pages * mmap.PAGESIZE >> 10,
        "Python blocks": sys.getallocatedblocks(),
        "descriptors": sum(isinstance(each, Owner) for each in gc.get_objects()),
    }
    if device != "cpu":
        pycudnn.release_memory()
        gpu = devices.device(device)
        found["GPU KiB"] = (gpu.total_memory() - gpu.free_memory()) >> 10
    return found


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default=devices.preferred())
    parser.add_argument("--calls", type=int, default=100_000)
    parser.add_argument("--per-shape", type=int, default=1, help="calls before the shape changes")
    options = parser.parse_args()
    if not 1 <= options.per_shape <= options.calls // SAMPLES:
        parser.error(f"--per-shape must be from 1 to --calls / {SAMPLES}")

    running = calls(options.device, options.per_shape, -(-options.calls // options.per_shape))
    history, share = [], options.calls // SAMPLES
    for done in range(share, share * SAMPLES + 1, share):
        for _ in range(share):
            next(running)
        history.append(sample(options.device))
        print(f"{done:>7} calls: {history[-1]}", flush=True)
    filled = history[: SAMPLES // 2]
    grown = [
        name
        for name, last in history[-1].items()
        if last > max(each[name] for each in filled) + SLACK[name]
    ]
    print(f"Still growing: {', '.join(grown)}" if grown else "Flat.")
    return int(bool(grown))


if __name__ == "__main__":
    sys.exit(main())
