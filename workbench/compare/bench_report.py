"""What a benchmark measured. It holds no tensor."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from statistics import geometric_mean
from typing import Any, Literal, NamedTuple

from opscope.workbench.compare.advice import Advice
from opscope.workbench.compare.speedups import Speedup, Target, Timing
from opscope.workbench.explain.fusion import Fusion
from opscope.workbench.report import Json

BASELINE = "baseline"
FUSED = "fused"
OTHER_PROGRAM = "vs"

Standing = Literal["met", "missed", "unclear"]


class Entry(NamedTuple):
    """One contender's figures."""

    name: str
    timing: Timing
    speedup: Speedup | None = None  # of the subject over this one
    setup_seconds: float | None = None
    first_seconds: float | None = None
    moved_bytes: int = 0

    @property
    def bytes_per_second(self) -> float:
        return self.moved_bytes / self.timing.seconds

    def to_json(self) -> Json:
        return {
            "name": self.name,
            **self.timing.to_json(),
            "setup_seconds": self.setup_seconds,
            "first_call_seconds": self.first_seconds,
            "bytes": self.moved_bytes,
            "gb_per_second": self.bytes_per_second / 1e9,
            "speedup": self.speedup and self.speedup.to_json(),
        }


@dataclass
class Row:
    """One program, point of a sweep, or case."""

    name: str
    program: str  # in a normal form, by which a baseline knows it
    timed: str = ""
    other_timed: str = ""  # of the program given by --vs
    group: str = ""
    entries: list[Entry] = field(default_factory=list)  # the subject first; none if it could not run
    ceiling: float | None = None  # bytes a second of a plain copy with the same working set
    target: Target | None = None
    advice: Advice | None = None
    is_busy: bool = False
    load: float | None = None
    dropped_rounds: int = 0
    errors: list[str] = field(default_factory=list)  # what makes the figures worthless
    notes: list[str] = field(default_factory=list)
    fusion: Fusion | None = None

    def speedup(self, rival: str) -> Speedup | None:
        return next((entry.speedup for entry in self.entries[1:] if entry.name == rival), None)

    @property
    def share_of_ceiling(self) -> float | None:
        return self.entries[0].bytes_per_second / self.ceiling if self.ceiling else None

    @property
    def standing(self) -> Standing | None:
        """Against the target. A miss needs the whole interval below it, on a quiet machine."""
        if not self.target or not (speedup := self.speedup(self.target.against)):
            return None
        if self.is_busy or speedup.ratio < self.target.ratio <= speedup.high:
            return "unclear"
        return "met" if speedup.ratio >= self.target.ratio else "missed"

    def to_json(self) -> Json:
        findings, trials = self.advice or ((), ())
        return {
            "name": self.name,
            "group": self.group or None,
            "program": self.program,
            "timed": self.timed,
            "contenders": [entry.to_json() for entry in self.entries],
            "ceiling_gb_per_second": self.ceiling and self.ceiling / 1e9,
            "share_of_ceiling": self.share_of_ceiling,
            "target": self.target and {**self.target._asdict(), "standing": self.standing},
            "busy": self.is_busy,
            "load": self.load,
            "dropped_rounds": self.dropped_rounds,
            "findings": [finding.to_json() for finding in findings],
            "trials": [trial.to_json() for trial in trials],
            **({"fusion": self.fusion.to_json()} if self.fusion else {}),
            "errors": self.errors,
            "notes": self.notes,
        }


@dataclass
class BenchReport:
    machine: dict[str, Any]
    rows: list[Row]
    notes: list[str] = field(default_factory=list)

    @property
    def rivals(self) -> list[str]:
        return list(dict.fromkeys(entry.name for row in self.rows for entry in row.entries[1:]))

    @property
    def targeted(self) -> list[Row]:
        return [row for row in self.rows if row.target]

    @property
    def has_failed(self) -> bool:
        """Whether contenders disagree, a case cannot run, or the subject is slower than its baseline."""
        speedups = (row.speedup(BASELINE) for row in self.rows)
        return any(row.errors for row in self.rows) or any(s and s.verdict == "slower" for s in speedups)

    def to_json(self) -> Json:
        return {
            "format": 1,
            "machine": self.machine,
            "rows": [row.to_json() for row in self.rows],
            "geometric_mean": {rival: mean_speedup(self.rows, rival) for rival in self.rivals},
            "geometric_mean_with_targets": {
                rival: mean_speedup(self.targeted, rival) for rival in self.rivals
            },
            "notes": self.notes,
        }


def mean_speedup(rows: Iterable[Row], rival: str) -> float | None:
    """The geometric mean. Load gives false wins of 100x, so rows that it disturbed are left out."""
    sound = (row for row in rows if not row.errors and not row.is_busy)
    ratios = [speedup.ratio for row in sound if (speedup := row.speedup(rival))]
    return geometric_mean(ratios) if ratios else None
