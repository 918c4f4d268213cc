"""Between real tensors and the planner: operands in, loop nests out."""

from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from opscope.engine.backends import jobs, settings
from opscope.engine.core.device import CPU
from opscope.engine.core.dtypes import NUMBER_DTYPES, Number, int64
from opscope.engine.core.meta import tensor_meta
from opscope.engine.core.tensor import Tensor
from opscope.engine.dispatch.trace import Step, current_trace, label_of, record
from opscope.engine.iterator.build import Planning, build
from opscope.engine.iterator.coalescing import Loop, coalesce
from opscope.engine.iterator.config import Config
from opscope.engine.iterator.dimensions import broadcast_stride_bytes
from opscope.engine.iterator.plan import Operand, Plan, Role

Input = Tensor | Number

_CACHED_CALLS = 8192
_prepared: dict[tuple[object, ...], Any] = {}
settings.on_change.append(_prepared.clear)

T = TypeVar("T")


def remembered(key: tuple[object, ...], prepare: Callable[..., T], *arguments: Any) -> T:
    """`prepare(*arguments)`, shared by the calls with this key. A trace wants each call's own labels."""
    if current_trace():
        return prepare(*arguments)
    if (prepared := _prepared.get(key)) is None:
        if len(_prepared) >= _CACHED_CALLS:
            _prepared.clear()
        prepared = _prepared[key] = prepare(*arguments)
    return prepared


def operand_of(value: Input | None, role: Role, label: str) -> Operand:
    """Describe a tensor, a Python number, or (None) an output to allocate. `label` is the fallback name."""
    if value is None:
        return Operand(label, role, None)
    if not isinstance(value, Tensor):
        meta = tensor_meta((), (), NUMBER_DTYPES[type(value)], CPU)
        return Operand(repr(value) if current_trace() else label, role, meta, is_number=True)
    storage_id = trace.storage_id(value.storage) if (trace := current_trace()) else id(value.storage)
    return Operand(label_of(value, label), role, value.meta, value.offset, storage_id, id(value))


def plan_or_raise(title: str, config: Config, operands: Sequence[Operand]) -> Planning:
    """Run the planner. A refusal is recorded with the stages that led to it, then raised."""
    planning = build(config, operands)
    if planning.error:
        record(Step(title, stages=planning.stages, is_main=True))
        raise planning.error
    return planning


def real_stride_bytes(plan: Plan, operand: Operand) -> tuple[int, ...]:
    """The strides of the caller's tensor, not of ATen's temporary, for each original dim."""
    assert operand.meta and plan.broadcast_shape is not None
    return broadcast_stride_bytes(operand.meta, plan.broadcast_shape)


def real_loops(plan: Plan, stride_bytes: Sequence[Sequence[int]]) -> list[Loop]:
    """The plan's loops, for operands with these strides along the original dims.

    The engine casts inside its kernels, so it walks the real tensors where ATen walks temporaries.
    Without temporaries, these are the plan's own loops.
    """
    shape = plan.broadcast_shape
    assert shape is not None
    order = [dim for dims in plan.dims for dim in dims]
    loops = coalesce([Loop(shape[dim], tuple(row[dim] for row in stride_bytes), (dim,)) for dim in order])
    return loops or [Loop(1, (0,) * len(stride_bytes))]


def loop_nest(
    plan: Plan, inputs: Sequence[Operand] | None = None, index_strides: Sequence[int] | None = None
) -> jobs.LoopNest:
    """The nest for a plan's outputs and `inputs` (all, by default), then an index operand if asked for."""
    operands = [*plan.outputs, *(plan.inputs if inputs is None else inputs)]
    table: list[Sequence[int]] = [real_stride_bytes(plan, operand) for operand in operands]
    loops = real_loops(plan, table if index_strides is None else [*table, index_strides])
    rows = list(zip(*(loop.stride_bytes for loop in loops), strict=True))
    walked = [jobs.ArrayRef(op.meta.dtype, row) for op, row in zip(operands, rows, strict=False) if op.meta]
    if index_strides is not None:
        walked.append(jobs.ArrayRef(int64, rows[-1], is_index=True))
    count = len(plan.outputs)
    return jobs.LoopNest(tuple(loop.size for loop in loops), tuple(walked[:count]), tuple(walked[count:]))
