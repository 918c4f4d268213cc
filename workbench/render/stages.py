"""The iterator's stages: as a short list, and one at a time with the state that each leaves."""

from collections.abc import Sequence
from itertools import groupby, pairwise

from rich.text import Text

from opscope.engine.backends.jobs import Schedule
from opscope.engine.dispatch.trace import Source
from opscope.engine.iterator.plan import Operand, Stage
from opscope.workbench.explain.report import Outcome, Stop
from opscope.workbench.render.dims import dims_picture
from opscope.workbench.render.lines import (
    beside,
    block_width,
    captioned,
    hanging,
    heading,
    indented,
    padded,
    paragraphs,
    prose,
    wrapped,
)
from opscope.workbench.render.operands import dim_styles, operand_table, stride_table

MARKS: dict[Outcome, tuple[str, str]] = {
    "changed": ("●", "green"),
    "unchanged": ("○", "dim"),
    "skipped": ("–", "dim"),
    "refused": ("✗", "bold red"),
    "event": ("◆", "blue"),
}
_MEANINGS: dict[Outcome, str] = {
    "changed": "acted",
    "unchanged": "changed nothing",
    "skipped": "skipped",
    "refused": "refused the call",
    "event": "has no iterator",
}
SOURCES: dict[Source, str] = {
    "observed": "ATen's, observed",
    "predicted": "ATen's, predicted",
    "engine": "the engine's own",
}
_SHORT_REASONS = 4
_ROOM_FOR_TWO_COLUMNS = 72
_WORDS_HEIGHT, _STATE_HEIGHT = 7, 13  # in lines, for a typical stop


def marked(name: str, outcome: Outcome) -> Text:
    mark, style = MARKS[outcome]
    return Text.assemble((mark, style), " ", (name, style if outcome in ("skipped", "refused") else ""))


def legend_lines(lines: Sequence[Text], width: int) -> list[Text]:
    """What each mark in these lines stands for."""
    leads = {line.plain.lstrip()[:2] for line in lines}
    used = [outcome for outcome, (mark, _) in MARKS.items() if f"{mark} " in leads]
    legend = Text("   ").join(
        Text.assemble(MARKS[x], ("\xa0" + _MEANINGS[x].replace(" ", "\xa0"), "dim")) for x in used
    )
    folded = wrapped(legend, width) if used else []
    for line in folded:
        line.plain = line.plain.replace("\xa0", " ")
    return folded


def summary_of(outcome: Outcome, summary: str) -> Text:
    if outcome == "skipped":
        return prose(f"skipped: {summary}", "dim")
    return prose(f"refused: {summary}", "red") if outcome == "refused" else prose(summary)


def entries(rows: Sequence[tuple[Text, Sequence[Text]]], width: int) -> list[Text]:
    """Names with their words beside them, or below them where the terminal is narrow or a name is long."""
    limit = 22 if width < 100 else 30
    column = 2 + block_width(name for name, _ in rows if name.cell_len <= limit)
    lines = []
    for name, words in rows:
        if width < _ROOM_FOR_TWO_COLUMNS and column > width // 4:
            body = indented(line for text in words for line in hanging("  ", text, width - 2))
            lines += [*wrapped(name, width), *body]
        elif name.cell_len > limit and words:
            first = wrapped(Text.assemble(name, "  ", words[0]), width)
            body = [line for text in words[len(first) == 1 :] for line in hanging(" " * column, text, width)]
            lines += [*(first if len(first) == 1 else wrapped(name, width)), *body]
        else:
            leads = [padded(name, column), *[Text(" " * column)] * len(words)]
            lines += [
                line for pair in zip(leads, words or [Text()], strict=False) for line in hanging(*pair, width)
            ]
    return lines


def stage_list(stages: Sequence[Stage], width: int) -> list[Text]:
    """The stages that acted, declined or were skipped. Those with nothing to do are only named."""
    rows: list[tuple[Text, Sequence[Text]]] = []
    skipped = [stage for stage in stages if stage.outcome == "skipped"]
    for before, stage in pairwise(stages):
        if stage.outcome != "skipped" and _is_notable(stage):
            reasons = [prose(reason, "dim") for reason in _telling_reasons(before, stage)]
            if len(reasons) > _SHORT_REASONS + 1:
                reasons[_SHORT_REASONS:] = [Text(f"and {len(reasons) - _SHORT_REASONS} more", "dim")]
            rows.append(
                (marked(stage.name, stage.outcome), [summary_of(stage.outcome, stage.summary), *reasons])
            )
    lines = entries(rows, width)
    for summary, group in groupby(skipped, lambda stage: stage.summary):
        names = ", ".join(stage.name for stage in group)
        lines += hanging(marked("", "skipped"), Text(f"skipped, as {summary}: {names}", "dim"), width)
    return lines


def _is_notable(stage: Stage) -> bool:
    if stage.name in ("reorder_dimensions", "coalesce_dimensions") and stage.outcome != "refused":
        return len(stage.plan.broadcast_shape or ()) > 1
    if stage.outcome != "unchanged" or stage.name == "fast_set_up":
        return True
    written = {op.storage_id: op.tensor_id for op in stage.plan.outputs if op.meta}
    shares = any(written.get(op.storage_id, op.tensor_id) != op.tensor_id for op in stage.plan.inputs)
    return stage.name == "compute_mem_overlaps" and shares


def _telling_reasons(before: Stage, stage: Stage) -> Sequence[str]:
    """The reasons that add most to a stage's summary."""
    if stage.name == "coalesce_dimensions":
        starts = {dims[0] for dims in stage.plan.dims}
        boundaries = zip(before.plan.dims[1:], stage.reasons, strict=True)
        return [reason for (dim,), reason in boundaries if dim in starts]
    return () if stage.name in ("compute_shape", "reorder_dimensions") else stage.reasons


def schedule_lines(schedule: Schedule, width: int) -> list[Text]:
    """A fact about an operand begins with its label, and reads as a sentence."""
    rows = [("", f"{name} {fact}") if name.startswith("`") else (name, fact) for name, fact in schedule.facts]
    column = 2 + max((len(name) for name, _ in rows), default=0)
    return [
        line for name, fact in rows for line in captioned(Text(name.ljust(column), "dim"), prose(fact), width)
    ]


def stop_words(stop: Stop, width: int) -> list[Text]:
    """A stop's name, what it did and all of its reasons."""
    title = marked(stop.name, stop.outcome)
    title.stylize("bold", 2)
    title.append(f" ({SOURCES[stop.source]})" if stop.source else "", "dim")
    lines = hanging("", Text.assemble(title, "  ", summary_of(stop.outcome, stop.summary)), width)
    if len(lines) > 1:
        lines = [*wrapped(title, width), *hanging("  ", summary_of(stop.outcome, stop.summary), width)]
    lines += [line for reason in stop.reasons for line in hanging(Text("  · ", "dim"), prose(reason), width)]
    return lines + (indented(schedule_lines(stop.schedule, width - 2)) if stop.schedule else [])


def iterator_state(stop: Stop, width: int, *, drawn: bool = True) -> list[Text]:
    """The iterator's dims and strides after a stop, with the picture of how the dims came about."""
    if not stop.plan or not (strides := stride_table(stop.plan, width, stop.before)):
        return []
    order = "fastest first" if stop.plan.fastest_first else "in tensor order"
    strides = [*heading("Iterator", f"byte strides, {order}", width), *strides]
    picture = dims_picture(stop.plan, width) if drawn and stop.plan.fastest_first else []
    if picture and block_width(strides) + 4 + block_width(picture) <= width:
        return beside(strides, picture, block_width(strides) + 2)
    return paragraphs(strides, picture)


def stop_changes(stop: Stop, width: int) -> list[Text]:
    """A stop's words, then whichever of the two tables it changed."""
    blocks = []
    if (plan := stop.plan) and stop.outcome == "changed":
        earlier = stop.before and stop.before.operands
        now = operand_table(plan.operands, width - 4, before=earlier)
        if not earlier or now != operand_table(plan.operands, width - 4, before=plan.operands):
            blocks.append(now)
        if stop.before and stride_table(plan, width) != stride_table(stop.before, width):
            blocks.append(iterator_state(stop, width - 4, drawn=plan.dims != stop.before.dims))
    return paragraphs(stop_words(stop, width), *(indented(block, 4) for block in blocks))


def stop_page(
    given: Sequence[Operand], stop: Stop, width: int, height: int, *, in_bytes: bool, selected: str | None
) -> list[Text]:
    """A stop's words and all of the state. Given the height, the tables stay in place from stop to stop."""
    words = stop_words(stop, width)
    words += [Text()] * (min(height - _STATE_HEIGHT, _WORDS_HEIGHT) - len(words))
    operands = operand_table(
        stop.plan.operands if stop.plan else given,
        width,
        styles=dim_styles(stop.plan),
        before=stop.before and stop.before.operands,
        in_bytes=in_bytes,
        selected=selected,
    )
    blocks = [operands, indented(iterator_state(stop, width - 2))]
    moved = stop.plan and stop.before and stop.plan.dims != stop.before.dims
    if moved and len(paragraphs(words, *blocks)) > height:
        blocks.reverse()  # what changed stays in view
    return paragraphs(words, *blocks)
