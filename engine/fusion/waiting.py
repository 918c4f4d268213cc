"""The launches that wait, and the storage that they will fill.

Storage is the guard. While a launch is yet to write it, it has no `address`, and whoever asks for that makes
the queue run. So an op that cannot be fused, or a read of a value, needs to know nothing of fusion.
"""

import threading
from collections.abc import Callable, Sequence
from typing import Any
from weakref import ref

from opscope.engine.core.device import Device
from opscope.engine.core.errors import OpError
from opscope.engine.core.memory import memory_of
from opscope.engine.core.meta import TensorMeta
from opscope.engine.core.modes import modes
from opscope.engine.core.storage import Storage, accesses
from opscope.engine.dispatch.launch import Kernel
from opscope.engine.dispatch.trace import OpCall, current_trace
from opscope.engine.fusion import running

# The queue keeps its inputs alive, and the grouping takes longer than in proportion to its length.
_MOST_LAUNCHES, _MOST_INPUTS = 128, 32
_UNALLOCATED = object()  # as an owner


class Promised(Storage):
    """Storage that is yet to be allocated or written. It becomes plain storage when it is."""

    queue: "Queue | None"  # which holds a launch that writes it
    buffer = 0  # its number there
    view: tuple[TensorMeta, int] | None = None  # what that launch writes
    memory: int  # the address, if it has an owner
    is_lost: bool

    def __init__(self, device: Device, nbytes: int, owner: object) -> None:
        self.device, self.nbytes, self.owner = device, nbytes, owner
        self.queue, self.memory, self.is_lost = None, 0, False

    def __getattr__(self, name: str) -> Any:
        if name != "address":
            raise AttributeError(name)
        if queue := self.queue:
            queue.run()
        if self.is_lost:
            raise OpError("argument", "this tensor has no values: the compiled function that made it failed")
        address = _reserve(self)
        _fulfil(self, None)
        return address


# Not methods, since another thread may make the storage plain at any call.
def _reserve(storage: Promised) -> int:
    if storage.owner is _UNALLOCATED:
        block = memory_of(storage.device).allocate(storage.nbytes)
        if storage.owner is _UNALLOCATED:
            storage.memory, storage.owner = block
    return storage.memory


def _fulfil(storage: Promised, queue: "Queue | None") -> None:
    """Unless another queue has come to write it."""
    if storage.queue is queue:
        storage.address, storage.queue = storage.memory, None
        storage.__class__ = Storage  # type: ignore[assignment]


class Queue:
    """A block in which this thread's launches wait. Inside another, it does nothing."""

    def __init__(self, ran: "list[running.Fused] | None" = None) -> None:
        """What is launched is added to `ran`."""
        self.is_planning, self.ran = modes.plan_only, ran
        self._lock = threading.RLock()  # another thread may be handed a tensor, and read it
        self._is_outermost = False
        self._call: OpCall | None = None  # the traced op that fuses its own steps
        self._clear()

    def __enter__(self) -> "Queue":
        if modes.queue is None:
            self._is_outermost, modes.queue = True, self
            self._call = trace.current if (trace := current_trace()) else None
        return self

    def __exit__(self, *exception: object) -> None:
        if self._is_outermost:
            modes.queue = None
            self.run()

    def _clear(self) -> None:
        self._entries: list[running.Entry] = []
        self._scalars: list[object] = []
        self._storages: list[
            Callable[[], Storage | None]
        ] = []  # a result that nobody holds need not be stored
        self._buffers: list[running.Buffer] = []
        self._held: dict[Storage, int] = {}  # the buffers that were in memory before

    def promise(self, device: Device, nbytes: int) -> Storage:
        storage = Promised(device, nbytes, None if modes.plan_only else _UNALLOCATED)
        storage.watch = accesses.watch
        return storage

    def add(
        self,
        kernel: Kernel,
        written: TensorMeta,
        storages: Sequence[Storage],
        offsets: Sequence[int],
        scalars: Sequence[object],
    ) -> None:
        """Put off a launch. The output comes first among the operands, whose offsets are in bytes."""
        for storage in storages:  # outside the lock, or two threads could each wait for the other
            if type(storage) is Promised and (queue := storage.queue) is not self and queue:
                queue.run()
        with self._lock:
            target, view = storages[0], (written, offsets[0])
            is_rewritten = type(target) is Promised and target.queue is not None and target.view != view
            is_full = len(self._entries) >= _MOST_LAUNCHES or len(self._held) > _MOST_INPUTS
            if is_rewritten or is_full or (target.exposed and self._holds_alias_of(target, storages)):
                self.run()
            buffers, starts = [0], [0]
            for k in range(1, len(storages)):
                buffers.append(number := self._number(storages[k], offsets[k]))
                starts.append(offsets[k] - self._buffers[number][2])
            buffers[0] = self._claim(target, view)
            starts[0] = offsets[0] - self._buffers[buffers[0]][2]
            self._entries.append((kernel, tuple(buffers), tuple(starts)))
            self._scalars += scalars
            # Another library may look at any time, and storage waits for one queue only.
            if target.exposed or getattr(target, "queue", None) is not self:
                self.run()

    def before_write(self, storage: Storage) -> None:
        """What waits must read first."""
        if storage in self._held or (storage.exposed and self._holds_alias_of(storage)):
            self.run()

    def _holds_alias_of(self, storage: Storage, also: Sequence[Storage] = ()) -> bool:
        return any(
            other.exposed
            and other is not storage
            and -other.nbytes < other.address - storage.address < storage.nbytes
            for other in (*self._held, *also)
        )

    def _number(self, storage: Storage, offset: int) -> int:
        if type(storage) is Promised:
            if storage.queue is self:
                return storage.buffer
            if not storage.queue:
                storage.address  # noqa: B018 (it is empty)
        if (number := self._held.get(storage)) is None:
            number = self._held[storage] = self._new_buffer(storage, offset)
        return number

    def _claim(self, storage: Any, view: tuple[TensorMeta, int]) -> int:
        if type(storage) is Promised and storage.queue is None and not storage.is_lost:
            storage.buffer = self._new_buffer(storage, view[1])
        elif type(storage) is not Promised or storage.queue is not self:
            number = self._number(storage, view[1])
            if storage.__class__ is Promised:  # another thread was quicker
                return number
            storage.memory, storage.is_lost, storage.__class__ = storage.address, False, Promised
            del storage.address
            storage.buffer = number
        storage.queue, storage.view = self, view
        return storage.buffer

    def _new_buffer(self, storage: Storage, offset: int) -> int:
        self._storages.append(ref(storage))
        self._buffers.append((storage.device, storage.nbytes, offset))
        return len(self._buffers) - 1

    def run(self) -> None:
        """Launch all that waits."""
        with self._lock:
            if not self._entries:
                return
            entries, scalars, buffers, held = tuple(self._entries), self._scalars, self._buffers, self._held
            storages = [storage() for storage in self._storages]
            promised = [x for x in storages if type(x) is Promised and x.queue is self]
            self._clear()
            try:
                plan = running.planned(entries, tuple([x is not None for x in storages]))
                if not self.is_planning:
                    addresses = [None if x is None else _address_of(x) for x in storages]
                    running.launch_all(plan, buffers, storages, addresses, scalars)
            except BaseException:
                for storage in promised:
                    storage.queue, storage.is_lost = None, storage not in held
                raise
            for storage in promised:
                _fulfil(storage, self)
            if self.ran is not None:
                self.ran += plan
            if self._call:
                running.merge_steps(self._call, plan)


def _address_of(storage: Any) -> int:
    """If another thread's write to it waits, that came later than this queue's reads."""
    return _reserve(storage) if storage.__class__ is Promised else storage.address
