"""Findings about speed, each with its evidence and what to try."""

from collections.abc import Mapping, Sequence

from rich.text import Text

from opscope.workbench.explain.findings.finding import Finding
from opscope.workbench.explain.remedies import Remedy
from opscope.workbench.render.lines import hanging, prose


def finding_lines(
    findings: Sequence[Finding], width: int, measured: Mapping[Remedy, Text] | None = None
) -> list[Text]:
    """A remedy that cures several findings is given once, after the first of them."""
    lines, given = [], set()
    for finding in findings:
        lead = Text("△ ", "dim") if finding.severity == "minor" else Text("▲ ", "yellow")
        title = Text(finding.title, "" if finding.severity == "minor" else "bold yellow")
        lines += hanging(lead, Text.assemble(title, ": ", prose(finding.evidence)), width)
        for position, remedy in enumerate(x for x in finding.remedies if x not in given):
            lines += hanging(Text("  → ", "green"), prose("or " * bool(position) + remedy.advice), width)
            lines += hanging("    ", measured[remedy], width) if measured and remedy in measured else []
        given |= set(finding.remedies)
        if finding.engine:
            lines += hanging("  ", Text(f"opscope's own engine {finding.engine}.", "dim"), width)
    return lines
