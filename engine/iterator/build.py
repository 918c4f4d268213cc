"""ATen's `build()`: the stages in order."""

from collections.abc import Iterable
from typing import NamedTuple

from opscope.engine.core.dtypes import DType, float32
from opscope.engine.core.errors import OpError
from opscope.engine.iterator.coalescing import coalesce_dimensions
from opscope.engine.iterator.config import Config
from opscope.engine.iterator.dimensions import allocate_or_resize_outputs, compute_strides, reorder_dimensions
from opscope.engine.iterator.fast_path import fast_set_up
from opscope.engine.iterator.operands import compute_mem_overlaps, mark_outputs, populate_operands
from opscope.engine.iterator.plan import Operand, Plan, Stage
from opscope.engine.iterator.shapes import compute_names, compute_shape, mark_resize_outputs
from opscope.engine.iterator.types import compute_types

STAGES = (
    populate_operands,
    mark_outputs,
    compute_mem_overlaps,
    compute_names,
    compute_shape,
    mark_resize_outputs,
    compute_types,
    fast_set_up,
    compute_strides,
    reorder_dimensions,
    allocate_or_resize_outputs,
    coalesce_dimensions,
)


class Planning(NamedTuple):
    """Every stage that was reached. If one refused, it is the last, and `error` says why."""

    stages: tuple[Stage, ...]
    error: OpError | None = None

    @property
    def plan(self) -> Plan:
        return self.stages[-1].plan


def build(config: Config, operands: Iterable[Operand], default_dtype: DType = float32) -> Planning:
    plan = Plan(config, tuple(operands), default_dtype=default_dtype)
    stages: list[Stage] = []
    for function in STAGES:
        name = function.__name__
        if plan.fast_path:
            stages.append(Stage(name, "skipped", "the fast path already set up the loop", (), plan))
            continue
        try:
            after, summary, reasons = function(plan)
        except OpError as error:
            return Planning((*stages, Stage(name, "refused", str(error), (), plan)), error)
        changed = after != plan or not stages
        plan = after
        stages.append(Stage(name, "changed" if changed else "unchanged", summary, reasons, plan))
    return Planning(tuple(stages))
