"""The report of `trace --numerics`."""

from collections.abc import Callable, Sequence
from functools import partial
from math import prod
from typing import TypeVar

from rich.text import Text

from opscope.engine.core import dtypes
from opscope.engine.core.words import counted
from opscope.workbench.accuracy.floats import smallest_normal
from opscope.workbench.language.source import printable
from opscope.workbench.render.lines import (
    clipped,
    failure,
    hanging,
    indented,
    paragraphs,
    prose,
    table,
    wrapped,
)
from opscope.workbench.render.trace_rows import place_words, source_lines
from opscope.workbench.trace.numerics.records import Origin, OwnError, Range, Risk
from opscope.workbench.trace.numerics.report import NumericsReport
from opscope.workbench.trace.report import TraceReport
from opscope.workbench.trace.summaries import CallSummary

Found = TypeVar("Found")

_SITES_SHOWN, _OPERANDS_SHOWN = 4, 6
_SINKS = {
    "loss": "the loss",
    "gradient": "a gradient",
    "weight": "a weight",
    "printed": "a printed result",
    "saved": "a saved tensor",
    "test": "a test in the script",
    "error": "a call that raised",
}
_CAUSES = {
    "overflow": "an overflow",
    "invalid": "an invalid operation",
    "division by zero": "a division by zero",
    "already in the input": "the data",
}


def numerics_lines(report: TraceReport, width: int) -> list[Text]:
    numerics = report.numerics
    assert numerics
    if numerics.harmful:
        call, first = numerics.harmful[0]
        place = wrapped(site_words(call) + Text(f"  call {call.number}", "dim"), width - 2)
        origin = origin_lines(
            numerics, first, width, place + source_lines(report, call.file, call.line, width - 2)
        )
        others = "Other values that were not finite"  # where two origins meet, only one is followed
    else:
        has_failed = report.trace.ending.status != 0  # perhaps of those values, in a way that was not seen
        words = "No NaN or infinity reached the loss, a gradient, a weight or a printed result."
        origin = _verdict(words, width, is_whole=not (numerics.unread or (numerics.harmless and has_failed)))
        others = "Not finite, but no harm was seen"
    return paragraphs(
        origin,
        _sites(report, "Later origins", numerics.harmful[1:], partial(_origin_words, numerics), width),
        _accuracy(report, numerics, width),
        _sites(report, "Near the limits of their dtype", numerics.at_risk, risk_words, width),
        _sites(report, others, numerics.harmless, partial(_origin_words, numerics), width),
        [line for note in _gaps(numerics) for line in wrapped(prose(note, "yellow"), width)],
    )


def site_words(call: CallSummary) -> Text:
    """The op, line, module and phase."""
    name = call.op if call.written_op == call.traced.call.op else f"{call.written_op} › {call.op}"
    node = call.traced.call.site.node
    phase = "" if call.phase == "forward" else f", {call.phase}" + f" ({node})" * bool(node)
    return Text.assemble(
        (printable(name), "bold"),
        "  ",
        (place_words(call.file, call.line), "cyan"),
        (printable(f"  in {call.module}" * bool(call.module) + phase), "dim"),
    )


def _verdict(words: str, width: int, *, is_whole: bool) -> list[Text]:
    return hanging(Text("✓ ", "bold green") if is_whole else Text("? ", "bold yellow"), Text(words), width)


def origin_lines(
    numerics: NumericsReport, origin: Origin, width: int, place: Sequence[Text] = ()
) -> list[Text]:
    holds = next((hop.holds for hop in reversed(origin.path) if hop.holds), "")
    is_nan = holds == "NaN" if holds else any(x.nans for x in (*origin.operands, origin.result) if x)
    sinks = [_SINKS[sink] for sink in origin.reached]
    reached = " and ".join(filter(None, [", ".join(sinks[:-1]), sinks[-1]]))
    cause = "memory that was never filled" if origin.is_unwritten else _CAUSES[origin.kind]
    when = _when(numerics, origin)
    title = f"{'NaN' if is_nan else 'An infinity'} reached {reached}. It began in {when}, with {cause}."
    words = [line for x in _explanations(numerics, origin) for line in wrapped(prose(x), width - 2)]
    details = paragraphs([*place, *words], _ranges(origin, width - 2), _path(numerics, origin, width - 2))
    return failure(Text(title, "bold"), width) + indented(details)


def _when(numerics: NumericsReport, origin: Origin) -> str:
    number = numerics.step(origin.when)
    return f"step {number:,}" if numerics.numerics.is_training else f"run {number:,} of this call"


def _explanations(numerics: NumericsReport, origin: Origin) -> list[str]:
    if origin.is_unwritten:
        return [
            "No ATen call made these values: they were in the memory, or a kernel of your own wrote them."
        ]
    if origin.infinities_from is not None:
        mask = numerics.calls[origin.infinities_from]
        place = f"`{printable(mask.op)}` at {place_words(mask.file, mask.line)}"
        return [f"A mask's -inf became NaN here, as it does if a whole row is masked. It came from {place}."]
    if origin.exact_extreme is None or not origin.result:
        return []
    dtype = dtypes.BY_NAME.get(origin.result.dtype)
    if dtype and abs(origin.exact_extreme) > dtype.bounds[1]:
        return [f"In float64 the result reaches {origin.exact_extreme:.3g}{_limit_words(dtype)}."]
    return ["In float64 the result is finite and would fit, so the values were lost inside the op."]


def _ranges(origin: Origin, width: int) -> list[Text]:
    if not (ranges := [*origin.operands[:_OPERANDS_SHOWN], *filter(None, [origin.result])]):
        return []
    columns = {
        "": [Text(printable(x.name), "bold") for x in ranges],
        "dtype": [Text(printable(x.dtype)) for x in ranges],
        "shape": [Text(str(x.shape)) for x in ranges],
        "finite values": [
            Text(
                " to ".join(dict.fromkeys(f"{end:.4g}" for end in (x.low, x.high) if end is not None))
                or "none"
            )
            for x in ranges
        ],
        "holds": list(map(_holds, ranges)),
    }
    return table(columns, width, optional=["shape"])


def _holds(x: Range) -> Text:
    counts = {"NaN": x.nans, "inf": x.plus_infinities, "-inf": x.minus_infinities}
    parts = [Text(f"{count:,} {name}", "red") for name, count in counts.items() if count]
    zeros = "all zeros" if x.zeros == prod(x.shape) > 1 else counted(x.zeros, "zero")
    return Text(", ").join(parts + [Text(zeros)] * bool(x.zeros))


def _path(numerics: NumericsReport, origin: Origin, width: int) -> list[Text]:
    lines, distance = [Text(f"Its path to {_SINKS[origin.reached[0]]}", "dim")], 0
    for hop in origin.path:
        if skipped := hop.distance - distance - 1:
            lines.append(Text(f"  ⋮       {counted(skipped, 'more call')}", "dim"))
        lead = Text.assemble(("  → ", "dim"), (f"{hop.holds:<6}", "red"))
        lines.append(clipped(lead + site_words(numerics.calls[hop.call]), width))
        distance = hop.distance
    return lines if origin.path else []


def _accuracy(report: TraceReport, numerics: NumericsReport, width: int) -> list[Text]:
    calls = counted(numerics.recomputed, "call")
    if numerics.inaccurate:
        title = f"Further from float64 than rounding explains, among {calls} recomputed"
        return _sites(report, title, numerics.inaccurate, error_words, width, mark=Text("✗ ", "bold red"))
    if not numerics.recomputed:
        return _verdict("No call was recomputed in float64.", width, is_whole=False)
    which = "" if numerics.numerics.recompute == "all" else "A sample of "
    verb = "was" if which or numerics.recomputed == 1 else "were"
    words = f"{which}{calls} {verb} recomputed in float64, and each is as accurate as rounding allows."
    return _verdict(words, width, is_whole=True)


def _sites(
    report: TraceReport,
    title: str,
    found: Sequence[tuple[CallSummary, Found]],
    words: Callable[[Found], str],
    width: int,
    mark: Text | str = "",
) -> list[Text]:
    """A line of the source is shown once, though many modules run it."""
    groups: dict[object, list[tuple[CallSummary, Found]]] = {}
    for call, detail in found:
        groups.setdefault((call.op, call.file, call.line, call.phase), []).append((call, detail))
    lines = hanging(mark, Text(title, "bold"), width) if groups else []
    for (call, detail), *others in list(groups.values())[:_SITES_SHOWN]:
        more = f"  call {call.number}" + f", and {len(others):,} like it" * bool(others)
        lines += indented(wrapped(site_words(call) + Text(more, "dim"), width - 2))
        below = source_lines(report, call.file, call.line, width - 4) + wrapped(
            prose(words(detail)), width - 4
        )
        lines += indented(below, 4)
    if len(groups) > _SITES_SHOWN:
        lines.append(
            Text(f"  and {counted(len(groups) - _SITES_SHOWN, 'more line')}; `--json` has all", "dim")
        )
    return lines


def _origin_words(numerics: NumericsReport, origin: Origin) -> str:
    cause = "memory that was never filled" if origin.is_unwritten else origin.kind
    return f"{cause} in {_when(numerics, origin)}" + ", which the loss scaler caught" * origin.is_caught


def error_words(error: OwnError) -> str:
    count = f"{error.wrong:,} of {counted(error.size, f'{error.dtype} value')}"
    worst = f"the worst, at {list(error.index)}, is {error.actual} for {error.exact}"
    return printable(f"{count}; {worst}, {error.excess:.3g} times the error allowed")


def risk_words(risk: Risk) -> str:
    dtype = dtypes.BY_NAME.get(risk.dtype)
    if risk.kind == "cancellation":
        return f"cancellation: it magnifies the {risk.dtype} rounding of its inputs {risk.value:,.0f} times"
    if risk.kind == "near overflow":
        return f"near overflow: it reaches {risk.value:.3g}{_limit_words(dtype) if dtype else ''}"
    limit = f", and {dtype} loses digits below {smallest_normal(dtype):.2g}" if dtype else ""
    return f"near underflow: its values are about {risk.value:.2g}{limit}"


def _limit_words(dtype: dtypes.DType) -> str:
    return f", and {dtype} ends at {dtype.bounds[1]:.5g}"


def _gaps(numerics: NumericsReport) -> list[str]:
    gaps = {
        "Not recomputed, as they cannot run again in float64": [f"`{op}`" for op in numerics.lacking_float64],
        "The values of these kinds of tensor were not read": numerics.unread,
    }
    return [printable(f"{words}: {', '.join(names)}.") for words, names in gaps.items() if names]
