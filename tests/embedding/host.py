"""A home-made host program: its own streams, memory, graphs and arrays, on the bare driver."""

import ctypes
from contextlib import contextmanager

import numpy as np
from cuda.bindings import driver

import pycudnn
from tests.support.driver import ok

_BALLAST = 1 << 30


class Host:
    def __enter__(self):
        ok(driver.cuInit(0))
        ok(driver.cuCtxPushCurrent(ok(driver.cuDevicePrimaryCtxRetain(0))))
        self._streams, self._memory, self._graphs = [], [], []
        return self

    def __exit__(self, *exception):
        ok(driver.cuCtxSynchronize())
        pycudnn.release_memory()
        for graph in self._graphs:
            ok(driver.cuGraphExecDestroy(graph))
        for ptr in self._memory:
            ok(driver.cuMemFree(ptr))
        for stream in self._streams:
            ok(driver.cuStreamDestroy(stream))
        ok(driver.cuCtxPopCurrent())

    def stream(self, blocking=False):
        """A stream that, unless `blocking`, does not wait for the default one."""
        self._streams.append(int(ok(driver.cuStreamCreate(0 if blocking else 1))))
        return self._streams[-1]

    def allocate(self, nbytes):
        self._memory.append(int(ok(driver.cuMemAlloc(max(nbytes, 1)))))
        return self._memory[-1]

    def write(self, ptr, values, stream):
        ok(driver.cuMemcpyHtoDAsync(ptr, values.ctypes.data, values.nbytes, stream))
        ok(driver.cuStreamSynchronize(stream))

    def put(self, values):
        """The address of a finished copy."""
        ptr = self.allocate(values.nbytes)
        self.write(ptr, np.ascontiguousarray(values), 0)
        return ptr

    def get(self, ptr, shape, stream):
        """float32 values, as the work so far on `stream` leaves them."""
        values = np.empty(shape, np.float32)
        ok(driver.cuMemcpyDtoHAsync(values.ctypes.data, ptr, values.nbytes, stream))
        ok(driver.cuStreamSynchronize(stream))
        return values

    def put_late(self, values, stream, slow):
        """The address of a copy that is pending on `stream`: if `slow`, for many milliseconds."""
        source, ptr = self.put(values), self.put(np.full_like(values, np.nan))
        if slow:
            ballast = self.allocate(_BALLAST)
            for _ in range(100):
                ok(driver.cuMemsetD8Async(ballast, 0, _BALLAST, stream))
        ok(driver.cuMemcpyDtoDAsync(ptr, source, values.nbytes, stream))
        return ptr

    @contextmanager
    def capture(self, stream):
        """Gives a function that replays what the block has queued."""
        ok(driver.cuCtxSynchronize())
        index = len(self._graphs)
        ok(driver.cuStreamBeginCapture(stream, driver.CUstreamCaptureMode(0)))
        try:
            yield lambda: ok(driver.cuGraphLaunch(self._graphs[index], stream))
        finally:
            ended = driver.cuStreamEndCapture(stream)
        self._graphs.append(ok(driver.cuGraphInstantiate(ok(ended), 0)))
        ok(driver.cuGraphDestroy(ok(ended)))


class InterfaceArray:
    """float32 memory that is known only by the CUDA array interface."""

    def __init__(self, ptr, shape, readonly=False, **entries):
        self.ptr = ptr
        self.__cuda_array_interface__ = {
            "version": 3,
            "data": (ptr, readonly),
            "shape": shape,
            "typestr": "<f4",
            **entries,
        }


class DlpackArray:
    """float32 memory that is known only by DLPack, with work pending on `stream`.

    NumPy makes the capsule, which is then edited at the offsets that dlpack.h gives.
    """

    def __init__(self, ptr, shape, stream=0, strides=None, readonly=False, old=False):
        self.ptr, self.shape, self.stream, self.strides = ptr, shape, stream, strides
        self.readonly, self.old, self.told = readonly, old, []

    def __dlpack_device__(self):
        return 2, 0

    def __dlpack__(self, *, stream=None, **newer):
        if self.old and newer:
            raise TypeError("__dlpack__() got an unexpected keyword argument")
        assert stream != 0, "DLPack forbids stream 0 on CUDA"
        self.told.append(stream)
        event = ok(driver.cuEventCreate(2))
        ok(driver.cuEventRecord(event, self.stream))
        ok(driver.cuStreamWaitEvent(stream or 1, event, 0))
        ok(driver.cuEventDestroy(event))

        stand_in = np.empty(self.shape, np.float32)
        stand_in.flags.writeable = not self.readonly
        capsule = stand_in.__dlpack__(**newer)
        pointer = ctypes.PYFUNCTYPE(ctypes.c_size_t, ctypes.py_object, ctypes.c_char_p)(
            ("PyCapsule_GetPointer", ctypes.pythonapi)
        )
        tensor = (
            pointer(capsule, b"dltensor_versioned") + 32 if newer else pointer(capsule, b"dltensor")
        )
        ctypes.c_size_t.from_address(tensor).value = self.ptr - 64
        ctypes.c_int32.from_address(tensor + 8).value = 2
        ctypes.c_uint64.from_address(tensor + 40).value = 64  # byte_offset
        if self.strides:
            at = ctypes.c_size_t.from_address(tensor + 32).value
            (ctypes.c_int64 * len(self.shape)).from_address(at)[:] = self.strides
        return capsule
