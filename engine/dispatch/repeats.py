"""Watching a call, and writing a function that does the same to other tensors with the same metadata.

A call can be repeated if all it came to was allocations, launches and views. Drivers report their launches,
and any other use of memory shows in the count of accesses. So no op has to say that it reads a value, or
launches in a way of its own. The repeat of `x[1:] + y` is much like this:

    def repeat(x0, x1):
        s0 = x0.storage
        s1 = x1.storage
        if s0.owner is None or s1.owner is None:
            return UNFIT
        address0, owner0 = allocate(nbytes)
        launch(address0, s0.address + x0.offset * 4 + 4, s1.address + x1.offset * 4)
        block0 = Storage(device, nbytes, address0, owner0)
        t0 = Tensor(block0, meta, 0)
        return t0
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache, partial
from itertools import combinations
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

from opscope.engine.core.device import Device
from opscope.engine.core.memory import memory_of
from opscope.engine.core.modes import modes
from opscope.engine.core.storage import Storage, accesses, counting_accesses
from opscope.engine.core.tensor import Tensor, unchecked_view
from opscope.engine.dispatch.interceptors import Interceptor, Launched, intercepting
from opscope.engine.dispatch.results import aliasing

Repeat = Callable[..., Any]  # takes the call's tensors
UNFIT: Any = object()  # what it gives, with nothing done, for tensors that it does not hold for

_MOST_STEPS = 256  # launches and results. Each costs some 50 µs to compile
_LARGEST_ITEM = 16  # bytes


class Lesson(NamedTuple):
    result: Any
    write_repeat: Callable[[], Repeat] | None  # it compiles, so it waits for the first repeat
    is_general: bool = False  # it holds for any tensors that have data, and that lie apart


class _Unrepeatable(Exception):
    pass


def watched(call: Callable[[], Any], tensors: list[Tensor]) -> Lesson:
    """Make a call, whose arguments hold these tensors."""
    watcher = _Watcher(tensors)
    with intercepting(_Watcher, watcher), counting_accesses(watcher.token):
        result = call()
    try:
        return Lesson(result, *watcher.finish(result))
    except _Unrepeatable:
        return Lesson(result, None)


@dataclass
class _Block:
    """Memory that the call allocated."""

    number: int
    device: Device
    nbytes: int = 0
    first_step: int | None = None
    last_step: int | None = None  # None if a result needs it


class _Watcher(Interceptor):
    """It keeps none of the call's own tensors alive. In what it writes, every constant has a name."""

    def __init__(self, tensors: list[Tensor]) -> None:
        self.token = object()
        self._tensors = tensors
        self._before = [(_state(x), x.storage.version) for x in tensors]
        self._counts = accesses.count, accesses.offsets
        self._positions = {id(x): k for k, x in reversed([*enumerate(tensors)])}
        self._viewers: dict[int, list[int]] = {}  # the arguments on each storage
        for k, x in enumerate(tensors):
            self._viewers.setdefault(id(x.storage), []).append(k)
        self._blocks: list[_Block] = []
        self._block_of: WeakKeyDictionary[Storage, _Block] = WeakKeyDictionary()
        self._constants: list[object] = []
        self._launches: list[str] = []
        self._results: list[str] = []
        self._names: dict[int, str] = {}  # of the results, and of their storages
        self._addresses = 0  # that the launches account for
        self._touched: set[int] = set()  # this and the next two hold arguments
        self._written: set[int] = set()
        self._viewed: set[int] = set()
        self._is_ambiguous = len(self._positions) < len(tensors)  # as to which argument something came from
        self._is_pinned = False  # to the arguments' places in their storages
        self._is_hopeless = False
        self._defers = modes.queue is not None  # in a compiled function, a repeat adds to the queue

    def warned(self, message: str) -> None:
        self._is_hopeless = True

    def launched(self, launch: Launched) -> None:
        if self._is_hopeless or self._defers or len(self._launches) + len(launch.inputs) > _MOST_STEPS:
            self._is_hopeless = True
            return
        try:
            addresses = [self._address(x) for x in (*launch.outputs, *launch.inputs)]
        except _Unrepeatable:
            self._is_hopeless = True
            return
        for output in launch.outputs:
            self._written.update(self._viewers.get(id(output.storage), ()))
        arguments = ", ".join([*addresses, *map(self._constant, launch.scalars)])
        self._launches.append(f"{self._constant(launch.launch)}({arguments})")

    def deferred(self, kernel: Any, operands: Sequence[Tensor], scalars: Sequence[object]) -> None:
        if not self._defers:  # the call has a queue of its own, and that reports its launches
            return
        try:
            storages, offsets = (", ".join(texts) for texts in zip(*map(self._place, operands), strict=True))
        except _Unrepeatable:
            self._is_hopeless = True
            return
        self._written.update(self._viewers.get(id(operands[0].storage), ()))
        what = ", ".join(map(self._constant, (kernel, operands[0].meta)))
        self._launches.append(
            f"modes.queue.add({what}, ({storages},), ({offsets},), {self._constant(scalars)})"
        )
        self._is_hopeless |= len(self._launches) > _MOST_STEPS

    def finish(self, result: object) -> tuple[Callable[[], Repeat], bool]:
        count, offsets = self._counts
        if self._is_hopeless or accesses.count - count != self._addresses:
            raise _Unrepeatable
        self._is_pinned |= accesses.offsets != offsets
        versions = []
        for k, (x, (state, version)) in enumerate(zip(self._tensors, self._before, strict=True)):
            if _state(x) != state:
                raise _Unrepeatable
            if moved := x.storage.version - version:
                self._written.add(k)
                if self._viewers[id(x.storage)][0] == k:
                    versions.append(f"s{k}.version += {self._constant(moved)}")
        returned = self._returned(result)
        relations = dict(self._relations())
        unfit = " or ".join([*relations, *self._conditions()])
        lines = [
            *(f"s{k} = x{k}.storage" for k in range(len(self._tensors)) if self._needs_storage(k)),
            *([f"if {unfit}: return UNFIT"] if unfit else []),
            *self._steps(),
            *versions,
            *self._results,
            f"return {returned}",
        ]
        write = partial(_written, len(self._tensors), tuple(lines), self._constants)
        is_special = any(relations.values()) or any(_is_unrecorded(self._tensors[k]) for k in self._viewed)
        return write, not (self._is_pinned or is_special)

    def _constant(self, value: object) -> str:
        self._constants.append(value)
        return f"c{len(self._constants) - 1}"

    def _plus(self, number: int) -> str:
        return f" + {self._constant(number)}" if number else ""

    def _source(self, tensor: Tensor) -> tuple[int, int]:
        """The argument whose memory it views, and how many bytes after that it starts."""
        if (k := self._positions.get(id(tensor))) is not None:
            return k, 0
        k, *others = self._viewers[id(tensor.storage)]
        x = self._tensors[k]
        distance = tensor.offset * tensor.meta.dtype.itemsize - x.offset * x.meta.dtype.itemsize
        self._is_ambiguous |= bool(others)
        # What lies within an argument lies within its storage, wherever the next one starts.
        reach = distance + tensor.meta.extent_bytes if tensor.meta.numel else 0
        self._is_pinned |= distance < 0 or reach > x.meta.extent_bytes
        return k, distance

    def _block(self, storage: Storage) -> _Block:
        if storage.watch is not self.token:
            raise _Unrepeatable
        if (block := self._block_of.get(storage)) is None:
            block = self._block_of[storage] = _Block(len(self._blocks), storage.device)
            self._blocks.append(block)
        block.nbytes = storage.nbytes  # it may have grown
        return block

    def _address(self, operand: Tensor) -> str:
        self._addresses += 1
        storage, offset = self._place(operand)
        start = storage.replace("block", "address") if storage.startswith("block") else f"{storage}.address"
        return start if offset == "0" else f"{start} + {offset}"

    def _place(self, operand: Tensor) -> tuple[str, str]:
        """Its storage, and its offset in bytes."""
        if id(operand.storage) in self._viewers:
            k, distance = self._source(operand)
            self._touched.add(k)
            return f"s{k}", f"x{k}.offset * {self._tensors[k].dtype.itemsize}{self._plus(distance)}"
        block = self._block(operand.storage)
        block.last_step = len(self._launches)
        if block.first_step is None:
            block.first_step = block.last_step
        offset = operand.offset * operand.dtype.itemsize
        return f"block{block.number}", self._constant(offset) if offset else "0"

    def _returned(self, result: Any) -> str:
        if result is None:
            return "None"
        if type(result) is Tensor:
            return self._tensor(result)
        if not isinstance(result, tuple) or len(result) + len(self._launches) > _MOST_STEPS:
            raise _Unrepeatable
        items = f"({''.join(f'{self._returned(item)}, ' for item in result)})"
        return items if type(result) is tuple else f"tuple.__new__({self._constant(type(result))}, {items})"

    def _tensor(self, tensor: Tensor) -> str:
        if id(tensor) in self._positions:
            return f"x{self._positions[id(tensor)]}"
        if id(tensor) in self._names:
            return self._names[id(tensor)]
        storage, piece = tensor.storage, tensor._piece_of
        if storage.tracked:
            raise _Unrepeatable
        name = self._names[id(tensor)] = f"t{len(self._names)}"
        if id(storage) in self._viewers:
            piece = self._view(name, tensor)
        else:
            meta, offset = self._constant(tensor.meta), self._constant(tensor.offset)
            self._make(name, "Tensor", storage=self._storage(storage), meta=meta, offset=offset)
            if tensor._base is not None:
                self._results.append(f"{name}._base = {self._tensor(tensor._base)}")
        if piece:
            if piece[1] != storage.version:
                raise _Unrepeatable
            self._results.append(f"{name}._piece_of = {self._constant(piece[0])}, {name}.storage.version")
        if tensor._history:  # which on a storage that is not tracked can only say that there is none
            self._results.append(f"{name}._history = {self._constant(tensor._history.unrecorded)}()")
        return name

    def _view(self, name: str, view: Tensor) -> tuple[str, int] | None:
        """Gives its `_piece_of`, unless it only has that from the argument."""
        k, _ = self._source(view)
        x = self._tensors[k]
        if any(self._tensors[other] is not x for other in self._viewers[id(x.storage)]):
            raise _Unrepeatable  # tensors on one storage may have different bases
        self._viewed.add(k)
        scale, left_over = divmod(x.dtype.itemsize, view.dtype.itemsize)
        self._is_pinned |= bool(left_over)
        offset = f"x{k}.offset{f' * {scale}' * (scale != 1)}{self._plus(view.offset - x.offset * scale)}"
        if view._base is None:
            self._make(name, "Tensor", storage=f"x{k}.storage", meta=self._constant(view.meta), offset=offset)
        elif view._base is (x if x._base is None else x._base):
            self._results.append(f"{name} = unchecked_view(x{k}, {self._constant(view.meta)}, {offset})")
        else:
            raise _Unrepeatable
        return None if view._piece_of is x._piece_of else view._piece_of

    def _storage(self, storage: Storage) -> str:
        if id(storage) not in self._names:
            block = self._block(storage)
            if storage.owner is None:
                raise _Unrepeatable
            block.last_step, n = None, block.number
            name = self._names[id(storage)] = f"block{n}"
            device, nbytes = self._constant(block.device), self._constant(block.nbytes)
            if not self._defers:
                self._make(
                    name, "Storage", device=device, nbytes=nbytes, address=f"address{n}", owner=f"owner{n}"
                )
            if storage.version:
                self._results.append(f"{name}.version = {self._constant(storage.version)}")
        return self._names[id(storage)]

    def _make(self, name: str, kind: str, **fields: str) -> None:
        """In half the time that a call of `__init__` takes."""
        self._results += [f"{name} = new({kind})", *(f"{name}.{field} = {x}" for field, x in fields.items())]

    def _steps(self) -> list[str]:
        """The launches. Scratch memory is held no longer than they need it."""
        steps = [[line] for line in self._launches] + [[]]
        for block in self._blocks:
            n, allocate = block.number, self._constant(memory_of(block.device).allocate)
            nbytes, holder = self._constant(block.nbytes), f"block{n}" if self._defers else f"owner{n}"
            if self._defers:
                made = f"{holder} = modes.queue.promise({self._constant(block.device)}, {nbytes})"
            else:
                made = f"address{n}, {holder} = {allocate}({nbytes})"
            steps[-1 if block.first_step is None else block.first_step].insert(0, made)
            if block.last_step is not None:
                steps[block.last_step].append(f"del {holder}")
        return [line for step in steps for line in step]

    def _needs_storage(self, k: int) -> bool:
        return k in self._touched or self._is_pinned or bool(self._written)

    def _relations(self) -> Iterator[tuple[str, bool]]:
        """What must not be so of two arguments, and whether they share memory."""
        if not (self._written or self._is_ambiguous):
            return
        for (j, a), (k, b) in combinations(enumerate(self._tensors), 2):
            is_written = j in self._written or k in self._written
            if not (is_written or (self._is_ambiguous and self._viewers[id(b.storage)][0] == j)):
                continue
            if a is b:
                yield f"x{j} is not x{k}", True
            elif relation := aliasing(a, b):
                yield f"aliasing(x{j}, x{k}) != {self._constant(relation)}", True
            else:
                yield f"s{j} is s{k} or s{j}.exposed and aliasing(x{j}, x{k})", False

    def _conditions(self) -> Iterator[str]:
        """What must not be so of one argument."""
        for k, x in enumerate(self._tensors):
            if k in self._touched:
                yield f"s{k}.owner is None"
            if k in self._written:
                yield f"s{k}.read_only or s{k}.sharers is not None"
            if k in self._viewed and modes.grad_enabled:  # a view from no_grad() hands that on
                is_recorded = f"(x{k}._history is None or x{k}._base is None)"
                yield is_recorded if _is_unrecorded(x) else f"not {is_recorded}"
            if self._is_pinned:
                yield f"x{k}.offset != {self._constant(x.offset)}"
                yield f"s{k}.nbytes < {self._constant(x.storage.nbytes)}"
                yield f"s{k}.address % {_LARGEST_ITEM} != {x.storage.address % _LARGEST_ITEM}"


def _is_unrecorded(x: Tensor) -> bool:
    return modes.grad_enabled and x._history is not None and x._base is not None


def _state(x: Tensor) -> tuple[object, ...]:
    """All that a repeat leaves as it was."""
    return x.storage, x.storage.tracked, x.meta, x.offset, id(x._base), id(x._history)


def _written(tensors: int, lines: tuple[str, ...], constants: list[object]) -> Repeat:
    return _maker(tensors, lines, len(constants))(*constants)


@lru_cache(maxsize=1024)
def _maker(tensors: int, lines: tuple[str, ...], constants: int) -> Callable[..., Repeat]:
    """Calls that differ only in their constants share their code."""
    source = [
        f"def make({', '.join(f'c{k}' for k in range(constants))}):",
        f"    def repeat({', '.join(f'x{k}' for k in range(tensors))}):",
        *(f"        {line}" for line in lines),
        "    return repeat",
    ]
    scope: dict[str, Any] = {x.__name__: x for x in (Tensor, Storage, unchecked_view, aliasing)}
    scope |= {"new": object.__new__, "UNFIT": UNFIT, "modes": modes, "__name__": __name__}
    exec(compile("\n".join(source), "<repeat>", "exec"), scope)
    return scope["make"]
