"""The report of `opscope trace`: where the time goes, by line and by module."""

import re
import shlex
from collections.abc import Sequence

from rich.text import Text

from opscope.engine.core.words import counted
from opscope.workbench.language.source import printable
from opscope.workbench.render.against_engine import engine_lines
from opscope.workbench.render.bench import duration
from opscope.workbench.render.explain import READABLE_WIDTH
from opscope.workbench.render.lines import (
    clipped,
    failure,
    hanging,
    heading,
    indented,
    padded,
    paragraphs,
    prose,
    wrapped,
)
from opscope.workbench.render.numerics import numerics_lines
from opscope.workbench.render.trace_findings import loss_lines
from opscope.workbench.render.trace_rows import LEAST_SHARE, ROW_MARGIN, place_words, source_lines, timed_row
from opscope.workbench.trace.report import TraceReport
from opscope.workbench.trace.summaries import CallSummary, Group

_LINES_SHOWN, _SETUP_LINES_SHOWN, _OPS_SHOWN, _MODULES_SHOWN, _MISMATCHES_SHOWN = 6, 3, 3, 6, 3


def trace_lines(report: TraceReport, width: int) -> list[Text]:
    width = min(width, READABLE_WIDTH)
    step, setup = report.step, report.setup
    titles = ("Step", "what repeats, or runs in a model"), ("Set-up", "what runs once, or builds a model")
    if report.numerics and report.calls:
        sections = [numerics_lines(report, width)]
    elif report.is_led_by_step:
        sections = [
            loss_lines(report, width),
            _by_line(*titles[0], step, report, width),
            _by_module(step, width),
            _by_line(*titles[1], setup, report, width, briefly=True),
        ]
    else:
        sections = [
            loss_lines(report, width),
            _by_line("Once", titles[1][1], setup, report, width),
            _by_line("Step", "what repeats", step, report, width),
        ]
    return paragraphs(
        _title(report, width),
        *sections,
        _mismatches(report, width),
        engine_lines(report, width, place_words),
        _notes(report, width),
    )


def _title(report: TraceReport, width: int) -> list[Text]:
    trace = report.trace
    facts = [f"{counted(report.step.count + report.setup.count, 'call')}, {len(report.calls):,} distinct"]
    facts += [f"PyTorch {printable(trace.conditions.torch)}"] * bool(trace.conditions.torch and width >= 100)
    right = Text(" · ".join(facts), "dim")
    name = printable(" ".join(shlex.join(trace.command).split())) or "a region"
    left = clipped(
        Text.assemble((" trace ", "bold reverse"), " ", (name, "bold")), width - right.cell_len - 2
    )
    title = Text.assemble(padded(left, width - right.cell_len), right)
    return [title, *stand_in_lines(trace.conditions.stand_ins, width)]


def stand_in_lines(devices: Sequence[str], width: int) -> list[Text]:
    asked = " and ".join(f"`{printable(device)}`" for device in devices)
    words = (
        f"The script asks for {asked}, which this machine lacks, so it ran on the CPU. All here is the CPU's."
    )
    return wrapped(prose(words, "yellow"), width) if devices else []


def _by_line(
    title: str, meaning: str, group: Group, report: TraceReport, width: int, *, briefly: bool = False
) -> list[Text]:
    if not group.calls:
        return []
    lines = heading(title, f"{duration(group.seconds)} in {counted(group.count, 'call')}; {meaning}", width)
    ranked = group.split(_line_of)
    shown = _worth_showing(ranked, group, _SETUP_LINES_SHOWN if briefly else _LINES_SHOWN)
    for (file, line), calls in ranked[:shown]:
        words = Text(place_words(file, line), "cyan")
        words += Text(f"  {calls.costliest.written_op}" if briefly else _modules_words(calls), "dim")
        lines += timed_row(calls.seconds, group.seconds, words, width)
        lines += indented(source_lines(report, file, line, width - ROW_MARGIN), ROW_MARGIN)
        lines += [] if briefly else _op_lines(calls, width)
    return lines + _rest(ranked[shown:], "line", group.seconds, width)


def _line_of(call: CallSummary) -> tuple[str | None, int | None]:
    return call.file, call.line


def _worth_showing(ranked: Sequence[tuple[object, Group]], whole: Group, most: int) -> int:
    return max(sum(group.seconds >= LEAST_SHARE * whole.seconds for _, group in ranked[:most]), 1)


def _rest(ranked: Sequence[tuple[object, Group]], noun: str, total: float, width: int) -> list[Text]:
    seconds = sum(group.seconds for _, group in ranked)
    return (
        timed_row(seconds, total, Text(counted(len(ranked), f"other {noun}"), "dim"), width) if ranked else []
    )


def _op_lines(calls: Group, width: int) -> list[Text]:
    lines = []
    ranked = calls.split(lambda call: (call.written_op, call.phase))
    shown = _worth_showing(ranked, calls, _OPS_SHOWN)
    for (op, phase), group in ranked[:shown]:
        main_op, main = group.split(lambda call: call.traced.call.op)[0]
        name = printable(op if main_op == op else f"{op} › {main_op}")
        words = Text.assemble(
            (name, "bold"), f" × {main.count:,}", "" if phase == "forward" else f", {phase}"
        )
        if main.costliest.count > 2 and (first := main.costliest.traced.first_seconds) > group.seconds / 2:
            words += Text(f", of which {duration(first)} in the first")
        if error := main.costliest.traced.error:
            words += Text(f", raised {printable(error.partition(':')[0])}", "red")
        lines += timed_row(group.seconds, None, words + Text(f"  call {main.costliest.number}", "dim"), width)
    return lines


def _pattern(call: CallSummary) -> str:
    """A module's path, with `*` for the number of a repeated layer."""
    return re.sub(r"(?<=\.)\d+(?=\.)", "*", call.module or "")


def _modules_words(calls: Group) -> str:
    patterns = [(pattern, group) for pattern, group in calls.split(_pattern) if pattern]
    if not patterns:
        return ""
    return f"  in {_module_name(*patterns[0])}" + f" and {len(patterns) - 1:,} more" * (len(patterns) > 1)


def _module_name(pattern: str, group: Group) -> str:
    paths = {call.module or "" for call in group.calls}
    return printable(paths.pop() if len(paths) == 1 else pattern)


def _by_module(step: Group, width: int) -> list[Text]:
    inside = Group([call for call in step.calls if call.module])
    ranked = inside.split(lambda call: (call.traced.model, _pattern(call)))
    if not ranked:
        return []
    has_several_models = len({model for (model, _), _ in ranked}) > 1
    shown = _worth_showing(ranked, step, _MODULES_SHOWN)
    lines = heading("By module", "its own calls, forward and backward", width)
    for (model, pattern), group in ranked[:shown]:
        words = Text(_module_name(pattern, group))
        if (copies := len({call.module for call in group.calls})) > 1:
            words += Text(f"  {copies:,} modules", "dim")
        if has_several_models and pattern != model:
            words += Text(f"  of {printable(model)}", "dim")
        lines += timed_row(group.seconds, step.seconds, words, width)
    lines += _rest(ranked[shown:], "module", step.seconds, width)
    outside = Group([call for call in step.calls if not call.module])
    for is_optimiser, group in outside.split(lambda call: call.phase == "optimiser"):
        if group.seconds >= LEAST_SHARE * step.seconds:
            words = Text("the optimiser" if is_optimiser else "outside any module", "dim")
            lines += timed_row(group.seconds, step.seconds, words, width)
    return lines


def mismatch_lines(difference: str, width: int) -> list[Text]:
    words = (
        f"THE PLANNER DIFFERS FROM ATEN, so its stages are not to be trusted here. {printable(difference)}"
    )
    return failure(prose(words, "bold red"), width)


def _mismatches(report: TraceReport, width: int) -> list[Text]:
    if not (mismatches := report.mismatches):
        return []
    share = f"{len(mismatches):,} of {counted(len(report.compared), 'iterator')}"
    words = f"THE PLANNER DIFFERS FROM ATEN on {share}."
    lines = failure(Text(f"{words} This is a fault in opscope; please report it.", "bold red"), width)
    for call, iterator in mismatches[:_MISMATCHES_SHOWN]:
        lines += hanging(
            "  ", prose(printable(f"call {call.number}, {call.op}: {iterator.difference}")), width
        )
    return lines


def source_note(report: TraceReport) -> Text:
    """Whether the iterators were observed, and if not, how to get them."""
    if not report.is_observed:
        words = "Iterators are predicted, not observed, and inner calls come from the profiler: "
        return prose(printable(f"{words}{report.trace.conditions.unobserved}."), "yellow")
    if report.mismatches or not report.compared:
        return Text(f"{counted(len(report.compared), 'iterator')} observed in ATen.", "dim")
    return Text(
        f"{counted(len(report.compared), 'iterator')} observed in ATen; the planner equals each.", "dim"
    )


def _notes(report: TraceReport, width: int) -> list[Text]:
    trace, notes = report.trace, []
    if trace.ending.status or trace.ending.stopped_by:
        kept = "; its calls until then are kept" if report.calls else ""
        ending = trace.ending if trace.command else "raised an error"
        notes.append(Text(f"The {'script' if trace.command else 'region'} {ending}{kept}.", "yellow"))
    if not report.calls:
        cause = "no ATen call was seen" if trace.conditions.torch else "the script never imported torch"
        notes.append(
            Text(f"Nothing was traced: {cause}. Other processes, and threads from before, are not watched.")
        )
    else:
        notes.append(source_note(report))
    if bare := sum(call.count for call in trace.calls if not call.is_described):
        notes.append(
            Text(f"Past the limit on distinct calls, {bare:,} were kept without operands.", "yellow")
        )
    if report.calls:
        notes.append(prose(_next_step(report), "dim"))
    return [line for note in notes for line in wrapped(note, width)]


def _next_step(report: TraceReport) -> str:
    number = (report.step if report.is_led_by_step else report.setup).costliest.number
    if report.numerics and (guilty := report.numerics.harmful or report.numerics.inaccurate):
        number = guilty[0][0].number
    file = printable(shlex.quote(report.file)) if report.file else "FILE.trace"
    on_cuda = ", and with `--device cuda` its plan on a GPU" * ("cuda" in report.trace.conditions.stand_ins)
    saving = "" if report.file else "With `-o FILE.trace`, " if report.trace.command else "Given a file, "
    return f"{saving}`opscope explain {file} --call {number}` shows a call's iterators{on_cuda}."
