"""Norms, dropout and attention."""

from opscope.engine.aten.declare import Unknown, as_engine, plan
from opscope.engine.aten.plans.images import format_of, packed
from opscope.engine.aten.steps import contiguous, iterate, kernel, own_loop
from opscope.engine.core import dtypes
from opscope.engine.core.strides import CHANNEL_ORDERS
from opscope.engine.core.tensor import Tensor
from opscope.engine.iterator.config import NULLARY
from opscope.engine.ops.elementwise import ops

_PARAMETERS = ("weight", "bias", "running_mean", "running_var")

as_engine("instance_norm", gpu=False)
own_loop("native_group_norm", "native_group_norm_backward")


@plan("group_norm")
def _group_norm(input: Tensor, weight: Tensor | None, bias: Tensor | None) -> None:
    kernel(*packed(format_of(input), input), *contiguous(weight, bias))


def _is_packed(*tensors: Tensor | None) -> bool:
    metas = [x.meta for x in tensors if x is not None]
    return all(meta.is_contiguous or any(map(meta.has_format, CHANNEL_ORDERS)) for meta in metas)


@plan("batch_norm", "native_batch_norm", "_native_batch_norm_legit", "_native_batch_norm_legit_no_training")
def _batch_norm(input: Tensor, **arguments: Tensor | None) -> None:
    if not _is_packed(input, *(arguments.get(name) for name in _PARAMETERS)):
        raise Unknown("of tensors that are neither contiguous nor channels_last")
    kernel(input)


@plan("rms_norm")
def _rms_norm(input: Tensor, normalized_shape: tuple[int, ...], weight: Tensor | None) -> Tensor:
    x = input.to(input.dtype.opmath)
    scaled = x * x.pow(2).mean(tuple(range(-len(normalized_shape), 0)), True).add_(1e-5).rsqrt()
    scaled = scaled if weight is None else scaled * weight
    return scaled.contiguous(memory_format=format_of(input)).to(input.dtype)


@plan("bernoulli")
def _bernoulli(result: Tensor) -> None:
    iterate(NULLARY, [result])


@plan("dropout", "dropout1d", "dropout2d", "dropout3d")
def _dropout(name: str, input: Tensor, p: float, training: bool, inplace: bool) -> Tensor:
    if not (p and training and input.meta.numel):
        return input
    noise = ops.empty_like(input)
    if name != "dropout":  # one draw for each channel
        rank = int(name[-2])
        input = input if input.ndim == rank + 2 or rank == 2 else input.unsqueeze(0)
        noise = input.new_empty((*input.shape[:2], *[1] * (input.ndim - 2)))
    noise = input.new_zeros(()) if p == 1 else noise.bernoulli_(0.5).div_(0.5)
    return input.mul_(noise) if inplace else input * noise


@plan("native_dropout")
def _native_dropout(input: Tensor, train: bool | None) -> tuple[Tensor, Tensor]:
    if train is False:
        mask = ops.ones_like(input, dtype=dtypes.bool_)
        return input.clone(), mask
    mask = ops.empty_like(input, dtype=dtypes.bool_).bernoulli_(0.5)
    kept = input.mul(mask)
    return ops.mul(0.5, kept, out=kept), mask


@plan("normalize", gpu=True)
def _normalize(input: Tensor, p: float, dim: int) -> Tensor:
    return input / input.norm(p, dim, True).clamp_min(1e-12).expand_as(input)


@plan("pairwise_distance", gpu=True)
def _pairwise_distance(x1: Tensor, x2: Tensor, p: float, keepdim: bool) -> Tensor:
    return (x1 - x2 + 1e-6).norm(p, -1, keepdim)


@plan("native_dropout_backward")
def _dropout_backward(grad_output: Tensor, mask: Tensor) -> Tensor:
    return grad_output * mask * 0.5


@plan("_scaled_dot_product_flash_attention_for_cpu")
def _flash_attention(query: Tensor, key: Tensor, value: Tensor, attn_mask: Tensor | None) -> None:
    kernel(
        query, key, value, *contiguous(attn_mask if attn_mask is None or attn_mask.stride(-1) > 1 else None)
    )


@plan("scaled_dot_product_attention")
def _attention(query: Tensor, key: Tensor, value: Tensor, attn_mask: Tensor | None, dropout_p: float) -> None:
    inputs = query, key, value
    is_fused = not dropout_p and all(x.ndim == 4 and x.meta.strides[-1] == 1 and x.meta.numel for x in inputs)
    if not is_fused or attn_mask is not None or len({(*x.shape[:2], x.shape[-1]) for x in inputs}) > 1:
        raise Unknown("with a mask, or inputs that its fused kernel may not take")
    kernel(*inputs, detail="a fused kernel works through blocks of the scores, with no iterator")
