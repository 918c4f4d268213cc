"""Repeating a call without binding or planning it again.

For a small tensor, nearly all the time goes to Python. So the first call with some metadata is watched,
and if all it came to was launches over its own arguments, later ones go straight to those. A driver reports
only launches that can be repeated. Any other use of memory shows in the count of accesses, so no op has to
say that it reads a value or launches in a way of its own.
"""

from collections.abc import Callable, Sequence
from functools import partial
from operator import itemgetter
from types import NoneType
from typing import Any, NamedTuple

from opscope.engine.backends import settings
from opscope.engine.backends.jobs import Launch
from opscope.engine.core.dtypes import NUMBER_DTYPES, DType
from opscope.engine.core.memory import memory_of
from opscope.engine.core.meta import TensorMeta
from opscope.engine.core.modes import modes
from opscope.engine.core.storage import Storage, accesses
from opscope.engine.core.strides import MemoryFormat
from opscope.engine.core.tensor import Tensor
from opscope.engine.dispatch.interceptors import Interceptor, Launched, active, intercepting
from opscope.engine.dispatch.results import aliasing

_MOST_SHORTCUTS = 4096


class _Shortcut(NamedTuple):
    launch: Launch
    scalars: tuple[int | float, ...]
    out_meta: TensorMeta
    allocate: Callable[[int], tuple[int, object]]


_shortcuts: dict[tuple[object, ...], _Shortcut | None] = {}  # None: this call cannot have one
settings.on_change.append(_shortcuts.clear)


def with_shortcuts(entry: Callable[..., Any], *, in_place: bool) -> Callable[..., Any]:
    """`entry`, quicker for calls that pass their tensors by position, but for `out`."""

    # Calls are what cost here, so this is one flat function on purpose.
    def quick_entry(*args: Any, **kwargs: Any) -> Any:
        out = args[0] if in_place and args else kwargs.get("out") if kwargs else None
        if active.interceptors or modes.plan_only:
            return entry(*args, **kwargs)
        key: list[object] = [entry]
        for name in kwargs:
            if name == "out" and not in_place:
                continue
            if not _is_option(value := kwargs[name]):
                return entry(*args, **kwargs)
            key.append((name, repr(value)))
        addresses = []
        if out is not None:
            if type(out) is not Tensor:
                return entry(*args, **kwargs)
            target = out.storage
            if target.tracked or target.read_only or target.sharers is not None or target.owner is None:
                return entry(*args, **kwargs)
            key += (None, out.meta)
        for x in args:
            if type(x) is Tensor and not (storage := x.storage).tracked and storage.owner is not None:
                key.append(meta := x.meta)
                addresses.append(storage.address + x.offset * meta.dtype.itemsize)
                if out is not None and (storage is target or storage.exposed):
                    key.append(x is out or aliasing(out, x))
            elif _is_option(x):
                key.append(repr(x))  # an op may choose its kernel by a number's value
            else:
                return entry(*args, **kwargs)
        shortcut = _shortcuts.get(signature := tuple(key))
        if shortcut is None:
            identities = [*map(id, args)]
            # `rsub(x, x)` does not show which argument goes where, so it teaches only calls like itself.
            if len(set(identities)) < len(identities):
                signature = (signature, *map(identities.index, identities))
            if signature not in _shortcuts:
                return _learn(signature, partial(entry, *args, **kwargs), args, out)
            if (shortcut := _shortcuts[signature]) is None:
                return entry(*args, **kwargs)
        launch, scalars, meta, allocate = shortcut
        if out is None:
            address, owner = allocate(meta.extent_bytes)
            launch(address, *addresses, *scalars)
            return Tensor(Storage(meta.device, meta.extent_bytes, address, owner), meta)
        launch(target.address + out.offset * meta.dtype.itemsize, *addresses, *scalars)
        target.version += 1
        return out

    return quick_entry


def _is_option(value: Any) -> bool:
    """Whether its `repr` says all there is to know of it."""
    kind = type(value)
    if kind in NUMBER_DTYPES:
        return abs(value) < 1e18
    if kind is str:
        return not value.startswith("cuda")  # which device that is depends on the default one
    return kind in (DType, MemoryFormat, NoneType) or (kind is tuple and all(map(_is_option, value)))


class _Watcher(Interceptor):
    def __init__(self) -> None:
        self.launches: list[Launched] = []
        self.has_warned = False

    def launched(self, launch: Launched) -> None:
        self.launches.append(launch)

    def warned(self, message: str) -> None:
        self.has_warned = True


def _learn(
    signature: tuple[object, ...], call: Callable[[], Any], args: tuple[Any, ...], out: Tensor | None
) -> Any:
    watcher, meta_before, accesses_before = _Watcher(), None if out is None else out.meta, accesses.count
    with intercepting(_Watcher, watcher):
        result = call()
    if len(_shortcuts) >= _MOST_SHORTCUTS:
        _shortcuts.clear()
    launches, given = watcher.launches, [x for x in args if type(x) is Tensor]
    only_launched = accesses.count - accesses_before == sum(1 + len(step.inputs) for step in launches)
    is_plain = not watcher.has_warned and (out is None or (result is out and out.meta is meta_before))
    can_repeat = is_plain and only_launched and launches and launches[-1].out is result
    _shortcuts[signature] = _shortcut(launches, given, out) if can_repeat else None
    return result


def _shortcut(launches: Sequence[Launched], given: list[Tensor], out: Tensor | None) -> _Shortcut | None:
    """None unless every launch read only arguments and what earlier ones wrote, and wrote only its own."""
    result, scratch = launches[-1].out, []
    known = {id(x) for x in (*given, out)}
    operands = [[step.out, *step.inputs] for step in launches]
    for written, *read in operands:
        if not known.issuperset(map(id, read)):
            return None
        if written is not out and (written._base is not None or id(written) in map(id, given)):
            return None
        if id(written) not in known and written is not result:
            scratch.append(written)
        known.add(id(written))
    allocate, order = memory_of(result.device).allocate, [id(x) for x in (result, *given, *scratch)]
    if [[id(x) for x in tensors] for tensors in operands] == [order]:
        return _Shortcut(launches[0].launch, launches[0].scalars, result.meta, allocate)
    if any(x.device is not result.device for x in scratch):
        return None
    steps = [
        (step.launch, _picker([order.index(id(x)) for x in tensors]), step.scalars)
        for step, tensors in zip(launches, operands, strict=True)
    ]
    scratch_bytes = [x.storage.nbytes for x in scratch]

    def launch_all(*addresses: int) -> None:
        blocks = [*map(allocate, scratch_bytes)]  # their owners must outlive the launches
        for address, _ in blocks:
            addresses += (address,)
        for launch, pick, scalars in steps:
            launch(*pick(addresses), *scalars)

    return _Shortcut(launch_all, (), result.meta, allocate)


def _picker(positions: list[int]) -> Callable[[tuple[int, ...]], Sequence[int]]:
    return itemgetter(*positions) if len(positions) > 1 else itemgetter(slice(positions[0], positions[0] + 1))
