"""Captured calls as cases. Each is planned on the engine, so we know beforehand what will not replay."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from opscope.engine.core.errors import OpError
from opscope.workbench.language import Run, parse, run_program
from opscope.workbench.record.journal import Captured, Site, span_of
from opscope.workbench.record.losses import Loss, loss_of
from opscope.workbench.record.operands import dtype_of
from opscope.workbench.record.programs import MissingOp, in_public_terms, programs_of
from opscope.workbench.report import CaseReport
from opscope.workbench.scenario.expectations import problems_of

_MOST_BYTES_TO_RUN = 2**30


@dataclass
class RecordedCase:
    name: str
    program: str
    call: Captured  # the first of them
    sites: Counter[Site] = field(default_factory=Counter)
    varies: bool = False
    expectations: list[dict[str, Any]] = field(default_factory=list)  # one for each result
    disagreement: str = ""  # how the engine differs from PyTorch
    loss: Loss = field(default_factory=Loss)

    @property
    def count(self) -> int:
        return self.sites.total()

    @property
    def bytes_lost(self) -> int:
        return self.count * self.loss.bytes_per_call

    @property
    def plan_only(self) -> bool:
        tensors = (*set(self.call.operands), *self.call.results)
        return sum(span_of([x]).stop * dtype_of(x).itemsize for x in tensors) > _MOST_BYTES_TO_RUN


@dataclass
class LeftOut:
    """Calls that became no case."""

    op: str
    reason: str
    is_missing_op: bool
    sites: Counter[Site] = field(default_factory=Counter)

    @property
    def count(self) -> int:
        return self.sites.total()


def sort_calls(calls: Iterable[Captured], values_folder: str) -> tuple[list[RecordedCase], list[LeftOut]]:
    """Every call is counted in one case, or else among those left out."""
    cases: dict[str, RecordedCase] = {}
    left_out: dict[tuple[str, str], LeftOut] = {}
    namesakes: Counter[str] = Counter()
    for captured in calls:
        call = in_public_terms(captured)
        try:
            programs = list(programs_of(call, values_folder))
            if not (case := cases.get(programs[0])):
                case = cases[programs[0]] = _case(f"{call.op}-{namesakes[call.op] + 1}", call, programs)
                namesakes[call.op] += 1
        except OpError as error:
            entry = LeftOut(captured.foreach or captured.op, str(error), isinstance(error, MissingOp))
            left_out.setdefault((entry.op, entry.reason), entry).sites[call.site] += call.count
        else:
            case.sites[call.site] += call.count
            case.varies |= call.varies
    return list(cases.values()), sorted(left_out.values(), key=lambda entry: -entry.count)


def _case(name: str, call: Captured, programs: list[str]) -> RecordedCase:
    # Planning needs no values, and their files are not in place yet.
    blank = replace(call, storage_files=())
    position, run = _first_that_binds(programs_of(blank, "") if call.storage_files else programs)
    expectations = [
        {"shape": list(x.shape), "strides": list(x.strides), "dtype": x.dtype} for x in call.results
    ]
    case = RecordedCase(
        name, programs[position], call, expectations=expectations, loss=loss_of(run.main_call)
    )
    if not (run.error and "metadata only" in str(run.error)):
        problems = problems_of({"results": expectations}, run, CaseReport.of(run), Path())
        case.disagreement = "; ".join(
            " ".join([*map(str, problem.key[3:]), problem.message]) for problem in problems
        )
    return case


def _first_that_binds(programs: Iterable[str]) -> tuple[int, Run]:
    """Raises OpError if the engine has no way to take these arguments."""
    refusals = []
    for position, program in enumerate(programs):
        run = run_program(parse(program), plan_only=True)
        error = run.error
        if (
            not error
            or error.kind not in ("argument", "unsupported", "syntax")
            or "metadata only" in str(error)
        ):
            return position, run
        refusals.append(error)
    raise refusals[0]
