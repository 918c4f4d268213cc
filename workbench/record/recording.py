"""Recording one script, from the checks beforehand to the written file."""

import os
from collections.abc import Sequence
from importlib.util import find_spec
from pathlib import Path
from tempfile import TemporaryDirectory

from opscope.engine.core.errors import OpError
from opscope.workbench import files
from opscope.workbench.record.cases import sort_calls
from opscope.workbench.record.launching import run_script
from opscope.workbench.record.report import Recording
from opscope.workbench.record.values import attach_values, remove_stale_values, values_folder_of
from opscope.workbench.record.writing import scenario_text


def record_script(
    script: str,
    arguments: Sequence[str],
    output: Path,
    *,
    with_values: bool = False,
    prints_to_stderr: bool = False,
) -> Recording:
    """Run the script and write its scenario. If there is no case, a file that is there is left alone."""
    folder = values_folder_of(output) if with_values and output.name else None
    _check(Path(script), output, folder)
    with (
        TemporaryDirectory(prefix="opscope-record-") as scratch,
        run_script(script, arguments, Path(scratch) if folder else None, prints_to_stderr) as (calls, ending),
    ):
        cases, left_out = sort_calls(calls, folder.name if folder else "")
        kept = attach_values(cases, Path(scratch), folder) if folder else set()
        recording = Recording([script, *arguments], output if cases else None, ending, cases, left_out)
        if cases:
            files.write_text(output, scenario_text(recording))
            if folder:
                remove_stale_values(folder, kept)
    return recording


def _check(script: Path, output: Path, values_folder: Path | None) -> None:
    """Whatever can be known to fail should do so before a long run."""
    if not script.is_file():
        reason = "it is not a file" if script.exists() else "there is no such file"
        raise OpError("syntax", f"cannot run {script}: {reason}")
    files.read_bytes(script)
    if output.suffix == ".py" or (output.exists() and output.samefile(script)):
        raise OpError(
            "syntax", f"the scenario would overwrite Python source; -o needs a name like {script.stem}.toml"
        )
    if output.is_dir():
        raise OpError("syntax", f"cannot write {output}: it is a folder")
    if output.is_file() or not output.exists():
        _check_writable(output)
    if values_folder:
        _check_writable(values_folder / "*.npy")
    if not find_spec("torch"):
        raise OpError("unsupported", "`record` needs PyTorch; install it with `pip install 'opscope[torch]'`")


def _check_writable(path: Path) -> None:
    nearest = next(parent for parent in path.resolve().parents if os.path.exists(parent))
    try:
        with TemporaryDirectory(prefix=".opscope-", dir=nearest):
            pass
    except OSError as error:
        raise OpError("limit", f"cannot write {path}: {error.strerror}") from None
