"""The command line. A command parses its arguments, calls one function, and renders the report."""

import gc
import os
import sys
from collections.abc import Sequence
from typing import NoReturn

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


def run() -> NoReturn:
    """The `opscope` command."""
    status = main()
    if _startup.postpones_ops and not status and not any(word.startswith("--plugin") for word in sys.argv):
        # All is flushed and no code of the user's ran, so `explain` need not wait for modules to be freed.
        os._exit(status)
    sys.exit(status)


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
