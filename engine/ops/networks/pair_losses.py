"""Losses that compare each element of a prediction with its target, and ATen's backward ops for them."""

from collections.abc import Callable
from math import log, pi
from typing import Any

from opscope.engine.core import dtypes
from opscope.engine.core.errors import OpError
from opscope.engine.core.lazy import np
from opscope.engine.core.strides import MemoryFormat
from opscope.engine.core.tensor import Tensor
from opscope.engine.dispatch.op import Like, Sample
from opscope.engine.dispatch.traits import Role, Trait
from opscope.engine.ops.elementwise import INEXACT, is_readable, ops, scipy_special
from opscope.engine.ops.networks.layers import check_operand, define_layer, layer, narrowed, wide
from opscope.engine.ops.networks.loss_terms import (
    PAIR,
    WITH_COUNTS,
    loss,
    taken_reduction,
    unreduced,
    widened,
)
from opscope.engine.ops.networks.reductions import OPTIONS, reduced, reduction_of, reference_reduced

_ANY, _SHARE, _POSITIVE = Like(), Like("m n", None, 0.1, 0.9), Like("m n", None, 0.5, 3)
_WEIGHT = Like("n", None, 0.5, 3)
_SMALLEST_VARIANCE = 1e-12  # of a probability, where binary_cross_entropy divides by it


def _spread(grad: Tensor, slopes: Tensor, reduction: str) -> Tensor:
    """The gradient of a loss whose terms have these slopes."""
    return slopes * (wide(grad) / max(slopes.numel(), 1) if reduction == "mean" else wide(grad))


def _define_backward(
    name: str,
    options: str,
    slopes: Callable[..., Tensor],
    reference: Callable[..., Any],
    *samples: Sample,
    layout: MemoryFormat = MemoryFormat.CONTIGUOUS,
) -> None:
    def run(grad_output: Tensor, **arguments: Any) -> Tensor:
        reduction, input = taken_reduction(arguments), arguments["input"]
        values = _spread(grad_output, slopes(**widened(arguments)), reduction)
        return ops.empty_like(input, memory_format=layout).copy_(values)

    def spread_reference(grad_output: Any, reduction: int, **arguments: Any) -> Any:
        count = arguments["input"].size if reduction_of(reduction) == "mean" else 1
        return reference(**arguments) * grad_output / count

    schema = f"{name}_backward(Tensor grad_output, {PAIR}, {options}) -> Tensor"
    fields: Any = {"traits": Trait.ELEMENTWISE, "rounds_midway": True, "tolerance_ulp": 8}
    define_layer(f"The gradient of {name}'s input.", schema, run, spread_reference, *samples, **fields)


@loss(
    "l1_loss",
    f"{PAIR}, {OPTIONS}",
    lambda input, target: np.abs(input - target),
    Sample(_ANY, _ANY),
    unreduced(_ANY, _ANY),
    dtypes=INEXACT,
)
def _l1(input: Tensor, target: Tensor) -> Tensor:
    """|input - target|."""
    return (input - target).abs()


def _huber_reference(input: Any, target: Any, delta: float, weight: Any = None) -> Any:
    return scipy_special().huber(delta, input - target) * (1 if weight is None else weight)


@loss(
    "huber_loss",
    f"{PAIR}, str reduction='mean', float delta=1.0, Tensor? weight=None",
    _huber_reference,
    Sample(_ANY, _ANY),
    unreduced(_ANY, _ANY, delta=2),
)
def _huber(input: Tensor, target: Tensor, delta: float, weight: Tensor | None = None) -> Tensor:
    """Half the square of input - target, which goes on as a straight line beyond delta."""
    if delta <= 0:
        raise OpError("argument", f"delta must be positive, not {delta}")
    check_operand(weight, "weight", input.shape)
    gap = (input - target).abs()
    curved = gap.clamp_max(delta)
    return _weighted(curved * (gap - curved * 0.5), weight)


@loss(
    "smooth_l1_loss",
    f"{PAIR}, {OPTIONS}, float beta=1.0",
    lambda input, target, beta: (
        _huber_reference(input, target, beta) / beta if beta else np.abs(input - target)
    ),
    Sample(_ANY, _ANY),
    unreduced(_ANY, _ANY, beta=0.5),
)
def _smooth_l1(input: Tensor, target: Tensor, beta: float) -> Tensor:
    """|input - target| - beta / 2, with a parabola in place of the corner."""
    if beta < 0:
        raise OpError("argument", f"beta may not be negative, but it is {beta}")
    return _huber(input, target, beta) / beta if beta else _l1(input, target)


_define_backward(
    "huber_loss",
    "int reduction, float delta",
    lambda input, target, delta: (input - target).clamp(-delta, delta),
    lambda input, target, delta: np.sign(input - target) * np.minimum(np.abs(input - target), delta),
    Sample(Like(""), _ANY, _ANY, 1, 1.0),
    Sample(_ANY, _ANY, _ANY, 0, 2.0),
)
_define_backward(
    "smooth_l1_loss",
    "int reduction, float beta",
    lambda input, target, beta: ((input - target) / beta).clamp(-1, 1),
    lambda input, target, beta: (input - target) / np.maximum(np.abs(input - target), beta),
    Sample(Like(""), _ANY, _ANY, 1, 1.0),
    Sample(_ANY, _ANY, _ANY, 0, 0.5),
)


def _weighted(terms: Any, weight: Any) -> Any:
    return terms if weight is None else terms * weight


def _check_binary(input: Tensor, target: Tensor, *weights: Tensor | None) -> None:
    check_operand(target, "target", input.shape)
    for weight in weights:
        if weight is not None:
            weight.expand(input.shape)  # it may not make the loss larger


def _binary_terms(input: Tensor, target: Tensor) -> Tensor:
    return (target - 1) * (-input).log1p().clamp_min(-100) - target * input.log().clamp_min(-100)


def _binary_slopes(input: Tensor, target: Tensor, weight: Tensor | None) -> Tensor:
    return _weighted((input - target) / (input * (1 - input)).clamp_min(_SMALLEST_VARIANCE), weight)


def _by_slopes(slopes: Callable[..., Tensor]) -> Callable[..., Tensor]:
    """A derivative of binary_cross_entropy."""

    def gradient(
        grad: Tensor,
        input: Tensor,
        target: Tensor,
        weight: Tensor | None,
        size_average: bool | None,
        reduce: bool | None,
        reduction: str,
    ) -> Tensor:
        terms = _weighted(slopes(wide(input), wide(target)), weight)
        return _spread(grad, terms, reduction_of(reduction, size_average, reduce))

    return gradient


def _binary_reference(input: Any, target: Any, weight: Any) -> Any:
    terms = target * np.maximum(np.log(input), -100) + (1 - target) * np.maximum(np.log1p(-input), -100)
    return -terms * (1 if weight is None else weight)


@loss(
    "binary_cross_entropy",
    f"{PAIR}, Tensor? weight=None, {OPTIONS}",
    _binary_reference,
    Sample(_SHARE, _SHARE),
    unreduced(_SHARE, _SHARE, _WEIGHT),
    derivatives={
        "input": _by_slopes(lambda input, target: _binary_slopes(input, target, None)),
        "target": _by_slopes(lambda input, target: (-input).log1p() - input.log()),
        "weight": lambda grad, input, target, size_average, reduce, reduction: _spread(
            grad, _binary_terms(wide(input), wide(target)), reduction_of(reduction, size_average, reduce)
        ),
    },
)
def _binary(input: Tensor, target: Tensor, weight: Tensor | None) -> Tensor:
    """-(target * log(input) + (1 - target) * log(1 - input)), where no log is below -100."""
    _check_binary(input, target, weight)
    check_operand(target, "target", input.shape, input.dtype)
    for name, shares in (("input", input), ("target", target)):
        if is_readable(shares) and not ((shares >= 0) & (shares <= 1)).all().item():
            raise OpError("argument", f"every element of `{name}` must be from 0 to 1")
    return ops.empty_like(input).copy_(_weighted(_binary_terms(input, target), weight))


_define_backward(
    "binary_cross_entropy",
    "Tensor? weight=None, int reduction=Mean",
    _binary_slopes,
    lambda input, target, weight: (
        (input - target)
        * (1 if weight is None else weight)
        / np.maximum(input - input**2, _SMALLEST_VARIANCE)
    ),
    Sample(Like(""), _SHARE, _SHARE),
    Sample(_ANY, _SHARE, _SHARE, _WEIGHT, 0),
    layout=MemoryFormat.PRESERVE,
)


def _softplus(x: Tensor) -> Tensor:
    return ops.softplus(x, threshold=40)  # beyond which it is x, at float64 too


def _logits_reference(input: Any, target: Any, weight: Any, pos_weight: Any = None) -> Any:
    of_one = target * np.logaddexp(0, -input) * (1 if pos_weight is None else pos_weight)
    return (of_one + (1 - target) * np.logaddexp(0, input)) * (1 if weight is None else weight)


@loss(
    "binary_cross_entropy_with_logits",
    f"{PAIR}, Tensor? weight=None, {OPTIONS}, Tensor? pos_weight=None",
    _logits_reference,
    Sample(_ANY, _SHARE),
    unreduced(_ANY, _SHARE, _WEIGHT, pos_weight=_WEIGHT),
)
def _logits(input: Tensor, target: Tensor, weight: Tensor | None, pos_weight: Tensor | None = None) -> Tensor:
    """binary_cross_entropy of sigmoid(input), without overflow. pos_weight scales the target's term."""
    _check_binary(input, target, weight, pos_weight)
    return _weighted(
        (1 - target) * _softplus(input) + _weighted(target * _softplus(-input), pos_weight), weight
    )


@loss(
    "multilabel_soft_margin_loss",
    f"{PAIR}, Tensor? weight=None, {OPTIONS}",
    lambda **arguments: _logits_reference(**arguments).mean(-1),
    Sample(_ANY, _SHARE),
    unreduced(_ANY, _SHARE, _WEIGHT),
)
def _multilabel(input: Tensor, target: Tensor, weight: Tensor | None) -> Tensor:
    """The mean of binary_cross_entropy_with_logits over the classes in the last dim."""
    return _logits(input, target, weight).mean(-1)


@loss(
    "soft_margin_loss",
    f"{PAIR}, {OPTIONS}",
    lambda input, target: np.logaddexp(0, -input * target),
    Sample(_ANY, _ANY),
    unreduced(_ANY, _ANY),
)
def _soft_margin(input: Tensor, target: Tensor) -> Tensor:
    """log(1 + exp(-input * target))."""
    return _softplus(-input * target.expand(input.shape))


_define_backward(
    "soft_margin_loss",
    "int reduction",
    lambda input, target: -target * (-input * target).sigmoid(),
    lambda input, target: -target / (1 + np.exp(input * target)),
    Sample(Like(""), _ANY, _ANY, 1),
)


def _poisson_reference(input: Any, target: Any, log_input: bool, full: bool, eps: float) -> Any:
    terms = np.exp(input) - target * input if log_input else input - target * np.log(input + eps)
    return terms + np.where(
        full & (target > 1), np.log(target) * (target + 0.5) - target + log(2 * pi) / 2, 0
    )


@loss(
    "poisson_nll_loss",
    f"{PAIR}, bool log_input=True, bool full=False, bool? size_average=None, float eps=1e-08,"
    " bool? reduce=None, str reduction='mean'",
    _poisson_reference,
    Sample(_ANY, _POSITIVE),
    unreduced(_POSITIVE, _POSITIVE, False, True),
    dtypes=WITH_COUNTS,
)
def _poisson(input: Tensor, target: Tensor, log_input: bool, full: bool, eps: float) -> Tensor:
    """Minus the log of the likelihood of the counts in target. `full` adds Stirling's term."""
    terms = input.exp() - target * input if log_input else input - target * (input + eps).log()
    if not full:
        return terms
    return terms + (target * target.log() - target + (target * (2 * pi)).log() / 2).masked_fill(
        target <= 1, 0
    )


def _gaussian_reference(input: Any, target: Any, var: Any, full: bool, eps: float) -> Any:
    var = np.maximum(var[..., None] if var.shape == input.shape[:-1] else var, eps)
    return (np.log(var * (2 * pi if full else 1)) + (input - target) ** 2 / var) / 2


@loss(
    "gaussian_nll_loss",
    f"{PAIR}, Tensor var, bool full=False, float eps=1e-06, str reduction='mean'",
    _gaussian_reference,
    Sample(_ANY, _ANY, _POSITIVE),
    unreduced(_ANY, _ANY, _POSITIVE._replace(dims="m"), True),
)
def _gaussian(input: Tensor, target: Tensor, var: Tensor, full: bool, eps: float) -> Tensor:
    """Minus the log of the likelihood of target, for normal distributions around input."""
    var = var.unsqueeze(-1) if input.ndim and var.shape == input.shape[:-1] else var
    if var.ndim != input.ndim or [b for a, b in zip(input.shape, var.shape, strict=True) if a != b] not in (
        [],
        [1],
    ):
        raise OpError(
            "shape", f"`var` may differ from the shape {input.shape} by one dim of size 1, not {var.shape}"
        )
    if is_readable(var) and (var < 0).any().item():
        raise OpError("argument", "no element of `var` may be negative")
    var = var + (var.detach().clamp_min(eps) - var.detach())  # the gradient passes the clamp
    return (var.log() + (input - target).square() / var + full * log(2 * pi)) / 2


def _divergence_reference(input: Any, target: Any, log_target: bool, **options: Any) -> Any:
    terms = (
        np.exp(target) * (target - input)
        if log_target
        else scipy_special().xlogy(target, target) - target * input
    )
    if _is_by_batch(**options):
        return terms.sum() / (len(input) if input.ndim else 1)
    return reference_reduced(np.asarray(terms), reduction_of(**options))


def _is_by_batch(reduction: str, size_average: bool | None, reduce: bool | None) -> bool:
    return reduction == "batchmean" and size_average is None and reduce is None


@layer(
    f"kl_div({PAIR}, {OPTIONS}, bool log_target=False) -> Tensor",
    reference=_divergence_reference,
    samples=(Sample(_ANY, _SHARE, reduction="batchmean"), unreduced(_ANY, _ANY, log_target=True)),
    composite=True,
    functional_name="kl_div",
    roles={"reduction": Role.LOSS_REDUCTION},
    rounds_midway=True,
)
def kl_div(input: Tensor, target: Tensor, log_target: bool, **options: Any) -> Tensor:
    """target * (log(target) - input). reduction='batchmean' divides its sum by the size of dim 0."""
    check_operand(target, "target", target.shape, *dtypes.FLOATS)
    x, y = wide(input), wide(target)
    terms = y.exp() * (y - x) if log_target else y.xlogy(y) - y * x
    total = (
        terms.sum() / (len(x) if x.ndim else 1)
        if _is_by_batch(**options)
        else reduced(terms, reduction_of(**options))
    )
    return narrowed(total, input, target)
