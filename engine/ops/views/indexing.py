"""`x[...]`, assignment and iteration. They are made of other ops, so gradients flow through them."""

import operator
from collections.abc import Iterator, Sequence
from typing import Any

from opscope.engine.core import dtypes
from opscope.engine.core.device import CPU
from opscope.engine.core.errors import OpError
from opscope.engine.core.numbers import as_number
from opscope.engine.core.tensor import Tensor
from opscope.engine.dispatch.binding import describe_type
from opscope.engine.dispatch.registry import FUNCTIONS, add_method
from opscope.engine.dispatch.shortcuts import with_shortcuts
from opscope.engine.ops.views.windows import MAX_PIECES, as_piece

_LARGEST = (1 << 63) - 1
_LONGEST_LIST_OF_ITEMS = 32
_MASKS = (dtypes.bool_, dtypes.uint8)


def _as_integer(index: Any) -> int | None:
    """An int, a NumPy integer or a 0-dim integer tensor, as an int. A bool is a mask, and no integer."""
    if type(index) is int:
        return index
    if isinstance(index, Tensor):
        return index.item() if index.dtype.is_integer and not index.ndim else None
    if isinstance(index, bool):
        return None
    try:
        return operator.index(index)
    except TypeError:
        return None


def _slice_bound(bound: object) -> int | None:
    if bound is None:
        return None
    if (integer := _as_integer(bound)) is None:
        raise OpError("argument", f"a slice is made of integers or None, not of {describe_type(bound)}")
    return max(-_LARGEST, min(integer, _LARGEST))


def _as_item(index: Any) -> Any:
    """None, `...`, a slice, an int, a bool, or a tensor with at least one dim."""
    if index is None or index is ... or isinstance(index, bool):
        return index
    if isinstance(index, slice):
        return slice(_slice_bound(index.start), _slice_bound(index.stop), _slice_bound(index.step))
    if isinstance(index, list | tuple | range) or (
        hasattr(index, "__array__") and not isinstance(index, Tensor)
    ):
        index = _as_tensor(index)
    if isinstance(index, Tensor):
        if index.ndim or index.dtype.is_inexact:
            return index
        return bool(index.item()) if index.dtype in _MASKS else index.item()
    if (integer := _as_integer(index)) is not None:
        return integer
    raise OpError(
        "argument",
        f"an index is an int, a slice, None, `...`, a bool, a list or a tensor, not {describe_type(index)}",
    )


def _as_tensor(index: Any) -> Any:
    """A list or an array as a mask if it holds bools, and otherwise as positions."""
    if not getattr(index, "ndim", 1):
        return index.item()
    tensor = FUNCTIONS["tensor"](list(index) if isinstance(index, range) else index, device=CPU)
    return tensor if tensor.dtype in _MASKS or tensor.dtype is dtypes.int64 else tensor.long()


def _items_of(index: Any) -> list[Any]:
    """As in PyTorch, a short list is a tuple if it holds something that no list of positions could."""
    is_tuple = isinstance(index, tuple) or (
        isinstance(index, list)
        and len(index) < _LONGEST_LIST_OF_ITEMS
        and any(x is None or x is ... or isinstance(x, Tensor | Sequence | slice) for x in index)
    )
    return [_as_item(item) for item in (index if is_tuple else (index,))]


def _dims_taken(item: Any) -> int:
    if isinstance(item, Tensor):
        return item.ndim if item.dtype in _MASKS else 1
    return int(not (item is None or item is ... or isinstance(item, bool)))


def _takes_all(index: slice, size: int) -> bool:
    return not index.start and index.step in (None, 1) and (index.stop is None or index.stop >= size)


def _indexed(tensor: Tensor, index: Any) -> tuple[Tensor, list[Tensor | None]]:
    """The view that the ints and slices pick, which may be `tensor` itself, and the indices that are left."""
    items = _items_of(index)
    skipped = tensor.ndim - sum(map(_dims_taken, items))
    if skipped < 0:
        raise OpError("shape", f"{tensor.ndim - skipped} indices are too many for shape {tensor.shape}")
    if sum(item is ... for item in items) > 1:
        raise OpError("argument", "an index may hold only one `...`")
    dim, indices = 0, list[Tensor | None]()
    for item in items:
        if type(item) is int:
            tensor = tensor.select(dim, item)
            continue
        if item is None or isinstance(item, bool):
            tensor = tensor.unsqueeze(dim)
            item = None if item is None else tensor.new_zeros(int(item), dtype=dtypes.int64)
        elif isinstance(item, slice) and not _takes_all(item, tensor.shape[dim]):
            tensor = tensor.slice(dim, item.start, item.stop, 1 if item.step is None else item.step)
        if isinstance(item, Tensor):
            dim, indices = dim + _dims_taken(item), [*indices, item]
        else:
            whole = skipped if item is ... else 1
            dim, indices = dim + whole, indices + [None] * whole
    while indices and indices[-1] is None:
        indices.pop()
    return tensor, indices


def _getitem(tensor: Tensor, index: Any) -> Tensor:
    view, indices = _indexed(tensor, index)
    if indices:
        return FUNCTIONS["index"](view, indices)
    if view is not tensor:
        return view
    return tensor.slice() if isinstance(index, slice) else tensor.alias()  # their gradients differ in layout


def _setitem(tensor: Tensor, index: Any, value: Any) -> None:
    target, indices = _indexed(tensor, None if index is True else index)
    if not isinstance(value, Tensor):
        if as_number(value) is None:
            raise OpError(
                "argument", f"only a tensor or a number can be assigned, not {describe_type(value)}"
            )
        value = target.new_full((), value, device=CPU if indices else None)
    if index is False:
        return
    if indices:
        leading_ones = next((dim for dim, size in enumerate(value.shape) if size != 1), value.ndim)
        target.index_put_(indices, value.view(value.shape[leading_ones:]) if leading_ones else value)
        return
    # As in NumPy, the value may have extra leading dims of size 1.
    extra = value.ndim - target.ndim
    value = value.squeeze(tuple(range(extra))) if extra > 0 else value
    if value.storage is not target.storage or value.shape == target.shape:
        target.copy_(value)
    elif value.ndim:
        target.copy_(value.expand(target.shape))  # so ATen's overlap check lets `x[:] = x[0]` through
    else:
        target.fill_(value)


def _iterate(tensor: Tensor) -> Iterator[Tensor]:
    if not tensor.ndim:
        raise OpError("shape", "cannot iterate over a 0-dim tensor")
    if tensor.requires_grad and tensor.shape[0] <= MAX_PIECES:  # so that the rows' gradients are stacked
        return iter(tensor.unbind(0))
    return (as_piece("unbind", tensor.select(0, index)) for index in range(tensor.shape[0]))


add_method("__getitem__", with_shortcuts(_getitem))
add_method("__setitem__", with_shortcuts(_setitem))
add_method("__iter__", _iterate)
