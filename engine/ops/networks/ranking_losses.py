"""Losses that ask for a margin between like and unlike examples."""

from typing import Any

from opscope.engine.core import dtypes
from opscope.engine.core.errors import OpError
from opscope.engine.core.lazy import np
from opscope.engine.core.tensor import Tensor
from opscope.engine.dispatch.op import Like, Sample
from opscope.engine.ops.elementwise import INEXACT, ops
from opscope.engine.ops.networks.loss_terms import PAIR, WITH_COUNTS, loss
from opscope.engine.ops.networks.norms import reference_norm
from opscope.engine.ops.networks.reductions import OPTIONS

_ANY = Like()


def _check_same_rank(**tensors: Tensor) -> None:
    if len({x.ndim for x in tensors.values()}) > 1:
        raise OpError(
            "shape", f"{', '.join(tensors)} need one rank, not {[x.shape for x in tensors.values()]}"
        )


@loss(
    "margin_ranking_loss",
    f"Tensor input1, Tensor input2, Tensor target, float margin=0.0, {OPTIONS}",
    lambda input1, input2, target, margin: np.maximum(0, margin - target * (input1 - input2)),
    Sample(_ANY, _ANY, _ANY, 1),
    dtypes=WITH_COUNTS,
)
def _ranking(input1: Tensor, input2: Tensor, target: Tensor, margin: float) -> Tensor:
    """max(0, margin - target * (input1 - input2))."""
    _check_same_rank(input1=input1, input2=input2, target=target)
    return ((input2 - input1) * target + margin).clamp_min(0)


@loss(
    "hinge_embedding_loss",
    f"{PAIR}, float margin=1.0, {OPTIONS}",
    lambda input, target, margin: (
        np.where(target == -1, 0, input) + np.where(target == 1, 0, np.maximum(0, margin - input))
    ),
    Sample(_ANY, Like("m n", dtypes.int64, -1, 1)),
)
def _hinge(input: Tensor, target: Tensor, margin: float) -> Tensor:
    """input where target is 1, and max(0, margin - input) where it is -1."""
    return ops.where(target != 1, (margin - input).clamp_min(0), 0) + ops.where(target != -1, input, 0)


def _cosine_reference(input1: Any, input2: Any, target: Any, margin: float) -> Any:
    cosine = np.sum(input1 * input2, -1) / np.sqrt(
        (np.sum(input1**2, -1) + 1e-12) * (np.sum(input2**2, -1) + 1e-12)
    )
    return np.select([target == 1, target == -1], [1 - cosine, np.maximum(0, cosine - margin)])


@loss(
    "cosine_embedding_loss",
    f"Tensor input1, Tensor input2, Tensor target, float margin=0.0, {OPTIONS}",
    _cosine_reference,
    Sample(Like("m 4"), Like("m 4"), Like("m", dtypes.int64, -1, 1)),
    dtypes=WITH_COUNTS,
)
def _cosine(input1: Tensor, input2: Tensor, target: Tensor, margin: float) -> Tensor:
    """For pairs of rows: 1 - their cosine where target is 1, and max(0, cosine - margin) where it is -1."""
    if target.ndim > 1 or input1.ndim != target.ndim + 1 or input2.ndim != input1.ndim:
        raise OpError(
            "shape", f"{input1.shape} and {input2.shape} need a row for each target, of shape {target.shape}"
        )
    squares = [x.square().sum(-1) + 1e-12 for x in (input1, input2)]
    cosine = (input1 * input2).sum(-1) / (squares[0] * squares[1]).sqrt()
    return ops.where(target == 1, 1 - cosine, 0) + ops.where(target == -1, (cosine - margin).clamp_min(0), 0)


def _triplet_reference(
    anchor: Any, positive: Any, negative: Any, margin: float, p: float, eps: float, swap: bool
) -> Any:
    pairs = (anchor, positive), (anchor, negative), (positive if swap else anchor, negative)
    near, *far = (reference_norm(a - b + eps, p, -1)[..., 0] for a, b in pairs)
    return np.maximum(0, margin + near - np.minimum(*far))


@loss(
    "triplet_margin_loss",
    f"Tensor anchor, Tensor positive, Tensor negative, float margin=1.0, float p=2, float eps=1e-06,"
    f" bool swap=False, {OPTIONS}",
    _triplet_reference,
    Sample(Like("m 4"), Like("m 4"), Like("m 4"), swap=True),
    dtypes=(dtypes.int64, *INEXACT),
)
def _triplet(
    anchor: Tensor, positive: Tensor, negative: Tensor, margin: float, p: float, eps: float, swap: bool
) -> Tensor:
    """max(0, margin + the distance from anchor to positive - that to negative)."""
    _check_same_rank(anchor=anchor, positive=positive, negative=negative)
    if margin <= 0:
        raise OpError("argument", f"margin must be positive, not {margin}")
    far = ops.pairwise_distance(anchor, negative, p, eps)
    far = far.minimum(ops.pairwise_distance(positive, negative, p, eps)) if swap else far
    return (ops.pairwise_distance(anchor, positive, p, eps) - far + margin).clamp_min(0)
