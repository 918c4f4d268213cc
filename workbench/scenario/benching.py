"""Timing the cases of scenario files."""

from collections.abc import Iterable, Sequence

from opscope.engine.core.errors import OpError
from opscope.workbench.compare.bench import Bench
from opscope.workbench.compare.bench_report import BenchReport, Row
from opscope.workbench.compare.conversions import MissingBackend
from opscope.workbench.compare.lockstep import Progress, no_progress
from opscope.workbench.compare.machine import Clock
from opscope.workbench.compare.sides import RIVALS, Side, backend_names, side_named
from opscope.workbench.compare.timing import BRISK, Effort
from opscope.workbench.scenario.case import Case

_USUAL_RIVALS = ("torch", "numpy")


def bench_cases(
    cases: Sequence[Case],
    against: Iterable[str] = (),
    device: str = "cpu",
    *,
    threads: int | None = None,
    effort: Effort | None = None,
    progress: Progress = no_progress,
    clock: Clock | None = None,
    fuse: bool = False,
) -> BenchReport:
    """A row for each case. By default the rivals are torch, NumPy and those of budgets, where installed."""
    named = backend_names(against, RIVALS)
    budgeted = [case.speed.against for case in cases if case.speed]
    rivals: list[Side] = []
    notes = []
    for name in named or backend_names([*_USUAL_RIVALS, *budgeted]):
        try:
            rivals.append(side_named(name, device))
        except MissingBackend as error:
            if named:
                raise
            notes.append(str(error))
    rows: list[Row] = []
    bench = Bench(
        device,
        threads,
        effort or BRISK,
        lambda text: progress(f"{len(rows) + 1}/{len(cases)} {text}"),
        clock,
        fuse=fuse,
    )
    for case in cases:
        rows.append(_row(bench, case, rivals, device))
    report = bench.report(rows)
    report.notes += notes
    return report


def _row(bench: Bench, case: Case, rivals: list[Side], device: str) -> Row:
    row = Row(case.name, case.run)
    if case.skip.get(device) if isinstance(case.skip, dict) else case.skip:
        row.notes.append("marked as skipped")
    elif case.device not in (None, device):
        row.notes.append(f"it is for {case.device}; pass --device {case.device}")
    elif "error" in case.expect or case.xfail:
        row.notes.append("it is not meant to run")
    else:
        try:
            row = bench.row(case.name, case.program(), rivals, case.seed, needs_all=False)
        except OpError as error:
            row.errors.append(str(error))
    row.group, row.target = case.title or case.path.stem, case.speed
    return row
