"""Loss functions."""

from opscope.engine.aten.declare import plan
from opscope.engine.aten.steps import contiguous, iterate, kernel
from opscope.engine.core.tensor import Tensor
from opscope.engine.iterator.config import BINARY
from opscope.engine.iterator.shapes import broadcast_shapes


@plan("mse_loss", gpu=True)
def _mse_loss(input: Tensor, target: Tensor, reduction: str) -> Tensor:
    shape = broadcast_shapes([("", input.shape), ("", target.shape)])
    pair = input.expand(shape), target.expand(shape)
    errors = iterate(BINARY, [None], *pair)
    if reduction == "none":
        return errors
    return getattr(iterate(BINARY, [None], *pair), reduction)()  # the first iterator only checked the call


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
