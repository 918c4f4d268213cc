"""The findings of a check."""

import linecache

from rich.text import Text

from opscope.engine.core.words import counted
from opscope.workbench.diagnose.report import CheckReport, Finding
from opscope.workbench.diagnose.triton.sightings import Location
from opscope.workbench.render.lines import folded, hanging, indented, paragraphs, prose, wrapped


def check_lines(report: CheckReport, width: int) -> list[Text]:
    findings = [finding_lines(finding, width) for finding in report.findings]
    return paragraphs(_title(report, width), *findings, _unsupported(report, width), _summary(report, width))


def finding_lines(finding: Finding, width: int) -> list[Text]:
    title = Text.assemble(("✗ ", "bold red"), (finding.cause, "bold red"))
    if finding.operand:
        title.append_text(prose(f" in {', '.join(f'`{name}`' for name in (finding.operand, *finding.also))}"))
    title.append(f"  {counted(finding.probes, 'probe')} failed", "dim")
    program = [
        part for line in finding.program.splitlines() for part in folded(Text(line, "cyan"), width - 4)
    ]
    body = [
        *wrapped(prose(finding.evidence), width - 2),
        *(_source_line(finding.location, width - 2) if finding.location else ()),
        Text("Smallest case:", "dim"),
        *indented(program),
        *hanging(Text("Fix: ", "green"), prose(finding.advice), width - 2),
    ]
    return [*wrapped(title, width), *indented(body)]


def _source_line(location: Location, width: int) -> list[Text]:
    source = linecache.getline(*location).strip()
    return [Text(f"At {location}:", "dim"), *indented(folded(Text(source, "bold"), width - 2))]


def _title(report: CheckReport, width: int) -> list[Text]:
    request = report.request
    against = f"against {request.reference}" if request.reference else f"as {request.like}"
    arrays = "NumPy arrays" if request.arrays == "numpy" else f"torch tensors on {request.device}"
    return wrapped(Text.assemble((request.kernel, "bold"), f" {against}, with {arrays}"), width)


def _unsupported(report: CheckReport, width: int) -> list[Text]:
    lines = [Text("Not supported", "bold yellow")] if report.unsupported else []
    for inputs, message in report.unsupported:
        lines += indented(wrapped(prose(", ".join(inputs)), width - 2))
        lines += indented(wrapped(Text(message, "dim"), width - 4), 4)
    return lines


def _summary(report: CheckReport, width: int) -> list[Text]:
    count, fates = len(report.findings), report.coverage.get("probes", {})
    refused = fates.get("refused", 0)
    is_partial = report.notes or refused
    verdict = {
        "failed": (counted(count, "finding"), "bold red"),
        "inconclusive": ("? Inconclusive: nothing failed", "bold yellow"),
        "passed": ("✓ No findings in what was tested," if is_partial else "✓ No findings", "bold green"),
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
