"""Loading the compiler, which may be installed and yet not work."""

from collections.abc import Iterator
from contextlib import contextmanager

from pycudnn.errors import DeviceError


@contextmanager
def compiler() -> Iterator[None]:
    """The block in which a candidate imports and compiles its loops."""
    try:
        from pycudnn.backends.cpu.direct import jit
        from pycudnn.backends.cpu.direct.native import compiling
    except (ImportError, OSError) as error:
        raise DeviceError(f"Numba does not load ({error}); reinstall the 'cpu' extra") from error
    if jit.disabled():
        raise DeviceError("Numba's compiler is switched off by NUMBA_DISABLE_JIT")
    with compiling:
        yield
