"""The views of `explain` for a trace: one call with its iterators, and the list of all calls."""

from collections.abc import Sequence
from math import prod

from rich.text import Text

from opscope.engine.core.words import counted
from opscope.engine.iterator.plan import Operand, Role
from opscope.workbench.calls import TensorSpec
from opscope.workbench.language.source import printable
from opscope.workbench.render.bench import duration
from opscope.workbench.render.explain import READABLE_WIDTH, loops_lines
from opscope.workbench.render.lines import (
    block_width,
    clipped,
    hanging,
    heading,
    indented,
    padded,
    paragraphs,
    prose,
    wrapped,
)
from opscope.workbench.render.operands import dim_styles, operand_table
from opscope.workbench.render.stages import stage_list, stop_changes
from opscope.workbench.render.trace import mismatch_lines, source_note
from opscope.workbench.render.trace_findings import call_finding_lines
from opscope.workbench.render.trace_rows import place_words, source_lines
from opscope.workbench.trace.explaining import CallExplanation, stops_of
from opscope.workbench.trace.findings.causes import copy_words
from opscope.workbench.trace.planning import PlannedIterator, meta_of
from opscope.workbench.trace.report import TraceReport
from opscope.workbench.trace.summaries import CallSummary

_OPERANDS_SHOWN, _ITERATORS_SHOWN, _INNER_CALLS_SHOWN = 12, 6, 24


def call_lines(explanation: CallExplanation, width: int, *, full: bool = False) -> list[Text]:
    width = min(width, READABLE_WIDTH)
    findings = call_finding_lines([] if explanation.device else explanation.findings, width)
    return paragraphs(title_lines(explanation, width), findings, detail_lines(explanation, width, full=full))


def detail_lines(explanation: CallExplanation, width: int, *, full: bool = False) -> list[Text]:
    return paragraphs(
        argument_lines(explanation.call, width),
        [] if explanation.device else _copy_lines(explanation.call, width),
        _inner_call_lines(explanation.call, width),
        _iterators_lines(explanation, width, full),
        note_lines(explanation, width),
    )


def title_lines(explanation: CallExplanation, width: int) -> list[Text]:
    call, traced = explanation.call, explanation.call.traced
    right = Text(f"call {call.number:,} of {len(explanation.report.calls):,}", "dim")
    name = Text(f" {printable(traced.call.op)} ", "bold reverse")
    left = Text.assemble(name, " ", (place_words(call.file, call.line), "cyan"))
    lines = [Text.assemble(padded(clipped(left, width - right.cell_len - 2), width - right.cell_len), right)]
    lines += indented(source_lines(explanation.report, call.file, call.line, width - 2))
    context = [f"in {call.module}"] * bool(call.module)
    if call.phase != "forward":
        context.append(call.phase + f" ({traced.call.site.node})" * bool(traced.call.site.node))
    context += [f"part of `{' › '.join(traced.outer)}`"] * bool(traced.outer)
    if traced.caller[0] and traced.caller != (call.file, call.line):
        context.append(f"from {place_words(*traced.caller)}")
    timing = f"{duration(call.seconds)} in {counted(call.count, 'call')}"
    timing += f", the fastest {duration(traced.least_seconds)}" * (call.count > 1)
    timing += "; their scalars or offsets vary, and this is the first" * traced.varies
    for words in filter(None, [" · ".join(context), timing]):
        lines += indented(wrapped(prose(printable(words), "dim"), width - 2))
    return lines


def argument_lines(call: CallSummary, width: int, *, is_narrow: bool = False) -> list[Text]:
    """Where it `is_narrow`, a table would fall apart, so each tensor gets two lines."""
    traced = call.traced
    if not traced.is_described:
        return wrapped(Text("Its operands were not kept: it came past the limit on distinct calls."), width)
    given = {spec.storage for spec in call.operands.values()}
    rows: list[tuple[str, Role, TensorSpec]] = [
        (name, _role(name, call), spec) for name, spec in call.operands.items()
    ]
    rows += [
        (name, "read" if spec.storage in given else "write", spec)
        for name, spec in traced.call.named_results.items()
        if not (traced.written and spec.storage in given)
    ]
    shown = rows if len(rows) <= _OPERANDS_SHOWN else [*rows[: _OPERANDS_SHOWN - 1], rows[-1]]
    operands = [
        Operand(printable(name), role, meta_of(spec), spec.offset, spec.storage)
        for name, role, spec in shown
        if len(spec.strides) == len(spec.shape) and spec.kind != "nested"
    ]
    lines = (_operand_list if is_narrow else operand_table)(operands, width - 2)
    remarks = [f"and {counted(len(rows) - len(shown), 'more tensor')}"] * (len(shown) < len(rows))
    remarks += [f"`{name}` is {spec.kind}: {spec.dtype} {spec.shape}" for name, _, spec in shown if spec.kind]
    remarks += [f"`{name}` is on {spec.device}" for name, _, spec in shown if spec.device != "cpu"]
    scalars = ", ".join(f"{name}={value!r}" for name, value in traced.call.scalars.items())
    for remark in filter(None, [*remarks, scalars[:1000]]):
        lines += wrapped(prose(printable(remark), "dim"), width - 2)
    if traced.error:
        lines += hanging(Text("Raised  ", "bold red"), Text(printable(traced.error)), width - 2)
    return indented(lines)


def _operand_list(operands: Sequence[Operand], width: int) -> list[Text]:
    margin, lines = 2 + max((len(x.label) for x in operands), default=0), []
    for label, meta in ((x.label, x.meta) for x in operands if x.meta):
        lines += hanging(padded(Text(label, "bold"), margin), Text(f"{meta.dtype} {meta.shape}"), width)
        lines += hanging(" " * margin, Text(f"strides {meta.strides}", "dim"), width)
    return lines


def _role(name: str, call: CallSummary) -> Role:
    argument = name.partition("[")[0]
    return "read" if argument not in call.traced.written else "write" if argument == "out" else "read-write"


def _copy_lines(call: CallSummary, width: int) -> list[Text]:
    if not call.copies:
        return []
    share = call.copy_seconds / call.seconds if call.seconds else 0
    lines = heading("Hidden copies", f"{duration(call.copy_seconds)}, {share:.0%} of the call's time", width)
    for copy in call.copies[:_OPERANDS_SHOWN]:
        words = copy_words(copy) + f" × {copy.count:,}" * (copy.count > 1)
        lines += hanging(Text("  ↳ ", "yellow"), prose(printable(words)), width)
    return lines


def _inner_call_lines(call: CallSummary, width: int) -> list[Text]:
    paths = call.traced.inner_calls
    lines = [
        clipped(Text(printable("  " * len(path) + path[-1])), width) for path in paths[:_INNER_CALLS_SHOWN]
    ]
    lines += [Text(f"  and {len(paths) - _INNER_CALLS_SHOWN:,} more", "dim")] * (
        len(paths) > _INNER_CALLS_SHOWN
    )
    return lines and heading("Inner calls", "as PyTorch's profiler saw them", width) + lines


def _iterators_lines(explanation: CallExplanation, width: int, full: bool) -> list[Text]:
    """In short, a pass over one element gets one line, and only the largest of many are drawn."""
    iterators = explanation.iterators
    ranked = sorted(iterators, key=lambda x: -x.count * (x.plan.numel if x.plan else 2**63))
    drawn = [x for x in ranked[:_ITERATORS_SHOWN] if x is ranked[0] or not x.plan or x.plan.numel > 1]
    blocks = []
    for position, iterator in enumerate(iterators, 1):
        title = "Iterator" + f" {position} of {len(iterators)}" * (len(iterators) > 1)
        note = iterator.source + f" for {explanation.device}" * (explanation.device is not None)
        note += f", in `{printable(' › '.join(iterator.inside))}`" * bool(iterator.inside)
        note += f", built {iterator.count:,} times" * (iterator.count > 1)
        if full or iterator.difference or any(iterator is x for x in drawn):
            blocks.append(heading(title, note, width) + indented(_iterator_body(iterator, width - 2, full)))
        else:
            size = counted(prod(iterator.plan.shape), "element") if iterator.plan else "refused"
            blocks.append(heading(title, f"{note}: {size}; `--full` shows it", width))
    return paragraphs(*blocks)


def _iterator_body(iterator: PlannedIterator, width: int, full: bool) -> list[Text]:
    warning = mismatch_lines(iterator.difference, width) if iterator.difference else []
    if (seen := iterator.observed) and warning:
        built = "; ".join(f"`{x.label}` {x.role} {x.dtype} {x.stride_bytes}" for x in seen.operands)
        warning += hanging("  ", prose(printable(f"ATen built the shape {seen.shape} with {built}")), width)
    if not iterator.stages:
        return warning
    loops = loops_lines(iterator.plan, width, drawn=not full) if iterator.plan else []
    if full:
        return paragraphs(warning, *(stop_changes(stop, width) for stop in stops_of(iterator)), loops)
    operands = operand_table(iterator.stages[-1].plan.operands, width, styles=dim_styles(iterator.plan))
    return paragraphs(warning, operands, stage_list(iterator.stages, width), loops)


def note_lines(explanation: CallExplanation, width: int) -> list[Text]:
    """What is known of the iterators, and how."""
    report, call, iterators = explanation.report, explanation.call, explanation.iterators
    notes = []
    if not report.is_observed:
        notes += [Text("No plan can be predicted for this op.")] * (not iterators) + [source_note(report)]
    elif not call.traced.is_described:
        pass
    elif not call.attempts:
        notes.append(Text("ATen built no iterator for this call, on the thread that made it."))
    elif explanation.device is not None:
        words = (
            f"Predicted from the configs and operands that were observed. A {explanation.device} kernel may"
        )
        notes.append(Text(f"{words} configure its iterator otherwise, or use none.", "dim"))
    elif any(iterator.difference for iterator in iterators):
        notes += mismatch_lines("See above.", width)
    elif all(iterator.is_compared for iterator in iterators):
        notes.append(Text.assemble(("✓ ", "green"), "The planner's last stage equals what ATen built."))
    else:
        notes.append(Text("ATen refused an iterator, so there is nothing to hold its stages against.", "dim"))
    if dropped := call.traced.iterators_dropped:
        notes.append(Text(f"It built {counted(dropped, 'more iterator')}, which were not kept.", "yellow"))
    return [line for note in notes for line in wrapped(note, width)]


def calls_lines(report: TraceReport, width: int) -> list[Text]:
    """Every call, with the number that `--call` takes."""
    if not (calls := report.calls):
        return [Text("The trace holds no call.")]
    columns: dict[str, Sequence[Text]] = {
        "call": [Text(str(call.number), "dim") for call in calls],
        "time": [Text(duration(call.seconds)) for call in calls],
        "count": [Text(f"{call.count:,}") for call in calls],
        "op": [clipped(_op_cell(call), 32) for call in calls],
        "result": [clipped(_result_cell(call), 32) for call in calls],
        "place": [_place_cell(call) for call in calls],
    }
    if width < 100:
        del columns["result"]
    widths = [max(block_width(cells), len(name)) for name, cells in columns.items()]
    rows = [[Text(name, "dim") for name in columns], *zip(*columns.values(), strict=True)]
    cells = (
        [padded(cell, widths[k], right=k < 3) for k, cell in enumerate(row[:-1])] + [row[-1]] for row in rows
    )
    return [Text("  ").join(row) for row in cells]


def _op_cell(call: CallSummary) -> Text:
    return Text.assemble(
        (printable(call.op), "bold"), ("" if call.phase == "forward" else f" {call.phase}", "dim")
    )


def _result_cell(call: CallSummary) -> Text:
    if call.traced.error:
        return Text(f"✗ {printable(call.traced.error.partition(':')[0])}", "red")
    return Text(printable(", ".join(f"{spec.dtype} {spec.shape}" for spec in call.traced.call.results[:2])))


def _place_cell(call: CallSummary) -> Text:
    place = place_words(call.file, call.line).rpartition("/")[2]
    return Text.assemble((place, "cyan"), (printable(f"  {call.module or ''}"), "dim"))
