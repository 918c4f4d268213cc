"""Running the script in a child process, and collecting its calls however it ends."""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from opscope.workbench.children import Ending, in_foreground
from opscope.workbench.record.journal import Captured, read_calls


@contextmanager
def run_script(
    script: str, arguments: Sequence[str], values_folder: Path | None, prints_to_stderr: bool
) -> Iterator[tuple[list[Captured], Ending]]:
    """The block begins when the script has ended. A second Ctrl-C does not cut it short."""
    ours, theirs = os.pipe()
    with (
        open(ours, "rb") as journal,
        open(theirs, "wb") as their_end,
        in_foreground(
            "opscope.workbench.record.child",
            theirs,
            [str(values_folder or ""), script, *arguments],
            stdout=2 if prints_to_stderr else None,
            env=os.environ | {"TORCHDYNAMO_DISABLE": "1"},  # compiled code would hide its calls
        ) as child,
    ):
        their_end.close()
        yield read_calls(journal), child.wait()
