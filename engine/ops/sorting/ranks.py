"""One element of each sorted line: kthvalue, median, nanmedian and mode."""

from collections.abc import Callable
from math import nan
from typing import Any

from opscope.engine.core import dtypes
from opscope.engine.core.errors import OpError
from opscope.engine.core.lazy import np
from opscope.engine.core.meta import TensorMeta
from opscope.engine.core.tensor import Tensor, dim_index, view_of
from opscope.engine.dispatch.op import Like, Sample
from opscope.engine.dispatch.reduction import reduced_meta
from opscope.engine.dispatch.results import plan_result
from opscope.engine.dispatch.sorting import order
from opscope.engine.dispatch.trace import untraced
from opscope.engine.dispatch.traits import Role, Trait
from opscope.engine.ops.copies.writes import copy_into
from opscope.engine.ops.declare import declare, define_op
from opscope.engine.ops.elementwise import REAL_NUMBERS, ops
from opscope.engine.ops.extremes import ValuesAndIndices, shared_among_ties_or_nans
from opscope.engine.ops.indexing.operands import apart_from, check_defined
from opscope.engine.ops.sorting.order import PAIR, WITH_OUT, Pair, order_reference, pair_reference, to_places

# From lines along the last dim, and the positions that sort them, the rank of the element that is wanted.
Ranking = Callable[[Tensor, Tensor], Tensor | int]

_FIELDS: dict[str, Any] = {
    "forms": WITH_OUT,
    "traits": Trait.REDUCES | Trait.ANY_OF_TIES,
    "roles": {"indices": Role.INDEX},
}


def _ranked(
    name: str,
    input: Tensor,
    dim: int | str,
    ranking: Ranking,
    out: Pair,
    *,
    keepdim: bool,
    first: int | None = None,
) -> ValuesAndIndices:
    meta, dim = input.meta, dim_index(input, dim)
    lines = view_of(input, meta.shape or (1,), meta.strides or (1,)).movedim(dim, -1)
    if not lines.shape[-1]:
        raise OpError("shape", f"{name}() has nothing to choose from, since dim {dim} has size 0")
    places = order(lines, lines.ndim - 1, first=first)
    with untraced():
        rank = ranking(lines, places)
        place = places.narrow(-1, rank, 1) if isinstance(rank, int) else places.gather(-1, rank)
        results = []
        for found, given in zip((lines.gather(-1, place), place), out or (None, None), strict=True):
            wanted = reduced_meta(meta, (dim,) * bool(meta.ndim), keepdim, found.dtype)
            results.append(
                copy_into(plan_result(wanted, given, {}).claim(given, []), found.reshape(wanted.shape))
            )
    return ValuesAndIndices(*results)


def _ranked_reference(input: Any, dim: int, rank_in: Callable[[Any], int], *, keepdim: bool) -> Any:
    """`rank_in` gets one sorted line."""
    lines = np.atleast_1d(input)
    ordered, places = (
        np.moveaxis(x, dim, -1) for x in pair_reference(lines, dim, order_reference(lines, dim))
    )
    ranks = np.array([rank_in(line) for line in ordered.reshape(-1, ordered.shape[-1])], np.int64)
    pair = (np.take_along_axis(x, ranks.reshape(*x.shape[:-1], 1), -1)[..., 0] for x in (ordered, places))
    return tuple(np.expand_dims(x, dim) if keepdim and input.ndim else x for x in pair)


@declare(
    "sorting",
    f"kthvalue(Tensor self, SymInt k, Dim dim=-1, bool keepdim=False) -> {PAIR}",
    dtypes=REAL_NUMBERS,
    reference=lambda input, k, dim, keepdim: _ranked_reference(
        input, dim, lambda line: k - 1, keepdim=keepdim
    ),
    samples=(Sample(Like("m 6"), 3), Sample(Like("5 n"), 2, 0, True)),
    derivatives={"input": to_places},
    **_FIELDS,
)
def kthvalue(input: Tensor, k: int, dim: int | str, keepdim: bool, out: Pair = None) -> ValuesAndIndices:
    """The `k`th smallest element along a dim, counting from 1, and its position."""
    check_defined("kthvalue", input, REAL_NUMBERS)
    length = (input.shape or (1,))[dim_index(input, dim)]
    if not 1 <= k <= length:
        raise OpError("argument", f"kthvalue() needs `k` from 1 to {length}, the size of that dim, not {k}")
    input = apart_from(out and out[0], input, "input")
    return _ranked("kthvalue", input, dim, lambda lines, places: k - 1, out, keepdim=keepdim, first=k)


def _define_median(name: str, summary: str) -> None:
    def ranking(lines: Tensor, places: Tensor) -> Tensor | int:
        length = lines.shape[-1]
        if not lines.dtype.is_floating_point:
            return (length - 1) // 2
        numbers = length - lines.isnan().sum(-1, keepdim=True)
        if name == "median":
            return ops.where(numbers < length, numbers, (length - 1) // 2)
        return (ops.where(numbers == 0, length, numbers) - 1) >> 1

    def run(input: Tensor, dim: int | str | None = None, keepdim: bool = False, out: Any = None) -> Any:
        check_defined(name, input, REAL_NUMBERS)
        if dim is not None:
            return _ranked(name, input, dim, ranking, out, keepdim=keepdim)
        if input.numel():
            flat = view_of(input, input.shape, input.meta.strides).reshape(-1)
            result = _ranked(name, flat, 0, ranking, None, keepdim=False).values
        else:
            result = input.new_full((), nan, dtype=dtypes.float32).to(input.dtype)
        return result if out is None else copy_into(plan_result(result.meta, out, {}).claim(out, []), result)

    def rank_in(line: Any) -> int:
        numbers = int(np.sum(line == line))
        return numbers if name == "median" and numbers < line.size else ((numbers or line.size) - 1) // 2

    def reference(input: Any, dim: int | None = None, keepdim: bool = False) -> Any:
        if dim is not None:
            return _ranked_reference(input, dim, rank_in, keepdim=keepdim)
        return (
            _ranked_reference(input.ravel(), 0, rank_in, keepdim=False)[0] if input.size else np.float64(nan)
        )

    define_op(
        "sorting",
        summary,
        (f"{name}(Tensor self) -> Tensor", f"{name}.dim(Tensor self, Dim dim, bool keepdim=False) -> {PAIR}"),
        run,
        reference,
        dtypes=REAL_NUMBERS,
        samples=(Sample(Like("3 5")), Sample(Like("m 6"), 1), Sample(Like("5 n"), 0, True)),
        derivatives={"input": _median_gradient},
        **_FIELDS,
    )


def _median_gradient(
    grad: Any, input: Tensor, input_meta: TensorMeta, dim: int | None, result: Any
) -> Tensor:
    if dim is not None:
        return to_places(grad, input_meta, dim, result[1])
    return shared_among_ties_or_nans(grad, input, result)


_define_median("median", "The middle element, or the lower of two: of all, or along a dim with its position.")
_define_median("nanmedian", "median, which leaves NaN out.")


def _end_of_longest_run(lines: Tensor, places: Tensor) -> Tensor:
    ordered, ranks = lines.gather(-1, places), ops.arange(lines.shape[-1], device=lines.device)
    starts = ops.zeros_like(places)
    ops.mul(ordered[..., 1:] != ordered[..., :-1], ranks[1:], out=starts[..., 1:])
    return (ranks - starts.cummax(-1).values).argmax(-1, keepdim=True)


def _mode_rank(line: Any) -> int:
    _, starts, counts = np.unique(line, return_index=True, return_counts=True, equal_nan=False)
    return int((starts + counts - 1)[np.argmax(counts)])


@declare(
    "sorting",
    f"mode(Tensor self, Dim dim=-1, bool keepdim=False) -> {PAIR}",
    dtypes=dtypes.REALS,
    reference=lambda input, dim, keepdim: _ranked_reference(input, dim, _mode_rank, keepdim=keepdim),
    samples=(Sample(Like("m 6")), Sample(Like("5 n"), 0, True)),
    derivatives={"input": to_places},
    **_FIELDS,
)
def mode(input: Tensor, dim: int | str, keepdim: bool, out: Pair = None) -> ValuesAndIndices:
    """The most frequent element along a dim, or the smallest of those, and its last position."""
    check_defined("mode", input, dtypes.REALS)
    return _ranked("mode", input, dim, _end_of_longest_run, out, keepdim=keepdim)
