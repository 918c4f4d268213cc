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
    alternatives: tuple[Remedy, ...] = ()
    share: float = 0.0  # of the call's time that it loses, by the model
    argument: str | None = None  # the op's name for the operand at fault
    is_promotion: bool = False  # the result is in a wider dtype too, which later calls pay for

    @property
    def title(self) -> str:
        return "silent promotion" if self.is_promotion else self.code.replace("-", " ")

    @property
    def remedies(self) -> tuple[Remedy, ...]:
        return (self.remedy, *self.alternatives) if self.remedy else ()

    def to_json(self) -> dict[str, Any]:
        return {
            "code": self.code,
            "severity": self.severity,
            "evidence": self.evidence,
            "operand": self.operand,
            "remedy": self.remedy and self.remedy.to_json(),
            "alternatives": [remedy.to_json() for remedy in self.alternatives],
            "engine": self.engine,
        }
