"""pycudnn's own cost for a repeated GPU call, against its targets. It needs gcc, but no GPU.

A child process makes its plans on the tests' simulated GPU. While it times them, the driver's
functions and the launch are empty C functions, so what is left is our Python, the bindings and
the real cuDNN's work on variant packs.
"""

import json
import os
import subprocess
import sys
from argparse import Namespace
from collections.abc import Iterator
from functools import cache, partial
from pathlib import Path

from benchmarks._harness import Case, Row

_ROOT = Path(__file__).resolve().parents[2]
_TARGET_MICROSECONDS = {
    "plan call with out": 15,
    "conv3d with out": 30,
    "launch, same pointers": 5,
    "launch, changing pointers": 12,
}
_CONTEXTS = ("context current", "no context current")


def cases(options: Namespace) -> Iterator[Case]:
    for context in _CONTEXTS:
        for name in _TARGET_MICROSECONDS:
            yield Case(name, context, partial(_row, name, context), "Target")


def _row(name: str, context: str) -> Row:
    seconds, target = _measurements()[context][name], _TARGET_MICROSECONDS[name] / 1e6
    return Row(seconds, target, note="" if seconds <= target else "over the target")


@cache
def _measurements() -> dict[str, dict[str, float]]:
    paths = [_ROOT, _ROOT / "scripts", *filter(None, [os.environ.get("PYTHONPATH")])]
    environment = {"PYTHONPATH": os.pathsep.join(map(str, paths)), "PYCUDNN_TEST_GPU": "none"}
    command = [sys.executable, "-m", "benchmarks._overhead_child"]
    return json.loads(subprocess.check_output(command, env=os.environ | environment))
