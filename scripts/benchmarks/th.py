"""`conv2Dmul` and `conv3Dmul` beside `scipy.ndimage.correlate`, always on the CPU.

SciPy also computes the border, which a valid convolution leaves out. So that both sides compute
the same number of elements, pycudnn's plane is larger by the kernel's reach.
"""

import itertools
from argparse import Namespace
from collections.abc import Iterator
from functools import partial

import numpy as np
from scipy import ndimage

from benchmarks._harness import Case, Row, race
from pycudnn import Policy, th

PLANES = [(256, 256), (1080, 1920), (32, 32, 32), (96, 128, 128)]
WIDTHS = range(3, 8)


def cases(options: Namespace) -> Iterator[Case]:
    policy = Policy(search=options.search, workspace_limit=options.workspace_limit)
    for dtype, shape, width in itertools.product(("float32", "float64"), PLANES, WIDTHS):
        group = f"conv{len(shape)}Dmul, {dtype}"
        name = f"{group}, {'x'.join(map(str, shape))}, width {width}"
        yield Case(name, group, partial(measure, shape, width, dtype, policy), rival="SciPy")


def measure(shape: tuple[int, ...], width: int, dtype: str, policy: Policy) -> Row:
    rng = np.random.default_rng(0)
    plane = rng.standard_normal(shape, dtype)
    kernel = rng.standard_normal([width] * len(shape), dtype)
    padded = np.pad(plane, (width // 2, (width - 1) // 2))
    function = th.conv2Dmul if len(shape) == 2 else th.conv3Dmul
    ours = partial(function, None, 0, 1, padded, kernel, *[1] * len(shape), "V", "X", policy=policy)
    theirs = partial(ndimage.correlate, plane, kernel, mode="constant")
    expected = theirs()
    difference = float(np.abs(ours() - expected).max() / np.abs(expected).max())
    failure = None if difference < 1000 * np.finfo(dtype).eps else "the results differ"
    return Row(*race([ours, theirs], on_gpu=False), difference, failure=failure)
