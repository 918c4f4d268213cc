"""A model of what a call loses to layouts and casts, in bytes of memory traffic that do no work."""

from typing import NamedTuple

from opscope.engine.dispatch.trace import OpCall
from opscope.engine.dispatch.traits import Trait
from opscope.engine.iterator.plan import Plan
from opscope.workbench.explain.findings import findings_of
from opscope.workbench.explain.findings.finding import Finding
from opscope.workbench.explain.findings.memory import CACHE_LINE_BYTES
from opscope.workbench.explain.findings.rules import WORTH_TUNING
from opscope.workbench.explain.remedies import Remedy
from opscope.workbench.explain.tensors import tensors_of

_RESTART_BYTES = 2 * CACHE_LINE_BYTES  # starting an inner loop takes about as long as moving these


class Loss(NamedTuple):
    bytes_per_call: int = 0
    findings: tuple[Finding, ...] = ()


def loss_of(call: OpCall | None) -> Loss:
    if not call or not call.main_step or not (plan := call.main_step.plan) or plan.numel < WORTH_TUNING:
        return Loss()
    own = {label for name, info in tensors_of(call).items() for label in (name, info.label)}
    if any(operand.label not in own for operand in plan.inputs if not operand.is_number):
        return Loss()  # a loop over the engine's own temporaries says nothing of PyTorch's kernel
    findings = tuple(finding._replace(engine=None) for finding in findings_of(call) if finding.operand)
    codes = {finding.code for finding in findings}
    lost = sum(
        plan.numel * (min(stride, CACHE_LINE_BYTES) - itemsize)
        for stride, itemsize in _inner_strides(plan)
        if stride > itemsize
    )
    if "cast-temporary" in codes:  # each is written once and read once
        temporaries = {operand.label: operand.temporary for operand in plan.operands}
        lost += sum(2 * temporary.extent_bytes for temporary in temporaries.values() if temporary)
    if codes & {"short-inner-loop", "missed-fast-path"}:
        lost += plan.numel // plan.shape[_inner_dim(plan)] * _RESTART_BYTES
    if conversion := _conversion(call, plan):
        # The whole copy is the loss, so advice on how to speed it up would miss the point.
        moved = sum(plan.numel * operand.dtype.itemsize for operand in plan.operands if operand.dtype)
        return Loss(lost + moved, (conversion,))
    return Loss(lost, findings) if findings else Loss()


def _inner_dim(plan: Plan) -> int:
    """The dim that is vectorised. A reduction may use its second, and keep one total for each column."""
    strides = plan.inputs[0].stride_bytes or () if plan.config.is_reduction else ()
    return int(len(strides) > 1 and 0 < strides[1] < strides[0])


def _inner_strides(plan: Plan) -> list[tuple[int, int]]:
    """Each operand's stride along the inner loop and its element size, in bytes."""
    walked = {x.label: x for x in (plan.inputs if plan.config.is_reduction else plan.operands)}.values()
    return [
        (x.stride_bytes[_inner_dim(plan)], x.dtype.itemsize) for x in walked if x.stride_bytes and x.dtype
    ]


def _conversion(call: OpCall, plan: Plan) -> Finding | None:
    """A copy whose only purpose is another dtype or layout. For `explain`, that is just what was asked."""
    if not call.op.has(Trait.CONVERTS):
        return None
    source, result = call.arguments["input"], call.results[0].meta
    label, meta = source.label, source.meta
    if meta.dtype is not result.dtype:
        evidence = f"{plan.numel:,} elements of `{label}` are converted from {meta.dtype} to {result.dtype}"
        remedy = Remedy("cast", f"make it in {result.dtype}, or convert it once and keep the copy")
        return Finding("cast-copy", evidence, label, remedy)
    if len(plan.shape) > 1 and meta.strides != result.strides:
        evidence = f"`{label}` is copied to turn the strides {meta.strides} into {result.strides}"
        remedy = Remedy("layout", "make it in that layout, or use an op that takes it as it is")
        return Finding("layout-copy", evidence, label, remedy)
    return None
