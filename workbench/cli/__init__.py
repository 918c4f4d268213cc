"""The command line. A command parses its arguments, calls one function, and renders the report."""

import gc
import sys
from collections.abc import Sequence

from opscope import _startup
from opscope.workbench.cli import process

_RUN_KERNELS_HERE = ("run", "diff", "bench")


def main(arguments: Sequence[str] | None = None) -> int:
    """Run a command line and return its exit status. With no arguments given, the process is ours."""
    try:
        if arguments is None:
            return _run_as_process(sys.argv[1:])
        from opscope.workbench.cli.app import run_command_line

        return run_command_line(arguments)
    except KeyboardInterrupt:
        return process.INTERRUPTED


def _run_as_process(arguments: list[str]) -> int:
    _startup.postpones_ops = arguments[:1] == ["explain"]
    # Imported here, so that Ctrl-C during start-up is as quiet as at any other time.
    with process.importing():
        from opscope.workbench.cli.app import run_command_line
    if arguments and arguments[0] in _RUN_KERNELS_HERE:
        process.interrupt_kernels()
    try:
        return run_command_line(arguments)
    finally:
        gc.freeze()  # spares the interpreter a last collection of everything
