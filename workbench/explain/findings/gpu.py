"""What ATen's launches say about PyTorch's speed on a GPU. None of it has been confirmed on one."""

from collections.abc import Callable, Iterator
from itertools import islice, product

from opscope.engine.aten.cuda import SECTOR_BYTES, VECTOR_BYTES, WARP, GpuLaunch, in_memory, launch_of
from opscope.engine.aten.iterators import AtenIterator
from opscope.engine.aten.predicting import predict
from opscope.engine.aten.steps import BY_BLAS
from opscope.engine.core.words import byte_size
from opscope.engine.dispatch.trace import OpCall, Step
from opscope.engine.iterator.plan import Operand, Plan, listed
from opscope.workbench.explain.findings.finding import Finding, Severity
from opscope.workbench.explain.findings.layouts import (
    KEEP_IT,
    best_layouts,
    cast_beforehand,
    cast_down,
    converted,
    copy_beforehand,
    plain_order,
)
from opscope.workbench.explain.findings.work import Work
from opscope.workbench.explain.remedies import Remedy, method

_WORTH_TUNING = 256  # elements
_OUTLASTS_LAUNCH = 2**16  # elements: a smaller kernel takes about as long as its launch


def gpu_findings(call: OpCall, work: Work) -> list[Finding]:
    """Major ones first."""
    found: dict[tuple[str, str | None], Finding] = {}
    for step in predict(call).steps:
        for finding in _of_step(work, step):
            evidence = f"{finding.evidence} (not confirmed on a GPU)"
            found.setdefault((finding.code, finding.operand), finding._replace(evidence=evidence))
    return sorted(found.values(), key=lambda finding: finding.severity != "major")


def _of_step(work: Work, step: Step) -> Iterator[Finding]:
    if step.detail == BY_BLAS:
        yield from _off_tensor_cores(step.operands)
    if not ((plan := step.plan) and plan.numel >= _WORTH_TUNING and (launch := launch_of(step))):
        return
    if step.purpose in ("copy", "cast"):
        yield _hidden_pass(work, step, plan)
    elif launch.grid:
        wasteful = list(_wasted_sectors(work, step, plan, launch))
        yield from wasteful or _missed_vectors(work, step, plan, launch)
        yield from _dynamic_casts(work, plan, launch)


def _severity(elements: int, *, is_costly: bool = True) -> Severity:
    return "major" if is_costly and elements >= _OUTLASTS_LAUNCH else "minor"


def _layout(work: Work, step: Step, is_cured: Callable[[Plan], bool]) -> Remedy | None:
    return next(iter(best_layouts(work, AtenIterator(step.stages), lambda plan: not is_cured(plan))), None)


def _hidden_pass(work: Work, step: Step, plan: Plan) -> Finding:
    (source,), target = plan.inputs, plan.outputs[0].meta
    assert target
    size, severity = byte_size(target.extent_bytes), _severity(plan.numel)
    argument = work.argument_of(source)
    if step.purpose == "cast":
        evidence = (
            f"ATen first converts {source} to {target.dtype}, in a launch of its own that writes {size}"
        )
        remedy = next(iter(cast_beforehand(work, argument, target.dtype)), None)
        return Finding("cast-temporary", evidence, source.label, remedy, severity=severity)
    evidence = f"ATen copies {source} to another layout, in a launch of its own that writes {size}"
    layout = None
    if argument and target.is_contiguous and not work.meta(argument).is_contiguous:
        layout = copy_beforehand(work, argument, plain_order(work.meta(argument)))
    return Finding("hidden-copy", evidence, source.label, layout, severity=severity)


def _sectors(plan: Plan, operand: Operand, first_dim: int) -> tuple[int, int]:
    """How many sectors one load of a warp fetches, and how many bytes of them it uses."""
    assert operand.stride_bytes and operand.dtype
    dims = [*range(first_dim, len(plan.shape)), *range(first_dim)][::-1]
    threads = islice(product(*(range(min(plan.shape[dim], WARP)) for dim in dims)), WARP)
    steps = [operand.stride_bytes[dim] for dim in dims]
    addresses = {sum(k * step for k, step in zip(index, steps, strict=True)) for index in threads}
    return len({address // SECTOR_BYTES for address in addresses}), len(addresses) * operand.dtype.itemsize


def _wasteful(plan: Plan, launch: GpuLaunch) -> Iterator[tuple[Operand, int, int]]:
    for operand in plan.inputs if plan.config.is_reduction else in_memory(plan):
        if (
            operand.stride_bytes
            and operand.dtype
            and operand.stride_bytes[launch.warp_dim] > operand.dtype.itemsize
        ):
            sectors, used = _sectors(plan, operand, launch.warp_dim)
            if sectors > 1 and 2 * used <= sectors * SECTOR_BYTES:
                yield operand, sectors, used


def _wasted_sectors(work: Work, step: Step, plan: Plan, launch: GpuLaunch) -> Iterator[Finding]:
    def is_cured(after: Plan) -> bool:
        again = launch_of(step._replace(stages=(step.stages[-1]._replace(plan=after),)))
        return again is not None and not any(_wasteful(after, again))

    for operand, sectors, used in _wasteful(plan, launch):
        evidence = (
            f"a warp's load of {operand} touches {sectors} sectors of {SECTOR_BYTES} bytes, "
            f"and uses {used} of those {sectors * SECTOR_BYTES:,} bytes"
        ).replace("load of", "store to" if operand.is_output else "load of", 1)
        remedy = _layout(work, step, is_cured)
        yield Finding("strided-access", evidence, operand.label, remedy, severity=_severity(plan.numel))


def _missed_vectors(work: Work, step: Step, plan: Plan, launch: GpuLaunch) -> Iterator[Finding]:
    for operand in launch.misaligned:
        assert operand.dtype
        loads = f"loads only {launch.vector} elements at a time" if launch.vector > 1 else "loads no vectors"
        past = operand.offset * operand.dtype.itemsize % VECTOR_BYTES
        where = f"{past} bytes past a {VECTOR_BYTES}-byte boundary" if past else "off a vector's boundary"
        words = "is aligned; make it once for several calls, or slice at a multiple of 8 elements"
        argument = None if operand.is_output else work.argument_of(operand)
        remedy = converted("layout", work, argument, (method("clone"),), words) if argument else None
        severity = _severity(plan.numel, is_costly=launch.vector == 1)
        evidence = f"{operand} starts {where}, so ATen's kernel {loads}"
        yield Finding("misaligned-access", evidence, operand.label, remedy, severity=severity)
    metas = [(op, op.meta) for op in in_memory(plan) if op.meta]
    if len(plan.shape) > 1 and not plan.config.is_reduction and len({meta.shape for _, meta in metas}) == 1:
        odd = next((op for op, meta in metas if meta.strides != metas[0][1].strides), metas[0][0])
        evidence = f"the strides of {odd} leave {len(plan.shape)} loops, so ATen's kernel loads no vectors"
        remedy = _layout(work, step, lambda after: len(after.shape) == 1)
        yield Finding("missed-fast-path", evidence, odd.label, remedy, severity="minor")


def _dynamic_casts(work: Work, plan: Plan, launch: GpuLaunch) -> Iterator[Finding]:
    """A conversion that was asked for is none."""
    for operand in launch.casts if plan.config.promote_inputs_to_common_dtype else ():
        assert operand.meta and plan.common_dtype
        evidence = (
            f"{operand} is {operand.meta.dtype} in a {plan.common_dtype} op, so ATen's kernel "
            "loads no vectors, and chooses a conversion for each element"
        )
        argument = work.argument_of(operand)
        remedy = None
        if argument and not work.tensors[argument].is_output:  # or the call would write to the copy
            chain = (method("to", plan.common_dtype),)
            remedy = converted("cast", work, argument, chain, f"needs no conversion{KEEP_IT}")
        is_wide = plan.common_dtype.real.itemsize == 8 and plan.common_dtype.is_inexact
        if is_wide and (wide := next((op for op in plan.inputs if op.dtype is plan.common_dtype), None)):
            assert wide.meta
            if (
                operand.meta.dtype.is_inexact
                and not operand.is_output
                and wide.meta.numel <= operand.meta.numel
                and (argument := work.argument_of(wide))
            ):
                remedy = cast_down(work, argument, operand.meta.dtype)
        severity = _severity(plan.numel, is_costly=is_wide)
        yield Finding("dynamic-cast", evidence, operand.label, remedy, severity=severity)


def _off_tensor_cores(matrices: tuple[Operand, ...]) -> Iterator[Finding]:
    """cuBLAS's fast kernels for half types load 16 bytes at a time, from the start of each row or column."""
    odd, elements = [], 0
    for matrix in matrices:
        meta = matrix.meta
        assert meta
        if not meta.dtype.is_half or meta.ndim < 2 or min(meta.shape[-2:]) < 2:
            return
        elements, multiple = max(elements, meta.numel), VECTOR_BYTES // meta.dtype.itemsize
        name = "the result" if matrix is matrices[-1] else matrix
        if (leading := max(meta.strides[-2:])) % multiple:
            odd.append((matrix, f"{name} has a leading dimension of {leading:,} elements"))
        elif matrix.offset % multiple:
            odd.append((matrix, f"{name} starts at element {matrix.offset:,}"))
    if odd and elements >= _WORTH_TUNING:
        evidence = (
            f"{listed(words for _, words in odd)}, and cuBLAS's fast tensor-core kernels need "
            "multiples of 8; pad that size"
        )
        culprit = None if odd[0][0] is matrices[-1] else odd[0][0].label
        yield Finding("no-tensor-cores", evidence, culprit, None, severity=_severity(elements))
