"""Rows of a table, by index: embedding, its gradient and its renormalisation."""

from math import prod
from typing import Any

from opscope.engine.core import dtypes
from opscope.engine.core.errors import OpError
from opscope.engine.core.lazy import np
from opscope.engine.core.meta import TensorMeta
from opscope.engine.core.tensor import Tensor
from opscope.engine.dispatch import indexed
from opscope.engine.dispatch.op import Form, Like, Sample
from opscope.engine.dispatch.trace import label_of
from opscope.engine.dispatch.traits import Into, Trait
from opscope.engine.ops.declare import declare
from opscope.engine.ops.elementwise import INEXACT, ops
from opscope.engine.ops.indexing.combining import accumulating
from opscope.engine.ops.indexing.operands import (
    INDEX_DTYPES,
    check_defined,
    check_dtype,
    check_operands,
    in_range,
    positions,
    result_for,
    written_reference,
)


def check_table(op_name: str, weight: Tensor, indices: Tensor) -> None:
    check_operands(op_name, weight=weight, indices=indices)
    if weight.ndim != 2:
        raise OpError("shape", f"`{label_of(weight, 'weight')}` must have 2 dims, not shape {weight.shape}")
    check_dtype(indices, "indices", INDEX_DTYPES)


def refuse_sparse(sparse: bool) -> None:
    if sparse:
        raise OpError("unsupported", "the engine has no sparse gradients; leave out `sparse`")


def _weight_gradient(
    grad: Tensor,
    weight_meta: TensorMeta,
    indices: Tensor,
    padding_idx: int,
    scale_grad_by_freq: bool,
    sparse: bool,
) -> Tensor:
    refuse_sparse(sparse)
    return ops.embedding_dense_backward(grad, indices, weight_meta.shape[0], padding_idx, scale_grad_by_freq)


@declare(
    "indexing",
    "embedding(Tensor weight, Tensor indices, SymInt padding_idx=-1, bool scale_grad_by_freq=False,"
    " bool sparse=False) -> Tensor",
    forms=Form.FUNCTION,
    positions={"indices": Into("weight", 0)},
    reference=lambda weight, indices, **_: weight[in_range(indices, len(weight))],
    samples=(Sample(Like("6 n"), positions("m 2", 6)), Sample(Like("4 n"), positions("m", 4, dtypes.int32))),
    derivatives={"weight": _weight_gradient},
    traits=Trait.COPIES,
)
def embedding(weight: Tensor, indices: Tensor, **_: object) -> Tensor:
    """The row of `weight` for each index. The options bear only on the gradient."""
    check_table("embedding", weight, indices)
    picked = indexed.slices(weight, 0, indices, "weight")
    return picked.read(result_for(weight, picked.shape), "embedding")


def frequencies(indices: Tensor, num_weights: int) -> Tensor:
    """For each index, how often it occurs."""
    counts = indices.new_zeros(num_weights, dtype=dtypes.int64)
    picked = indexed.slices(counts, 0, indices, "weight")
    picked.write(counts.new_ones(()), combine="sum")
    return picked.read(result_for(counts, indices.shape))


def _backward_reference(
    grad_output: Any, indices: Any, num_weights: int, padding_idx: int, scale_grad_by_freq: bool
) -> Any:
    rows, width = in_range(indices.ravel(), num_weights), grad_output.shape[-1]
    terms = grad_output.reshape(len(rows), width) / (
        np.bincount(rows)[rows, None] if scale_grad_by_freq else 1
    )
    used = rows != padding_idx
    blank = np.zeros((num_weights, width), terms.dtype)
    return written_reference(blank, np.ix_(rows[used], np.arange(width)), terms[used], "sum")


@declare(
    "indexing",
    "embedding_dense_backward(Tensor grad_output, Tensor indices, SymInt num_weights, SymInt padding_idx,"
    " bool scale_grad_by_freq) -> Tensor",
    forms=Form.FUNCTION,
    dtypes=INEXACT,
    positions={"indices": Into("num_weights")},
    reference=_backward_reference,
    samples=(
        Sample(Like("2 3 n"), positions("2 3", 4), 4, -1, False),
        Sample(Like("5 n"), positions("5", 3), 4, 1, True),
    ),
    composite=True,
    **accumulating(terms=lambda shapes, dim, numel: 1 + prod(shapes[1])),
)
def embedding_dense_backward(
    grad_output: Tensor, indices: Tensor, num_weights: int, padding_idx: int, scale_grad_by_freq: bool
) -> Tensor:
    """The gradient of embedding's weight: each row's gradients added up, in the order of the indices."""
    check_defined("embedding_dense_backward", grad_output, INEXACT)
    if not grad_output.ndim or grad_output.numel() != indices.numel() * grad_output.shape[-1]:
        raise OpError(
            "shape", f"`grad_output` {grad_output.shape} must have a row for each of {indices.shape} indices"
        )
    rows, width = indices.reshape(-1), grad_output.shape[-1]
    terms = grad_output.reshape(len(rows), width)
    if scale_grad_by_freq:
        terms = terms / frequencies(rows, num_weights).unsqueeze(1)
    result = terms.new_zeros((num_weights, width)).index_add_(0, rows, terms)
    if 0 <= padding_idx < num_weights:
        result[padding_idx].zero_()
    return result


def renorm_reference(input: Any, indices: Any, max_norm: float, norm_type: float) -> Any:
    result, rows = input.copy(), in_range(indices.ravel(), len(input), wraps=True)
    norms = np.linalg.norm(input[rows], norm_type, axis=1, keepdims=True) if input.size else 0
    result[rows] = input[rows] * np.where(norms > max_norm, max_norm / (norms + 1e-7), 1)
    return result


@declare(
    "indexing",
    "embedding_renorm_(Tensor(a!) self, Tensor indices, float max_norm, float norm_type) -> Tensor(a!)",
    forms=Form.INPLACE,
    dtypes=dtypes.FLOATS,
    positions={"indices": Into("self", 0)},
    reference=renorm_reference,
    samples=(Sample(Like("6 n"), positions("m", 4), 2.0, 2.0),),
    tolerance_ulp=8,
    rounds_midway=True,
)
def embedding_renorm(
    input: Tensor, indices: Tensor, max_norm: float, norm_type: float, out: Tensor
) -> Tensor:
    """Scale each row that an index picks down to a norm of `max_norm`, if it is above that."""
    check_table("embedding_renorm_", input, indices)
    check_defined("embedding_renorm_", input, dtypes.FLOATS)
    picked = indexed.slices(out, 0, indices, wraps=True)
    rows = picked.read(result_for(out, picked.shape))
    norms = ops.linalg_vector_norm(rows, norm_type, -1, True).double() if rows.numel() else rows.double()
    scales = ops.where(norms > max_norm, max_norm / (norms + 1e-7), 1).to(rows.dtype.opmath)
    picked.write(
        rows.mul_(scales), "embedding_renorm", distinct=True
    )  # a row that is picked twice gets one value
    return out
