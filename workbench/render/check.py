"""The findings of a check."""

import linecache
from collections import Counter

from rich.text import Text

from opscope.engine.core.words import counted
from opscope.workbench.diagnose.report import CheckReport, Finding
from opscope.workbench.diagnose.triton.sightings import Location
from opscope.workbench.render.lines import folded, hanging, indented, paragraphs, prose, wrapped

_LONGEST_LINE = 400


def check_lines(report: CheckReport, width: int) -> list[Text]:
    findings = [finding_lines(finding, width) for finding in report.findings]
    return paragraphs(
        _title(report, width),
        *findings,
        _accepted(report, width),
        _unsupported(report, width),
        _covered(report, width),
        _summary(report, width),
    )


def finding_lines(finding: Finding, width: int) -> list[Text]:
    title = Text.assemble(("✗ ", "bold red"), (finding.cause, "bold red"))
    if finding.operand:
        title.append_text(prose(f" in {', '.join(f'`{name}`' for name in (finding.operand, *finding.also))}"))
    title.append(f"  {counted(finding.probes, 'probe')} failed", "dim")
    lines = (_elided(line) for line in finding.program.splitlines())
    program = [part for line in lines for part in folded(Text(line, "cyan"), width - 4)]
    body = [
        *wrapped(prose(finding.evidence), width - 2),
        *(_source_line(finding.location, width - 2) if finding.location else ()),
        Text("Smallest case:", "dim"),
        *indented(program),
        *hanging(Text("Fix: ", "green"), prose(finding.advice), width - 2),
    ]
    return [*wrapped(title, width), *indented(body)]


def _elided(line: str) -> str:
    """Labels and masks are listed in full. The saved case and the JSON have all of them."""
    return (
        line
        if len(line) <= _LONGEST_LINE
        else f"{line[: _LONGEST_LINE // 2]} … {line[-_LONGEST_LINE // 4 :]}"
    )


def _accepted(report: CheckReport, width: int) -> list[Text]:
    titles = ", ".join(x.cause + "".join(f" in `{name}`" for name in x.operands[:1]) for x in report.accepted)
    return hanging(Text("Accepted: ", "bold yellow"), prose(titles), width) if titles else []


def _covered(report: CheckReport, width: int) -> list[Text]:
    coverage = report.coverage
    if not coverage.get("shapes"):
        return []
    fixed = (f"dim {x['dim']} of `{x['operand']}` ({x['size']:,})" for x in coverage["never_varied"])
    rows = {
        "Shapes": "; ".join(f"`{name}` {_spans(shapes)}" for name, shapes in coverage["shapes"].items()),
        "Never varied": ", ".join(fixed),
        "Layouts": ", ".join(coverage["layouts"]),
    }
    lines = (hanging(Text(f"{name}: ", "dim"), prose(text), width - 2) for name, text in rows.items() if text)
    return [Text("Covered", "bold"), *indented([line for row in lines for line in row])]


def _spans(shapes: list[tuple[int, ...]]) -> str:
    """The range of each dim at the commonest rank, and the other ranks."""
    (rank, _), *others = Counter(map(len, shapes)).most_common()
    dims = zip(*(shape for shape in shapes if len(shape) == rank), strict=True)
    spans = ", ".join("–".join(map(str, dict.fromkeys([min(sizes), max(sizes)]))) for sizes in dims)
    ranks = " or ".join(str(other) for other, _ in sorted(others))
    return f"({spans})" + f" and of rank {ranks}" * bool(others)


def _source_line(location: Location, width: int) -> list[Text]:
    source = linecache.getline(*location).strip()
    return [Text(f"At {location}:", "dim"), *indented(folded(Text(source, "bold"), width - 2))]


def _title(report: CheckReport, width: int) -> list[Text]:
    request = report.request
    against = f"against {request.reference}" if request.reference else f"as {request.like}"
    arrays = "NumPy arrays" if request.arrays == "numpy" else f"torch tensors on {request.device}"
    return wrapped(
        Text.assemble(
            (request.kernel, "bold"), f" {against}, with {arrays}{', and gradients' * request.grad}"
        ),
        width,
    )


def _unsupported(report: CheckReport, width: int) -> list[Text]:
    lines = [Text("Not supported", "bold yellow")] if report.unsupported else []
    for inputs, message in report.unsupported:
        lines += indented(wrapped(prose(", ".join(inputs)), width - 2))
        lines += indented(wrapped(Text(message, "dim"), width - 4), 4)
    return lines


def _summary(report: CheckReport, width: int) -> list[Text]:
    count, fates = len(report.findings), report.coverage.get("probes", {})
    refused = fates.get("refused", 0)
    new = "new " * bool(report.accepted)
    is_partial = report.notes or refused
    verdict = {
        "failed": (counted(count, f"{new}finding"), "bold red"),
        "inconclusive": ("? Inconclusive: nothing failed", "bold yellow"),
        "passed": (f"✓ No {new}findings" + " in what was tested," * bool(is_partial), "bold green"),
    }[report.verdict]
    dtypes = f" in {', '.join(report.dtypes)}" if report.dtypes else ""
    word = "in" if report.verdict == "inconclusive" else "from"
    answered = fates["compared"] + fates["uncompared"] if refused else report.probes
    others = f"; the kernel refused {refused:,} more" if refused else ""
    tally = f" {word} {counted(answered, 'probe')}{dtypes}{others} ({report.seconds:.1f} s)"
    lines = wrapped(Text.assemble(verdict, tally), width)
    for note in report.notes:
        lines += hanging(Text("! " if note.is_gap else "- ", "yellow"), prose(note.text), width)
    if not count and report.request.arrays == "numpy" and report.request.like and len(report.dtypes) > 1:
        lines += wrapped(Text("A wider result from NumPy's own promotion is not a fault.", "dim"), width)
    return lines
