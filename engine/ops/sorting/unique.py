"""The distinct elements or slices of a tensor, in Python's spelling and in ATen's."""

from collections.abc import Callable
from math import prod
from typing import Any

from opscope.engine.core import dtypes
from opscope.engine.core.errors import OpError
from opscope.engine.core.lazy import np
from opscope.engine.core.strides import wrap_dim
from opscope.engine.core.tensor import Tensor
from opscope.engine.dispatch import indexed
from opscope.engine.dispatch.op import Form, Like, Sample
from opscope.engine.dispatch.sorting import order
from opscope.engine.dispatch.trace import untraced
from opscope.engine.dispatch.traits import Trait
from opscope.engine.ops.declare import define_op
from opscope.engine.ops.elementwise import ops
from opscope.engine.ops.indexing.masks import flat_positions
from opscope.engine.ops.indexing.operands import check_defined, check_operands


def _unique(
    input: Tensor, dim: int | None, *, sorts: bool, inverts: bool, counts: bool
) -> tuple[Tensor, ...]:
    """The distinct values, which of them each one is, and their counts. What is not asked for is empty."""
    check_operands("unique", input=input)
    check_defined("unique", input, dtypes.REALS)
    if dim is not None and (
        not input.ndim or (not input.numel() and (input.shape.count(0) > 1 or input.size(dim)))
    ):
        raise OpError(
            "shape", f"unique() along dim {dim} needs slices with elements, not shape {input.shape}"
        )
    slices = input.reshape(-1) if dim is None else input.movedim(dim, 0)
    length, nothing = len(slices), input.new_empty(0, dtype=dtypes.int64)
    rows, places = slices.reshape(length, prod(slices.shape[1:])), ops.arange(length, device=input.device)
    for column in reversed(range(rows.shape[1] if sorts else 0)):  # each sort keeps the order of the last
        ranks = order(rows[:, column], 0)
        with untraced():
            rows, places = rows.index_select(0, ranks), places.gather(0, ranks)
    with untraced():
        is_new = rows.new_ones(length, dtype=dtypes.bool_)
        ops.any(rows[1:] != rows[:-1], 1, out=is_new[1:])
    starts = flat_positions(is_new, "", what="the count of distinct values")
    with untraced():
        values = rows.index_select(0, starts).view(len(starts), *slices.shape[1:])
        inverse, sizes = nothing, nothing.clone()
        if inverts:
            inverse = ops.empty_like(places)
            indexed.flat(inverse, places).write(is_new.cumsum(0) - 1, distinct=True)
        if counts and length:
            sizes = ops.cat([starts[1:], starts.new_full((1,), length)]) - starts
    if dim is None:
        return values, inverse.view(input.shape) if inverts else inverse, sizes
    return values.movedim(0, wrap_dim(dim, input.ndim)), inverse, sizes


def _unique_reference(
    input: Any, dim: int | None, *, sorts: bool, inverts: bool, counts: bool
) -> tuple[Any, ...]:
    slices = input.ravel() if dim is None else np.moveaxis(input, dim, 0)
    rows = slices.reshape(len(slices), prod(slices.shape[1:]))
    places = np.lexsort(rows.T[::-1]) if sorts else np.arange(len(rows))
    is_new = np.r_[True, (rows[places][1:] != rows[places][:-1]).any(1)][: len(rows)]
    inverse = (np.cumsum(is_new) - 1)[np.argsort(places)]
    values, nothing = slices[places[is_new]], np.empty(0, np.int64)
    return (
        values if dim is None else np.moveaxis(values, 0, dim),
        (inverse.reshape(input.shape) if dim is None else inverse) if inverts else nothing,
        np.bincount(inverse) if counts else nothing,
    )


_FLAGS = "bool return_inverse=False, bool return_counts=False"
_FEW = Like("m n", None, 0, 2)


def _define(
    summary: str, schema: str, samples: tuple[Sample, ...], *, sorts: bool = True, **fields: Any
) -> None:
    """ATen's own forms always give every result. Python's give those that were asked for."""
    count = schema.partition("->")[2].count("Tensor")

    def over(function: Callable[..., tuple[Any, ...]]) -> Callable[..., Any]:
        def call(
            input: Any,
            return_inverse: bool,
            return_counts: bool = False,
            dim: int | None = None,
            sorted: bool = True,
        ) -> Any:
            # ATen's forms along a dim work out both, whatever the flags.
            inverts, counts = (
                flag or (count > 1 and dim is not None) for flag in (return_inverse, return_counts)
            )
            results = function(input, dim, sorts=sorts, inverts=inverts, counts=counts)
            if count > 1:
                return results[:count]
            asked = [x for x, flag in zip(results, (True, inverts, counts), strict=True) if flag]
            return tuple(asked) if len(asked) > 1 else asked[0]

        return call

    define_op(
        "sorting",
        summary,
        [schema],
        over(_unique),
        over(_unique_reference),
        forms=Form.FUNCTIONAL if count == 1 else Form.FUNCTION,
        dtypes=dtypes.REALS,
        samples=samples,
        traits=Trait.COPIES | Trait.SIZED_BY_DATA,
        **fields,
    )


_define(
    "The distinct elements, or slices along a dim, in order. If asked: which each one is, and their counts.",
    f"unique(Tensor self, bool sorted=True, {_FLAGS}, int? dim=None) -> Tensor",
    (
        Sample(_FEW),
        Sample(_FEW, return_inverse=True, return_counts=True),
        Sample(_FEW._replace(dims="m 2"), dim=0),
    ),
)
_define(
    "unique without the sort: it merges only neighbours that are equal.",
    f"unique_consecutive(Tensor self, {_FLAGS}, int? dim=None) -> Tensor",
    (Sample(_FEW, return_inverse=True, return_counts=True), Sample(_FEW._replace(dims="2 n"), dim=1)),
    sorts=False,
)
_define(
    "What unique calls with no `dim`. A result that is not asked for is empty.",
    f"_unique2(Tensor self, bool sorted=True, {_FLAGS}) -> (Tensor, Tensor, Tensor)",
    (Sample(_FEW, return_counts=True),),
)
_define(
    "What unique calls with a `dim`.",
    f"unique_dim(Tensor self, int dim, bool sorted=True, {_FLAGS}) -> (Tensor, Tensor, Tensor)",
    (Sample(_FEW._replace(dims="m 2"), 0),),
)
_define(
    "What unique_consecutive calls. ATen has it under that very name.",
    f"_unique_consecutive(Tensor self, {_FLAGS}, int? dim=None) -> (Tensor, Tensor, Tensor)",
    (Sample(_FEW, return_counts=True),),
    sorts=False,
    aten_names=("unique_consecutive",),
)
