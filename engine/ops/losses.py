"""Loss functions and their backward ops. ATen's inner ops number the reductions as in REDUCTIONS."""

from typing import Any

from opscope.engine.core import dtypes
from opscope.engine.core.errors import OpError
from opscope.engine.core.lazy import np
from opscope.engine.core.tensor import Tensor
from opscope.engine.dispatch.op import Form, Like, Sample
from opscope.engine.dispatch.pointwise import Pointwise
from opscope.engine.dispatch.traits import Role
from opscope.engine.iterator.config import BINARY
from opscope.engine.ops.declare import declare
from opscope.engine.ops.elementwise import is_readable, ops, result_type, row_major
from opscope.engine.ops.reducing import POSITIVE

REDUCTIONS = ("none", "mean", "sum")
_NONE, _MEAN, _SUM = range(3)
_FIELDS: dict[str, Any] = {"forms": Form.FUNCTION, "dtypes": dtypes.FLOATS, "tolerance_ulp": 8}

_SQUARED_ERROR = Pointwise("mse", lambda x, y: (x - y) * (x - y), ("input", "target"), BINARY, dtypes.FLOATS)
_ERROR_SLOPE = Pointwise(
    "mse_backward",
    lambda x, y, grad, factor: factor * (x - y) * grad,
    ("input", "target", "grad_output"),
    BINARY,
    dtypes.FLOATS,
)


def _check_reduction(reduction: object, known: tuple[object, ...] = (_NONE, _MEAN, _SUM)) -> None:
    if reduction not in known:
        raise OpError("argument", f"reduction must be one of {known}, not {reduction!r}")


def _factor(reduction: int, count: int) -> float:
    return 2 / max(count, 1) if reduction == _MEAN else 2.0


def _mse_reference(input: Any, target: Any, reduction: str) -> Any:
    errors = (input - target) ** 2
    return errors if reduction == "none" else getattr(np, reduction)(errors)


def _mse_gradient(grad: Tensor, input: Tensor, target: Tensor, reduction: str) -> Tensor:
    slope = (input - target) * grad
    factor = _factor(REDUCTIONS.index(reduction), slope.numel())
    return ops.mul(slope, factor, out=slope.new_empty(slope.shape))  # row-major, as in PyTorch


@declare(
    "reduction",
    "mse_loss(Tensor input, Tensor target, *, str reduction='mean') -> Tensor",
    reference=_mse_reference,
    samples=tuple(Sample(POSITIVE, Like("m n", None, -3, 0), reduction=name) for name in REDUCTIONS),
    derivatives={
        "input": _mse_gradient,
        "target": lambda grad, input, target, reduction: _mse_gradient(grad, target, input, reduction),
    },
    rounds_midway=True,
    roles={"reduction": Role.LOSS_REDUCTION},
    **_FIELDS,
)
def mse_loss(input: Tensor, target: Tensor, reduction: str) -> Tensor:
    """(input - target) ** 2: its mean, its sum, or with reduction='none' every element."""
    _check_reduction(reduction, REDUCTIONS)
    errors = _SQUARED_ERROR(input, target)
    return errors if reduction == "none" else errors.mean() if reduction == "mean" else errors.sum()


def _slope_gradient(grad: Tensor, grad_output: Tensor, reduction: int) -> Tensor:
    return grad * grad_output * _factor(reduction, grad.numel())


@declare(
    "ternary",
    "mse_loss_backward(Tensor grad_output, Tensor self, Tensor target, int reduction) -> Tensor",
    reference=lambda grad_output, input, target, reduction: (
        2 * (input - target) * grad_output / (input.size if reduction == _MEAN else 1)
    ),
    samples=(Sample(Like(""), Like(), Like(), _MEAN), Sample(Like(), Like(), Like(), _NONE)),
    derivatives={
        "grad_output": lambda grad, input, target, reduction: _slope_gradient(
            grad, input - target, reduction
        ),
        "input": _slope_gradient,
        "target": lambda grad, grad_output, reduction: -_slope_gradient(grad, grad_output, reduction),
    },
    rounds_midway=True,
    **_FIELDS,
)
def mse_loss_backward(grad_output: Tensor, input: Tensor, target: Tensor, reduction: int) -> Tensor:
    """The gradient of mse_loss's input."""
    _check_reduction(reduction)
    if (common := result_type(input, target, grad_output)) is not input.dtype:
        raise OpError("dtype", f"the gradient would be {common}, but `input` is {input.dtype}")
    out = row_major(input.shape, input.dtype, input.device)
    return _ERROR_SLOPE(input, target, grad_output, out=out, factor=_factor(reduction, input.numel()))


def _target_mask_and_weights(
    input: Tensor, target: Tensor, weight: Tensor | None, ignore_index: int
) -> tuple[Tensor, Tensor]:
    """A mask of each row's target class, and each class's weight."""
    if not input.dtype.is_floating_point or target.dtype not in (dtypes.int64, dtypes.uint8):
        raise OpError(
            "dtype", f"nll_loss needs float scores and int64 classes: {input.dtype}, {target.dtype}"
        )
    if input.ndim == 1 and target.numel() == 1:
        target = target.reshape(())
    if input.ndim not in (1, 2) or target.shape != input.shape[:-1]:
        raise OpError("shape", f"nll_loss needs a class for each row of {input.shape}, not {target.shape}")
    classes = input.shape[-1]
    if weight is not None and (weight.shape, weight.dtype) != ((classes,), input.dtype):
        kind: Any = "dtype" if weight.shape == (classes,) else "shape"
        raise OpError(kind, f"`weight` must hold one {input.dtype} number for each of {classes} classes")
    column = target.contiguous().long().unsqueeze(-1)
    counts = column != ignore_index
    if is_readable(target) and (counts & ((column < 0) | (column >= classes))).any().item():
        raise OpError("shape", f"a target is not one of the {classes} classes")
    weights = input.new_ones(()) if weight is None else weight
    return (column == ops.arange(classes, device=input.device)) & counts, weights.to(input.dtype.opmath)


def _reference_weights(input: Any, target: Any, weight: Any, ignore_index: int) -> tuple[Any, Any]:
    """Each row's class, as an index, and its weight."""
    target = target.reshape(input.shape[:-1]).astype(np.int64)
    index = np.where(target == ignore_index, 0, target)
    return index[..., None], np.where(target == ignore_index, 0, 1.0 if weight is None else weight[index])


def _nll_reference(input: Any, target: Any, weight: Any, reduction: int, ignore_index: int) -> Any:
    index, weights = _reference_weights(input, target, weight, ignore_index)
    scores = np.take_along_axis(input, index, -1)[..., 0]
    losses = np.where(target.reshape(scores.shape) == ignore_index, 0, -weights * scores)
    if reduction == _NONE and input.ndim == 2:
        return losses, np.float64(0)
    return losses.sum() / (weights.sum() if reduction == _MEAN else 1), weights.sum()


_SCORES, _CLASSES = Like("m 4", None, -3, -0.5), Like("m", dtypes.int64, 0, 3)
_WEIGHTS = POSITIVE._replace(dims="4")


@declare(
    "reduction",
    "nll_loss_forward(Tensor self, Tensor target, Tensor? weight, int reduction, SymInt ignore_index)"
    " -> (Tensor output, Tensor total_weight)",
    reference=_nll_reference,
    samples=(
        Sample(_SCORES, _CLASSES, _WEIGHTS, _MEAN, -100),
        Sample(_SCORES, _CLASSES, _WEIGHTS, _SUM, 1),
    ),
    composite=True,
    roles={"target": Role.LABEL},
    **_FIELDS,
)
def nll_loss_forward(
    input: Tensor, target: Tensor, weight: Tensor | None, reduction: int, ignore_index: int
) -> tuple[Tensor, Tensor]:
    """Minus each row's weighted score for its target class, reduced; and the sum of those weights."""
    _check_reduction(reduction)
    picked, weights = _target_mask_and_weights(input, target, weight, ignore_index)
    terms = ops.where(picked, input.to(weights.dtype) * -weights, 0)
    if reduction == _NONE and input.ndim == 2:
        return terms.sum(1).to(input.dtype), input.new_zeros(())
    total = ops.where(picked, weights, 0).sum()
    return (terms.sum() / total if reduction == _MEAN else terms.sum()).to(input.dtype), total.to(input.dtype)


def _nll_backward_reference(
    grad_output: Any, input: Any, reduction: int, total_weight: Any, **choice: Any
) -> Any:
    index, weights = _reference_weights(input, **choice)
    slopes = -weights * grad_output / (total_weight if reduction == _MEAN else 1)
    result = np.zeros(input.shape)
    np.put_along_axis(result, index, np.where(weights == 0, 0, slopes).reshape(index.shape), -1)
    return result


@declare(
    "reduction",
    "nll_loss_backward(Tensor grad_output, Tensor self, Tensor target, Tensor? weight, int reduction,"
    " SymInt ignore_index, Tensor total_weight) -> Tensor",
    reference=_nll_backward_reference,
    samples=(
        Sample(Like(""), _SCORES, _CLASSES, None, _MEAN, -100, POSITIVE._replace(dims="")),
        Sample(Like("m"), _SCORES, _CLASSES, _WEIGHTS, _NONE, 1, POSITIVE._replace(dims="")),
    ),
    composite=True,
    roles={"target": Role.LABEL},
    **_FIELDS,
)
def nll_loss_backward(
    grad_output: Tensor,
    input: Tensor,
    target: Tensor,
    weight: Tensor | None,
    reduction: int,
    ignore_index: int,
    total_weight: Tensor,
) -> Tensor:
    """The gradient of nll_loss_forward's input."""
    _check_reduction(reduction)
    picked, weights = _target_mask_and_weights(input, target, weight, ignore_index)
    if grad_output.dtype is not input.dtype or total_weight.dtype is not input.dtype:
        raise OpError("dtype", f"`grad_output` and `total_weight` must be {input.dtype}, as `input` is")
    by_row = reduction == _NONE and input.ndim == 2
    grad = grad_output.to(weights.dtype).reshape((input.shape[0], 1) if by_row else ())
    if reduction == _MEAN:
        grad = grad / total_weight.reshape(())
    return ops.where(picked, grad * -weights, 0).to(input.dtype)
