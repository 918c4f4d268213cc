"""Scaled dot-product attention, and the fused form that ATen runs on the CPU."""

from math import inf
from typing import Any

from opscope.engine.core import dtypes
from opscope.engine.core.device import CPU
from opscope.engine.core.errors import OpError
from opscope.engine.core.lazy import np
from opscope.engine.core.tensor import Tensor
from opscope.engine.dispatch.op import Like, Sample
from opscope.engine.dispatch.traits import Role, Trait
from opscope.engine.ops.elementwise import ops
from opscope.engine.ops.networks.layers import check_operand, layer, stored, wide

_OPERANDS = "Tensor query, Tensor key, Tensor value"
_FUSED_OPTIONS = "*, Tensor? attn_mask=None, float? scale=None"
_QUERY, _KEY, _SHARED_KEY = (Like(dims, None, -1, 1) for dims in ("b 2 3 4", "b 2 n 4", "b 1 n 4"))
_FIELDS: dict[str, Any] = {
    "tolerance_ulp": 32,
    "reduction_length": lambda shapes, dim, numel: shapes[1][-2] + shapes[2][-2] + shapes[1][-1],
}


def _check(query: Tensor, key: Tensor, value: Tensor, attn_mask: Tensor | None) -> None:
    for name, tensor in (("query", query), ("key", key), ("value", value)):
        check_operand(tensor, name, tensor.shape, query.dtype)
        if tensor.ndim < 2:
            raise OpError("shape", f"`{name}` needs at least 2 dims, not the shape {tensor.shape}")
    if query.shape[-1] != key.shape[-1] or key.shape[-2] != value.shape[-2]:
        raise OpError(
            "shape",
            "`key` needs the width of `query` and the length of `value`, but the three have the shapes "
            f"{query.shape}, {key.shape} and {value.shape}",
        )
    if attn_mask is not None:
        check_operand(attn_mask, "attn_mask", attn_mask.shape, dtypes.bool_, dtypes.float32, query.dtype)


def _for_each_head(shared: Tensor, query: Tensor) -> Tensor:
    """Keys or values, of which each head serves a group of the query's."""
    if min(shared.ndim, query.ndim) < 3 or not shared.shape[-3] or query.shape[-3] % shared.shape[-3]:
        raise OpError("shape", f"the heads of {query.shape} make no groups for those of {shared.shape}")
    *lead, length, width = shared.shape
    return shared.unsqueeze(-3).expand(*lead, query.shape[-3] // lead[-1], length, width).flatten(-4, -3)


def _scale(query: Any, scale: float | None) -> float:
    return max(query.shape[-1], 1) ** -0.5 if scale is None else scale


def _scores(
    query: Tensor, key: Tensor, attn_mask: Tensor | None, is_causal: bool, scale: float | None
) -> Tensor:
    scores = (wide(query) @ wide(key).mT) * _scale(query, scale)
    if attn_mask is not None:
        added = ops.where(attn_mask, 0.0, -inf) if attn_mask.dtype is dtypes.bool_ else attn_mask
        scores = scores + added.expand(scores.shape)
    if is_causal:
        scores = scores.masked_fill(scores.new_ones(scores.shape[-2:], dtype=dtypes.bool_).triu(1), -inf)
    return scores


def _reference_for_each_head(shared: Any, query: Any) -> Any:
    return np.repeat(shared, query.shape[-3] // shared.shape[-3], -3)


def _reference_scores(
    query: Any, key: Any, attn_mask: Any, is_causal: bool, scale: float | None, **_: Any
) -> Any:
    scores = np.matmul(query, key.swapaxes(-1, -2)) * _scale(query, scale)
    if attn_mask is not None:
        scores = scores + (np.log(attn_mask * 1.0) if attn_mask.dtype == bool else attn_mask)
    return np.where(np.tri(*scores.shape[-2:], dtype=np.bool_), scores, -inf) if is_causal else scores


def _reference(query: Any, key: Any, value: Any, enable_gqa: bool = True, **options: Any) -> Any:
    if enable_gqa:
        key, value = (_reference_for_each_head(x, query) for x in (key, value))
    scores = _reference_scores(query, key, **options)
    totals = np.logaddexp.reduce(scores, -1)
    totals = np.where(totals == -inf, 0, totals)
    return np.matmul(np.exp(scores - totals[..., None]), value), totals


def _is_fused(query: Tensor, key: Tensor, value: Tensor, attn_mask: Tensor | None, dropout_p: float) -> bool:
    """Whether ATen would run its fused kernel. The heads were made equal in number if they may be."""
    operands = query, key, value
    if dropout_p or any(x.ndim != 4 or x.stride(-1) != 1 or not x.shape[2] for x in operands):
        return False
    takes_mask = attn_mask is None or (attn_mask.ndim in (2, 4) and not attn_mask.requires_grad)
    return takes_mask and len({(*x.shape[:2], x.shape[3]) for x in operands}) == 1


@layer(
    f"scaled_dot_product_attention({_OPERANDS}, Tensor? attn_mask=None, float dropout_p=0.0,"
    " bool is_causal=False, *, float? scale=None, bool enable_gqa=False) -> Tensor",
    reference=lambda **arguments: _reference(**arguments)[0],
    samples=(
        Sample(_QUERY, _KEY, _KEY, is_causal=True),
        Sample(
            Like("m 3 4", None, -1, 1), Like("m 5 4", None, -1, 1), Like("m 5 2"), Like("3 5", dtypes.bool_)
        ),
        Sample(_QUERY, _SHARED_KEY, _SHARED_KEY, Like("3 n"), scale=0.3, enable_gqa=True),
    ),
    composite=True,
    roles={"dropout_p": Role.CHANCE},
    **_FIELDS,
)
def scaled_dot_product_attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attn_mask: Tensor | None,
    dropout_p: float,
    is_causal: bool,
    scale: float | None,
    enable_gqa: bool,
) -> Tensor:
    """softmax(query @ key.mT * scale + attn_mask) @ value. A row that is all masked gives zeros."""
    _check(query, key, value, attn_mask)
    if enable_gqa:
        key, value = (_for_each_head(x, query) for x in (key, value))
    is_fused = _is_fused(query, key, value, attn_mask, dropout_p)
    if is_causal and attn_mask is not None and not (is_fused and query.device is CPU):
        raise OpError("argument", "is_causal makes a mask of its own, so leave out attn_mask")
    weights = ops._safe_softmax(_scores(query, key, attn_mask, is_causal, scale), -1)
    result = (ops.dropout(weights, dropout_p) if dropout_p > 0 else weights) @ wide(value)
    return ops.empty_like(query).copy_(result) if is_fused else result.to(query.dtype)


def _fused_operands(
    query: Tensor, key: Tensor, value: Tensor, attn_mask: Tensor | None, dropout_p: float
) -> list[Tensor]:
    _check(query, key, value, attn_mask)
    if query.ndim != 4 or key.shape != value.shape or key.shape[0] != query.shape[0] or key.ndim != 4:
        raise OpError(
            "shape",
            f"{query.shape}, {key.shape} and {value.shape} are not batches of heads of one width",
        )
    if dropout_p:
        raise OpError("argument", "the CPU's fused attention has no dropout")
    return [wide(_for_each_head(x, query)) for x in (key, value)]


def _heads_within_positions(values: Tensor, like: Tensor) -> Tensor:
    return stored(values.transpose(1, 2), like).transpose(1, 2)


@layer(
    f"_scaled_dot_product_flash_attention_for_cpu({_OPERANDS}, float dropout_p=0.0, bool is_causal=False,"
    f" {_FUSED_OPTIONS}) -> (Tensor output, Tensor logsumexp)",
    reference=_reference,
    samples=(
        Sample(_QUERY, _KEY, _KEY, 0.0, True),
        Sample(_QUERY, _SHARED_KEY, _SHARED_KEY, attn_mask=Like("3 n")),
    ),
    composite=True,
    traits=Trait.REDUCES | Trait.LOG_OF_SUM,
    **_FIELDS,
)
def fused_attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    dropout_p: float,
    is_causal: bool,
    attn_mask: Tensor | None,
    scale: float | None,
) -> tuple[Tensor, Tensor]:
    """scaled_dot_product_attention, with the logsumexp of each row of scores that its gradient needs."""
    key, value = _fused_operands(query, key, value, attn_mask, dropout_p)
    scores = _scores(query, key, attn_mask, is_causal, scale)
    totals = scores.logsumexp(-1)
    result = ops.empty_like(query).copy_(ops._safe_softmax(scores, -1) @ value)
    return result, _heads_within_positions(totals.masked_fill(totals == -inf, 0), totals)


def _backward_reference(
    grad_out: Any, query: Any, key: Any, value: Any, out: Any, logsumexp: Any, **options: Any
) -> Any:
    keys, values = (_reference_for_each_head(x, query) for x in (key, value))
    weights = np.exp(_reference_scores(query, keys, **options) - logsumexp[..., None])
    rises = np.einsum("bhqe,bhke->bhqk", grad_out, values) - np.sum(grad_out * out, -1, keepdims=True)
    slopes = weights * rises * _scale(query, options["scale"])
    shared = (np.einsum("bhqk,bhqe->bhke", *pair) for pair in ((slopes, query), (weights, grad_out)))
    grouped = (len(key), key.shape[1], query.shape[1] // key.shape[1], *key.shape[2:])
    return np.einsum("bhqk,bhke->bhqe", slopes, keys), *(x.reshape(grouped).sum(2) for x in shared)


@layer(
    f"_scaled_dot_product_flash_attention_for_cpu_backward(Tensor grad_out, {_OPERANDS}, Tensor out,"
    f" Tensor logsumexp, float dropout_p, bool is_causal, {_FUSED_OPTIONS})"
    " -> (Tensor grad_query, Tensor grad_key, Tensor grad_value)",
    reference=_backward_reference,
    samples=(
        Sample(_QUERY, _QUERY, _KEY, _KEY, _QUERY, Like("b 2 3", None, 3, 5), 0.0, True),
        Sample(
            _QUERY, _QUERY, _SHARED_KEY, _SHARED_KEY, _QUERY, Like("b 2 3", None, 3, 5), 0.0, False, scale=0.3
        ),
    ),
    **_FIELDS,
)
def fused_attention_backward(
    grad_out: Tensor,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    out: Tensor,
    logsumexp: Tensor,
    dropout_p: float,
    is_causal: bool,
    attn_mask: Tensor | None,
    scale: float | None,
) -> tuple[Tensor, ...]:
    """The gradients of fused attention's query, key and value."""
    keys, values = _fused_operands(query, key, value, attn_mask, dropout_p)
    for name, tensor in (("grad_out", grad_out), ("out", out)):
        check_operand(tensor, name, query.shape, query.dtype)
    check_operand(logsumexp, "logsumexp", query.shape[:3])
    grad, groups = wide(grad_out), (key.shape[1], query.shape[1] // key.shape[1])
    weights = _scores(query, keys, attn_mask, is_causal, scale).sub_(logsumexp.unsqueeze(-1)).exp_()
    slopes = (
        (grad @ values.mT)
        .sub_((grad * wide(out)).sum(-1, keepdim=True))
        .mul_(weights)
        .mul_(_scale(query, scale))
    )
    shared = (x.unflatten(1, groups).sum(2) for x in (slopes.mT @ wide(query), weights.mT @ grad))
    return tuple(_heads_within_positions(x, query) for x in (slopes @ keys, *shared))
