"""Arrays that offer only DLPack or the CUDA array interface, and our own exports.

A missing wait is a violation on the simulator, and on a real GPU gives NaNs.
"""

import gc
import os
import weakref

import numpy as np
import pytest

import pycudnn
from tests.simulator import activation

pytest.importorskip("cuda.bindings")

from tests.embedding.host import DlpackArray, InterfaceArray

SLOW = os.environ[activation.GPU] == "real"


class BothProtocols(InterfaceArray):
    def __dlpack_device__(self):
        return 2, 0

    def __dlpack__(self, **options):
        entries = self.__cuda_array_interface__
        return DlpackArray(self.ptr, entries["shape"], entries["stream"]).__dlpack__(**options)


PRODUCERS = {
    "interface": lambda ptr, shape, stream: InterfaceArray(ptr, shape, stream=stream),
    "dlpack": DlpackArray,
    "old_dlpack": lambda *arguments: DlpackArray(*arguments, old=True),
}


@pytest.fixture
def w(cuda, layer):
    """The weight, with the layer's plan already made, so that later calls return at once."""
    weight = pycudnn.to_device(layer.w)
    pycudnn.conv3d(pycudnn.to_device(layer.x), weight, padding=1).numpy()
    return weight


@pytest.mark.parametrize("given", [False, True], ids=["no_stream", "other_stream"])
@pytest.mark.parametrize("producer", PRODUCERS)
def test_pending_work_is_waited_for(cuda, layer, w, producer, given):
    theirs, ours = cuda.stream(), cuda.stream() if given else None
    x = PRODUCERS[producer](cuda.put_late(layer.x, theirs, SLOW), layer.x.shape, theirs)
    y = pycudnn.conv3d(x, w, padding=1, stream=ours)
    assert type(y) is pycudnn.DeviceArray
    layer.check(y)


@pytest.mark.parametrize("kind", [InterfaceArray, BothProtocols])
def test_the_producers_stream_waits_for_the_result(cuda, layer, w, kind):
    theirs, ours = cuda.stream(), cuda.stream()
    out = kind(cuda.put(np.zeros_like(layer.x)), layer.y.shape, stream=theirs)
    x = InterfaceArray(cuda.put_late(layer.x, ours, SLOW), layer.x.shape, stream=ours)
    assert pycudnn.conv3d(x, w, padding=1, out=out) is out
    layer.check(cuda.get(out.ptr, layer.y.shape, theirs))


def test_a_result_is_exported_in_order(cuda, layer, w):
    ours, theirs = cuda.stream(), cuda.stream()

    def result():
        x = InterfaceArray(cuda.put_late(layer.x, ours, SLOW), layer.x.shape, stream=ours)
        return pycudnn.conv3d(x, w, padding=1)

    y = result()
    y.__dlpack__(stream=theirs, max_version=(1, 0))
    layer.check(cuda.get(y.ptr, y.shape, theirs))
    y = result()
    interface = y.__cuda_array_interface__
    layer.check(cuda.get(interface["data"][0], interface["shape"], interface["stream"]))


def test_nothing_waits_or_copies(simulator, cuda, layer, w):
    theirs, ours = cuda.stream(), cuda.stream()
    ptr = cuda.put(layer.x)
    arrays = [make(ptr, layer.x.shape, theirs) for make in PRODUCERS.values()]
    for x in arrays:
        simulator.calls.clear()
        pycudnn.conv3d(x, w, padding=1, stream=ours)
        assert simulator.calls["cudnnBackendExecute"] == 1
        unwanted = ("CtxSynchronize", "StreamSynchronize", "Memcpy", "LaunchKernel")
        assert not [name for name in simulator.calls if any(word in name for word in unwanted)]


@pytest.mark.parametrize("producer", PRODUCERS)
def test_an_operand_lives_until_the_gpu_is_done(cuda, layer, w, producer):
    stream = cuda.stream()
    x = PRODUCERS[producer](cuda.put_late(layer.x, stream, SLOW), layer.x.shape, stream)
    alive = weakref.ref(x)
    pycudnn.conv3d(x, w, padding=1, stream=stream)
    del x
    gc.collect()
    assert alive() is not None
    pycudnn.release_memory()
    assert alive() is None


def test_a_capsule_keeps_its_array_alive(simulator, cuda, layer):
    before = simulator.used_bytes()
    capsule = pycudnn.to_device(layer.x).__dlpack__()
    assert simulator.used_bytes() == before + layer.x.nbytes
    del capsule
    assert simulator.used_bytes() == before


@pytest.mark.parametrize("kind", [InterfaceArray, DlpackArray])
def test_a_read_only_array_is_never_written(cuda, layer, w, kind):
    x = kind(cuda.put(layer.x), layer.x.shape, readonly=True)
    out = kind(cuda.put(layer.x), layer.y.shape, readonly=True)
    layer.check(pycudnn.conv3d(x, w, padding=1))
    with pytest.raises(pycudnn.ArgumentError, match="out is read-only"):
        pycudnn.conv3d(x, w, padding=1, out=out)


def test_a_negative_stride_exported_as_unsigned(cuda, layer, w):
    last = cuda.put(layer.x[..., ::-1]) + 4 * (layer.x.shape[-1] - 1)
    strides = (*layer.x.strides[:-1], 2**64 - 4)
    for x in (
        InterfaceArray(last, layer.x.shape, strides=strides),
        DlpackArray(last, layer.x.shape, strides=[step // 4 for step in strides]),
    ):
        layer.check(pycudnn.conv3d(x, w, padding=1))


@pytest.mark.parametrize("step", [2**30, -(2**30), 2**60, 2**61 - 1])
def test_a_stride_that_leaves_the_allocation(cuda, layer, w, step):
    ptr, strides = cuda.put(layer.x), [step] + [each // 4 for each in layer.x.strides[1:]]
    for x in (
        InterfaceArray(ptr, layer.x.shape, strides=[4 * each for each in strides]),
        DlpackArray(ptr, layer.x.shape, strides=strides),
    ):
        with pytest.raises(pycudnn.ArgumentError, match="input reaches outside its memory"):
            pycudnn.conv3d(x, w, padding=1)


@pytest.mark.parametrize(
    ("entries", "cause"),
    [
        ({"stream": 0}, "stream 0"),
        ({"mask": object()}, "masked"),
        ({"typestr": "<i4"}, "int32"),
        ({"strides": (4,)}, "make no array"),
        ({"data": (4096, False)}, "no GPU's memory"),
    ],
)
def test_an_unusable_interface(cuda, layer, w, entries, cause):
    x = InterfaceArray(cuda.put(layer.x), layer.x.shape, **entries)
    with pytest.raises(pycudnn.ArgumentError, match=cause):
        pycudnn.conv3d(x, w, padding=1)


def test_dlpack_on_the_host(layer):
    class Wrapped:
        def __init__(self, array):
            self.__dlpack__, self.__dlpack_device__ = array.__dlpack__, array.__dlpack_device__

    out = np.empty(layer.y.shape, np.float32)
    pycudnn.conv3d(Wrapped(layer.x), Wrapped(layer.w), padding=1, out=Wrapped(out))
    layer.check(out)
