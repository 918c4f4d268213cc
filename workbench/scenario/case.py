"""A scenario's case, the options of a replay, and what came of the two."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple

from opscope.workbench.compare.speedups import Target as SpeedBudget
from opscope.workbench.language import Program, ProgramError, Span, parse
from opscope.workbench.report import CaseReport, Json, Status
from opscope.workbench.scenario.document import Document, Key, key_text
from opscope.workbench.scenario.parameters import Binding, fill, template_offset

DEFAULT_TIMEOUT_SECONDS = 120.0

Mark = str | bool | dict[str, str]  # a reason for all devices, or for each of some

_parse_setup = lru_cache(maxsize=16)(parse)


class Options(NamedTuple):
    device: str = "cpu"
    plan_only: bool = False
    run_kernels: bool = False  # whether a case's `kernel` file may be loaded
    timeout: float = DEFAULT_TIMEOUT_SECONDS  # for a case that sets none
    updating: bool = False  # gather what `--update` would write
    enforce_speed: bool = False  # whether a case's `speed` budget is measured
    torch_device: str | None = None  # to hold against PyTorch's CPU, in place of running the engine


class Kernel(NamedTuple):
    path: Path  # or the name of a module
    function: str
    like: str | None
    arrays: str | None
    reference: str | None = None  # FILE.py:FUNC
    example: str | None = None
    grad: bool = False
    may_write: Sequence[str] = ()
    rtol: float | None = None
    atol: float | None = None
    tf32: bool = False


@dataclass(frozen=True, slots=True)
class Case:
    """One case, with its parameters filled in."""

    document: Document
    title: str  # of its file
    index: int  # of its [[case]] table
    name: str
    run_template: str
    setup_template: str
    binding: Binding
    variant: str | None  # the label of its combination of parameters
    expect: dict[str, Any]
    description: str = ""
    seed: int = 0
    device: str | None = None
    plan_only: bool = False
    timeout: float | None = None
    skip: Mark = False
    xfail: Mark = False
    against: tuple[str, ...] = ()
    speed: SpeedBudget | None = None
    kernel: Kernel | None = None

    @property
    def path(self) -> Path:
        return self.document.path

    @property
    def id(self) -> str:
        """As `opscope replay` takes it."""
        return f"{self.path}::{self.name}"

    @property
    def key(self) -> Key:
        return ("case", self.index)

    @property
    def own_key(self) -> Key:
        """The table that speaks of this case alone, and not of other combinations of its parameters."""
        return self.key if self.variant is None else (*self.key, "variants", self.variant)

    @property
    def run(self) -> str:
        return fill(self.run_template, self.binding)

    @property
    def setup(self) -> str:
        return fill(self.setup_template, self.binding)

    def parts(self) -> tuple[Program, Program]:
        """The set-up and the case's own program. Raises ProgramError."""
        return _parse_setup(self.setup, "setup", self.path.parent), parse(self.run, "run", self.path.parent)

    def program(self) -> Program:
        """The set-up and the case as one program."""
        text = "\n".join(line for part in self.parts() for line in part.code).strip()
        return parse(text, self.name, self.path.parent)

    def span(self, key: Key = ()) -> Span:
        """Where one of the case's keys is written."""
        is_own = key and self.document.holds((*self.own_key, *key))
        return self.document.span((*(self.own_key if is_own else self.key), *key))

    def in_file(self, error: ProgramError) -> ProgramError:
        """An error of `parts`, with its place in the scenario file."""
        span = error.span
        if span is None or span.source.origin not in ("setup", "run"):
            return error
        is_setup = span.source.origin == "setup"
        template = self.setup_template if is_setup else self.run_template
        start = template_offset(
            template, self.binding, span.source.offset(span.line, span.column), is_end=False
        )
        end = span.source.offset(span.end_line, span.end_column)
        end = template_offset(template, self.binding, end, is_end=True)
        key = ("setup",) if is_setup else (*self.key, "run")
        return ProgramError.of(error, self.document.span_in_string(key, start, end))


class Problem(NamedTuple):
    """One way in which a case failed."""

    key: Key  # within the case, such as ("expect", "shape"); () for an error that was not expected
    message: str
    detail: tuple[str, ...] = ()  # lines; those of a diff begin with "- ", "+ " or "  "

    @property
    def headline(self) -> str:
        return f"{key_text(self.key)}: {self.message}" if self.key else self.message


@dataclass
class Verdict:
    """What running a case showed."""

    report: CaseReport
    problems: list[Problem] = field(default_factory=list)
    reason: str = ""  # why it is skipped, or known to fail
    changes: dict[Key, Any] = field(default_factory=dict)  # for `--update`, within `expect`; None removes
    cautions: list[str] = field(default_factory=list)  # what `--update` must say of them
    unchecked: dict[str, str] = field(default_factory=dict)  # keys that the case gives in vain, and why
    seconds: float = 0.0

    @property
    def remarks(self) -> list[str]:
        """What keeps this from being a plain pass or failure."""
        unchecked = (f"`{key}` not checked: {why}" for key, why in self.unchecked.items())
        return [self.reason] if self.reason else list(unchecked)

    @property
    def is_malformed(self) -> bool:
        """Whether the case's own text is at fault, and that was not expected."""
        error = self.report.error
        return self.report.status != "passed" and error is not None and error.is_malformed


@dataclass
class Outcome:
    """A verdict beside its case, with errors placed in the scenario file."""

    case: Case
    verdict: Verdict

    def __post_init__(self) -> None:
        if isinstance(self.report.error, ProgramError):
            self.report.error = self.case.in_file(self.report.error)

    @property
    def report(self) -> CaseReport:
        return self.verdict.report

    @property
    def problems(self) -> list[Problem]:
        return self.verdict.problems

    @property
    def status(self) -> Status:
        return self.report.status

    @property
    def is_bad(self) -> bool:
        return self.status in ("failed", "error")

    @property
    def remark(self) -> str:
        return "; ".join(self.verdict.remarks)

    def span(self, problem: Problem) -> Span:
        error = self.report.error
        if not problem.key and isinstance(error, ProgramError) and error.span:
            return error.span
        return self.case.span(problem.key)

    def to_json(self) -> Json:
        failures = [
            {"key": key_text(p.key), "message": p.message, "detail": p.detail, "line": self.span(p).line}
            for p in self.problems
        ]
        return self.report.to_json() | {
            "file": str(self.case.path),
            "reason": self.remark or None,
            "failures": failures,
            "unchecked": list(self.verdict.unchecked),
        }
