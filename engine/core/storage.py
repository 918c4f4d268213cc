"""A block of memory that tensors view, with its version counter and copy-on-write state."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from weakref import WeakSet

from opscope.engine.core.device import META, Device
from opscope.engine.core.errors import NoValuesError, OpError
from opscope.engine.core.memory import memory_of
from opscope.engine.core.modes import assigned, modes


class _Accesses(threading.local):
    count = 0  # how many addresses this thread has taken, to read or to write
    offsets = 0  # how often an outcome has depended on where a tensor starts in its storage
    watch: object = None  # stands for the call that is being watched, so that it can be repeated


accesses = _Accesses()
watches: list[object] = []  # of all threads. Addresses are counted only while there is one, to save time


@contextmanager
def counting_accesses(watch: object) -> Iterator[None]:
    watches.append(watch)
    try:
        with assigned(accesses, "watch", watch):
            yield
    finally:
        watches.remove(watch)


class Storage:
    """Bytes on a device. Kernels reach them through `read_address` or `write_address` only."""

    # Class-level defaults keep construction, which is on every op's path, short.
    version = 0
    exposed = False  # someone outside the engine holds its address, and may write through it
    read_only = False
    tracked = False  # some tensor that views it takes part in autograd, or is lazily conjugated or negated
    sharers: "WeakSet[Storage] | None" = None  # lazy clones that still use the same memory
    watch: object = None  # under which it was allocated

    def __init__(self, device: Device, nbytes: int, address: int, owner: object) -> None:
        self.device = device
        self.nbytes = nbytes
        self.address = address
        self.owner = owner  # keeps the memory alive; None for metadata-only storage

    @staticmethod
    def allocate(device: Device, nbytes: int) -> "Storage":
        if modes.queue and device is not META:
            return modes.queue.promise(device, nbytes)
        if modes.plan_only or device is META:
            return Storage(device, nbytes, 0, None)
        storage = Storage(device, nbytes, *memory_of(device).allocate(nbytes))
        storage.watch = accesses.watch
        return storage

    @staticmethod
    def borrow(device: Device, nbytes: int, address: int, owner: object, *, read_only: bool) -> "Storage":
        """Storage over memory that another library owns."""
        storage = Storage(device, nbytes, address, owner)
        storage.exposed, storage.read_only = True, read_only
        return storage

    @property
    def has_data(self) -> bool:
        return self.owner is not None

    @property
    def is_shared(self) -> bool:
        """Whether a write would have to copy first."""
        return self.sharers is not None and len(self.sharers) > 1

    def read_address(self) -> int:
        if self.owner is None:
            raise NoValuesError(
                "unsupported",
                "this tensor is metadata only, so it has no values to read; to plan, leave this call out",
            )
        if watches:
            accesses.count += 1
        return self.address

    def write_address(self) -> int:
        """The address to write through. Shared memory is copied first."""
        if modes.queue:
            modes.queue.before_write(self)
        if self.read_only or self.sharers is not None:
            self.prepare_write()
        return self.read_address()

    def prepare_write(self) -> None:
        if self.read_only:
            raise OpError("argument", "this tensor views a read-only array; clone() it before writing")
        if self.is_shared:
            self._move(self.nbytes)
        self._stop_sharing()

    def export_address(self) -> int:
        """The address for another library to keep. Its writes cannot be seen, so this counts as one."""
        address = self.read_address() if self.read_only else self.write_address()
        self.exposed = True
        return address

    def lazy_clone(self) -> "Storage":
        """A copy that shares this memory until either is written."""
        accesses.count += 1
        clone = Storage(self.device, self.nbytes, self.address, self.owner)
        if self.exposed:
            clone._move(self.nbytes)
            return clone
        if self.sharers is None:
            self.sharers = WeakSet([self])
        clone.sharers = self.sharers
        self.sharers.add(clone)
        return clone

    def grow(self, nbytes: int) -> None:
        """Make room for `nbytes`, keeping the contents."""
        if nbytes <= self.nbytes:
            return
        if self.exposed:
            raise OpError("argument", "cannot enlarge a tensor whose memory is shared with another library")
        self._move(nbytes)
        self._stop_sharing()

    def _move(self, nbytes: int) -> None:
        if self.has_data:
            memory = memory_of(self.device)
            address, owner = memory.allocate(nbytes)
            memory.copy(address, self.address, self.nbytes)
            self.address, self.owner = address, owner
        self.nbytes = nbytes

    def _stop_sharing(self) -> None:
        if self.sharers is not None:
            self.sharers.discard(self)
            self.sharers = None
