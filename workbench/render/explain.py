"""The views of `explain`: one call in short or in full, and the list of a program's calls."""

from collections.abc import Sequence

from rich.text import Text

from opscope.engine.dispatch.trace import Step
from opscope.engine.iterator.plan import Plan
from opscope.workbench.explain.report import CallReport, Explanation, schedule_of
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
    entries,
    marked,
    schedule_lines,
    stage_list,
    stop_changes,
    summary_of,
)

READABLE_WIDTH = 132


def explanation_lines(explanation: Explanation, width: int, *, full: bool = False) -> list[Text]:
    width = min(width, READABLE_WIDTH)
    if (report := explanation.selected) is None:
        return [] if explanation.run.error else wrapped(Text("The program makes no op call."), width)
    body = _full(report, width) if full else _short(report, width)
    return paragraphs(title_lines(explanation, width), body, outcome_lines(report, width))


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
    return paragraphs(
        _warning_lines(report, width),
        _operand_lines(report, width, in_bytes=in_bytes, selected=selected),
        steps_lines(report, width),
        loops_lines(report.plan, width, drawn=True) if report.plan else [],
        result_lines(report, width),
        _verdict_lines(report, width),
        _plan_lines(report, width),
        _schedules(report, width),
    )


def conclusion_lines(report: CallReport, width: int) -> list[Text]:
    loops = loops_lines(report.plan, width) if report.plan else []
    return paragraphs(loops, result_lines(report, width), outcome_lines(report, width))


def _short(report: CallReport, width: int) -> list[Text]:
    return paragraphs(
        _operand_lines(report, width),
        steps_lines(report, width),
        _plan_lines(report, width),
        loops_lines(report.plan, width, drawn=True) if report.plan else [],
        result_lines(report, width),
        _schedules(report, width),
    )


def _operand_lines(
    report: CallReport, width: int, *, in_bytes: bool = False, selected: str | None = None
) -> list[Text]:
    styles = dim_styles(report.plan) if report.is_one_iterator else []
    margin = 0 if selected else 2  # the mark of the selected operand goes in the margin
    lines = operand_table(
        report.operands, width - margin, styles=styles, in_bytes=in_bytes, selected=selected
    )
    return indented(lines, margin)


def _plan_lines(report: CallReport, width: int) -> list[Text]:
    if not ((main := report.main) and main.stages):
        return []
    note = "ATen's stages" if report.is_one_iterator else f"ATen's stages for the step `{main.title}`"
    own = [] if report.is_one_iterator else operand_table(main.stages[-1].plan.operands, width - 2)
    return [*heading("Plan", note, width), *indented(paragraphs(own, stage_list(main.stages, width - 2)))]


def _schedules(report: CallReport, width: int) -> list[Text]:
    """Of the main step, and of each kernel that no iterator describes."""
    steps = [step for step in report.call.steps if step is report.main or not step.stages]
    return paragraphs(*(schedule_section(step, width) for step in steps))


def _full(report: CallReport, width: int) -> list[Text]:
    blocks = [] if report.is_one_iterator else [indented(operand_table(report.operands, width - 2))]
    run: list[Text] = []
    for stop in report.stops:
        step = stop.step
        if step and step.stages and stop.name == step.stages[0].name:
            blocks += [run, heading("Plan", f"ATen's stages for `{step.title}`; * marks a change", width)]
            run = []
        if stop.schedule and step:
            blocks += [run, loops_lines(step.plan, width) if step.plan else [], schedule_section(step, width)]
            run = []
            continue
        lines = indented(stop_changes(stop, width - 2))
        run += lines
        if any(not line.plain.strip() for line in lines):  # it has tables, which need room below
            blocks.append(run)
            run = []
    return paragraphs(*blocks, run, result_lines(report, width))


def steps_lines(report: CallReport, width: int) -> list[Text]:
    """What the call did, unless its one iterator says it all."""
    steps = report.call.steps
    if not steps:
        return [] if report.call.error else indented(wrapped(Text(report.idle_reason, "dim"), width - 2))
    if report.main and report.is_one_iterator and not report.main.detail:
        steps = [step for step in steps if step is not report.main]
    rows = [_step_row(step) for step in steps]
    title = "Events" if len(steps) < len(report.call.steps) else "Steps"
    return [Text(title, "bold"), *indented(entries(rows, width - 2))] if rows else []


def _step_row(step: Step) -> tuple[Text, Sequence[Text]]:
    if step.skipped:
        return marked(step.title, "skipped"), [summary_of("skipped", step.detail)]
    if step.stages and not step.plan:
        return marked(step.title, "refused"), [summary_of("refused", f"in {step.stages[-1].name}")]
    sizes = [f"{size:,}" for size in reversed(step.plan.shape)] if step.plan else []
    facts = [f"{'one loop' if len(sizes) == 1 else 'loops'} of {' × '.join(sizes)}"] if sizes else []
    if schedule := schedule_of(step):
        facts.append(f"kernel: {schedule.kernel}")
    words = [prose(step.detail), Text("; ".join(facts), "dim")]
    return marked(step.title, "changed" if step.plan or facts else "event"), [text for text in words if text]


def loops_lines(plan: Plan, width: int, *, drawn: bool = False) -> list[Text]:
    """The loop nest. If `drawn`, dims that change places are pictured beside it where there is room."""
    order = [dim for dims in plan.dims for dim in dims]
    loops = [
        *heading("Loops", "outermost first, steps in bytes", width),
        *indented(loop_table(plan, width - 2)),
    ]
    left = block_width(loops) + 2
    picture = dims_picture(plan, width - left - 2) if drawn and order != sorted(order, reverse=True) else []
    return beside(loops, picture, left) if picture else loops


def result_lines(report: CallReport, width: int) -> list[Text]:
    plan = report.plan if report.is_one_iterator else None
    lines = []
    for result in report.call.results:
        styles = dim_styles(plan) if plan and plan.broadcast_shape == result.meta.shape else []
        lines += captioned(Text.assemble(("Result", "bold"), "  "), tensor_words(result.meta, styles), width)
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
        return hanging(Text.assemble(("Rejected", "bold red"), "  "), prose(cause), width)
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
