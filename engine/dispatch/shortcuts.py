"""Repeating a call without binding or planning it again.

For a small tensor, nearly all the time goes to Python. So the first call with some metadata is watched,
and if all it came to was one launch over its own arguments, later ones go straight to that launch.
"""

from collections.abc import Callable
from functools import partial
from types import NoneType
from typing import Any, NamedTuple

from engine.backends import settings
from engine.backends.jobs import Launch
from engine.core.dtypes import NUMBER_DTYPES, DType
from engine.core.memory import memory_of
from engine.core.meta import TensorMeta
from engine.core.modes import modes, switched
from engine.core.storage import Storage
from engine.core.strides import MemoryFormat
from engine.core.tensor import Tensor
from engine.dispatch.pointwise import Launched, aliasing

_MOST_SHORTCUTS = 4096


class _Shortcut(NamedTuple):
    launch: Launch
    scalars: tuple[int | float, ...]
    reads_receiver: bool  # False for the likes of `copy_`, whose first argument is only written
    out_meta: TensorMeta
    allocate: Callable[[int], tuple[int, object]]


_shortcuts: dict[tuple[object, ...], _Shortcut | None] = {}  # None: this call cannot have one
settings.on_change.append(_shortcuts.clear)


def with_shortcuts(entry: Callable[..., Any], in_place: bool) -> Callable[..., Any]:
    """`entry`, quicker for calls that pass their tensors by position, but for `out`."""

    # Calls are what cost here, so this is one flat function on purpose.
    def quick_entry(*args: Any, **kwargs: Any) -> Any:
        out = args[0] if in_place and args else kwargs.get("out") if kwargs else None
        if modes.observer or modes.substitute or modes.plan_only or modes.launches is not None:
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
                return _learn(signature, partial(entry, *args, **kwargs), args, out, in_place)
            if (shortcut := _shortcuts[signature]) is None:
                return entry(*args, **kwargs)
        launch, scalars, reads_receiver, meta, allocate = shortcut
        if out is None:
            address, owner = allocate(meta.extent_bytes)
            launch(address, *addresses, *scalars)
            return Tensor(Storage(meta.device, meta.extent_bytes, address, owner), meta)
        if not reads_receiver:
            del addresses[0]
        launch(target.address + out.offset * meta.dtype.itemsize, *addresses, *scalars)
        target.version += 1
        return out

    return quick_entry


def _is_option(value: Any) -> bool:
    """Whether its `repr` says all there is to know of it."""
    kind = type(value)
    if kind in NUMBER_DTYPES:
        return abs(value) < 1e18
    return kind in (str, DType, MemoryFormat, NoneType) or (kind is tuple and all(map(_is_option, value)))


def _learn(
    signature: tuple[object, ...],
    call: Callable[[], Any],
    args: tuple[Any, ...],
    out: Tensor | None,
    in_place: bool,
) -> Any:
    launches: list[Launched | None] = []
    with switched(launches=launches):
        result = call()
    if len(_shortcuts) >= _MOST_SHORTCUTS:
        _shortcuts.clear()
    _shortcuts[signature] = None
    launched = launches[0] if len(launches) == 1 else None
    if launched and launched.out is result:
        given, read = ([id(x) for x in values if type(x) is Tensor] for values in (args, launched.inputs))
        is_own_result = result is out or (id(result) not in given and result._base is None)
        if is_own_result and read in (given, given[in_place:]):
            allocate = memory_of(result.device).allocate
            _shortcuts[signature] = _Shortcut(
                launched.launch, launched.scalars, read == given, result.meta, allocate
            )
    return result
