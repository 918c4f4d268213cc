"""Dims as the views' arguments give them."""

from collections.abc import Iterable
from typing import TypeVar

from opscope.engine.core.errors import OpError
from opscope.engine.core.meta import TensorMeta
from opscope.engine.core.names import dim_of_name
from opscope.engine.core.strides import wrap_dim
from opscope.engine.core.tensor import Tensor, view_of

Dim = int | str
Item = TypeVar("Item")


def position(meta: TensorMeta, dim: Dim) -> int:
    return dim_of_name(dim, meta.all_names) if isinstance(dim, str) else wrap_dim(dim, meta.ndim)


def distinct_positions(meta: TensorMeta, dims: Iterable[Dim], op_name: str) -> list[int]:
    positions = [position(meta, dim) for dim in dims]
    for dim in positions:
        if positions.count(dim) > 1:
            raise OpError("shape", f"{op_name}() got dim {dim} more than once")
    return positions


def existing_position(meta: TensorMeta, dim: Dim, op_name: str) -> int:
    """For ops that, unlike most, do not treat a 0-dim tensor as having one dim."""
    if not meta.ndim:
        raise OpError("shape", f"{op_name}() needs a tensor with at least one dim")
    return position(meta, dim)


def spliced(items: tuple[Item, ...], at: int, *new: Item, count: int = 1) -> tuple[Item, ...]:
    """`items` with `new` in place of the `count` that start at `at`."""
    return (*items[:at], *new, *items[at + count :])


def with_dims(tensor: Tensor, dims: Iterable[int], offset: int | None = None) -> Tensor:
    """A view of these dims, in this order."""
    meta, dims = tensor.meta, tuple(dims)
    shape, strides = tuple([meta.shape[dim] for dim in dims]), tuple([meta.strides[dim] for dim in dims])
    return view_of(tensor, shape, strides, offset, meta.names and tuple(meta.names[dim] for dim in dims))


def refuse_names(tensor: Tensor, op_name: str, instead: str = "") -> None:
    """For the ops that PyTorch gives no rule for names."""
    if tensor.meta.names:
        advice = f"use {instead}, or " if instead else ""
        raise OpError(
            "names",
            f"{op_name}() does not take a tensor with names {list(tensor.names)}; "
            f"{advice}drop them with rename(None)",
        )
