"""One reason why a call is slow in PyTorch."""

from typing import Any, Literal, NamedTuple

from opscope.workbench.explain.remedies import Remedy

Severity = Literal["major", "minor"]


class Finding(NamedTuple):
    code: str  # docs/findings.md lists them
    evidence: str  # one sentence; operand labels are in backticks
    operand: str | None  # the label of the operand at fault
    remedy: Remedy | None  # None if no change to this call cures it
    engine: str | None = None  # how the engine's own kernel escapes the cost, if it does
    severity: Severity = "major"

    @property
    def title(self) -> str:
        return self.code.replace("-", " ")

    def to_json(self) -> dict[str, Any]:
        return {
            "code": self.code,
            "severity": self.severity,
            "evidence": self.evidence,
            "operand": self.operand,
            "remedy": self.remedy and self.remedy.to_json(),
            "engine": self.engine,
        }
