"""Two calls' plans, lined up stage by stage."""

from dataclasses import dataclass
from itertools import zip_longest
from typing import Any, NamedTuple

from opscope.engine.iterator.plan import Stage
from opscope.workbench.explain.report import CallReport


class StagePair(NamedTuple):
    name: str
    left: Stage | None  # None: that side never reached the stage
    right: Stage | None

    @property
    def differs(self) -> bool:
        return _decided(self.left) != _decided(self.right)


@dataclass(frozen=True)
class Comparison:
    left: CallReport
    right: CallReport

    @property
    def pairs(self) -> list[StagePair]:
        left, right = (side.shown.stages if side.shown else () for side in (self.left, self.right))
        return [StagePair((a or b).name, a, b) for a, b in zip_longest(left, right)]

    @property
    def first_difference(self) -> int | None:
        """The index in `pairs` of the first stage after which the planner's state differs."""
        return next((k for k, pair in enumerate(self.pairs) if pair.differs), None)

    def to_json(self) -> dict[str, Any]:
        first = self.first_difference
        return {"first_difference": None if first is None else self.pairs[first].name}


def _decided(stage: Stage | None) -> object:
    """What the planner has worked out so far. What it was given, labels and input layouts, is left out."""
    if stage is None:
        return None
    plan = stage.plan
    operands = [
        (op.role, op.will_resize, op.target_dtype, op.temporary and op.temporary.dtype, op.stride_bytes)
        for op in plan.operands
    ]
    state = (plan.names, plan.shape, plan.dims, plan.common_dtype, plan.fast_path)
    return stage.outcome == "refused", state, operands
