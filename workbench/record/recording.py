"""Recording one script, from the checks beforehand to the written file."""

from collections.abc import Sequence
from pathlib import Path

from opscope.workbench import files
from opscope.workbench.record.cases import sort_calls
from opscope.workbench.record.report import Recording
from opscope.workbench.record.values import attach_values, remove_stale_values, values_folder_of
from opscope.workbench.record.writing import scenario_text
from opscope.workbench.trace.observations import Trace, TracedCall
from opscope.workbench.trace.running import check_output, run_script
from opscope.workbench.trace.scripts import Script, script_of_file


def record_script(
    name: str,
    arguments: Sequence[str],
    output: Path,
    *,
    with_values: bool = False,
    prints_to_stderr: bool = False,
) -> Recording:
    """Run the script and write its scenario. If there is no case, a file that is there is left alone."""
    script = script_of_file(name, list(arguments), exactly=True)
    check_scenario_output(output, script, with_values=with_values)
    with run_script(script, with_values=with_values, prints_to_stderr=prints_to_stderr) as (trace, scratch):
        return write_scenario(trace, trace.calls, scratch, output, with_values=with_values)


def check_scenario_output(output: Path, script: Script, *, with_values: bool) -> None:
    check_output(output, script, ".toml")
    if with_values:
        files.check_writable(values_folder_of(output) / "*.npy")


def write_scenario(
    trace: Trace, calls: Sequence[TracedCall], scratch: Path, output: Path, *, with_values: bool
) -> Recording:
    """`scratch` has the files of the calls' values."""
    folder = values_folder_of(output) if with_values else None
    cases, left_out = sort_calls(calls, folder.name if folder else "")
    kept = attach_values(cases, scratch, folder) if folder else set()
    stand_ins = trace.conditions.stand_ins
    recording = Recording(trace.command, output if cases else None, trace.ending, cases, left_out, stand_ins)
    if cases:
        files.write_text(output, scenario_text(recording))
        if folder:
            remove_stale_values(folder, kept)
    return recording
