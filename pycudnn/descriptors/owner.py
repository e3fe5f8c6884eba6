"""What every owner of a cuDNN object does."""

import ctypes
import weakref
from collections.abc import Callable
from typing import NoReturn, Self

from pycudnn.errors import ArgumentError


class Owner:
    """Owns one cuDNN object, until `close()`, the end of a `with` block, or collection.

    It can be passed to `pycudnn.bindings` in place of its `ptr`.
    """

    def __init__(
        self, create: Callable[[object], object], destroy: Callable[[int], object]
    ) -> None:
        created = ctypes.c_void_p()
        create(ctypes.byref(created))
        self._ptr = created.value or 0
        self._release = weakref.finalize(self, destroy, self._ptr)
        # At exit another thread may still be using the object, and the driver may be gone.
        self._release.atexit = False

    @property
    def ptr(self) -> int:
        """The address that cuDNN's functions take."""
        if not self._release.alive:
            raise ArgumentError(f"this {type(self).__name__} has been closed")
        return self._ptr

    _as_parameter_ = ptr

    def close(self) -> None:
        """Destroy the cuDNN object. Closing again does nothing."""
        self._release()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __reduce__(self) -> NoReturn:
        raise ArgumentError(f"a {type(self).__name__} cannot be copied or pickled; make a new one")
