"""Losses of a score for each class. The classes lie along dim 1, or along the only dim."""

from typing import Any

from opscope.engine.core import dtypes
from opscope.engine.core.errors import OpError
from opscope.engine.core.lazy import np
from opscope.engine.core.tensor import Tensor
from opscope.engine.dispatch.op import Like, Sample
from opscope.engine.dispatch.registry import OPS
from opscope.engine.dispatch.traits import Role
from opscope.engine.ops.elementwise import ops
from opscope.engine.ops.losses import REDUCTIONS
from opscope.engine.ops.networks.layers import check_operand, layer, stored, wide
from opscope.engine.ops.networks.reductions import reduced, reduction_of, reference_reduced

_OPTIONS = (
    "Tensor? weight=None, bool? size_average=None, int ignore_index=-100, bool? reduce=None,"
    " str reduction='mean'"
)
_INNER_OPTIONS = "Tensor? weight, int reduction, SymInt ignore_index"
_FIELDS: dict[str, Any] = {"composite": True, "roles": {"target": Role.LABEL}}
_FUNCTIONAL = _FIELDS | {"roles": {"target": Role.LABEL, "reduction": Role.LOSS_REDUCTION}}
_ROWS, _ROW_CLASSES = Like("m 4", None, -3, -0.5), Like("m", dtypes.int64, 0, 3)
_MAPS, _MAP_CLASSES = Like("b 4 2 n", None, -3, -0.5), Like("b 2 n", dtypes.int64, 0, 3)
_WEIGHTS = Like("4", None, 0.5, 3)


def _as_rows(input: Tensor, target: Tensor, *ranks: int) -> tuple[Tensor, Tensor]:
    """A row of scores, and a class, for each pixel."""
    if (ranks and input.ndim not in ranks) or (
        input.ndim > 2 and target.shape != input.shape[:1] + input.shape[2:]
    ):
        raise OpError(
            "shape", f"scores of shape {input.shape} do not go with classes of shape {target.shape}"
        )
    if input.ndim <= 2:
        return input, target
    row_major = input.flatten().view(input.shape)  # so the gradient is row-major too, as ATen's is
    return row_major.movedim(1, -1).flatten(0, -2), target.flatten()


def _negative_likelihood(
    input: Tensor, target: Tensor, weight: Tensor | None, reduction: int, ignore_index: int, *ranks: int
) -> tuple[Tensor, Tensor]:
    loss, total_weight = ops.nll_loss_forward(
        *_as_rows(input, target, *ranks), weight, reduction, ignore_index
    )
    return loss.view(target.shape) if input.ndim > 2 and loss.ndim else loss, total_weight


def _reference_rows(input: Any) -> Any:
    return np.moveaxis(input, 1, -1).reshape(-1, input.shape[1]) if input.ndim > 2 else input


def _reference(input: Any, target: Any, weight: Any, reduction: int, ignore_index: int) -> Any:
    of_rows: Any = OPS["nll_loss_forward"].reference
    loss, total_weight = of_rows(_reference_rows(input), target, weight, reduction, ignore_index)
    return loss.reshape(target.shape) if loss.ndim else loss, total_weight


@layer(
    f"nll_loss2d_forward(Tensor self, Tensor target, {_INNER_OPTIONS})"
    " -> (Tensor output, Tensor total_weight)",
    reference=_reference,
    samples=(Sample(_MAPS, _MAP_CLASSES, _WEIGHTS, 1, -100), Sample(_MAPS, _MAP_CLASSES, None, 0, 1)),
    **_FIELDS,
)
def nll_loss2d_forward(
    input: Tensor, target: Tensor, weight: Tensor | None, reduction: int, ignore_index: int
) -> tuple[Tensor, Tensor]:
    """nll_loss_forward for each pixel of a batch of images."""
    return _negative_likelihood(input, target, weight, reduction, ignore_index, 4)


def _backward_reference(grad_output: Any, input: Any, **arguments: Any) -> Any:
    of_rows: Any = OPS["nll_loss_backward"].reference
    rows = of_rows(grad_output.ravel(), _reference_rows(input), **arguments)
    return np.moveaxis(rows.reshape(np.moveaxis(input, 1, -1).shape), -1, 1)


@layer(
    f"nll_loss2d_backward(Tensor grad_output, Tensor self, Tensor target, {_INNER_OPTIONS},"
    " Tensor total_weight) -> Tensor",
    reference=_backward_reference,
    samples=(
        Sample(Like(""), _MAPS, _MAP_CLASSES, _WEIGHTS, 1, -100, _WEIGHTS._replace(dims="")),
        Sample(Like("b 2 n"), _MAPS, _MAP_CLASSES, None, 0, 1, _WEIGHTS._replace(dims="")),
    ),
    **_FIELDS,
)
def nll_loss2d_backward(grad_output: Tensor, input: Tensor, target: Tensor, **options: Any) -> Tensor:
    """The gradient of nll_loss2d_forward's input."""
    rows = ops.nll_loss_backward(grad_output.flatten(), *_as_rows(input, target, 4), **options)
    return stored(rows.view(*target.shape, input.shape[1]).movedim(-1, 1), input)


def _nll_reference(input: Any, target: Any, weight: Any, ignore_index: int, **options: Any) -> Any:
    return _reference(input, target, weight, REDUCTIONS.index(reduction_of(**options)), ignore_index)[0]


@layer(
    f"nll_loss(Tensor self, Tensor target, {_OPTIONS}) -> Tensor",
    reference=_nll_reference,
    samples=(
        Sample(_ROWS, _ROW_CLASSES),
        Sample(_MAPS, _MAP_CLASSES, _WEIGHTS, ignore_index=1, reduction="none"),
    ),
    aten_names=("nll_loss_nd",),
    **_FUNCTIONAL,
)
def nll_loss(
    input: Tensor, target: Tensor, weight: Tensor | None, ignore_index: int, **options: Any
) -> Tensor:
    """Minus the weighted score of each target class. A mean is over the weights of the targets that count."""
    return _negative_likelihood(
        input, target, weight, REDUCTIONS.index(reduction_of(**options)), ignore_index
    )[0]


def _cross_entropy_reference(
    input: Any, target: Any, weight: Any, ignore_index: int, label_smoothing: float, **options: Any
) -> Any:
    dim, reduction = min(1, input.ndim - 1), reduction_of(**options)
    scores, classes = np.moveaxis(input, dim, -1), input.shape[dim]
    logs = scores - np.logaddexp.reduce(scores, -1, keepdims=True)
    weights = np.ones(classes) if weight is None else weight
    if target.dtype.kind == "f":
        shares = np.moveaxis(target, dim, -1) * (1 - label_smoothing) + label_smoothing / classes
        return reference_reduced(-np.sum(logs * shares * weights, -1), reduction)
    labels = target.reshape(*scores.shape[:-1], 1)
    chosen = (labels == np.arange(classes)) & (labels != ignore_index)
    shares = chosen * (1 - label_smoothing) + (labels != ignore_index) * label_smoothing / classes
    losses = -np.sum(logs * shares * weights, -1, where=shares > 0)
    return (
        losses.sum() / np.sum(chosen * weights)
        if reduction == "mean"
        else reference_reduced(losses, reduction)
    )


@layer(
    f"cross_entropy(Tensor self, Tensor target, {_OPTIONS}, float label_smoothing=0.0) -> Tensor",
    reference=_cross_entropy_reference,
    samples=(
        Sample(_ROWS, _ROW_CLASSES),
        Sample(_MAPS, _MAP_CLASSES, _WEIGHTS, ignore_index=1, reduction="sum", label_smoothing=0.1),
        Sample(_ROWS, Like("m 4", None, 0, 1), _WEIGHTS, reduction="none", label_smoothing=0.2),
    ),
    aten_names=("cross_entropy_loss",),
    **_FUNCTIONAL,
)
def cross_entropy(
    input: Tensor,
    target: Tensor,
    weight: Tensor | None,
    ignore_index: int,
    label_smoothing: float,
    **options: Any,
) -> Tensor:
    """nll_loss of log_softmax. The target holds classes, or with the input's shape their probabilities."""
    if not input.ndim:
        raise OpError("shape", "cross_entropy needs a dim of classes")
    if label_smoothing > 1:
        raise OpError("argument", f"label_smoothing must be from 0 to 1, not {label_smoothing}")
    dim, reduction, smoothing = min(1, input.ndim - 1), reduction_of(**options), max(label_smoothing, 0)
    logs, classes = wide(input).log_softmax(dim), input.shape[dim]
    has_shares = target.shape == input.shape
    check_operand(weight, "weight", (classes,), *(() if has_shares else (input.dtype,)))
    weight = None if weight is None else wide(weight)

    def weighted_sum(terms: Tensor) -> Tensor:
        return (terms if weight is None else terms * weight.view(classes, *[1] * (input.ndim - 2))).sum(dim)

    if has_shares:
        if not target.dtype.is_floating_point or ignore_index >= 0:
            raise OpError(
                "dtype", "a target of the input's shape holds probabilities: floats, none of them ignored"
            )
        shares = wide(target) * (1 - smoothing) + smoothing / max(classes, 1) if smoothing else target
        return reduced(-weighted_sum(logs * shares), reduction).to(ops.result_type(input, target))
    code = REDUCTIONS.index(reduction)
    loss, total_weight = _negative_likelihood(logs, target, weight, code, ignore_index)
    if smoothing:
        spread = -weighted_sum(logs).masked_fill(
            target.eq(ignore_index).reshape(input.shape[:dim] + input.shape[dim + 1 :]), 0
        )
        spread = spread.sum() / total_weight if reduction == "mean" else reduced(spread, reduction)
        loss = loss * (1 - smoothing) + spread * (smoothing / classes)
    return loss.to(input.dtype)
