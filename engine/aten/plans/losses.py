"""Loss functions."""

from opscope.engine.aten.declare import Unknown, plan
from opscope.engine.aten.steps import contiguous, iterate, kernel
from opscope.engine.core.tensor import Tensor
from opscope.engine.iterator.config import BINARY
from opscope.engine.iterator.shapes import broadcast_shapes
from opscope.engine.ops.elementwise import ops


def _reduced(losses: Tensor, reduction: str) -> Tensor:
    return losses if reduction == "none" else getattr(losses, reduction)()


def _broadcast(input: Tensor, target: Tensor) -> tuple[Tensor, Tensor]:
    shape = broadcast_shapes([("", input.shape), ("", target.shape)])
    return input.expand(shape), target.expand(shape)


@plan("mse_loss", "smooth_l1_loss", gpu=True)
def _pair_loss(
    input: Tensor, target: Tensor, reduction: str, beta: float = 1, weight: Tensor | None = None
) -> Tensor:
    if weight is not None:
        raise Unknown("with `weight`")
    if not beta:
        return _l1_loss(input, target, reduction)
    if reduction != "none":
        iterate(BINARY, [None], *_broadcast(input, target))  # this one only checks the call
    return _reduced(iterate(BINARY, [None], *_broadcast(input, target)), reduction)


@plan("l1_loss", gpu=True)
def _l1_loss(input: Tensor, target: Tensor, reduction: str) -> Tensor:
    return _reduced(ops.sub(*_broadcast(input, target)).abs(), reduction)


@plan("huber_loss", gpu=True)
def _huber_loss(input: Tensor, target: Tensor, reduction: str, weight: Tensor | None) -> Tensor:
    if weight is not None:
        raise Unknown("with `weight`")
    input, target = _broadcast(input, target)
    return _reduced(iterate(BINARY, [ops.empty_like(input)], input, target), reduction)


@plan("kl_div", gpu=True)
def _kl_div(input: Tensor, target: Tensor, reduction: str, log_target: bool) -> Tensor:
    if log_target:
        gap = target - input
        losses = target.exp() * gap
    else:
        cross = target * input
        losses = target.xlogy(target) - cross
    return _reduced(losses, reduction.replace("batchmean", "sum"))


@plan("nll_loss", "cross_entropy")
def _class_loss(
    name: str,
    input: Tensor,
    target: Tensor,
    weight: Tensor | None,
    reduction: str,
    label_smoothing: float = 0,
) -> None:
    if label_smoothing or target.dtype.is_inexact or input.ndim not in (1, 2, 4):
        raise Unknown("with probabilities, smoothing, or inputs of 3 or 5 dims")
    scores = input if name == "nll_loss" else input.log_softmax(min(1, input.ndim - 1))
    (_nll_loss2d if input.ndim == 4 else _nll_loss)(scores, target, weight, int(reduction != "none"))


@plan("nll_loss_forward")
def _nll_loss(input: Tensor, target: Tensor, weight: Tensor | None, reduction: int) -> None:
    by_row = reduction == 0 and input.ndim == 2
    kernel(*contiguous(weight), *(contiguous(input, target) if not by_row else (input, target)))


@plan("nll_loss_backward")
def _nll_loss_backward(weight: Tensor | None, result: Tensor) -> None:
    kernel(result.zero_(), *contiguous(weight))


@plan("mse_loss_backward", gpu=True)
def _mse_loss_backward(grad_output: Tensor, input: Tensor, target: Tensor, result: Tensor) -> None:
    iterate(BINARY, [result.zero_()], input, target, grad_output)


@plan("nll_loss2d_forward")
def _nll_loss2d(input: Tensor, target: Tensor, weight: Tensor | None, reduction: int) -> None:
    kernel(*contiguous(weight), *(contiguous(input, target) if reduction else (input, target)))


@plan("binary_cross_entropy_with_logits")
def _logit_loss(
    input: Tensor, target: Tensor, weight: Tensor | None, pos_weight: Tensor | None, reduction: str
) -> Tensor:
    log_likelihood = ops.logsigmoid(input)
    if pos_weight is not None:
        log_likelihood.mul_(((pos_weight - 1) * target).add_(1))
    losses = ops.ones_like(target).sub_(target).mul_(input).sub_(log_likelihood)
    return _reduced(losses if weight is None else losses.mul_(weight), reduction)


@plan("cosine_similarity", gpu=True)
def _cosine_similarity(x1: Tensor, x2: Tensor, dim: int, result: Tensor) -> Tensor:
    pair = _broadcast(*(x if x.dtype.is_inexact else x.to(result.dtype) for x in (x1, x2)))
    norms = [ops.linalg_vector_norm(x, 2, dim, True).clone() for x in pair]
    for norm in norms:
        norm.clamp_min_(norm.new_empty(()))
    second, first = (x / norm for x, norm in zip(pair[::-1], norms[::-1], strict=True))
    return (first * second).sum(dim)
