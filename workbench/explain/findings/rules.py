"""The rules: from the costs of a call's loops to its findings, each with a severity and remedies."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

from opscope.engine.aten.iterators import AtenIterator
from opscope.engine.core.dtypes import DType
from opscope.engine.core.meta import TensorMeta
from opscope.engine.core.words import byte_size, counted
from opscope.engine.dispatch.registry import OPS
from opscope.engine.dispatch.traits import Trait
from opscope.engine.iterator.coalescing import loops_of, objector
from opscope.engine.iterator.ordering import stride_order
from opscope.engine.iterator.plan import Operand, Plan
from opscope.workbench.explain.findings import kernels
from opscope.workbench.explain.findings.finding import Finding
from opscope.workbench.explain.findings.layouts import (
    best_layouts,
    cast_beforehand,
    cast_down,
    copy_beforehand,
    layout_remedy,
    other_format,
    plain_order,
)
from opscope.workbench.explain.findings.loops import STRIDED, Cost, cost_of, kernel_of
from opscope.workbench.explain.findings.memory import allocation_cost, slowdown
from opscope.workbench.explain.findings.own_loops import MANY_TENSORS, SLOW_FORMAT, own_cost
from opscope.workbench.explain.findings.spellings import CAST, HIDDEN_COPY, one_tensor, spellings_of
from opscope.workbench.explain.findings.work import Work, is_hidden, plan_of
from opscope.workbench.explain.remedies import Remedy

WORTH_TUNING = 256  # elements: below this, the cost of the call hides that of any layout

_ONE_CALL, _ONE_ITERATOR = 1000.0, 500.0  # nanoseconds, whatever the size
_WORTH_SAYING = 1.5  # a loop's cost, as a multiple of its best
_MAJOR_LOOP, _MAJOR_COPY = 3.5, 2.0  # the call's cost, as a multiple of its best
_MAJOR_PART = 0.25  # of all that the call loses


class _Loss(NamedTuple):
    nanoseconds: float
    finding: Finding
    remedies: Callable[[], list[Remedy]]


def findings_in(work: Work, *, with_remedies: bool = True) -> list[Finding]:
    """Most costly first. Those of one kind and one operand count as one."""
    own = own_cost(work)
    # A kernel that walks strided rows itself may point one iterator at each in turn.
    costs = [_cost(work, x) if is_hidden(x) or own.code != STRIDED else Cost(0, 0) for x in work.iterators]
    total = _ONE_CALL + own.actual + sum(cost.actual for cost in costs)
    working = own.actual + sum(
        x.best for x, it in zip(costs, work.iterators, strict=True) if not is_hidden(it)
    )
    losses = list(_loop_loss(work, own, None))
    for iterator, cost in zip(work.iterators, costs, strict=True):
        losses += (
            _copy_loss(work, iterator, cost, working)
            if is_hidden(iterator)
            else _loop_loss(work, cost, iterator)
        )
    alike: dict[tuple[str, str | None], list[_Loss]] = {}
    for loss in sorted(losses, key=lambda loss: -loss.nanoseconds):
        alike.setdefault((loss.finding.code, (loss.finding.argument or "").partition("[")[0]), []).append(
            loss
        )
    lost = min(sum(loss.nanoseconds for loss in losses), total - _ONE_CALL)
    times_best, findings = slowdown(total, total - lost, _streamed(work)), []
    for (code, _), group in alike.items():
        part = min(sum(loss.nanoseconds for loss in group), lost)
        bar = _MAJOR_COPY if code in (HIDDEN_COPY, CAST) else _MAJOR_LOOP
        is_major = times_best >= bar and part >= _MAJOR_PART * lost
        remedies = group[0].remedies() if with_remedies else []
        finding = group[0].finding._replace(severity="major" if is_major else "minor", share=part / total)
        findings.append(finding._replace(remedy=next(iter(remedies), None), alternatives=tuple(remedies[1:])))
    return sorted(findings, key=lambda finding: -finding.share)


def _streamed(work: Work) -> list[TensorMeta]:
    if work.name not in OPS or OPS[work.name].has(Trait.PICKS):  # it may read little of a large input
        return []
    return [*(_meta(x) for x in work.tensors.values() if not x.is_output), *work.results]


def _cost(work: Work, iterator: AtenIterator) -> Cost:
    plan = plan_of(iterator)
    cost = cost_of(kernel_of(work, work.name_of(iterator), plan), plan)
    fixed = _ONE_ITERATOR
    if kernels.KERNELS.get(work.name) is kernels.JOIN and _interleaves(plan):
        cost = cost._replace(best=max(cost.best, kernels.COPY.scalar * plan.numel))
    if is_hidden(iterator):
        fixed += allocation_cost(_meta(plan.operands[0]).extent_bytes) + _ONE_CALL
    return cost._replace(
        actual=(cost.actual + fixed) * iterator.count, best=(cost.best + fixed) * iterator.count
    )


def _interleaves(plan: Plan) -> bool:
    """Whether the output has gaps between its elements, whatever the layout of the input."""
    target = plan.outputs[0]
    return min(target.stride_bytes or (0,)) > _meta(target).dtype.itemsize


def _meta(operand: Operand) -> TensorMeta:
    assert operand.meta
    return operand.meta


def _finding(work: Work, code: str, words: str, culprit: Operand | None) -> Finding:
    """`{}` in the words stands for the culprit."""
    argument = work.argument_of(culprit) if culprit else None
    evidence = words.replace("{}", work.words_for(culprit)) if culprit else words
    return Finding(code, evidence, argument and work.label(argument), None, argument=argument)


def _loop_loss(work: Work, cost: Cost, iterator: AtenIterator | None) -> Iterator[_Loss]:
    if not cost.code or cost.actual < _WORTH_SAYING * cost.best:
        return
    finding = _finding(work, cost.code, cost.words, cost.culprit)

    def remedies() -> list[Remedy]:
        if work.is_conversion:
            return []  # one would be this very copy, made a line earlier
        if cost.code == MANY_TENSORS:
            return [one_tensor(work)]
        if cost.code == SLOW_FORMAT:
            return [other_format(work)]
        layouts = []
        if iterator:
            kernel = kernel_of(work, work.name_of(iterator), plan_of(iterator))
            layouts = best_layouts(work, iterator, lambda plan: cost_of(kernel, plan).actual)
        if (
            not layouts
            and cost.code == STRIDED
            and finding.argument
            and _is_read_in_order(work, iterator, cost)
        ):
            meta = work.meta(finding.argument)
            layouts = [layout_remedy(work, finding.argument, meta.shape, plain_order(meta), "has dense rows")]
        return spellings_of(work, cost.code) + layouts

    yield _Loss(cost.actual - cost.best, finding, remedies)


def _is_read_in_order(work: Work, iterator: AtenIterator | None, cost: Cost) -> bool:
    """Whether the culprit is an input that the kernel reads in contiguous order, by its own means."""
    assert cost.culprit
    argument = work.argument_of(cost.culprit)
    if not argument or work.meta(argument).is_contiguous or work.tensors[argument].is_output:
        return False
    is_view = cost.culprit.storage_id == work.tensors[argument].storage_id and cost.culprit.meta != work.meta(
        argument
    )
    return not iterator or (is_view and not plan_of(iterator).config.is_reduction)


def _copy_loss(work: Work, iterator: AtenIterator, cost: Cost, working: float) -> Iterator[_Loss]:
    """All of a hidden copy is lost. `working` is the cost of the op's own loops."""
    target, source = plan_of(iterator).operands
    before, after = _meta(source), _meta(target)
    if after.numel < 2:
        return
    is_inward = any(target.storage_id == given.storage_id for given in work.tensors.values())
    culprit, temporary = (target, before) if is_inward else (source, after)
    size = byte_size(temporary.extent_bytes * iterator.count)
    verb, lost = "writes" if is_inward else "reads", cost.actual
    if before.dtype is after.dtype:
        words = f"ATen {verb} {{}} through a copy of {size}"
        if temporary.strides != (strides := _meta(culprit).strides):
            words += f", since its strides are {strides} and not {temporary.strides} elements"
        if iterator.count > 1:
            words = f"ATen {verb} {{}} through {iterator.count:,} copies of one {temporary.shape} slice each"
        finding = _finding(work, HIDDEN_COPY, words, culprit)
        yield _Loss(
            lost, finding, lambda: spellings_of(work, HIDDEN_COPY) + _as_the_copy(work, finding, temporary)
        )
        return
    words = (
        f"{{}} is {_meta(culprit).dtype}, so ATen {verb} it through a copy in {temporary.dtype}, of {size}"
    )
    finding = _finding(work, CAST, words, culprit)
    wide = None if is_inward else _promoter(work, before, after.dtype)
    spellings = spellings_of(work, CAST)
    if wide or spellings:  # the op's own loops move wider elements too
        lost += working * (1 - max(before.dtype.itemsize, 2) / after.dtype.itemsize)
    if not wide:
        yield _Loss(
            lost, finding, lambda: spellings + cast_beforehand(work, finding.argument, temporary.dtype)
        )
        return
    label = work.label(wide)
    evidence = (
        f"`{work.name_for(wide)}` is {after.dtype}, so ATen copies {work.words_for(source)} "
        f"from {before.dtype} into {size} of {after.dtype}, and works in that"
    )
    finding = finding._replace(evidence=evidence, operand=label, argument=wide, is_promotion=True)
    yield _Loss(lost, finding, lambda: [cast_down(work, wide, before.dtype)])


def _promoter(work: Work, narrow: TensorMeta, wide: DType) -> str | None:
    """The one input whose floats are wider, if it is broadcast or no larger than the converted one."""
    if not (
        narrow.dtype.is_floating_point and wide.is_floating_point and wide.itemsize > narrow.dtype.itemsize
    ):
        return None
    causes = [
        argument
        for argument in work.tensors
        if work.meta(argument).dtype is wide and work.meta(argument).ndim
    ]
    if len(causes) != 1 or work.tensors[causes[0]].is_output:
        return None
    # Between equals, nobody wants half precision without asking for it.
    size = work.meta(causes[0]).numel
    is_small = size < max(meta.numel for meta in (narrow, *work.results))
    return causes[0] if is_small or (size == narrow.numel and not narrow.dtype.is_half) else None


def _as_the_copy(work: Work, finding: Finding, temporary: TensorMeta) -> list[Remedy]:
    """The operand, in the layout that ATen wants."""
    if not finding.argument or work.is_conversion:
        return []
    meta = work.meta(finding.argument)
    is_whole = meta.shape == temporary.shape and not temporary.is_contiguous and meta.ndim > 2
    if meta.strides == temporary.strides or (meta.is_contiguous and not is_whole):
        return []
    order = stride_order(temporary) if is_whole else plain_order(meta)
    return [copy_beforehand(work, finding.argument, order)]


def remarks_on(work: Work, found: list[Finding]) -> Iterator[Finding]:
    """What is worth knowing of a call's largest loop, though it costs little or is no fault of the call."""
    loops = [iterator for iterator in work.iterators if iterator.purpose == "loop"]
    if not loops or not (plan := plan_of(iterator := max(loops, key=lambda x: plan_of(x).numel))).numel:
        return
    kernel = kernel_of(work, work.name_of(iterator), plan)
    if kernel.loop == "elementwise" and plan.numel >= WORTH_TUNING and not work.is_conversion:
        yield from _missed_fast_path(work, plan)
    size = max(plan.numel, *(meta.numel for meta in (*map(work.meta, work.tensors), *work.results)), 1)
    if not found and kernel is not kernels.UNKNOWN and kernel.grain > 1 and size <= kernel.grain:
        evidence = f"{counted(size, 'element')}, and this kernel starts threads only above {kernel.grain:,}"
        advice = f"batch {kernel.grain // size + 1:,} or more such calls into one"
        yield Finding("too-small-to-thread", evidence, None, Remedy("batch", advice), severity="minor")


def _missed_fast_path(work: Work, plan: Plan) -> Iterator[Finding]:
    """Only a near miss counts: the shapes agree, and layout alone keeps the loops apart."""
    if len(plan.shape) < 2 or len({meta.shape for _, meta in plan.laid_out if meta.ndim}) > 1:
        return
    culprit = plan.operands[objector(*loops_of(plan)[:2]) or 0]
    assert culprit.iterated
    words = (
        f"the shapes agree, but the strides {culprit.iterated.strides} of {{}} "
        f"leave {len(plan.shape)} nested loops in place of one"
    )
    yield _finding(work, "missed-fast-path", words, culprit)._replace(severity="minor")
