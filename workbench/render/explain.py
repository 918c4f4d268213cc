"""The views of `explain`: one call in short or in full, and the list of a program's calls."""

from collections.abc import Sequence

from rich.text import Text

from opscope.engine.dispatch.sizes import assumes_a_size
from opscope.engine.dispatch.trace import Step
from opscope.engine.iterator.plan import Plan
from opscope.workbench.explain.report import CallReport, Explanation, schedule_of, step_words
from opscope.workbench.explain.strides import StrideNote
from opscope.workbench.explain.tensors import layout_name
from opscope.workbench.render.dims import dims_picture, loop_table
from opscope.workbench.render.findings import finding_lines
from opscope.workbench.render.lines import (
    beside,
    block_width,
    captioned,
    clipped,
    hanging,
    heading,
    indented,
    padded,
    paragraphs,
    prose,
    table,
    wrapped,
)
from opscope.workbench.render.operands import dim_styles, operand_table, tensor_words
from opscope.workbench.render.stages import (
    legend_lines,
    schedule_lines,
    stage_list,
    stop_changes,
)
from opscope.workbench.render.steps import aten_lines, engine_lines, launch_lines

READABLE_WIDTH = 132


def explanation_lines(explanation: Explanation, width: int, *, full: bool = False) -> list[Text]:
    width = min(width, READABLE_WIDTH)
    if (report := explanation.selected) is None:
        return [] if explanation.run.error else wrapped(Text("The program makes no op call."), width)
    body = _full(report, width) if full else _short(report, width)
    answer = _answer_lines(report, explanation.stride_notes, width)
    return paragraphs(title_lines(explanation, width), answer, body, legend_lines(body, width))


def title_lines(explanation: Explanation, width: int) -> list[Text]:
    report = explanation.selected
    assert report
    device = report.device or explanation.device
    place = Text(f"call {report.number} of {len(explanation.calls)} · {device}", "dim")
    name = call_name(report)
    source = Text(f"in {report.source}" if report.call.is_backward else report.source, "bold")
    title = clipped(Text.assemble((f" {name} ", "bold reverse"), " ", source), width - place.cell_len - 2)
    return [Text.assemble(padded(title, width - place.cell_len), place)]


def call_name(report: CallReport) -> str:
    return report.call.spelling + " (in backward)" * report.call.is_backward


def overview_lines(report: CallReport, width: int, *, in_bytes: bool, selected: str | None) -> list[Text]:
    """The short view for a screen that scrolls: warnings come first, and the stages last."""
    body = paragraphs(
        _warning_lines(report, width),
        _operand_lines(report, width, in_bytes=in_bytes, selected=selected),
        _verdict_lines(report, width),
        result_lines(report, width),
        aten_lines(report, width),
        _loops_of(report, width, drawn=True),
        _plan_lines(report, width),
        *_engine_blocks(report, width),
    )
    return paragraphs(body, legend_lines(body, width))


def conclusion_lines(report: CallReport, width: int) -> list[Text]:
    return paragraphs(_loops_of(report, width), result_lines(report, width), outcome_lines(report, width))


def _answer_lines(report: CallReport, notes: Sequence[StrideNote], width: int) -> list[Text]:
    """The result and why it lies as it does, what the program then makes of it, and what is amiss."""
    lines, surprises = result_lines(report, width), []
    for note in notes:
        if note.is_surprise:
            words = prose(f"`{note.tensor}`: {note.reason}.")
            surprises.append(hanging(Text.assemble(("Format", "bold yellow"), "  "), words, width))
            continue
        if note.kind != "result":
            words = Text.assemble(prose(f"`{note.tensor}` is "), tensor_words(note.meta))
            lines += captioned(Text.assemble(("Then", "bold"), "    "), words, width)
        lines += hanging(" " * 8, prose(note.reason, "dim"), width) if note.reason else []
    return paragraphs(lines, *surprises, outcome_lines(report, width))


def _short(report: CallReport, width: int) -> list[Text]:
    return paragraphs(
        _operand_lines(report, width),
        aten_lines(report, width),
        _plan_lines(report, width),
        _loops_of(report, width, drawn=True),
        *_engine_blocks(report, width),
    )


def _loops_of(report: CallReport, width: int, *, drawn: bool = False) -> list[Text]:
    step = report.shown
    loops = loops_lines(step.plan, width, drawn=drawn) if step and step.plan else []
    return paragraphs(loops, launch_lines(step, width))


def _engine_blocks(report: CallReport, width: int) -> list[list[Text]]:
    """Its own steps, and the schedules of its main step and of each kernel that no iterator describes."""
    steps = [step for step in report.call.steps if step is report.main or not step.stages]
    return [engine_lines(report, width), *(schedule_section(step, width) for step in steps)]


def _operand_lines(
    report: CallReport, width: int, *, in_bytes: bool = False, selected: str | None = None
) -> list[Text]:
    styles = dim_styles(report.plan) if report.shows_own_operands else []
    margin = 0 if selected else 2  # the mark of the selected operand goes in the margin
    lines = operand_table(
        report.operands, width - margin, styles=styles, in_bytes=in_bytes, selected=selected
    )
    return indented(lines, margin)


def _plan_lines(report: CallReport, width: int) -> list[Text]:
    if not ((step := report.shown) and step.stages):
        return []
    own = [] if report.shows_own_operands else operand_table(step.stages[-1].plan.operands, width - 2)
    return [*_plan_heading(step, "", width), *indented(paragraphs(own, stage_list(step.stages, width - 2)))]


def _plan_heading(step: Step, remark: str, width: int) -> list[Text]:
    what = f"the {step_words(step)[0]}" if step.purpose in ("copy", "cast") else f"`{step.title}`"
    if step.source == "engine":
        return heading("Plan", f"the engine's own iterator for {what}{remark}", width)
    return heading("Plan", f"how ATen's TensorIterator sets up {what}, predicted{remark}", width)


def _full(report: CallReport, width: int) -> list[Text]:
    blocks = [] if report.shows_own_operands else [indented(operand_table(report.operands, width - 2))]
    blocks.append(aten_lines(report, width) if report.prediction.unknown else [])
    run: list[Text] = []
    for stop in report.stops:
        step = stop.step
        if step and step.stages and stop.name == step.stages[0].name:
            blocks += [run, _plan_heading(step, "; * marks a change", width)]
            run, stop = [], stop._replace(source=None)
        if stop.schedule and step:
            blocks += [run, schedule_section(step, width)]
            run = []
            continue
        lines = indented(stop_changes(stop, width - 2))
        run += lines
        if step and step.plan and stop.name == step.stages[-1].name:
            blocks += [run, loops_lines(step.plan, width), launch_lines(step, width)]
            run = []
        elif any(not line.plain.strip() for line in lines):  # it has tables, which need room below
            blocks.append(run)
            run = []
    return paragraphs(*blocks, run)


def loops_lines(plan: Plan, width: int, *, drawn: bool = False) -> list[Text]:
    """The loop nest. If `drawn`, dims that change places are pictured beside it where there is room."""
    order = [dim for dims in plan.dims for dim in dims]
    loops = [
        *heading("Loops", "outermost first, steps in bytes", width),
        *indented(loop_table(plan, width - 2)),
    ]
    if merged := next((dims for dims in plan.dims if len(dims) > 1), None):
        loops += indented(
            wrapped(Text(f"{plan.dim_label(merged)} is one loop over those dims", "dim"), width - 2)
        )
    left = block_width(loops) + 2
    picture = dims_picture(plan, width - left - 2) if drawn and order != sorted(order, reverse=True) else []
    return beside(loops, picture, left) if picture else loops


def result_lines(report: CallReport, width: int) -> list[Text]:
    plan = report.plan if report.is_one_iterator else None
    lines = []
    for result in report.call.results:
        styles = dim_styles(plan) if plan and plan.broadcast_shape == result.meta.shape else []
        lines += captioned(Text.assemble(("Result", "bold"), "  "), tensor_words(result.meta, styles), width)
    if lines and assumes_a_size(report.call):
        lines += captioned(
            Text(" " * 8), Text("a size depends on data, so this plan assumes one", "dim"), width
        )
    return lines


def schedule_section(step: Step, width: int) -> list[Text]:
    if not (schedule := schedule_of(step)):
        return []
    lead = Text.assemble(("Schedule", "bold"), "  ")
    words = Text.assemble(("the engine's kernel: ", "dim"), schedule.kernel)
    return [*captioned(lead, words, width), *indented(schedule_lines(schedule, width - 2))]


def outcome_lines(report: CallReport, width: int) -> list[Text]:
    return paragraphs(_warning_lines(report, width), _verdict_lines(report, width))


def _warning_lines(report: CallReport, width: int) -> list[Text]:
    lead = Text.assemble(("Warning", "bold yellow"), "  ")
    return paragraphs(*(hanging(lead, prose(message), width) for message in report.call.warnings))


def _verdict_lines(report: CallReport, width: int) -> list[Text]:
    """The refusal, or the findings."""
    if error := report.call.error:
        stop = report.stops[-1]
        cause = f"{error.kind} error in {stop.name}" if stop.plan else f"{error.kind} error: {error}"
        whose = "PyTorch is predicted to refuse it too"
        if report.refusal_source == "engine":
            whose = "This refusal is the engine's own, and PyTorch may accept the call"
        lines = hanging(Text.assemble(("Rejected", "bold red"), "  "), prose(cause), width)
        return lines + hanging(" " * 10, Text(f"{whose}.", "dim"), width)
    title = heading("Findings", "from the plan; `bench` measures them", width) if report.findings else []
    return [*title, *indented(finding_lines(report.findings, width - 2))]


def calls_lines(explanation: Explanation, width: int) -> list[Text]:
    """Every call, with the number that `--call` takes."""
    if not (calls := explanation.calls):
        return explanation_lines(explanation, width)
    digits = len(str(len(calls)))
    columns: dict[str, Sequence[Text]] = {
        "  call": [
            Text.assemble(
                "▸ " if report is explanation.selected else "  ",
                (f"{report.number:>{digits}} ", "dim"),
                (call_name(report), "bold"),
            )
            for report in calls
        ],
        "result": [_result_cell(report) for report in calls],
        "layout": [Text(layout_name(r.call.results[0].meta) if r.call.results else "", "dim") for r in calls],
    }
    room = width - sum(block_width(cells) + 2 for cells in columns.values())
    if room < 24:
        room += block_width(columns.pop("layout")) + 2
    columns["source"] = [clipped(Text(report.source), max(room, 8)) for report in calls]
    return table(columns, width)


def _result_cell(report: CallReport) -> Text:
    if error := report.call.error:
        return Text(f"✗ {error.kind} error", "red")
    return Text(", ".join(f"{info.meta.dtype} {info.meta.shape}" for info in report.call.results[:2]))
