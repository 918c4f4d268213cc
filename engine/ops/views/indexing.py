"""Basic indexing, assignment and iteration. They are made of view ops, so gradients flow through them."""

import operator
from collections.abc import Iterator
from typing import Any

from opscope.engine.core.errors import OpError
from opscope.engine.core.numbers import as_number
from opscope.engine.core.tensor import Tensor
from opscope.engine.dispatch.binding import describe_type
from opscope.engine.dispatch.registry import add_method
from opscope.engine.ops.views.windows import MAX_PIECES, as_piece

_LARGEST = (1 << 63) - 1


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


def _basic_index(index: Any) -> Any:
    if index is None or index is ...:
        return index
    if isinstance(index, slice):
        return slice(_slice_bound(index.start), _slice_bound(index.stop), _slice_bound(index.step))
    if (integer := _as_integer(index)) is not None:
        return integer
    if isinstance(index, Tensor | bool | list | tuple | range) or hasattr(index, "__array__"):
        raise OpError(
            "unsupported",
            f"advanced indexing (here by {describe_type(index)}) is not supported: "
            "an index is an int, a slice, None or `...`",
        )
    raise OpError("argument", f"an index is an int, a slice, None or `...`, not {describe_type(index)}")


def _takes_all(index: slice, size: int) -> bool:
    return not index.start and index.step in (None, 1) and (index.stop is None or index.stop >= size)


def _indexed(tensor: Tensor, index: Any) -> Tensor:
    """The view that `index` picks, or `tensor` itself if it picks everything."""
    items = [_basic_index(item) for item in (index if isinstance(index, tuple) else (index,))]
    skipped = tensor.ndim - sum(item is not None and item is not ... for item in items)
    if skipped < 0:
        raise OpError("shape", f"{tensor.ndim - skipped} indices are too many for shape {tensor.shape}")
    if items.count(...) > 1:
        raise OpError("argument", "an index may hold only one `...`")
    dim = 0
    for item in items:
        if isinstance(item, int):
            tensor = tensor.select(dim, item)
            continue
        if item is None:
            tensor = tensor.unsqueeze(dim)
        elif isinstance(item, slice) and not _takes_all(item, tensor.shape[dim]):
            tensor = tensor.slice(dim, item.start, item.stop, 1 if item.step is None else item.step)
        dim += skipped if item is ... else 1
    return tensor


def _getitem(tensor: Tensor, index: Any) -> Tensor:
    view = _indexed(tensor, index)
    if view is not tensor:
        return view
    return tensor.slice() if isinstance(index, slice) else tensor.alias()  # their gradients differ in layout


def _setitem(tensor: Tensor, index: Any, value: Any) -> None:
    target = _indexed(tensor, index)
    if not isinstance(value, Tensor):
        if as_number(value) is None:
            raise OpError(
                "argument", f"only a tensor or a number can be assigned, not {describe_type(value)}"
            )
        value = target.new_full((), value)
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


add_method("__getitem__", _getitem)
add_method("__setitem__", _setitem)
add_method("__iter__", _iterate)
