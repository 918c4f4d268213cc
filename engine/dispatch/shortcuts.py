"""Repeating a call without binding or planning it again.

For a small tensor, nearly all the time goes to Python. So the first call with some metadata and options is
watched, and if `repeats` can account for all that it did, later ones do just that. This file finds the
repeat that fits a call.
"""

from collections import Counter
from collections.abc import Callable, Iterator
from functools import partial
from types import EllipsisType, NoneType
from typing import Any

from opscope.engine.backends import settings
from opscope.engine.core.device import Device
from opscope.engine.core.dtypes import DType
from opscope.engine.core.modes import modes
from opscope.engine.core.strides import MemoryFormat
from opscope.engine.core.tensor import Tensor
from opscope.engine.dispatch.interceptors import active
from opscope.engine.dispatch.repeats import UNFIT, Repeat, watched

_MOST_SHORTCUTS = 16384
_LONGEST_KEY = 136  # which leaves room for a list of 128
_LEARNED_AT_SIGHT = 64  # calls of one function. After so many, its numbers may never come again
_OPTIONS = frozenset({bool, str, NoneType, EllipsisType, DType, MemoryFormat})

Key = tuple[object, ...]

_shortcuts: dict[Key, Repeat | None] = {}  # None: this call cannot have one
_seen_once: set[Key] = set()
_learned: Counter[object] = Counter()


def _forget() -> None:
    for table in (_shortcuts, _seen_once, _learned):
        table.clear()


settings.on_change.append(_forget)


def with_shortcuts(entry: Callable[..., Any]) -> Callable[..., Any]:
    """`entry`, quicker when it is called again. It may have no effect but on tensors, and through ops."""

    # Calls are what cost here, so the usual arguments are seen to on the spot.
    def quick_entry(*args: Any, **kwargs: Any) -> Any:
        if (mode := modes.key) is None or active.interceptors:
            return entry(*args, **kwargs)
        # A binary op, the commonest call, gets the same key as below without the lists.
        if len(args) == 2 and type(b := args[1]) is Tensor is type(a := args[0]):
            if a.storage.tracked or b.storage.tracked:
                return entry(*args, **kwargs)
            result = UNFIT
            if not kwargs:
                result = (_shortcuts.get((entry, mode, a.meta, b.meta)) or _unknown)(a, b)
            elif len(kwargs) == 1 and type(out := kwargs.get("out")) is Tensor and not out.storage.tracked:
                repeat = _shortcuts.get((entry, mode, a.meta, b.meta, "out", out.meta))
                result = (repeat or _unknown)(a, b, out)
            if result is not UNFIT:
                return result
        key, tensors = [entry, mode], []
        for x in args:
            if type(x) is Tensor and not x.storage.tracked:
                key.append(x.meta)
                tensors.append(x)
            elif type(x) is int:
                key.append(x)
            elif not _add(x, key, tensors):
                return entry(*args, **kwargs)
        if kwargs:
            for name, x in kwargs.items():
                key.append(name)
                if type(x) is Tensor and not x.storage.tracked:
                    key.append(x.meta)
                    tensors.append(x)
                elif not _add(x, key, tensors):
                    return entry(*args, **kwargs)
        if (repeat := _shortcuts.get(signature := tuple(key), _unknown)) is None:
            return entry(*args, **kwargs)
        if (result := repeat(*tensors)) is UNFIT:
            return _find_or_learn(signature, partial(entry, *args, **kwargs), tensors)
        return result

    return quick_entry


def _unknown(*tensors: Tensor) -> object:
    return UNFIT


def _add(value: Any, key: list[object], tensors: list[Tensor]) -> bool:
    """Put all that an op can know of an argument in the key, if that can be done.

    All but a tensor and an int follow their type, since 1, 1.0 and True are equal.
    """
    kind = type(value)
    if kind is Tensor and not value.storage.tracked:
        key.append(value.meta)
        tensors.append(value)
    elif kind is float:
        key += kind, value if value > 0 or value < 0 else repr(value)  # -0.0 equals 0.0, and NaN nothing
    elif kind is tuple or kind is list:
        if len(key) + len(value) > _LONGEST_KEY:
            return False
        key += kind, len(value)
        for item in value:
            if type(item) is int:
                key.append(item)
            elif type(item) is Tensor and not item.storage.tracked:
                key.append(item.meta)
                tensors.append(item)
            elif not _add(item, key, tensors):
                return False
    elif kind is slice:
        key.append(kind)
        for item in (value.start, value.stop, value.step):
            if item is not None and type(item) is not int:
                return False
            key.append(item)
    elif kind is int:
        key.append(value)
    elif kind in _OPTIONS:
        key += kind, value
    elif kind is Device or kind is complex:
        key += kind, repr(value)
    else:
        return False
    return True


def _find_or_learn(signature: Key, call: Callable[[], Any], tensors: list[Tensor]) -> Any:
    for key in _ever_narrower(signature, tensors):
        if (repeat := _shortcuts.get(key, _unknown)) is None:
            break
        if repeat is _unknown:
            return _learn(signature, key, call, tensors)
        if key is not signature and (result := repeat(*tensors)) is not UNFIT:
            return result
    return call()


def _ever_narrower(signature: Key, tensors: list[Tensor]) -> Iterator[Key]:
    """A repeat may hold only while its tensors share memory as they did, or start where they did."""
    yield signature
    yield signature, *_sharing(tensors)
    yield signature, *_sharing(tensors), *[(x.offset, x.storage.exposed and x.data_ptr()) for x in tensors]


def _sharing(tensors: list[Tensor]) -> list[object]:
    """For each tensor that is not the first on its storage, how it lies beside the first."""
    firsts: dict[int, int] = {}
    return [
        (k, first, x is tensors[first], x.offset - tensors[first].offset)
        for k, x in enumerate(tensors)
        if (first := firsts.setdefault(id(x.storage), k)) != k
    ]


def _learn(signature: Key, key: Key, call: Callable[[], Any], tensors: list[Tensor]) -> Any:
    if len(_shortcuts) + len(_seen_once) >= _MOST_SHORTCUTS:
        _forget()
    if _learned[signature[0]] >= _LEARNED_AT_SIGHT and key not in _seen_once:
        _seen_once.add(key)
        return call()
    if not all(x.storage.has_data for x in tensors):  # an op may then leave out its checks of values
        return call()
    result, write_repeat, is_general = watched(call, tensors)
    _learned[signature[0]] += 1
    if write_repeat is None:
        if key is signature and (sharing := _sharing(tensors)):  # which may be the reason
            _shortcuts[signature], key = partial(_unknown), (signature, *sharing)
        _shortcuts[key] = None
        return result

    def first_repeat(*tensors: Tensor) -> Any:
        _shortcuts[key] = repeat = write_repeat()
        return repeat(*tensors)

    key = signature if is_general else key
    _shortcuts[key] = first_repeat
    return result
