"""The first stages: who reads, who writes, and whether they may share memory."""

from opscope.engine.core.errors import OpError
from opscope.engine.core.meta import TensorMeta
from opscope.engine.iterator.plan import Operand, Plan, Result, listed


def populate_operands(plan: Plan) -> Result:
    reasons = [f"{op} is not allocated yet" for op in plan.operands if op.meta is None]
    reasons += [f"{op} is a Python number, wrapped as a 0-dim tensor" for op in plan.operands if op.is_number]
    groups = (("writes", plan.outputs), ("reads", plan.inputs))
    return Result(plan, "; ".join(f"{verb} {listed(ops)}" for verb, ops in groups if ops), tuple(reasons))


def mark_outputs(plan: Plan) -> Result:
    read = {op.tensor_id for op in plan.inputs} - {None}
    also_read = [op for op in plan.outputs if op.tensor_id in read]
    if not also_read:
        return Result(plan, "no output is also an input")
    marked = (op._replace(role="read-write") if op in also_read else op for op in plan.operands)
    return Result(plan.with_operands(marked), f"{listed(also_read)} is also an input, so it is read-write")


def compute_mem_overlaps(plan: Plan) -> Result:
    """ATen's check, which is weak on purpose: it judges dense operands only."""
    if not plan.config.check_mem_overlap:
        return Result(plan, "this op does not check for overlap")
    reasons = []
    for output in plan.outputs:
        if output.meta is None:
            continue
        refuse_repeated_writes(output.meta, str(output))
        for other in plan.inputs:
            if other.storage_id == output.storage_id and other.tensor_id != output.tensor_id:
                reasons.append(_judge_pair(output, other))
    return Result(
        plan, reasons[0] if reasons else "no output shares storage with another tensor", (*reasons[1:],)
    )


def refuse_repeated_writes(meta: TensorMeta, label: str) -> None:
    for dim, (size, stride) in enumerate(zip(meta.shape, meta.strides, strict=True)):
        if size > 1 and stride == 0 and meta.numel:
            raise OpError(
                "overlap",
                f"{label} has stride 0 in dim {dim}, so {size} results would be written to one element; "
                "clone() it first",
            )


def _judge_pair(output: Operand, other: Operand) -> str:
    assert output.meta and other.meta
    pair = f"{output} and {other} share storage"
    if not (output.meta.numel and other.meta.numel):
        return f"{pair}, but one is empty"
    if sparse := [op for op in (output, other) if op.meta and not op.meta.is_dense]:
        return f"{pair}, but ATen gives up the check, as {sparse[0]} is not dense"
    (start, end), (other_start, other_end) = _byte_range(output), _byte_range(other)
    if end <= other_start or other_end <= start:
        return f"{pair}, in separate ranges"
    if (start, end, output.meta.strides) == (other_start, other_end, other.meta.strides):
        return f"{pair} element for element, which is allowed"
    raise OpError(
        "overlap",
        f"{other} is read while {output} is written, and they overlap without matching element for "
        f"element; clone() {other} first",
    )


def _byte_range(operand: Operand) -> tuple[int, int]:
    assert operand.meta
    start = operand.offset * operand.meta.dtype.itemsize
    return start, start + operand.meta.extent_bytes
