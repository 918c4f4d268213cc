"""How a loss is reduced: not at all, or to its mean or its sum."""

from typing import Any

from opscope.engine.core.errors import OpError
from opscope.engine.core.tensor import Tensor
from opscope.engine.ops.losses import REDUCTIONS

OPTIONS = "bool? size_average=None, bool? reduce=None, str reduction='mean'"


def reduction_of(reduction: str | int, size_average: bool | None = None, reduce: bool | None = None) -> str:
    """From its name or ATen's number, unless either of the two older flags is given."""
    if size_average is not None or reduce is not None:
        return "none" if reduce is False else "sum" if size_average is False else "mean"
    known = REDUCTIONS if isinstance(reduction, str) else tuple(range(len(REDUCTIONS)))
    if reduction not in known:
        raise OpError("argument", f"reduction must be one of {known}, not {reduction!r}")
    return REDUCTIONS[known.index(reduction)]


def reduced(losses: Tensor, reduction: str) -> Tensor:
    return losses if reduction == "none" else losses.mean() if reduction == "mean" else losses.sum()


def reference_reduced(losses: Any, reduction: str) -> Any:
    return losses if reduction == "none" else losses.sum() / (losses.size if reduction == "mean" else 1)
