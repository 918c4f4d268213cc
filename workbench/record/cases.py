"""Captured calls as cases. Each is planned on the engine, so we know beforehand what will not replay."""

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from itertools import chain, repeat
from math import prod
from pathlib import Path
from typing import Any

from opscope.engine.core.errors import OpError
from opscope.engine.dispatch.registry import SPELLINGS
from opscope.engine.dispatch.sizes import assumes_a_size
from opscope.engine.dispatch.traits import Trait
from opscope.workbench.calls import Call, Site, span_of
from opscope.workbench.record.losses import Loss, loss_of
from opscope.workbench.report import CaseReport
from opscope.workbench.scenario.expectations import problems_of
from opscope.workbench.trace.foreach import parts_of
from opscope.workbench.trace.observations import SavedValues, TracedCall
from opscope.workbench.trace.operands import dtype_of
from opscope.workbench.trace.programs import (
    MissingOp,
    in_public_terms,
    plan_program,
    programs_of,
)

_MOST_BYTES_TO_RUN = 2**30


@dataclass
class RecordedCase:
    name: str
    program: str
    call: Call  # the first of them
    foreach: str = ""  # the op that this call is one part of
    values: SavedValues = field(default_factory=SavedValues)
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
    def bytes_moved(self) -> int:
        """By one call, if it reads each operand once and writes each result. A view moves none."""
        if (op := SPELLINGS.get(self.call.op)) and op.has(Trait.VIEWS, Trait.UNINITIALISED):
            return 0
        return sum(
            prod(x.shape) * dtype_of(x).itemsize for x in (*self.call.operands.values(), *self.call.results)
        )

    @property
    def plan_only(self) -> bool:
        tensors = (*set(self.call.operands.values()), *self.call.results)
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


def sort_calls(calls: Iterable[TracedCall], values_folder: str) -> tuple[list[RecordedCase], list[LeftOut]]:
    """Every call is counted in one case, or else among those left out."""
    cases: dict[str, RecordedCase] = {}
    left_out: dict[tuple[str, str], LeftOut] = {}
    namesakes: Counter[str] = Counter()
    for traced, part, values in _parts(calls):
        call = in_public_terms(part)
        try:
            programs = _programs(traced, call, tuple(f"{values_folder}/{name}" for name in values.storages))
            if not (case := cases.get(programs[0])):
                name = f"{call.op}-{namesakes[call.op] + 1}"
                case = cases[programs[0]] = _case(name, call, programs, has_values=bool(values.storages))
                case.foreach, case.values = traced.call.op * (part is not traced.call), values
                namesakes[call.op] += 1
        except OpError as error:
            entry = LeftOut(traced.call.op, str(error), isinstance(error, MissingOp))
            left_out.setdefault((entry.op, entry.reason), entry).sites[traced.callers_site] += traced.count
        else:
            case.sites[traced.callers_site] += traced.count
            case.varies |= traced.varies
    return list(cases.values()), sorted(left_out.values(), key=lambda entry: -entry.count)


def _parts(calls: Iterable[TracedCall]) -> Iterator[tuple[TracedCall, Call, SavedValues]]:
    for traced in calls:
        parts = parts_of(traced.call) if traced.is_described and not traced.error else [traced.call]
        first_values: dict[str, SavedValues] = {}  # the like parts of a foreach op are repeats
        for part, values in zip(parts, chain(traced.values, repeat(SavedValues())), strict=False):
            yield traced, part, first_values.setdefault(repr(part), values)


def _programs(traced: TracedCall, call: Call, value_files: tuple[str, ...]) -> list[str]:
    if not traced.is_described:
        raise OpError("limit", "past the limit on distinct calls")
    programs = list(programs_of(call, value_files))
    if traced.error:
        raise OpError("unsupported", f"PyTorch raised {traced.error.partition(':')[0]}")
    return programs


def _case(name: str, call: Call, programs: list[str], *, has_values: bool) -> RecordedCase:
    position, run = plan_program(call)  # with no values, whose files are not in place yet
    if not has_values and any(map(assumes_a_size, run.calls)):
        raise OpError("unsupported", "a size depends on the values, which only --values keeps")
    expectations = [
        {"shape": list(x.shape), "strides": list(x.strides), "dtype": x.dtype} for x in call.results
    ]
    if (op := SPELLINGS.get(call.op)) and (scratch := op.scratch_result) is not None:
        expectations[scratch : scratch + 1] = [{}]  # PyTorch may have given None
    case = RecordedCase(
        name, programs[position], call, expectations=expectations, loss=loss_of(run.main_call)
    )
    if not run.needs_values:
        problems = problems_of({"results": expectations}, run, CaseReport.of(run), Path())
        case.disagreement = "; ".join(
            " ".join([*map(str, problem.key[3:]), problem.message]) for problem in problems
        )
    return case
