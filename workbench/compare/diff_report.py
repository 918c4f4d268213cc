"""What a diff found. It holds no tensor."""

from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from opscope.engine.core.errors import OpError
from opscope.workbench.compare.values import ValueDiff
from opscope.workbench.language import Span
from opscope.workbench.report import Json, error_json

Aspect = Literal["error", "shape", "dtype", "strides", "names", "aliasing", "values", "storage", "plan"]
Verdict = Literal["passed", "failed", "inconclusive"]

ALL_NAN = "is NaN throughout on both sides, as it would be for many other ops"


class Mismatch(NamedTuple):
    aspect: Aspect
    message: str  # code is in backticks


@dataclass
class CallDiff:
    """One call, made on both sides from the same bytes."""

    number: int  # counted from 1
    span: Span | None  # None for two files
    mismatches: list[Mismatch] = field(default_factory=list)
    values: list[ValueDiff] = field(default_factory=list)

    def add_values(self, found: ValueDiff, remark: str = "") -> None:
        self.values.append(found)
        if found.mismatched:
            self.mismatches.append(Mismatch("values", found.summary + remark))

    def to_json(self) -> Json:
        span = self.span
        return {
            "number": self.number,
            "call": span and span.text,
            "line": span and span.line,
            "column": span and span.column,
            "mismatches": [mismatch._asdict() for mismatch in self.mismatches],
            "values": [found.to_json() for found in self.values],
        }


@dataclass
class Comparison:
    """The subject against one other backend."""

    against: str
    calls: int = 0  # that both sides made
    plans: int = 0  # that were held against the real iterator's
    divergences: list[CallDiff] = field(default_factory=list)  # in the program's order
    last: CallDiff | None = None  # the last call that computed values
    notes: list[str] = field(default_factory=list)  # known differences, and what could not be compared
    not_compared: list[str] = field(default_factory=list)  # those of the notes that leave the verdict open

    @property
    def verdict(self) -> Verdict:
        return "failed" if self.divergences else "inconclusive" if self.not_compared else "passed"

    @property
    def agrees(self) -> bool:
        return self.verdict == "passed"

    def leave_out(self, text: str) -> None:
        if text not in self.notes:
            self.not_compared.append(text)
        self.note(text)

    def note(self, text: str) -> None:
        if text not in self.notes:
            self.notes.append(text)

    def to_json(self) -> Json:
        return {
            "against": self.against,
            "agrees": self.agrees,
            "verdict": self.verdict,
            "calls_compared": self.calls,
            "plans_compared": self.plans,
            "divergences": [call.to_json() for call in self.divergences],
            "last_call": self.last and self.last.to_json(),
            "notes": self.notes,
            "not_compared": self.not_compared,
        }


@dataclass
class DiffReport:
    subject: str  # the engine's device, or the first file
    comparisons: list[Comparison]
    error: OpError | None = None  # the call that the engine rejected, which ended the program

    @property
    def agrees(self) -> bool:
        return all(comparison.agrees for comparison in self.comparisons)

    @property
    def verdict(self) -> Verdict:
        if self.error or any(comparison.divergences for comparison in self.comparisons):
            return "failed"
        return "passed" if self.agrees else "inconclusive"

    def to_json(self) -> Json:
        return {
            "format": 1,
            "subject": self.subject,
            "agrees": self.agrees,
            "verdict": self.verdict,
            "error": self.error and error_json(self.error),
            "comparisons": [comparison.to_json() for comparison in self.comparisons],
        }
