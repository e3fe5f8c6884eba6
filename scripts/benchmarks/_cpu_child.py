"""Measurements that need a new process. Reads a pickled request, and prints a JSON answer."""

import json
import pickle
import re
import sys
import time
from pathlib import Path


def first_call(input_shape: tuple[int, ...], weight_shape: tuple[int, ...]) -> dict:
    """From before the imports to the first result."""
    start = time.perf_counter()
    import numpy as np

    import pycudnn

    pycudnn.conv3d(np.ones(input_shape, "float32"), np.ones(weight_shape, "float32"), padding=1)
    return {"seconds": time.perf_counter() - start}


def peak_memory(problem, limit: int) -> dict:
    """How far one call lifts the resident set above its operands and result."""
    import numpy as np

    import pycudnn
    from pycudnn.arrays.dtypes import numpy_dtype

    plan = pycudnn.plan(problem, pycudnn.Policy(workspace_limit=limit), device="cpu")
    specs = *problem.operands.values(), *problem.results
    arrays = [np.ones(spec.size, numpy_dtype(spec.dtype)) for spec in specs]
    before = _resident("VmRSS")
    plan.launch(*(array.ctypes.data for array in arrays))
    return {"peak_bytes": _resident("VmHWM") - before, "algorithm": plan.algorithm}


def _resident(field: str) -> int:
    return int(re.search(rf"{field}:\s*(\d+) kB", Path("/proc/self/status").read_text())[1]) << 10


if __name__ == "__main__":
    sys.path[0] = str(Path(__file__).resolve().parents[2])
    name, arguments = pickle.load(sys.stdin.buffer)
    print(json.dumps(globals()[name](*arguments)))
