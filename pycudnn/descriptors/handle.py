"""A cuDNN handle of the caller's own."""

from contextlib import ExitStack
from typing import Self

from pycudnn import bindings
from pycudnn.descriptors.owner import Owner
from pycudnn.errors import ArgumentError
from pycudnn.runtime import devices


class Handle(Owner):
    """A `cudnnHandle_t` on a GPU's primary context, queuing its work on `stream` (an address).

    Calls that take it need that GPU to be current, which it is inside the `with` block. A handle
    serves one thread at a time.
    """

    def __init__(self, device: str = "cuda", stream: int = 0) -> None:
        self.device = gpu = devices.target(device)
        if gpu.kind != "cuda":
            raise ArgumentError(f"a cuDNN handle needs a GPU, which device {gpu.name} is not")

        def destroy(ptr: int) -> None:
            with gpu.current():
                bindings.cudnnDestroy(ptr)

        with gpu.current():
            super().__init__(bindings.cudnnCreate, destroy)
        self._entered = ExitStack()
        self.set_stream(stream)

    def set_stream(self, stream: int) -> None:
        """Queue later calls on `stream`, which must outlive them."""
        with self.device.current():
            bindings.cudnnSetStream(self, stream)
        self.stream = stream

    def __enter__(self) -> Self:
        self._entered.enter_context(self.device.current())
        return self

    def __exit__(self, *exception: object) -> None:
        with self._entered:
            self.close()
