"""The steps of PyTorch's `fused=True` optimisers, as pointwise ops that work in float32 or wider."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from math import sqrt
from typing import Any

from opscope.engine.autograd import no_grad
from opscope.engine.core.errors import OpError
from opscope.engine.core.tensor import Tensor
from opscope.engine.dispatch.registry import FUNCTIONS

Tensors = Sequence[Tensor]


def _updates(
    params: Tensors, grads: Tensors, *states: Tensors, grad_scale: Tensor | None, found_inf: Tensor | None
) -> Iterator[list[Tensor]]:
    """Each parameter, its gradient and its states, widened. What was done to the copies is then stored."""
    if any(len(tensors) != len(params) for tensors in (grads, *states)):
        raise OpError("argument", "a fused optimiser step needs a gradient and states for each parameter")
    if found_inf is not None and found_inf.item() == 1:
        return
    for stored in zip(params, grads, *states, strict=True):
        widened = [x.to(x.dtype.opmath) for x in stored]
        if grad_scale is not None:
            widened[1].div_(grad_scale.reshape(()))
        yield widened
        for target, source in zip(stored, widened, strict=True):
            if target is not source:
                target.copy_(source)


def _downhill(grad: Tensor, param: Tensor, weight_decay: float, *, maximize: bool) -> Tensor:
    grad = -grad if maximize else grad
    return grad.add(param, alpha=weight_decay) if weight_decay else grad


def _adam(
    params: Tensors,
    grads: Tensors,
    exp_avgs: Tensors,
    exp_avg_sqs: Tensors,
    max_exp_avg_sqs: Tensors,
    state_steps: Tensors,
    *,
    lr: Any,
    beta1: float,
    beta2: float,
    weight_decay: float,
    eps: float,
    amsgrad: bool,
    maximize: bool,
    grad_scale: Tensor | None = None,
    found_inf: Tensor | None = None,
    decouples: bool,
) -> None:
    states = (state_steps, exp_avgs, exp_avg_sqs, max_exp_avg_sqs if amsgrad else exp_avg_sqs)
    updates = _updates(params, grads, *states[: 3 + amsgrad], grad_scale=grad_scale, found_inf=found_inf)
    for param, grad, step, mean, square, *peak in updates:
        if decouples and weight_decay:
            param.mul_(1 - float(lr) * weight_decay)
        grad = _downhill(grad, param, 0 if decouples else weight_decay, maximize=maximize)
        mean.lerp_(grad, 1 - beta1)
        square.mul_(beta2).addcmul_(grad, grad, value=1 - beta2)
        spread = (peak[0].clamp_min_(square) if peak else square).sqrt() / sqrt(1 - beta2 ** step.item())
        param.addcdiv_(mean, spread.add_(eps), value=-float(lr) / (1 - beta1 ** step.item()))


def _sgd(
    params: Tensors,
    grads: Tensors,
    momentum_buffer_list: Tensors,
    *,
    weight_decay: float,
    momentum: float,
    lr: Any,
    dampening: float,
    nesterov: bool,
    maximize: bool,
    is_first_step: bool,
    grad_scale: Tensor | None = None,
    found_inf: Tensor | None = None,
) -> None:
    states = [momentum_buffer_list] * bool(momentum)
    for param, grad, *buffer in _updates(params, grads, *states, grad_scale=grad_scale, found_inf=found_inf):
        grad = _downhill(grad, param, weight_decay, maximize=maximize)
        for speed in buffer:
            speed.copy_(grad) if is_first_step else speed.mul_(momentum).add_(grad, alpha=1 - dampening)
            grad = grad.add(speed, alpha=momentum) if nesterov else speed
        param.add_(grad, alpha=-float(lr))


def _adagrad(
    params: Tensors,
    grads: Tensors,
    state_sums: Tensors,
    state_steps: Tensors,
    *,
    lr: Any,
    lr_decay: float,
    weight_decay: float,
    eps: float,
    maximize: bool,
    grad_scale: Tensor | None = None,
    found_inf: Tensor | None = None,
) -> None:
    updates = _updates(params, grads, state_sums, state_steps, grad_scale=grad_scale, found_inf=found_inf)
    for param, grad, total, step in updates:
        grad = _downhill(grad, param, weight_decay, maximize=maximize)
        spread = total.addcmul_(grad, grad).sqrt().add_(eps)
        param.addcdiv_(grad, spread, value=-float(lr) / (1 + (step.item() - 1) * lr_decay))


_STEPS: dict[str, Callable[..., None]] = {
    "adam": partial(_adam, decouples=False),
    "adamw": partial(_adam, decouples=True),
    "sgd": _sgd,
    "adagrad": _adagrad,
}
for _name, _step in _STEPS.items():

    def _run(*args: Any, _step: Callable[..., None] = _step, **kwargs: Any) -> None:
        with no_grad():
            _step(*args, **kwargs)

    _run.__name__, _run.__doc__ = (
        f"_fused_{_name}_",
        f"One step of {_name}, in place, as `fused=True` takes it.",
    )
    FUNCTIONS[_run.__name__] = _run
