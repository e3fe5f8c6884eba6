"""Prints the seconds of each call in the overhead suite, as JSON."""

import ctypes
import itertools
import json
import os
import statistics
import timeit
from collections.abc import Callable

import numpy as np

import pycudnn
from pycudnn.runtime import devices
from tests.simulator import activation, cudnn, cudnn_handles, driver
from tests.simulator.build import shared_library
from tests.simulator.machine import machine

_CONTEXT = {
    "cuCtxGetCurrent": "*(long *)a = contexts[depth];",
    "cuCtxPushCurrent": "contexts[++depth] = a;",
    "cuCtxPopCurrent": "*(long *)a = contexts[depth--];",
}
_EMPTY = {"cudnnBackendExecute": "", "cudnnSetStream": "", "cuEventRecord": ""}
_REAL = [
    f"cudnnBackend{verb}"
    for verb in ("CreateDescriptor", "SetAttribute", "Finalize", "DestroyDescriptor")
]
_PARAMETERS = "long a, long b, long c, long d, long e"


def _install_switches() -> ctypes.CDLL:
    """Put a C function before each simulated one. It jumps on through `to_NAME`, if that is set."""
    bodies = _CONTEXT | _EMPTY | dict.fromkeys(_REAL, "")
    source = "long contexts[16], depth;\n" + "".join(
        f"int (*to_{name})({_PARAMETERS}); int switch_{name}({_PARAMETERS}) "
        f"{{ if (to_{name}) return to_{name}(a, b, c, d, e); {body} return 0; }}\n"
        for name, body in bodies.items()
    )
    switches = ctypes.CDLL(shared_library(source, "c", "-O2"))
    for name in bodies:
        table = cudnn_handles.FUNCTIONS if name.startswith("cudnn") else driver.FUNCTIONS
        _point(switches, name, table[name])
        table[name] = ctypes.cast(switches[f"switch_{name}"], type(table[name]))
    return switches


def _point(switches: ctypes.CDLL, name: str, function: object) -> None:
    address = ctypes.cast(function, ctypes.c_void_p).value
    ctypes.c_void_p.in_dll(switches, f"to_{name}").value = address


def _calls() -> dict[str, Callable[[], object]]:
    x, w = (
        pycudnn.to_device(np.ones(shape, np.float16))
        for shape in [(1, 8, 4, 4, 4), (8, 8, 3, 3, 3)]
    )
    conv = pycudnn.plan(pycudnn.ConvProblem.like(x, w, padding=1), device="cuda")
    out, scratch = conv(x, w), pycudnn.to_device(np.ones(conv.workspace_bytes + 1, np.float16))
    # More addresses than any cache of variant packs keeps. Nothing is written to them.
    changing = itertools.cycle([out.ptr, *range(1 << 20, 2 << 20, 4096)])
    x_ptr, w_ptr, y_ptr = x.ptr, w.ptr, out.ptr
    return {
        "plan call with out": lambda: conv(x, w, out=out),
        "conv3d with out": lambda: pycudnn.conv3d(x, w, padding=1, out=out),
        "launch, same pointers": lambda: conv.launch(x_ptr, w_ptr, y_ptr, workspace=scratch.ptr),
        "launch, changing pointers": lambda: conv.launch(
            x_ptr, w_ptr, next(changing), workspace=scratch.ptr
        ),
    }


def _seconds(calls: dict[str, Callable[[], object]]) -> dict[str, float]:
    """Turns are shorter than a time slice, so most of them are not interrupted."""
    turns = [[timeit.timeit(call, number=20) / 20 for call in calls.values()] for _ in range(300)]
    return dict(zip(calls, map(statistics.median, zip(*turns, strict=True)), strict=True))


def main() -> None:
    assert cudnn.look_up  # importing it has entered the simulated cuDNN functions
    switches = _install_switches()
    activation.activate()
    calls = _calls()
    for call in calls.values():
        call()
    for name in _CONTEXT | _EMPTY:
        _point(switches, name, None)
    for name in _REAL:
        _point(switches, name, activation.real_function(cudnn_handles.library, name))

    machine.calls.clear()
    results = {"no context current": _seconds(calls)}
    with devices.device("cuda").current():
        results["context current"] = _seconds(calls)
    if machine.calls:
        raise SystemExit(f"the simulator's own time was counted, in {', '.join(machine.calls)}")
    print(json.dumps(results), flush=True)
    os._exit(0)  # the simulator has lost track of what there is to destroy


if __name__ == "__main__":
    main()
