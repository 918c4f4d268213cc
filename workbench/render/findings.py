"""Findings about speed, each with its evidence and what to try."""

from collections.abc import Sequence

from rich.text import Text

from opscope.workbench.explain.findings.finding import Finding
from opscope.workbench.render.lines import hanging, prose


def finding_lines(findings: Sequence[Finding], width: int) -> list[Text]:
    """A remedy that cures several findings is given once, after the last of them."""
    lines = []
    for position, finding in enumerate(findings):
        lead = Text("△ ", "dim") if finding.severity == "minor" else Text("▲ ", "yellow")
        title = Text(finding.title, "" if finding.severity == "minor" else "bold yellow")
        lines += hanging(lead, Text.assemble(title, ": ", prose(finding.evidence)), width)
        if finding.engine:
            lines += hanging("  ", Text(f"That is PyTorch. The engine {finding.engine}.", "dim"), width)
        later = [other.remedy for other in findings[position + 1 :]]
        if finding.remedy and finding.remedy not in later:
            lines += hanging(Text("  → ", "green"), prose(finding.remedy.advice), width)
    return lines
