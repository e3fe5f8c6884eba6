"""Arrays of any type and strides, on any device."""

import numpy as np

import pycudnn

DTYPES = ("float32", "float16", "bfloat16", "float64")
VIEWS = (
    "packed",
    "channels_last",
    "sliced",
    "reversed",
    "fortran",
    "unaligned",
    "odd_address",
    "swapped",
    "broadcast",
    "read_only",
)
WRITABLE_VIEWS = VIEWS[:-2]


def numpy_type(name):
    if name == "bfloat16":
        import ml_dtypes

        return np.dtype(ml_dtypes.bfloat16)
    return np.dtype(name)


def normal(shape, dtype="float32", seed=0):
    """Seeded values from the standard normal distribution."""
    return np.random.default_rng(seed).standard_normal(shape).astype(numpy_type(dtype))


def arrange(values, view):
    """A copy of `values` in the memory layout that `view` names; "broadcast" repeats `values[0]`.

    What lies between the elements is NaN.
    """
    shape, dtype = values.shape, values.dtype
    if view == "broadcast":
        return np.broadcast_to(values[:1].copy(), shape)
    if view == "channels_last" and len(shape) > 2:
        result = np.moveaxis(np.empty((shape[0], *shape[2:], shape[1]), dtype), -1, 1)
    elif view == "sliced":
        whole = np.full([n + 2 for n in shape[:-1]] + [2 * shape[-1] + 1], np.nan, dtype)
        result = whole[*[slice(1, -1)] * (len(shape) - 1), 1::2]
    elif view == "reversed":
        result = np.flip(np.empty(shape, dtype))
    elif view == "fortran":
        result = np.empty(shape, dtype, order="F")
    elif view in ("unaligned", "odd_address"):
        offset = dtype.itemsize if view == "unaligned" else 1
        result = np.ndarray(shape, dtype, np.empty(values.nbytes + offset, np.uint8), offset)
    elif view == "swapped" and dtype.kind == "f":  # bfloat16 has one byte order only
        result = np.empty(shape, dtype.newbyteorder())
    else:
        assert view in VIEWS, view
        result = np.empty(shape, dtype)
    result[...] = values
    result.flags.writeable = view != "read_only"
    return result


class ForeignArray:
    """An array on a GPU, known only by the CUDA array interface, with a host array's strides."""

    def __init__(self, array, device):
        low, high = np.lib.array_utils.byte_bounds(array)
        # The copy starts as far from a multiple of 16 as the original does.
        self._offset = array.ctypes.data - low + low % 16
        self.shape, self.dtype, self.strides = array.shape, array.dtype, array.strides
        staged = np.full((max(high - low, 0) + low % 16) // 4 + 1, -1, np.int32).view(np.float32)
        if array.size:
            self._over(staged)[...] = array
        self.memory = pycudnn.to_device(staged, device)
        base = self.memory.__cuda_array_interface__
        self.__cuda_array_interface__ = base | {
            "shape": array.shape,
            "strides": array.strides,
            "typestr": array.dtype.str,
            "data": (
                base["data"][0] + self._offset if array.size else 0,
                not array.flags.writeable,
            ),
        }

    def _over(self, memory):
        return np.ndarray(self.shape, self.dtype, memory, self._offset, self.strides)

    def numpy(self):
        if 0 in self.shape:
            return np.empty(self.shape, self.dtype)
        return self._over(self.memory.numpy())


def place(array, device):
    """`array` on `device` with the same strides, alignment and byte order. None stays None."""
    return array if array is None or device == "cpu" else ForeignArray(array, device)


def to_numpy(array):
    """The values of an array from any device."""
    return array if isinstance(array, np.ndarray) else array.numpy()


def address(array):
    """Where the first element is, on either kind of device."""
    if isinstance(array, np.ndarray):
        return array.ctypes.data
    return array.__cuda_array_interface__["data"][0]


def is_channels_last(array):
    return np.moveaxis(to_numpy(array), 1, -1).flags.c_contiguous
