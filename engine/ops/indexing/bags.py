"""Rows of a table, reduced in groups: _embedding_bag and its gradients."""

from itertools import pairwise
from math import inf
from typing import Any

from opscope.engine.core import dtypes
from opscope.engine.core.device import CPU
from opscope.engine.core.errors import OpError
from opscope.engine.core.lazy import np
from opscope.engine.core.tensor import Tensor
from opscope.engine.dispatch.op import Form, Like, Sample
from opscope.engine.dispatch.traits import Into
from opscope.engine.ops.declare import declare
from opscope.engine.ops.elementwise import is_readable, ops
from opscope.engine.ops.indexing.combining import accumulating
from opscope.engine.ops.indexing.embeddings import check_table, refuse_sparse
from opscope.engine.ops.indexing.operands import (
    INDEX_DTYPES,
    check_defined,
    check_dtype,
    in_range,
    positions,
    written_reference,
)

MODES = ("sum", "mean", "max")
_SUM, _MEAN, _MAX = range(3)
_FIELDS: dict[str, Any] = {
    "forms": Form.FUNCTION,
    "dtypes": dtypes.FLOATS,
    "composite": True,
    **accumulating(),
}
_OF_BAGS = {"offsets": Into(None), "offset2bag": Into("grad", 0)}
_TABLE, _INDICES, _ONE_BAG = Like("6 n"), positions("4", 6), positions("1", 1)


def _bag_of_each(indices: Tensor, offsets: Tensor) -> Tensor:
    """Each index belongs to the last bag that starts at or before it."""
    return ops.searchsorted(offsets, ops.arange(len(indices), device=indices.device), right=True) - 1


def _check(weight: Tensor, indices: Tensor, offsets: Tensor, mode: int, factors: Tensor | None) -> None:
    check_table("embedding_bag", weight, indices)
    check_defined("embedding_bag", weight, dtypes.FLOATS)
    check_dtype(offsets, "offsets", INDEX_DTYPES)
    if (indices.ndim, offsets.ndim) != (1, 1):
        raise OpError(
            "shape", f"the indices {indices.shape} and the offsets {offsets.shape} must each have one dim"
        )
    if mode not in range(len(MODES)) or (factors is not None and mode != _SUM):
        raise OpError("argument", f"`mode` is one of {MODES}, and only 'sum' takes `per_sample_weights`")
    if factors is not None:
        check_dtype(factors, "per_sample_weights", [weight.dtype])
        if factors.shape != indices.shape:
            raise OpError(
                "shape", f"`per_sample_weights` {factors.shape} must match the indices {indices.shape}"
            )
    if len(offsets) and is_readable(offsets):
        falls = (offsets[1:] < offsets[:-1]).any()
        if offsets[0].item() or offsets[-1].item() > len(indices) or falls:
            raise OpError(
                "argument", f"`offsets` must rise from 0 to at most {len(indices)}, the count of indices"
            )


def _first_largest(rows: Tensor, bags: Tensor, count: int) -> Tensor:
    """For each bag and column, the position of the first row that is largest there, or one past the last."""
    own = ops.arange(len(rows), device=rows.device).unsqueeze(1)
    firsts = own.new_full((count, 1), len(rows)).index_reduce_(0, bags, own, "amin")
    rows = rows.masked_fill(
        rows.isnan() & own.ne(firsts.index_select(0, bags)), -inf
    )  # only a first NaN wins
    peaks = rows.new_zeros((count, rows.shape[1])).index_reduce_(0, bags, rows, "amax", include_self=False)
    candidates = ops.where(rows.eq(peaks.index_select(0, bags)) | rows.isnan(), own, len(rows))
    return ops.full_like(peaks, len(rows), dtype=dtypes.int64).index_reduce_(0, bags, candidates, "amin")


def _has_no_bag_numbers(weight: Tensor, mode: int, factors: Tensor | None, padding_idx: int) -> bool:
    """ATen's fast sum on the CPU leaves that result empty."""
    is_dense = weight.stride(1) == 1 and (factors is None or factors.stride(0) == 1)
    return (
        weight.device is CPU and mode == _SUM and padding_idx < 0 and weight.dtype.itemsize < 8 and is_dense
    )


def bags_reference(
    weight: Any,
    indices: Any,
    offsets: Any,
    mode: int,
    per_sample_weights: Any,
    result_metas: Any = None,
    **options: Any,
) -> Any:
    ends = list(offsets) + [len(indices)] * (not options["include_last_offset"])
    output = np.zeros((max(len(ends) - 1, 0), weight.shape[1]))
    winners = output.astype(np.int64)
    rows = weight[in_range(indices, len(weight))] * (
        1 if per_sample_weights is None else per_sample_weights[:, None]
    )
    sizes = np.zeros(len(output), np.int64)
    for bag, (start, end) in enumerate(pairwise(ends)):
        if used := [k for k in range(start, end) if indices[k] != options["padding_idx"]]:
            sizes[bag] = len(used) * (mode != _SUM)
            output[bag], winners[bag] = rows[used[0]], indices[used[0]]
            for k in used[1:]:
                wins = rows[k] > output[bag]
                winners[bag] = np.where(wins, indices[k], winners[bag])
                output[bag] = np.where(wins, rows[k], output[bag]) if mode == _MAX else output[bag] + rows[k]
            output[bag] /= len(used) if mode == _MEAN else 1
    numbers = np.array(
        [np.sum(offsets <= k) - 1 for k in range(result_metas[1].numel if result_metas else len(indices))],
        np.int64,
    )
    return output, numbers, sizes, winners if mode == _MAX else sizes


@declare(
    "indexing",
    "_embedding_bag(Tensor weight, Tensor indices, Tensor offsets, bool scale_grad_by_freq=False, int mode=0,"
    " bool sparse=False, Tensor? per_sample_weights=None, bool include_last_offset=False, int padding_idx=-1)"
    " -> (Tensor, Tensor, Tensor, Tensor)",
    positions={"indices": Into("weight", 0), "offsets": Into(None)},
    reference=bags_reference,
    samples=(
        Sample(_TABLE, _INDICES, _ONE_BAG, False, _SUM, False, Like("4")),
        Sample(_TABLE, _INDICES, positions("2", 1), False, _MEAN, False, None, False, 1),
        Sample(_TABLE, _INDICES, _ONE_BAG, False, _MAX),
    ),
    aten_names=("_embedding_bag_forward_only",),
    **_FIELDS,
)
def embedding_bags(
    weight: Tensor,
    indices: Tensor,
    offsets: Tensor,
    scale_grad_by_freq: bool,
    mode: int,
    sparse: bool,
    per_sample_weights: Tensor | None,
    include_last_offset: bool,
    padding_idx: int,
) -> tuple[Tensor, ...]:
    """The sum, mean or max of each bag's rows; then each index's bag, the bags' sizes, the maxima's rows."""
    _check(weight, indices, offsets, mode, per_sample_weights)
    if (count := len(offsets) - include_last_offset) < 0:
        raise OpError("shape", "with `include_last_offset`, `offsets` needs at least one element")
    numbers = _bag_of_each(indices, offsets)
    bags = numbers.masked_fill(
        indices.eq(padding_idx) | (numbers < 0), count
    )  # one more, for what is left out
    rows = ops.embedding(weight, indices, padding_idx, scale_grad_by_freq, sparse).to(weight.dtype.opmath)
    winners = sizes = bags.new_zeros(count + 1)
    if mode != _SUM:
        sizes.index_add_(0, bags, ops.ones_like(bags))
    if mode == _MAX:
        first = _first_largest(rows.detach(), bags, count + 1)
        output = ops.cat([rows, rows.new_zeros((1, rows.shape[1]))]).gather(0, first)
        winners = ops.cat([indices, indices.new_zeros(1)]).take(first)
    else:
        terms = rows if per_sample_weights is None else rows * per_sample_weights.unsqueeze(1)
        output = rows.new_zeros((count + 1, rows.shape[1])).index_add(0, bags, terms)
        output = output / sizes.clamp_min(1).unsqueeze(1) if mode == _MEAN else output
    if _has_no_bag_numbers(weight, mode, per_sample_weights, padding_idx):
        numbers = numbers[:0]
    integers = max(indices.dtype, offsets.dtype, key=lambda dtype: dtype.itemsize)
    others = (x.to(integers, copy=True) for x in (numbers, sizes[:count], winners[:count]))
    return output[:count].to(weight.dtype, copy=True), *others


def _numbers_reference(indices: Any, offsets: Any, offset2bag: Any) -> Any:
    return offset2bag if offset2bag.size else np.searchsorted(offsets, np.arange(len(indices)), "right") - 1


def _backward_reference(
    grad: Any,
    indices: Any,
    offsets: Any,
    offset2bag: Any,
    bag_size: Any,
    maximum_indices: Any,
    **options: Any,
) -> Any:
    blank, columns = np.zeros((options["num_weights"], grad.shape[1])), np.arange(grad.shape[1])
    if options["mode"] == _MAX:
        return written_reference(blank, (maximum_indices[bag_size > 0], columns), grad[bag_size > 0], "sum")
    bags, used = _numbers_reference(indices, offsets, offset2bag), indices != options["padding_idx"]
    factors = (
        np.ones(len(indices)) if options["per_sample_weights"] is None else options["per_sample_weights"]
    )
    factors = factors / (np.maximum(bag_size[bags], 1) if options["mode"] == _MEAN else 1)
    factors = factors / (np.bincount(indices)[indices] if options["scale_grad_by_freq"] else 1)
    return written_reference(
        blank, (indices[used, None], columns), (grad[bags] * factors[:, None])[used], "sum"
    )


def _gradient_of_each(
    grad: Tensor, indices: Tensor, offsets: Tensor, offset2bag: Tensor
) -> tuple[Tensor, Tensor]:
    """For each index, the gradient of its bag, and that bag's number."""
    check_defined("the gradient of embedding_bag", grad, dtypes.FLOATS)
    bags = offset2bag if len(offset2bag) else _bag_of_each(indices, offsets)
    return grad.index_select(0, bags), bags


@declare(
    "indexing",
    "_embedding_bag_backward(Tensor grad, Tensor indices, Tensor offsets, Tensor offset2bag, Tensor bag_size,"
    " Tensor maximum_indices, SymInt num_weights, bool scale_grad_by_freq, int mode, bool sparse,"
    " Tensor? per_sample_weights, int padding_idx=-1) -> Tensor",
    positions=dict.fromkeys(("indices", "maximum_indices"), Into("num_weights")) | _OF_BAGS,
    reference=_backward_reference,
    samples=tuple(
        Sample(
            Like("1 n"),
            _INDICES,
            _ONE_BAG,
            positions("4", 1),
            Like("1", dtypes.int64, 4, 4),
            positions("1 n", 6),
            6,
            False,
            mode,
            False,
            None,
        )
        for mode in (_MEAN, _MAX)
    ),
    **_FIELDS,
)
def embedding_bag_backward(
    grad: Tensor,
    indices: Tensor,
    offsets: Tensor,
    offset2bag: Tensor,
    bag_size: Tensor,
    maximum_indices: Tensor,
    num_weights: int,
    mode: int,
    per_sample_weights: Tensor | None,
    sparse: bool,
    **options: Any,
) -> Tensor:
    """The gradient of _embedding_bag's weight."""
    refuse_sparse(sparse)
    if mode == _MAX:
        terms = grad.masked_fill(bag_size.eq(0).unsqueeze(1), 0)
        return grad.new_zeros((num_weights, grad.size(1))).scatter_add_(0, maximum_indices, terms)
    terms, bags = _gradient_of_each(grad, indices, offsets, offset2bag)
    if per_sample_weights is not None:
        terms = terms * per_sample_weights.unsqueeze(1)
    if mode == _MEAN:
        terms = terms / bag_size.index_select(0, bags).clamp_min(1).unsqueeze(1)
    return ops.embedding_dense_backward(terms, indices, num_weights, **options)


@declare(
    "indexing",
    "_embedding_bag_per_sample_weights_backward(Tensor grad, Tensor weight, Tensor indices, Tensor offsets,"
    " Tensor offset2bag, int mode, int padding_idx=-1) -> Tensor",
    positions={"indices": Into("weight", 0)} | _OF_BAGS,
    reference=lambda grad, weight, indices, mode, padding_idx, **bags: np.where(
        indices == padding_idx, 0, np.sum(grad[_numbers_reference(indices, **bags)] * weight[indices], 1)
    ),
    samples=(Sample(Like("1 3"), Like("6 3"), _INDICES, _ONE_BAG, positions("4", 1), _SUM, 1),),
    **_FIELDS,
)
def per_sample_weights_backward(
    grad: Tensor,
    weight: Tensor,
    indices: Tensor,
    offsets: Tensor,
    offset2bag: Tensor,
    mode: int,
    padding_idx: int,
) -> Tensor:
    """The gradient of _embedding_bag's `per_sample_weights`."""
    if mode != _SUM:
        raise OpError("argument", "only the mode 'sum' takes `per_sample_weights`")
    terms, _ = _gradient_of_each(grad, indices, offsets, offset2bag)
    products = terms.to(grad.dtype.opmath) * weight.index_select(0, indices)
    return products.sum(1).masked_fill(indices == padding_idx, 0).to(grad.dtype)
