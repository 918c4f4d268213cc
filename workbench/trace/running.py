"""Running a script in a child process, and collecting its calls however it ends."""

import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path
from tempfile import TemporaryDirectory, TemporaryFile
from time import monotonic

import msgspec

from opscope.engine.core.errors import OpError, UsageError
from opscope.engine.core.words import counted
from opscope.workbench import files
from opscope.workbench.children import in_foreground
from opscope.workbench.trace.collecting import collect
from opscope.workbench.trace.journal import calls_so_far
from opscope.workbench.trace.launch import Inspections
from opscope.workbench.trace.observations import Trace
from opscope.workbench.trace.scripts import Script

FIRST_PROGRESS_SECONDS = 10.0
_LONGEST_SILENCE_SECONDS = 60.0


def check_output(output: Path, script: Script | None, suffix: str) -> None:
    """Whatever can be known to fail should do so before a long run."""
    source = Path(script.argv[0]) if script and script.launch.kind == "file" else None
    if output.suffix == ".py" or (source and output.exists() and output.samefile(source)):
        example = f"{source.stem if source else 'run'}{suffix}"
        raise UsageError(f"this would overwrite Python source; the output needs a name like {example}")
    if output.is_dir():
        raise UsageError(f"cannot write {output}: it is a folder")
    if output.is_file() or not output.exists():
        files.check_writable(output)


def check_torch() -> None:
    if not find_spec("torch"):
        raise OpError(
            "unsupported", "running a script needs PyTorch in opscope's environment: `pip install torch`"
        )


@contextmanager
def run_script(
    script: Script, inspections: Inspections | None = None, *, with_values: bool, prints_to_stderr: bool
) -> Iterator[tuple[Trace, Path]]:
    """The trace, and the folder of its values.

    The block begins when the script has ended. A second Ctrl-C does not cut it short.
    """
    check_torch()
    if script.note:
        _tell(script.note)
    with TemporaryDirectory(prefix="opscope-trace-") as name, TemporaryFile() as settings:
        folder, start = Path(name), monotonic()
        launch = replace(script.launch, journal=name, with_values=with_values)
        settings.write(msgspec.json.encode(replace(launch, inspections=inspections or Inspections())))
        settings.seek(0)
        with in_foreground(
            "opscope.workbench.trace.child",
            settings.fileno(),
            script.argv,
            stdout=2 if prints_to_stderr else None,
        ) as child:
            with _showing_progress(folder):
                ending = child.wait()
            trace = collect(folder, script.command, ending, monotonic() - start, script.texts)
            trace.conditions.against_engine = bool(inspections and inspections.against_engine)
            yield trace, folder


@contextmanager
def _showing_progress(folder: Path) -> Iterator[None]:
    """Whole lines, ever less often: the script has the terminal too, and may draw on it."""
    has_ended, start = threading.Event(), monotonic()

    def report() -> None:
        silence = FIRST_PROGRESS_SECONDS
        while not has_ended.wait(silence):
            calls = counted(calls_so_far(folder), "call")
            _tell(f"{calls} in {monotonic() - start:.0f} s; Ctrl-C stops the script and keeps them")
            silence = min(2 * silence, _LONGEST_SILENCE_SECONDS)

    reporter = threading.Thread(target=report, daemon=True)
    reporter.start()
    try:
        yield
    finally:
        has_ended.set()
        reporter.join()


def _tell(words: str) -> None:
    with suppress(OSError):
        print(f"opscope: {words}", file=sys.stderr, flush=True)
