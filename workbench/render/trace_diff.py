"""The report of `opscope diff A.trace B.trace`."""

from math import ceil, floor, log10

from rich.text import Text

from opscope.engine.core.words import counted
from opscope.workbench.language.source import printable
from opscope.workbench.render.explain import READABLE_WIDTH
from opscope.workbench.render.lines import clipped, hanging, heading, indented, paragraphs, prose, wrapped
from opscope.workbench.render.numerics import site_words
from opscope.workbench.render.trace_rows import source_lines
from opscope.workbench.trace.diff.judging import Pair
from opscope.workbench.trace.diff.report import SIDES, Parting, TraceDiff

_BARS = " ▁▂▃▄▅▆▇█"
_PLOT_ROWS, _AXIS_WIDTH, _MOST_DECADES, _WIDEST_BAR = 6, 8, 18, 3
_LATER_SHOWN = 4
_RANDOM_STREAMS = (
    "The random streams differ, so what follows from them cannot be compared. Give both runs one seed, "
    "and draw in the same dtype on the same device, or switch dropout off."
)
_MARKS = {"passed": ("✓ ", "bold green"), "failed": ("✗ ", "bold red"), "inconclusive": ("? ", "bold yellow")}


def trace_diff_lines(diff: TraceDiff, width: int) -> list[Text]:
    width = min(width, READABLE_WIDTH)
    first, worst = diff.first, diff.worst
    is_one_site = first and worst and first.pair is worst.pair
    return paragraphs(
        _title(diff, width),
        _parting(
            diff,
            "First",
            "where they part" + ", and where the difference grows most" * bool(is_one_site),
            first,
            width,
        ),
        _parting(diff, "Worst", "where the difference grows most", None if is_one_site else worst, width),
        _later(diff, width),
        plot_lines(diff, width),
        [
            line
            for note in diff.notes
            for line in hanging(Text("note: ", "dim"), prose(printable(note)), width)
        ],
    )


def _title(diff: TraceDiff, width: int) -> list[Text]:
    a, b = (printable(report.file or "") for report in diff.reports)
    is_same = not any(pair.difference for pair in diff.pairs)
    words = {
        "passed": f"{a} and {b} " + ("have equal summaries" if is_same else "agree, but for rounding"),
        "failed": f"{a} and {b} part by more than rounding explains",
        "inconclusive": f"inconclusive: {a} and {b} "
        + ("agree as far as they were compared" if diff.pairs else "were not compared"),
    }[diff.verdict]
    title = Text.assemble((words, "bold"), (f"  {counted(len(diff.pairs), 'call')} compared", "dim"))
    warnings = [
        f"{reason[0].upper()}{reason[1:]}." if reason.startswith(("the ", "some ")) else f"{reason}."
        for reason in diff.not_compared
    ]
    if diff.random_parting:
        warnings.insert(0, _RANDOM_STREAMS)
    lines = hanging(Text(*_MARKS[diff.verdict]), title, width)
    return lines + [
        x for words in warnings for x in indented(wrapped(prose(printable(words), "yellow"), width - 2))
    ]


def _parting(diff: TraceDiff, title: str, meaning: str, parting: Parting | None, width: int) -> list[Text]:
    if not parting:
        return []
    (side, event), pair = parting.blamed, parting.pair
    report, call = diff.report_of(side), event.call
    step = (
        f"step {event.summary.step:,}, " if report.numerics and report.numerics.numerics.is_training else ""
    )
    body = wrapped(
        site_words(call) + Text(f"  {step}call {call.number} of {printable(report.file or '')}", "dim"),
        width - 2,
    )
    body += source_lines(report, call.file, call.line, width - 2)
    body += [line for words in _facts(diff, parting) for line in wrapped(prose(printable(words)), width - 2)]
    return heading(
        title, meaning + ("" if pair.parts else ", though rounding explains it"), width
    ) + indented(body)


def parting_lines(diff: TraceDiff, parting: Parting, width: int) -> list[Text]:
    """For a view that shows its place already."""
    title = "The runs first part here." if parting is diff.first else "The runs part here too."
    facts = [*_facts(diff, parting), *[_RANDOM_STREAMS] * (parting is diff.random_parting)]
    return hanging(
        Text("≠ ", "bold red"), Text.assemble((title, "bold"), " ", prose(printable(" ".join(facts)))), width
    )


def _facts(diff: TraceDiff, parting: Parting) -> list[str]:
    pair, facts = parting.pair, []
    a, b = (report.file for report in diff.reports)
    is_extra = parting.blamed[1] is not pair.b
    for side in SIDES if is_extra else ():
        if events := parting.extras[side]:
            ops = ", ".join(f"`{x.call.op}`" for x in events[:_LATER_SHOWN]) + ", …" * (
                len(events) > _LATER_SHOWN
            )
            facts.append(f"Only {diff.report_of(side).file} runs {ops}.")
    whose = f"The results of the `{pair.b.call.op}` that follows" if is_extra else "The results"
    results = [x.summary.outputs[pair.output] for x in (pair.a, pair.b)]
    if results[0].holds != results[1].holds:
        held = " and ".join(
            f"{x.holds or 'finite'} in {file}" for x, file in zip(results, (a, b), strict=True)
        )
        facts.append(f"{whose} are {held}.")
    elif pair.inherited:
        sizes = f"{difference_words(pair.difference)} and the inputs by {difference_words(pair.inherited)}"
        facts.append(f"{whose} differ by {sizes}, in {pair.precision}.")
    else:
        size = f"{difference_words(pair.difference)}, in {pair.precision}"
        facts.append(f"{whose} differ by {size}, and no earlier call explains it.")
    for name, (ours, theirs) in pair.changed_arguments.items():
        facts.append(f"`{name}` is {ours or 'left out'} in {a}, and {theirs or 'left out'} in {b}.")
    if len(facts) == 1 and pair.parts and not pair.inherited and _reads_outside_data(parting):
        facts.append("It reads data that no traced call made, such as loaded weights, which may differ.")
    return facts


def _reads_outside_data(parting: Parting) -> bool:
    pending = [parting.pair.a, parting.pair.b]
    while pending:
        event = pending.pop()
        if any(x.source < 0 for x in event.summary.inputs):
            return True
        pending += [source for source, _ in event.sources if source.only_moves]
    return False


def difference_words(difference: float) -> str:
    return f"{100 * difference:.3g}%" if difference >= 1e-3 else f"{difference:.2g}"


def _later(diff: TraceDiff, width: int) -> list[Text]:
    shown = {x.pair for x in (diff.first, diff.worst) if x}
    if not (later := [x for x in diff.partings if x.pair not in shown]):
        return []
    lines = heading(
        "Later", f"{counted(len(later), 'more site')} where the inputs do not explain the difference", width
    )
    for parting in later[:_LATER_SHOWN]:
        lead = Text(f"  {difference_words(parting.pair.difference):>8}  ")
        lines.append(clipped(lead + site_words(parting.blamed[1].call), width))
    return lines


def plot_lines(diff: TraceDiff, width: int, selected: Pair | None = None) -> list[Text]:
    """A bar for the largest difference in each stretch of the run, on a logarithmic scale."""
    count = len(diff.pairs)
    columns = min(width - _AXIS_WIDTH, count * _WIDEST_BAR)
    starts = [k * count // columns for k in range(columns)] if count else []
    stretches = [
        diff.pairs[x : max(end, x + 1)] for x, end in zip(starts, [*starts[1:], count], strict=False)
    ]
    peaks = [max((x.difference for x in stretch if not x.is_by_chance), default=0) for stretch in stretches]
    if not any(peaks):
        return []
    top = min(ceil(log10(max(peaks))), 0)
    decades = min(top - floor(log10(min(1, *filter(None, peaks))) - 0.1), _MOST_DECADES)
    rows = min(decades, _PLOT_ROWS)
    per_row = ceil(decades / rows)
    heights = [peak and max((log10(peak) - top) / per_row + rows, 1 / 8) for peak in peaks]
    styles = ["red" if any(x.parts for x in stretch) else "cyan" for stretch in stretches]
    lines = heading("Difference", "of each call's results, along the run", width)
    for row in reversed(range(rows)):
        bars = (
            (_BARS[min(max(round((h - row) * 8), 0), 8)], style)
            for h, style in zip(heights, styles, strict=True)
        )
        level = difference_words(10.0 ** (top - (rows - 1 - row) * per_row))
        lines.append(Text.assemble((f"{level:>{_AXIS_WIDTH - 2}} ┤", "dim"), *bars))
    axis = ["─"] * columns
    places = {"F first": diff.first and diff.first.pair, "W worst": diff.worst and diff.worst.pair}
    places["▲ this call"] = selected
    for words, pair in reversed(places.items()):
        if pair:
            axis[next(k for k, stretch in enumerate(stretches) if pair in stretch)] = words[0]
    lines.append(Text(" " * (_AXIS_WIDTH - 1) + "└" + "".join(axis), "dim"))
    legend = [words for words in places if words[0] in axis]
    return lines + [Text(" " * _AXIS_WIDTH + ", ".join(legend), "dim")] * bool(legend)
