"""The call that `--numerics` blames, with its real operands, as a scenario."""

from pathlib import Path
from typing import Any, NamedTuple

from opscope.engine.core.errors import UsageError
from opscope.engine.core.words import byte_size
from opscope.workbench import files
from opscope.workbench.record.recording import check_scenario_output, write_scenario
from opscope.workbench.record.values import values_folder_of
from opscope.workbench.trace.numerics.guilty import Guilt, read_case
from opscope.workbench.trace.report import TraceReport
from opscope.workbench.trace.scripts import Script


class SavedCase(NamedTuple):
    file: Path | None
    size: int  # of the scenario and its values, in bytes
    reason: str = ""  # why there is none

    def to_json(self) -> dict[str, Any]:
        return {"file": self.file and str(self.file), "bytes": self.size, "reason": self.reason or None}

    def __str__(self) -> str:
        if not self.file:
            return f"No case was saved: {self.reason}."
        files = f"{self.file} and {values_folder_of(self.file)}/"
        return f"Saved the call with its operands in {files}, {byte_size(self.size)} in all."


def check_case_output(output: Path, script: Script) -> None:
    if not files.is_toml(output):
        raise UsageError(f"a scenario file's name ends in .toml, unlike {output}")
    if output.exists():  # it may hold cases that someone wrote
        raise UsageError(f"{output} exists; give --save-case a new name")
    check_scenario_output(output, script, with_values=True)


def save_guilty_case(report: TraceReport, scratch: Path, output: Path) -> SavedCase:
    """The origin of a NaN, or else the call that is furthest from float64."""
    numerics = report.numerics
    if not numerics or not (found := numerics.harmful or numerics.inaccurate):
        return SavedCase(None, 0, "no call is guilty")
    guilt: Guilt = "origin" if numerics.harmful else "inaccurate"
    if not (traced := read_case(scratch, found[0][0].number - 1, guilt)):
        return SavedCase(None, 0, "the values came from data or a mask, and no call computed them")
    recording = write_scenario(report.trace, [traced], scratch, output, with_values=True)
    if not recording.cases:
        return SavedCase(None, 0, f"`{traced.call.op}` cannot be replayed: {recording.left_out[0].reason}")
    return SavedCase(output, sum(x.stat().st_size for x in (output, *values_folder_of(output).glob("*.npy"))))
