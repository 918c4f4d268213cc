"""Resampling one dim after another by a table, as padding, interpolation and adaptive pooling do."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from opscope.engine.core.lazy import np
from opscope.engine.core.strides import MemoryFormat, Shape
from opscope.engine.core.tensor import Tensor
from opscope.engine.dispatch.pointwise import Pointwise
from opscope.engine.dispatch.reduction import Reduction
from opscope.engine.iterator.config import UNARY
from opscope.engine.ops.networks.layers import ROW_MAJOR, own_types, stored, wide
from opscope.engine.ops.views.dims import spliced
from opscope.engine.scalar import maths
from opscope.engine.scalar.value import Value, where


class Taps(NamedTuple):
    """Along one dim, `result[i]` is the sum over `t` of `weights[t, i] * input[indices[t, i]]`."""

    indices: Tensor
    weights: Tensor | None = None  # NaN for a tap that an element lacks. None: it is a copy of its one tap


def _weighted(x: Value, weight: Value, **_: Value) -> Value:
    return where(maths.isnan(weight), 0, x * weight)  # a weight of 0 would make NaN of an infinity


_WEIGHTED = Pointwise("weight", _weighted, ("grad", "weights"), UNARY)
_WEIGHTED_SUM = Reduction("weighted sum", "sum", own_types, _weighted)


def picked(input: Tensor, dim: int, indices: Tensor) -> Tensor:
    """With the two dims of `indices` in place of `dim`, which is negative."""
    return input.index_select(dim, indices.flatten()).unflatten(dim, indices.shape)


def _along(weights: Tensor, dim: int) -> Tensor:
    return weights.view(*weights.shape, *[1] * (-dim - 1))


def _keeps_channels_last(tensor: Tensor, tables: Sequence[Taps | None], memory_format: MemoryFormat) -> bool:
    """Then it pays to move whole pixels."""
    return memory_format is not ROW_MAJOR and len(tables) == tensor.ndim - 2


def resampled(input: Tensor, tables: Sequence[Taps | None], memory_format: MemoryFormat) -> Tensor:
    """There is a table for each of the last dims, or None for one that stays as it is."""
    values = input
    if _keeps_channels_last(input, tables, memory_format):
        values = resampled(input.movedim(1, -1), [*tables, None], ROW_MAJOR)
        return stored(values.movedim(-1, 1), input, memory_format)
    for dim, taps in enumerate(reversed(tables)):
        if taps and taps.weights is None:
            values = values.index_select(~dim, taps.indices.flatten())
        elif taps and taps.weights is not None:
            terms = picked(wide(values), ~dim, taps.indices)
            values = _WEIGHTED_SUM(terms, ~dim - 1, others=(_along(taps.weights, ~dim).expand(terms.shape),))
    return stored(values, input, memory_format)


def resampled_back(
    grad: Tensor, tables: Sequence[Taps | None], shape: Shape, memory_format: MemoryFormat
) -> Tensor:
    """The gradient of `resampled`, whose input had that shape."""
    if _keeps_channels_last(grad, tables, memory_format):
        values = resampled_back(
            grad.movedim(1, -1), [*tables, None], (shape[0], *shape[2:], shape[1]), ROW_MAJOR
        )
        return stored(values.movedim(-1, 1), grad, memory_format)
    values = wide(grad)
    for dim, taps in enumerate(tables, -len(tables)):
        if taps:
            total = values.new_zeros(spliced(values.shape, len(shape) + dim, shape[dim]))
            if taps.weights is not None:
                values = _WEIGHTED(values.unsqueeze(dim - 1), _along(taps.weights, dim)).flatten(dim - 1, dim)
            values = total.index_add_(dim, taps.indices.flatten(), values)
    return stored(values, grad, memory_format)


ReferenceTable = list[list[tuple[int, Any]]]  # for each element of the result, its sources and their weights


def reference_resampled(input: Any, tables: Sequence[ReferenceTable]) -> Any:
    for dim, table in enumerate(tables, -len(tables)):
        lines = np.moveaxis(input, dim, 0)
        result = np.zeros((len(table), *lines.shape[1:]), input.dtype)
        for at, sources in enumerate(table):
            result[at] = sum(lines[source] * weight for source, weight in sources)
        input = np.moveaxis(result, 0, dim)
    return input


def reference_resampled_back(grad: Any, tables: Sequence[ReferenceTable], shape: Shape) -> Any:
    transposed: list[ReferenceTable] = [
        [[] for _ in range(size)] for size in shape[len(shape) - len(tables) :]
    ]
    for table, back in zip(tables, transposed, strict=True):
        for at, sources in enumerate(table):
            for source, weight in sources:
                back[source].append((at, weight))
    return reference_resampled(grad, transposed)
