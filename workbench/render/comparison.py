"""Two plans side by side, from their first difference."""

from collections.abc import Callable

from rich.text import Text

from opscope.engine.iterator.plan import Stage
from opscope.workbench.explain.comparison import Comparison
from opscope.workbench.explain.report import CallReport
from opscope.workbench.render.dims import loop_table
from opscope.workbench.render.explain import (
    call_name,
    outcome_lines,
    result_lines,
    schedule_section,
)
from opscope.workbench.render.lines import beside, hanging, heading, indented, paragraphs, prose, wrapped
from opscope.workbench.render.operands import dim_styles, operand_table, stride_table
from opscope.workbench.render.stages import marked, summary_of
from opscope.workbench.render.steps import launch_lines, steps_lines

_RULE = " │ "


def comparison_lines(
    comparison: Comparison, width: int, *, full: bool = False, captions: tuple[str, str] = ("A", "B")
) -> list[Text]:
    half = (width - len(_RULE)) // 2

    def both(view: Callable[[CallReport], list[Text]]) -> list[Text]:
        return beside(view(comparison.left), view(comparison.right), half, _RULE)

    left, right = (
        [*_title(report, caption, half), *_operands(report, half)]
        for report, caption in zip((comparison.left, comparison.right), captions, strict=True)
    )
    return paragraphs(
        beside(left, right, half, _RULE),
        both(lambda report: steps_lines(report, half)),
        _stages(comparison, width, half, full),
        both(lambda report: _loops(report, half)),
        both(lambda report: result_lines(report, half)),
        both(lambda report: [line for step in report.call.steps for line in schedule_section(step, half)]),
        both(lambda report: outcome_lines(report, half)),
    )


def _title(report: CallReport, caption: str, width: int) -> list[Text]:
    lead = Text.assemble((f" {caption} ", "bold reverse"), " ")
    device = f" on {report.device}" if report.device else ""
    return hanging(
        lead, Text.assemble((report.source, "bold"), (f"  {call_name(report)}{device}", "dim")), width
    )


def _operands(report: CallReport, width: int) -> list[Text]:
    styles = dim_styles(report.plan) if report.is_one_iterator else []
    return operand_table(report.given, width, styles=styles, optional=("layout", "role", "names"))


def _stages(comparison: Comparison, width: int, half: int, full: bool) -> list[Text]:
    pairs, first = comparison.pairs, comparison.first_difference
    if not pairs:
        return heading("Plan", "neither call has an iterator", width)
    if not (pairs[0].left and pairs[0].right) and not full:
        return heading(
            "Plan", f"only the call on the {'left' if pairs[0].left else 'right'} has an iterator", width
        )
    note = "the same at every stage" if first is None else f"the first difference is in `{pairs[first].name}`"
    lines = hanging(Text.assemble(("Plan", "bold"), "  "), prose(note), width)
    for position, pair in enumerate(pairs):
        idle = all(stage and stage.outcome in ("unchanged", "skipped") for stage in (pair.left, pair.right))
        if not full and (first is None or position < first or (idle and pair.name != "fast_set_up")):
            continue
        sign = Text("≠ ", "bold yellow") if pair.differs else Text("= ", "dim")
        lines.append(Text.assemble(sign, (pair.name, "bold")))
        left, right = _stage(pair.left, half, full), _stage(pair.right, half, full)
        if pair.differs and left == right and pair.left and pair.right:  # then only the numbers tell
            left += indented(stride_table(pair.left.plan, half - 4), 4)
            right += indented(stride_table(pair.right.plan, half - 4), 4)
        lines += beside(left, right, half, _RULE)
    return lines


def _stage(stage: Stage | None, width: int, full: bool) -> list[Text]:
    if stage is None:
        return [Text("  not reached", "dim")]
    lines = hanging(Text("  ") + marked("", stage.outcome), summary_of(stage.outcome, stage.summary), width)
    reasons = stage.reasons if full else ()
    return lines + [line for reason in reasons for line in hanging("    ", prose(reason, "dim"), width)]


def _loops(report: CallReport, width: int) -> list[Text]:
    if not (plan := report.shown and report.shown.plan):
        return []
    return [
        *wrapped(Text.assemble(("Loops", "bold"), ("  steps in bytes", "dim")), width),
        *loop_table(plan, width),
        *launch_lines(report.shown, width),
    ]
