"""What a plan says about speed, without timing: each finding has evidence, an operand and a remedy."""

from collections.abc import Iterator
from typing import Any, Literal, NamedTuple

from engine.backends import backend_of
from engine.core.device import CPU
from engine.dispatch.trace import OpCall, Step
from engine.iterator.coalescing import loops_of, objector
from engine.iterator.plan import Operand, Plan
from workbench.explain.remedies import Remedy, best_layout, cast_beforehand

Code = Literal[
    "strided-access", "short-inner-loop", "cast-temporary", "missed-fast-path", "too-small-to-thread"
]

CACHE_LINE_BYTES = 64
SHORT_LOOP = 16  # elements: ATen's vectorised loop takes two 32-byte vectors of float32 at a time
GRAIN_SIZE = 32768  # elements: ATen runs anything smaller on one thread
WORTH_TUNING = 256  # elements: below this, the cost of the call hides that of any layout


class Finding(NamedTuple):
    code: Code
    evidence: str  # one sentence; operand labels are in backticks
    operand: str | None  # the label of the operand at fault
    remedy: Remedy | None  # None if no change to one operand cures it

    @property
    def title(self) -> str:
        return self.code.replace("-", " ")

    def to_json(self) -> dict[str, Any]:
        remedy = self.remedy and self.remedy.to_json()
        return {"code": self.code, "evidence": self.evidence, "operand": self.operand, "remedy": remedy}


def findings_of(call: OpCall) -> list[Finding]:
    """The findings of a traced call, most costly first."""
    step = call.main_step
    if call.error or not step or not (plan := step.plan) or not plan.numel:
        return []
    rules = (_strided_access, _short_inner_loop, _cast_temporaries, _missed_fast_path)
    found = [finding for rule in rules for finding in rule(step, plan)] if plan.numel >= WORTH_TUNING else []
    return [*found, *_too_small_to_thread(step, plan)]


def inner_dim(plan: Plan) -> int:
    """The dim that is vectorised. A reduction may use its second, and keep one total for each column."""
    if plan.config.is_reduction and len(plan.shape) > 1:
        strides = plan.inputs[0].stride_bytes or ()
        return int(0 < strides[1] < strides[0])
    return 0


def strided_operands(plan: Plan) -> list[tuple[Operand, int, int]]:
    """The operands that skip memory along the inner loop, with their stride and element size in bytes."""
    walked = plan.inputs if plan.config.is_reduction else plan.operands
    dim = inner_dim(plan)
    steps = {
        op.label: (op, op.stride_bytes[dim], op.dtype.itemsize)
        for op in walked
        if op.stride_bytes and op.dtype
    }
    return [(op, stride, itemsize) for op, stride, itemsize in steps.values() if stride > itemsize]


def _is_short(plan: Plan) -> bool:
    return len(plan.shape) > 1 and plan.shape[inner_dim(plan)] < SHORT_LOOP


def _strided_access(step: Step, plan: Plan) -> Iterator[Finding]:
    for operand, stride, itemsize in strided_operands(plan):

        def is_cured(after: Plan, label: str = operand.label) -> bool:
            still = [op.label for op, _, _ in strided_operands(after)]
            return label not in still and len(still) < len(strided_operands(plan))

        used = max(itemsize, CACHE_LINE_BYTES * itemsize // stride)
        evidence = (
            f"{operand} moves {stride:,} bytes a step in the inner loop, "
            f"so a pass uses {used} of the {CACHE_LINE_BYTES} bytes in a cache line"
        )
        yield Finding(
            "strided-access", evidence, operand.label, best_layout(step.stages[0].plan, plan, is_cured)
        )


def _short_inner_loop(step: Step, plan: Plan) -> Iterator[Finding]:
    if not _is_short(plan) or plan.device is not CPU:
        return
    size = plan.shape[inner_dim(plan)]
    evidence = f"{plan.numel // size:,} runs of {size} elements, where vectors need {SHORT_LOOP}"
    position = objector(*loops_of(plan)[:2])
    culprit = plan.inputs[0] if plan.config.is_reduction or position is None else plan.operands[position]
    if not plan.config.is_reduction:
        evidence += f": {culprit} keeps the dims apart"
    remedy = best_layout(
        step.stages[0].plan, plan, lambda after: not (_is_short(after) or strided_operands(after))
    )
    yield Finding("short-inner-loop", evidence, culprit.label, remedy)


def _cast_temporaries(step: Step, plan: Plan) -> Iterator[Finding]:
    for operand in {op.label: op for op in plan.operands}.values():
        if operand.meta and (temporary := operand.temporary) and temporary.numel >= WORTH_TUNING:
            verb = "writes" if operand.is_output else "reads"
            evidence = (
                f"{operand} is {operand.meta.dtype}, so ATen {verb} it through a {temporary.dtype} copy of "
                f"{temporary.extent_bytes:,} bytes on every call"
            )
            yield Finding(
                "cast-temporary", evidence, operand.label, cast_beforehand(operand.label, temporary)
            )


def _missed_fast_path(step: Step, plan: Plan) -> Iterator[Finding]:
    """Only a near miss counts: the shapes agree, and layout alone keeps the loops apart."""
    shaped = [(op, meta) for op, meta in plan.laid_out if meta.ndim]
    if len(plan.shape) < 2 or plan.config.is_reduction or len({meta.shape for _, meta in shaped}) > 1:
        return
    position = objector(*loops_of(plan)[:2])
    culprit = plan.operands[position or 0]
    assert culprit.iterated
    evidence = (
        f"the shapes agree, but the strides {culprit.iterated.strides} of {culprit} "
        f"leave {len(plan.shape)} loops in place of one"
    )
    remedy = best_layout(step.stages[0].plan, plan, lambda after: len(after.shape) == 1)
    yield Finding("missed-fast-path", evidence, culprit.label, remedy)


def _too_small_to_thread(step: Step, plan: Plan) -> Iterator[Finding]:
    if step.device is not CPU or not step.job or plan.numel >= GRAIN_SIZE:
        return
    if backend_of(CPU).schedule(step.job, CPU).workers == 1:
        evidence = f"{plan.numel:,} element{'s' * (plan.numel != 1)}; ATen starts threads at {GRAIN_SIZE:,}"
        advice = f"batch {-(-GRAIN_SIZE // plan.numel):,} or more such calls into one"
        yield Finding("too-small-to-thread", evidence, None, Remedy("batch", advice))
