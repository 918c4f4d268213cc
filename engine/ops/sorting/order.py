"""Whole lines in order, or their first few: sort, argsort, msort and topk."""

from typing import Any

from opscope.engine.core import dtypes
from opscope.engine.core.errors import OpError
from opscope.engine.core.lazy import np
from opscope.engine.core.meta import TensorMeta
from opscope.engine.core.strides import Strides, wrap_dim
from opscope.engine.core.tensor import Tensor
from opscope.engine.dispatch import indexed
from opscope.engine.dispatch.op import Form, Like, Sample
from opscope.engine.dispatch.sorting import order
from opscope.engine.dispatch.trace import untraced
from opscope.engine.dispatch.traits import Role, Trait
from opscope.engine.iterator.ordering import preserved_strides
from opscope.engine.ops.copies.writes import copy_into
from opscope.engine.ops.declare import declare
from opscope.engine.ops.elementwise import REAL_NUMBERS, ops
from opscope.engine.ops.extremes import ValuesAndIndices
from opscope.engine.ops.indexing.operands import check_defined, check_operands, private, result_for

Pair = tuple[Tensor, Tensor] | None

PAIR = "(Tensor values, Tensor indices)"
WITH_OUT = Form.FUNCTIONAL | Form.OUT


def pair_at(
    input: Tensor, dim: int, places: Tensor, out: Pair, strides: Strides | None = None
) -> ValuesAndIndices:
    """The elements at these places along `dim`, and the places."""
    given, given_indices = out or (None, None)
    input = private(input, *out or ())
    values = result_for(input, places.shape, given, strides=strides)
    indices = result_for(places, places.shape, given_indices, strides=strides)
    with untraced():
        return ValuesAndIndices(indexed.along(input, dim, places).read(values), copy_into(indices, places))


def to_places(grad: tuple[Tensor, None], input_meta: TensorMeta, dim: int, result1: Tensor) -> Tensor:
    """The gradient of such a pair, whether or not it kept `dim`."""
    values, places = (x if x.ndim == input_meta.ndim else x.unsqueeze(dim) for x in (grad[0], result1))
    return values.new_zeros(input_meta.shape).scatter_(dim, places, values)


def order_reference(input: Any, dim: int, *, descending: bool = False) -> Any:
    lines = np.atleast_1d(input)
    if not descending:
        return np.argsort(lines, dim, kind="stable").reshape(input.shape)
    backwards = np.argsort(np.flip(lines, dim), dim, kind="stable")
    return (lines.shape[dim] - 1 - np.flip(backwards, dim)).reshape(input.shape)


def pair_reference(input: Any, dim: int, places: Any) -> tuple[Any, Any]:
    return np.take_along_axis(input, places, dim) if input.ndim else input, places


def _sort_reference(input: Any, dim: int = 0, descending: bool = False, stable: bool | None = None) -> Any:
    return pair_reference(input, dim, order_reference(input, dim, descending=descending))


_OPTIONS = "int dim=-1, bool descending=False"
_SORTS: dict[str, Any] = {
    "forms": WITH_OUT,
    "dtypes": dtypes.REALS,
    "samples": (Sample(Like()), Sample(Like(), 0, True), Sample(Like("m 3 n"), dim=1, stable=True)),
}


@declare(
    "sorting",
    f"sort(Tensor self, {_OPTIONS}, *, bool? stable=None) -> {PAIR}",
    reference=_sort_reference,
    derivatives={"input": to_places},
    traits=Trait.COPIES | Trait.ANY_OF_TIES,
    roles={"indices": Role.INDEX},
    **_SORTS,
)
def sort(
    input: Tensor, dim: int, descending: bool, stable: bool | None = None, out: Pair = None
) -> ValuesAndIndices:
    """Each line along a dim in order, and where its elements were. It is stable, and NaN is largest."""
    check_operands("sort", input=input)
    check_defined("sort", input, dtypes.REALS)
    dim = wrap_dim(dim, input.ndim)
    return pair_at(input, dim, order(input, dim, descending=descending), out, preserved_strides(input.meta))


@declare(
    "sorting",
    f"argsort(Tensor self, {_OPTIONS}, *, bool stable=False) -> Tensor",
    reference=lambda **arguments: _sort_reference(**arguments)[1],
    differentiable=False,
    traits=Trait.ANY_OF_TIES,
    roles={"out": Role.INDEX},
    **_SORTS,
)
def argsort(input: Tensor, dim: int, descending: bool, stable: bool, out: Tensor | None = None) -> Tensor:
    """The positions that put each line along a dim in order."""
    check_operands("argsort", input=input)
    check_defined("argsort", input, dtypes.REALS)
    places = order(input, wrap_dim(dim, input.ndim), descending=descending)
    with untraced():
        return copy_into(result_for(places, input.shape, out, strides=preserved_strides(input.meta)), places)


@declare(
    "sorting",
    "msort(Tensor self) -> Tensor",
    forms=WITH_OUT,
    dtypes=dtypes.REALS,
    reference=lambda input: _sort_reference(input)[0],
    composite=True,
    traits=Trait.COPIES,
)
def msort(input: Tensor, out: Tensor | None = None) -> Tensor:
    """The values of sort along dim 0."""
    return ops.sort(input, 0, out=None if out is None else (out, out.new_empty(0, dtype=dtypes.int64))).values


def _topk_reference(input: Any, k: int, dim: int, largest: bool, sorted: bool) -> Any:
    places = order_reference(input, dim, descending=largest)
    return pair_reference(input, dim, np.take(places, np.arange(k), dim) if input.ndim else places)


@declare(
    "sorting",
    f"topk(Tensor self, SymInt k, int dim=-1, bool largest=True, bool sorted=True) -> {PAIR}",
    forms=WITH_OUT,
    dtypes=REAL_NUMBERS,
    reference=_topk_reference,
    samples=(Sample(Like("m 6"), 3), Sample(Like("5 n"), 2, 0, False), Sample(Like("2 n"), 1, -1)),
    derivatives={"input": to_places},
    traits=Trait.COPIES | Trait.ANY_OF_TIES,
    roles={"indices": Role.INDEX},
)
def topk(input: Tensor, k: int, dim: int, largest: bool, sorted: bool, out: Pair = None) -> ValuesAndIndices:
    """The `k` largest or smallest along a dim, in order, and their positions. The first of equals wins."""
    check_operands("topk", input=input)
    check_defined("topk", input, REAL_NUMBERS)
    dim = wrap_dim(dim, input.ndim)
    if not 0 <= k <= (length := (input.shape or (1,))[dim]):
        raise OpError("argument", f"topk() needs `k` from 0 to {length}, the size of dim {dim}, not {k}")
    return pair_at(input, dim, order(input, dim, descending=largest, first=k), out)
