"""Zeroing elements, or whole channels, at random."""

from functools import partial
from math import sqrt
from typing import Any

from opscope.engine.core import dtypes
from opscope.engine.core.errors import OpError
from opscope.engine.core.tensor import Tensor
from opscope.engine.dispatch.op import Like, Sample
from opscope.engine.dispatch.traits import Trait
from opscope.engine.ops.elementwise import ops
from opscope.engine.ops.networks.layers import RANKS, define_layer, images, layer, wide

_RANDOM: dict[str, Any] = {"traits": Trait.RANDOM, "composite": True, "tolerance_ulp": 0}
_SELU_FLOOR = -1.7580993408473766  # what selu gives far to the left


def _check(p: float) -> None:
    if not 0 <= p <= 1:
        raise OpError("argument", f"dropout needs a probability from 0 to 1, not {p}")


def _drop(
    input: Tensor,
    p: float,
    *,
    drawn_dims: int | None,
    keeps_moments: bool,
    training: bool = False,
    train: bool = False,
    inplace: bool = False,
) -> Tensor:
    """One draw serves all but the first `drawn_dims` dims, or with None a single element."""
    _check(p)
    if not (p and (training or train) and input.numel()):
        return input
    multiply = input.mul_ if inplace else input.mul
    if p == 1:
        return multiply(0)
    if drawn_dims is None:
        kept = ops.empty_like(input)
    elif input.ndim < drawn_dims:
        raise OpError("shape", f"dropping channels needs a batch of them, not the shape {input.shape}")
    else:
        kept = input.new_empty(input.shape[:drawn_dims] + (1,) * (input.ndim - drawn_dims))
    kept.bernoulli_(1 - p)
    if not keeps_moments:
        return multiply(kept.div_(1 - p))
    scale = 1 / sqrt((_SELU_FLOOR**2 * p + 1) * (1 - p))
    return multiply(kept * scale).add_((kept + (p - 1)) * (-_SELU_FLOOR * scale))


def _drop_channels(rank: int, input: Tensor, **options: Any) -> Tensor:
    """As in PyTorch, dropout2d takes every input for a batch."""
    if rank == 1 and input.ndim not in (2, 3):
        raise OpError("shape", f"`input` needs 2 dims, or 3 with a batch, not {input.shape}")
    return _drop(
        input, drawn_dims=2 if rank == 2 or input.ndim == rank + 2 else 1, keeps_moments=False, **options
    )


def _define(name: str, summary: str, run: Any, sample: Like, *, training: bool = True) -> None:
    define_layer(
        summary,
        [
            f"{name}(Tensor input, float p=0.5, bool training={training}, bool inplace=False) -> Tensor",
            f"{name}.aten(Tensor input, float p, bool train) -> Tensor",
        ],
        run,
        None,
        Sample(sample, 0.3, True),
        functional_name=name,
        aten_names=("feature_dropout",) * (name == "dropout2d"),
        **_RANDOM,
    )


_define(
    "dropout",
    "In training, each element is 0 with probability p, and otherwise scaled by 1 / (1 - p).",
    partial(_drop, drawn_dims=None, keeps_moments=False),
    Like(),
)
_define(
    "alpha_dropout",
    "The dropout that keeps the mean and the variance of selu's results.",
    partial(_drop, drawn_dims=None, keeps_moments=True),
    Like(),
    training=False,
)
_define(
    "feature_alpha_dropout",
    "alpha_dropout of whole channels.",
    partial(_drop, drawn_dims=2, keeps_moments=True),
    images(2),
    training=False,
)
for _rank in RANKS:
    _define(
        f"dropout{_rank}d",
        f"dropout of whole {_rank}-d channels.",
        partial(_drop_channels, _rank),
        images(_rank),
    )


@layer(
    "native_dropout(Tensor input, float p, bool? train) -> (Tensor, Tensor)",
    reference=None,
    samples=(Sample(Like("b n"), 0.3, True), Sample(Like("b n"), 0.3, False)),
    **_RANDOM,
)
def native_dropout(input: Tensor, p: float, train: bool | None) -> tuple[Tensor, Tensor]:
    """dropout, and the mask of the elements that it kept."""
    _check(p)
    kept = ops.empty_like(input, dtype=dtypes.bool_)
    if train is False:
        return input.clone(), kept.fill_(True)
    return ops.native_dropout_backward(input, kept.bernoulli_(1 - p), 1 / (1 - p) if p < 1 else 0.0), kept


@layer(
    "native_dropout_backward(Tensor grad_output, Tensor mask, float scale) -> Tensor",
    reference=lambda grad_output, mask, scale: grad_output * mask * scale,
    samples=(Sample(Like(), Like("m n", dtypes.bool_), 1.25),),
    traits=Trait.ELEMENTWISE,
    tolerance_ulp=1,
    composite=True,
)
def native_dropout_backward(grad_output: Tensor, mask: Tensor, scale: float) -> Tensor:
    """The gradient of native_dropout's input."""
    return (wide(grad_output) * mask * scale).to(grad_output.dtype)
