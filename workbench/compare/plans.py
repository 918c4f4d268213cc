"""The engine's plan of a call beside that of PyTorch's real TensorIterator."""

from importlib import import_module
from typing import Any

from opscope.engine.core.device import CPU
from opscope.engine.dispatch.trace import Step
from opscope.engine.iterator.plan import Operand, Plan
from opscope.workbench.compare.conversions import import_torch


def real_iterator() -> Any:
    """None before PyTorch 2.13, which is the first to expose it."""
    import_torch()
    try:
        return import_module("torch._tensor_iterator").TensorIterator
    except ImportError:
        return None


def can_compare(step: Step) -> bool:
    """From Python, the real iterator takes no mask, fixed shape or temporary of the caller's."""
    if step.plan is None or step.plan.device is not CPU or step.plan.config.static_shape is not None:
        return False
    return not any(operand.is_mask or operand.temporary for operand in step.stages[0].plan.operands)


def plan_differences(step: Step) -> list[str]:
    """Build the real iterator from the same flags and operands, and say where it differs."""
    torch, given, plan = import_torch(), step.stages[0].plan, step.plan
    assert plan
    tensors = _stand_ins(given, plan)
    flags = {name: value for name, value in given.config._asdict().items() if value is not None}
    if given.config.static_dtype:
        flags["static_dtype"] = getattr(torch, given.config.static_dtype.name)
        flags["check_all_same_dtype"] = False
    flags.pop("static_device", None)
    count = len(given.outputs)
    try:
        real = real_iterator()(outputs=tensors[:count], const_inputs=tensors[count:], **flags)
    except RuntimeError as error:
        return [f"the real iterator refuses these operands: {str(error).splitlines()[0]}"]
    facts: list[tuple[str, object, object]] = [("the plan's shape", plan.shape, tuple(real.shape))]
    for index, operand in enumerate(plan.operands):
        dtype = str(real.dtype(index)).removeprefix("torch.")
        facts.append((f"the planned dtype of {operand}", str(operand.dtype), dtype))
        facts.append((f"the byte strides of {operand}", operand.stride_bytes, tuple(real.strides(index))))
    return [
        f"{what}: {ours} here, {theirs} in the real iterator"
        for what, ours, theirs in facts
        if ours != theirs
    ]


def _stand_ins(given: Plan, plan: Plan) -> list[Any]:
    """Tensors over untouched memory, of which one that is given twice stays one."""
    torch = import_torch()
    made: dict[int, Any] = {}

    def stand_in(operand: Operand, planned: Operand) -> Any:
        if (meta := operand.meta) is None:
            return None
        # Python cannot wrap a number as ATen does, so it arrives already in the dtype that it promotes to.
        dtype = planned.dtype if operand.is_number and planned.dtype else meta.dtype
        tensor = torch.empty_strided(meta.shape, meta.strides, dtype=getattr(torch, dtype.name))
        return tensor if operand.tensor_id is None else made.setdefault(operand.tensor_id, tensor)

    return list(map(stand_in, given.operands, plan.operands))
