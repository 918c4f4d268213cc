"""Which origin the non-finite values of each tensor have. Marks are on storages, so views share them."""

from dataclasses import dataclass
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

from opscope.workbench.trace.numerics.records import Hop, Origin

_FIRST_HOPS, _LAST_HOPS, _MOST_HOPS = 4, 3, 12
_MOST_MARKS = 16  # on one storage


@dataclass(eq=False)
class Birth:
    """An origin while the run goes on. It lives as long as some tensor is marked with it."""

    call: int
    origin: Origin
    is_deliberate: bool = False  # infinities that the script wrote on purpose
    is_mask: bool = False  # all are -inf
    age: int = 0
    case: Any = None  # its operands, if they may have to be saved


class Trail(NamedTuple):
    birth: Birth
    hops: tuple[Hop, ...] = ()

    def through(self, call: int, holds: str) -> "Trail":
        """A long trail keeps its ends, and the hops at which the values changed in kind."""
        hops = (*self.hops, Hop(call, holds, self.hops[-1].distance + 1 if self.hops else 1))
        if (k := len(hops) - _LAST_HOPS - 1) >= _FIRST_HOPS and (
            hops[k].holds == hops[k - 1].holds or len(hops) > _MOST_HOPS
        ):
            hops = hops[:k] + hops[k + 1 :]
        return Trail(self.birth, hops)


class Marks:
    def __init__(self, torch: Any) -> None:
        self._torch = torch
        # For each storage, the trail of each view that was written, oldest first.
        self._views: WeakKeyDictionary[Any, dict[tuple[Any, ...], Trail]] = WeakKeyDictionary()

    def __contains__(self, tensor: Any) -> bool:
        return tensor.untyped_storage() in self._views

    def set(self, tensor: Any, trail: Trail | None) -> None:
        """Note what a write left: values with that trail, or finite ones."""
        storage = tensor.untyped_storage()
        if not trail and storage not in self._views:
            return
        views = {} if fills_storage(tensor) else self._views.get(storage, {})
        views.pop(view := _view_of(tensor), None)
        if trail:
            views[view] = trail
            if len(views) > _MOST_MARKS:
                del views[list(views)[1]]  # the oldest may be the widest
        self._views.pop(storage, None)
        if views:
            self._views[storage] = views

    def trail_of(self, tensor: Any, values: Any) -> Trail | None:
        """That of the last write to a place where `values`, which the tensor had, are not finite."""
        views = self._views.get(tensor.untyped_storage(), {})
        if len({trail.birth for trail in views.values()}) > 1:
            torch, size = self._torch, tensor.untyped_storage().nbytes() // tensor.itemsize
            for (itemsize, *geometry), trail in reversed(views.items()):
                written = torch.zeros(size, dtype=torch.bool, device=tensor.device)
                if itemsize == tensor.itemsize and _fits(size, *geometry):
                    written.as_strided(*geometry).fill_(True)
                    if (written.as_strided(*_view_of(tensor)[1:]) & ~values.isfinite()).any():
                        return trail
        return next(reversed(views.values()), None)


def fills_storage(tensor: Any) -> bool:
    return bool(tensor.numel() * tensor.itemsize >= tensor.untyped_storage().nbytes())


def _view_of(tensor: Any) -> tuple[Any, ...]:
    return tensor.itemsize, tensor.shape, tensor.stride(), tensor.storage_offset()


def _fits(size: int, shape: Any, strides: Any, offset: int) -> bool:
    """A storage may have shrunk."""
    return bool(offset + sum((n - 1) * step for n, step in zip(shape, strides, strict=True)) < size)
