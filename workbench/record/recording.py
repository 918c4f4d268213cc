"""Recording one script, from the checks beforehand to the written file."""

from collections.abc import Sequence
from pathlib import Path

from opscope.workbench import files
from opscope.workbench.record.cases import sort_calls
from opscope.workbench.record.report import Recording
from opscope.workbench.record.values import attach_values, remove_stale_values, values_folder_of
from opscope.workbench.record.writing import scenario_text
from opscope.workbench.trace.running import check_output, check_writable, run_script
from opscope.workbench.trace.scripts import script_of_file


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
    check_output(output, script, ".toml")
    if folder := values_folder_of(output) if with_values else None:
        check_writable(folder / "*.npy")
    with run_script(script, with_values=with_values, prints_to_stderr=prints_to_stderr) as (trace, scratch):
        cases, left_out = sort_calls(trace.calls, folder.name if folder else "")
        kept = attach_values(cases, scratch, folder) if folder else set()
        recording = Recording(
            trace.command,
            output if cases else None,
            trace.ending,
            cases,
            left_out,
            trace.conditions.stand_ins,
        )
        if cases:
            files.write_text(output, scenario_text(recording))
            if folder:
                remove_stale_values(folder, kept)
    return recording
