"""What a plan says about PyTorch's speed, without timing, and where the engine's own schedule differs."""

from collections.abc import Iterator

from opscope.engine.backends import backend_of
from opscope.engine.core.device import CPU
from opscope.engine.core.words import counted
from opscope.engine.dispatch.trace import OpCall, Step
from opscope.engine.dispatch.traits import Trait
from opscope.engine.iterator.coalescing import loops_of, objector
from opscope.engine.iterator.plan import Operand, Plan
from opscope.workbench.explain import escapes
from opscope.workbench.explain.findings.finding import Finding
from opscope.workbench.explain.findings.gpu import gpu_findings
from opscope.workbench.explain.remedies import Remedy, best_layout, cast_beforehand

CACHE_LINE_BYTES = 64
VECTOR_LOOP_BYTES = 64  # ATen's vectorised loop takes two AVX2 vectors at a time
LONG_RUN = 256  # elements: beside a dense inner loop of this length, starting it costs little
GRAIN_SIZE = 32768  # elements: most of ATen's kernels run anything smaller on one thread
BLOCKED_COPY = 60 * 60  # elements: from here, ATen has a routine of its own to copy a transposed matrix
WORTH_TUNING = 256  # elements: below this, the cost of the call hides that of any layout


def findings_of(call: OpCall) -> list[Finding]:
    """The findings of a traced call, most costly first."""
    step = call.main_step
    if step and step.device and step.device is not CPU:
        return gpu_findings(call)
    if call.error or not step or not (plan := step.plan) or not plan.numel:
        return []
    converts = call.op.has(Trait.CONVERTS, Trait.VIEWS)  # a reshape that had to copy
    if (converts or call.op.has(Trait.ASSIGNS)) and _is_blocked_copy(plan):
        return [_blocked_copy(step, plan)]
    rules = (_strided_access, _short_inner_loop, _cast_temporaries, _missed_fast_path)
    found = [finding for rule in rules for finding in rule(step, plan)] if plan.numel >= WORTH_TUNING else []
    if converts:  # a remedy would be this very copy, made one line earlier
        found = [finding._replace(remedy=None) for finding in found if finding.code != "missed-fast-path"]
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


def _vector_loop_length(plan: Plan) -> int:
    return VECTOR_LOOP_BYTES // max(op.dtype.itemsize for op in plan.inputs or plan.outputs if op.dtype)


def _is_short(plan: Plan) -> bool:
    return len(plan.shape) > 1 and plan.shape[inner_dim(plan)] < _vector_loop_length(plan)


def _is_blocked_copy(plan: Plan) -> bool:
    """ATen's `copy_transpose_valid`."""
    if plan.device is not CPU or plan.numel < BLOCKED_COPY or len(plan.operands) != 2:
        return False
    target, source = (operand.meta for operand in plan.operands)
    if not (target and source and target.is_contiguous and target.dtype is source.dtype):
        return False
    return len(plan.shape) == 2 and source.shape == target.shape and source.strides == (1, source.shape[0])


def _blocked_copy(step: Step, plan: Plan) -> Finding:
    source = plan.inputs[0]
    evidence = (
        f"{source} is a transposed matrix, so ATen leaves this plan and copies it in blocks, on one thread"
    )
    return Finding("strided-access", evidence, source.label, None, escapes.from_strides(step))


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
        remedy = best_layout(step.stages[0].plan, plan, is_cured)
        yield Finding("strided-access", evidence, operand.label, remedy, escapes.from_strides(step))


def _short_inner_loop(step: Step, plan: Plan) -> Iterator[Finding]:
    if not _is_short(plan) or plan.device is not CPU:
        return
    size = plan.shape[inner_dim(plan)]
    evidence = (
        f"{plan.numel // size:,} runs of {size} elements, where two vectors hold {_vector_loop_length(plan)}"
    )
    position = objector(*loops_of(plan)[:2])
    culprit = plan.inputs[0] if plan.config.is_reduction or position is None else plan.operands[position]
    if not plan.config.is_reduction:
        evidence += f": {culprit} keeps the dims apart"
    remedy = best_layout(
        step.stages[0].plan, plan, lambda after: not (_is_short(after) or strided_operands(after))
    )
    written = plan.outputs[0].stride_bytes
    escape = escapes.from_short_loop(step, is_reduced=bool(written and written[inner_dim(plan)] == 0))
    yield Finding("short-inner-loop", evidence, culprit.label, remedy, escape)


def _cast_temporaries(step: Step, plan: Plan) -> Iterator[Finding]:
    for operand in {op.label: op for op in plan.operands}.values():
        if operand.meta and (temporary := operand.temporary) and temporary.numel >= WORTH_TUNING:
            verb = "writes" if operand.is_output else "reads"
            evidence = (
                f"{operand} is {operand.meta.dtype}, so ATen {verb} it through a {temporary.dtype} copy of "
                f"{temporary.extent_bytes:,} bytes on every call"
            )
            remedy = cast_beforehand(operand.label, temporary)
            escape = escapes.from_cast(step, operand.meta.dtype)
            yield Finding("cast-temporary", evidence, operand.label, remedy, escape)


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
    if plan.device is CPU and plan.shape[0] >= LONG_RUN and not strided_operands(plan):
        evidence += f", which costs little with dense runs of {plan.shape[0]:,}"
        yield Finding("missed-fast-path", evidence, culprit.label, None, severity="minor")
        return
    remedy = best_layout(step.stages[0].plan, plan, lambda after: len(after.shape) == 1)
    yield Finding("missed-fast-path", evidence, culprit.label, remedy)


def _too_small_to_thread(step: Step, plan: Plan) -> Iterator[Finding]:
    if step.device is not CPU or not step.job or plan.numel >= GRAIN_SIZE:
        return
    if backend_of(CPU).schedule(step.job, CPU).workers == 1:
        evidence = f"{counted(plan.numel, 'element')}; most ATen kernels start threads at {GRAIN_SIZE:,}"
        advice = f"batch {-(-GRAIN_SIZE // plan.numel):,} or more such calls into one"
        yield Finding("too-small-to-thread", evidence, None, Remedy("batch", advice), severity="minor")
