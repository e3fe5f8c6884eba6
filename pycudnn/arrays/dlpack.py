"""Reading and making DLPack capsules."""

import ctypes
from typing import Any

from pycudnn.arrays.layouts import packed_strides
from pycudnn.arrays.view import HOST, View

CPU, CUDA, CUDA_HOST, CUDA_MANAGED = 1, 2, 3, 13
_KINDS = {0: "int", 1: "uint", 2: "float", 4: "bfloat", 5: "complex", 6: "bool"}
_CODES = {kind: code for code, kind in _KINDS.items()}
_READ_ONLY, _COPIED = 1, 2


class _Tensor(ctypes.Structure):
    _fields_ = (
        ("data", ctypes.c_void_p),
        ("device_type", ctypes.c_int32),
        ("device_id", ctypes.c_int32),
        ("ndim", ctypes.c_int32),
        ("code", ctypes.c_uint8),
        ("bits", ctypes.c_uint8),
        ("lanes", ctypes.c_uint16),
        ("shape", ctypes.POINTER(ctypes.c_int64)),
        ("strides", ctypes.POINTER(ctypes.c_int64)),
        ("byte_offset", ctypes.c_uint64),
    )


class _Versioned(ctypes.Structure):
    _fields_ = (
        ("major", ctypes.c_uint32),
        ("minor", ctypes.c_uint32),
        ("manager", ctypes.c_void_p),
        ("deleter", ctypes.c_void_p),
        ("flags", ctypes.c_uint64),
        ("tensor", _Tensor),
    )


# Prototypes of our own leave the shared `ctypes.pythonapi` functions as others set them.
_capsule_name = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(
    ("PyCapsule_GetName", ctypes.pythonapi)
)
_capsule_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


def _open(capsule: Any) -> tuple[_Tensor, int]:
    """The tensor in a capsule, and its flags."""
    name = _capsule_name(capsule)
    if name == b"dltensor":
        return _Tensor.from_address(_capsule_pointer(capsule, name)), 0
    managed = _Versioned.from_address(_capsule_pointer(capsule, b"dltensor_versioned"))
    if managed.major != 1:
        raise BufferError(f"DLPack {managed.major} is not supported")
    return managed.tensor, managed.flags


def view_of(array: Any, stream: int) -> View:
    """Borrow an array. Its producer orders `stream` after the work that is pending on it."""
    kind, ordinal = array.__dlpack_device__()
    if kind not in (CPU, CUDA, CUDA_HOST, CUDA_MANAGED):
        raise BufferError(f"it is on a device of DLPack type {int(kind)}, neither CPU nor CUDA")
    on_gpu = kind in (CUDA, CUDA_MANAGED)
    options = {"stream": stream or 1} if on_gpu else {}  # DLPack spells the default stream 1
    try:
        capsule = array.__dlpack__(max_version=(1, 0), **options)
    except TypeError:  # a producer from before DLPack 1.0
        capsule = array.__dlpack__(**options)
    tensor, flags = _open(capsule)
    shape = tuple(tensor.shape[: tensor.ndim])
    unit = tensor.bits // 8
    if tensor.strides:
        strides = tuple(signed(step * unit) for step in tensor.strides[: tensor.ndim])
    else:
        strides = packed_strides(shape, unit=unit)
    dtype = _KINDS.get(tensor.code, f"DLPack code {tensor.code} of ") + str(tensor.bits)
    # The capsule stays unconsumed, so dropping it calls the producer's deleter.
    return View(
        (tensor.data or 0) + tensor.byte_offset,
        shape,
        strides,
        dtype if tensor.lanes == 1 else f"{dtype}x{tensor.lanes}",
        int(ordinal) if on_gpu else HOST,
        readonly=bool(flags & (_READ_ONLY | _COPIED)),
        owner=(array, capsule),
    )


def capsule_of(view: View, max_version: tuple[int, int] | None) -> Any:
    """A capsule for a view on a GPU, which keeps the view's owner alive."""
    # NumPy makes the capsule, as its deleter is C code that is safe on any thread and at exit.
    # It never reads the data. Relabelling the device and the type is all that is left.
    stand_in = view.numpy()
    capsule = stand_in.view(f"u{stand_in.itemsize}").__dlpack__(max_version=max_version)
    tensor, _ = _open(capsule)
    tensor.device_type, tensor.device_id = CUDA, view.device
    tensor.code = _CODES[view.dtype.rstrip("0123456789")]
    if not view.size:
        tensor.data = None
    return capsule


def signed(stride: int) -> int:
    """A byte stride as address arithmetic sees it; CuPy has exported -4 as 2**64 - 4."""
    return (stride + 2**63) % 2**64 - 2**63
