"""Saved timings, to compare a later run with. A baseline is the JSON of a report."""

import json
from math import inf
from pathlib import Path
from typing import Any, NamedTuple

from opscope.engine.core.errors import UsageError
from opscope.workbench import files
from opscope.workbench.compare.bench_report import BASELINE, BenchReport, Entry
from opscope.workbench.compare.speedups import LOOSE_MARGIN, Timing, unpaired_speedup


class Saved(NamedTuple):
    timing: Timing
    was_busy: bool


class Baseline(NamedTuple):
    path: Path
    machine: dict[str, Any]
    timings: dict[str, Saved]  # by program


def save_baseline(report: BenchReport, path: Path) -> None:
    files.write_text(path, json.dumps(report.to_json(), indent=1, allow_nan=False) + "\n")


def load_baseline(path: Path) -> Baseline:
    text = files.read_text(path)
    try:
        data = json.loads(text)
        if data["format"] != 1:
            raise UsageError(f"{path} has format {data['format']!r}, and this opscope reads format 1")
        timings = {row["program"]: _saved(row) for row in data["rows"] if row["contenders"]}
        return Baseline(path, dict(data["machine"]), timings)
    except (ValueError, TypeError, LookupError, OverflowError, RecursionError):
        raise UsageError(f"{path} is not a baseline; write one with `opscope bench --save`") from None


def _saved(row: dict[str, Any]) -> Saved:
    samples = tuple(map(float, row["contenders"][0]["samples"]))
    if not samples or not all(0 < sample < inf for sample in samples):
        raise ValueError("no usable samples")
    return Saved(Timing(samples), bool(row["busy"]))


def compare_with(baseline: Baseline, report: BenchReport) -> None:
    """Add the baseline to each row's contenders. Other hardware, or a busy machine, gives no verdict."""
    machine = report.machine
    changes = [
        f"{key} {baseline.machine.get(key)} then, {machine.get(key)} now"
        for key in baseline.machine | machine
        if baseline.machine.get(key) != machine.get(key)
    ]
    if changes:
        report.notes.append(f"the baseline gives no verdict, since the machine differs: {'; '.join(changes)}")
    for row in report.rows:
        if not row.entries:
            continue
        if (saved := baseline.timings.get(row.program)) is None:
            row.notes.append(f"{baseline.path} holds no timing of this program")
            continue
        if saved.was_busy:
            row.notes.append("the baseline gives no verdict, since it was taken on a busy machine")
        subject = row.entries[0]
        margin = inf if changes or saved.was_busy or row.is_busy else LOOSE_MARGIN
        speedup = unpaired_speedup(subject.timing, saved.timing, margin)
        row.entries.append(Entry(BASELINE, saved.timing, speedup, moved_bytes=subject.moved_bytes))
