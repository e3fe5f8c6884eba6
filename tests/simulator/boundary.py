"""Turns Python functions into the C functions that the product calls."""

import ctypes
import gc
import inspect
import sys
import traceback

from tests.simulator.faults import faults
from tests.simulator.machine import Refusal, Violation, machine

# Parameters are pointers, handles or sizes unless they are annotated as `int`.
_C_TYPES = {inspect.Parameter.empty: ctypes.c_size_t, int: ctypes.c_int}


def exporter(table, *, precondition=None, misuse=None, unknown):
    """A decorator that enters C functions in `table`.

    A violation returns its own status, or `misuse`; an error in the simulator returns `unknown`.
    """

    def export(function, name=None, types=None):
        name = name or function.__name__
        if types is None:
            parameters = inspect.signature(function).parameters.values()
            types = [_C_TYPES[parameter.annotation] for parameter in parameters]

        def call(*arguments, finalizing=sys.is_finalizing):
            if finalizing():
                return 0
            with machine.lock:
                # A finalizer of the product's must not call in while the state is half changed.
                collecting = gc.isenabled()
                gc.disable()
                try:
                    machine.calls[name] += 1
                    if precondition:
                        precondition(name)
                    return faults.next_status(name) or function(*arguments) or 0
                except Refusal as refusal:
                    return refusal.status
                except Violation as violation:
                    machine.report(f"{name}: {violation}")
                    return misuse or violation.status
                except Exception:
                    machine.report(f"{name}: the simulator failed\n{traceback.format_exc()}")
                    return unknown
                finally:
                    if collecting:
                        gc.enable()

        table[name] = ctypes.CFUNCTYPE(ctypes.c_int, *types)(call)
        # C code keeps the address until the process ends.
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(table[name]))
        return function

    return export
