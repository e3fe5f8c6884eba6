"""Stream-ordered GPU memory."""

import sys
from collections import deque
from contextlib import suppress
from functools import cached_property

from pycudnn.errors import OutOfMemoryError
from pycudnn.runtime import driver
from pycudnn.runtime.device import Buffer, Target
from pycudnn.runtime.streams import DEFAULT, Queue, release_quietly

_NON_BLOCKING = 1


class Pool:
    """One GPU's memory pool. It is our own, so that caching in it changes nobody else's."""

    def __init__(self, gpu: Target, ordinal: int) -> None:
        api = driver.api()
        properties = api.CUmemPoolProps()
        properties.allocType = api.CUmemAllocationType.CU_MEM_ALLOCATION_TYPE_PINNED
        properties.location.type = api.CUmemLocationType.CU_MEM_LOCATION_TYPE_DEVICE
        properties.location.id = ordinal
        self.gpu = gpu
        self.dropped: deque[tuple[int, set[Queue], bool]] = deque()
        with driver.outside_capture():
            self._handle = driver.call("cuMemPoolCreate", properties)
            keep = api.CUmemPool_attribute.CU_MEMPOOL_ATTR_RELEASE_THRESHOLD
            driver.call("cuMemPoolSetAttribute", self._handle, keep, api.cuuint64_t(2**64 - 1))

    @cached_property
    def side_stream(self) -> int:
        """A stream that only ever waits, frees and copies, and holds up no other."""
        return int(driver.call("cuStreamCreate", _NON_BLOCKING))

    def take(self, nbytes: int, stream: int) -> int:
        try:
            if nbytes > self.gpu.total_memory():
                raise OutOfMemoryError
            return int(driver.call("cuMemAllocFromPoolAsync", max(nbytes, 1), self._handle, stream))
        except OutOfMemoryError:
            raise OutOfMemoryError(
                f"cannot allocate {nbytes:,} bytes on {self.gpu}, which has "
                f"{self.gpu.free_memory():,} free; pycudnn.release_memory() frees its workspaces"
            ) from None

    def allocate(self, nbytes: int, stream: int) -> Buffer:
        """Memory for one stream, freed there when its buffer is dropped."""
        ptr = self.take(nbytes, stream)
        return Buffer(ptr, nbytes, _FreeOnStream(self.gpu, ptr, stream))

    def free_dropped(self) -> None:
        """Free each dropped `Memory` after its users, or leave that until a capture has ended."""
        if driver.default_stream_barred():
            return
        with suppress(IndexError):  # other threads take from the queue too
            while True:
                ptr, users, unordered = self.dropped.popleft()
                if unordered:
                    driver.call("cuCtxSynchronize")
                stream = DEFAULT
                if any(user.stream != DEFAULT for user in users):
                    stream = self.side_stream
                    for user in users:
                        user.precede(stream)
                driver.call("cuMemFreeAsync", ptr, stream)

    def idle_bytes(self) -> int:
        """What it has taken from the driver and not handed out."""
        names = driver.api().CUmemPool_attribute
        reserved, used = (
            int(driver.call("cuMemPoolGetAttribute", self._handle, name))
            for name in (
                names.CU_MEMPOOL_ATTR_RESERVED_MEM_CURRENT,
                names.CU_MEMPOOL_ATTR_USED_MEM_CURRENT,
            )
        )
        return reserved - used

    def trim(self, stream: int) -> None:
        """Wait for the frees on `stream` and return idle memory to the driver."""
        driver.call("cuStreamSynchronize", stream)
        driver.call("cuMemPoolTrimTo", self._handle, 0)


class _FreeOnStream:
    def __init__(self, gpu: Target, ptr: int, stream: int) -> None:
        self._gpu, self._ptr, self._stream = gpu, ptr, stream

    def __del__(self) -> None:
        if not sys.is_finalizing():
            release_quietly(
                self._gpu, lambda: driver.call("cuMemFreeAsync", self._ptr, self._stream)
            )


class Memory:
    """Memory that outlives a call, and so may meet several streams.

    It knows where it was last written and read since, which orders its uses and its release.
    """

    __slots__ = ("_borrowed", "_pool", "lent_on", "nbytes", "ptr", "unordered", "users", "writer")

    def __init__(
        self, pool: Pool, nbytes: int, queue: Queue, borrowed: Buffer | None = None
    ) -> None:
        self.ptr = 0
        self.nbytes = nbytes
        self.writer = queue
        self.users = {queue}
        self.unordered = False  # it may be in use on streams that we are never told of
        self._pool = pool
        self._borrowed = borrowed
        # A caller's allocator frees in order on this stream, and knows of no other.
        self.lent_on = queue if borrowed else None
        self.ptr = borrowed.ptr if borrowed else pool.take(nbytes, queue.stream)

    def use(self, queue: Queue, write: bool) -> None:
        """Order an access on `queue` after the earlier ones that it conflicts with."""
        if write:
            if queue is not self.writer or len(self.users) > 1:
                for user in self.users - {queue}:
                    user.precede(queue.stream)
                self.writer, self.users = queue, {queue}
        elif queue not in self.users:
            self.writer.precede(queue.stream)
            self.users = self.users | {queue}

    def __del__(self) -> None:
        if self.ptr and not self._borrowed and not sys.is_finalizing():
            self._pool.dropped.append((self.ptr, self.users, self.unordered))
            release_quietly(self._pool.gpu, self._pool.free_dropped)
