"""`opscope tui`."""

import gc
import os
import sys
from typing import Annotated

import typer

from opscope.engine.backends.settings import cache_folder
from opscope.engine.core.errors import OpError
from opscope.workbench.cli.options import DeviceOption, PluginOption, load_plugins
from opscope.workbench.cli.output import ExitCode, finish

EXAMPLES = (
    "opscope tui",
    "opscope tui 'randn(64, 48).t() + randn(48, 64)'",
    "opscope tui run.trace",
    "opscope tui before.trace after.trace",
    "opscope tui scenarios",
    "opscope tui kernels.py:step --like addcmul_",
)


def command(
    target: Annotated[
        str | None,
        typer.Argument(
            metavar="[PROGRAM or FILE]",
            help="A program, a trace, a scenario file or folder, or FILE::CASE. By default, the tour.",
        ),
    ] = None,
    second: Annotated[
        str | None, typer.Argument(metavar="[B.trace]", help="A trace to compare with the first.")
    ] = None,
    like: Annotated[
        str | None,
        typer.Option(
            metavar="OP", help="Take the argument as FILE.py:FUNC, check it, and open the findings."
        ),
    ] = None,
    device: DeviceOption = "cpu",
    plugin: PluginOption = None,
) -> None:
    """Step through plans, memory, kernels and scenarios interactively.

    Press ? inside for the keys, and q to quit.
    """
    from opscope.workbench.tui.opening import opening, trace_page

    load_plugins(plugin)
    if like and not target:
        raise OpError("syntax", "--like needs a kernel to check, as FILE.py:FUNC")
    traces = [name for name in (target, second) if name and name.lower().endswith(".trace")]
    if second and len(traces) < 2:
        raise OpError("syntax", "give one program or file, or two traces")
    session, library = opening(None if like or traces else target, device)
    trace = trace_page(session, traces) if traces else None
    _attach_keyboard()

    os.environ.setdefault("TEXTUAL_FPS", "120")  # a key waits for the next frame
    from opscope.workbench.tui.app import Workbench
    from opscope.workbench.tui.check_flows import start_check
    from opscope.workbench.tui.history import History

    app = Workbench(session, library, History(cache_folder() / "history.json"), trace)
    if like:
        app.call_later(app.attempt, start_check, app.desk, target, like, "")
    gc.freeze()  # or a collection of all the imported modules would stall one key in a few dozen
    app.run()
    finish(ExitCode.FAULT if app.return_code else ExitCode.OK)


def _attach_keyboard() -> None:
    """If the program came through a pipe, keys must come from the terminal."""
    if not sys.stdout.isatty():
        raise OpError("syntax", "the TUI needs a terminal; `opscope explain` prints the same plan as text")
    if not sys.stdin.isatty():
        try:
            os.dup2(os.open("/dev/tty", os.O_RDONLY), sys.stdin.fileno())
        except OSError:
            raise OpError("syntax", "the TUI needs a terminal to read keys from") from None
