"""`opscope tui`."""

import gc
import os
import sys
from typing import Annotated

import typer

from opscope.engine.backends.settings import cache_folder
from opscope.engine.core.collector import collector_paused
from opscope.engine.core.errors import UsageError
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
    reference: Annotated[
        str | None, typer.Option(metavar="FILE.py:FUNC", help="The same, against a function of yours.")
    ] = None,
    example: Annotated[str | None, typer.Option(metavar="FILE.py:FUNC", help="As for `check`.")] = None,
    grad: Annotated[bool, typer.Option("--grad", help="As for `check`.")] = False,
    device: DeviceOption = "cpu",
    plugin: PluginOption = None,
) -> None:
    """Step through plans, memory, kernels and scenarios interactively.

    Press ? inside for the keys, and q to quit.
    """
    from opscope.workbench.tui.opening import opening, trace_page

    load_plugins(plugin)
    checks = bool(like or reference or example or grad)
    if checks and not target:
        raise UsageError(f"{'--like' if like else '--reference'} needs a kernel to check, as FILE.py:FUNC")
    traces = [name for name in (target, second) if name and name.lower().endswith(".trace")]
    if second and len(traces) < 2:
        raise UsageError("give one program or file, or two traces")
    session, library = opening(None if checks or traces else target, device)
    with collector_paused():
        trace = trace_page(session, traces) if traces else None
    _attach_keyboard()

    os.environ.setdefault("TEXTUAL_FPS", "120")  # a key waits for the next frame
    from opscope.workbench.tui.app import Workbench
    from opscope.workbench.tui.check_flows import start_check
    from opscope.workbench.tui.history import History

    app = Workbench(session, library, History(cache_folder() / "history.json"), trace)
    if checks and target:
        from opscope.workbench.diagnose.report import Request

        request = Request(target, like, reference=reference, example=example, grad=grad)
        app.call_later(app.attempt, start_check, app.desk, request)
    gc.freeze()  # or a collection of all the imported modules would stall one key in a few dozen
    app.run()
    finish(ExitCode.FAULT if app.return_code else ExitCode.OK)


def _attach_keyboard() -> None:
    """If the program came through a pipe, keys must come from the terminal."""
    if not sys.stdout.isatty():
        raise UsageError("the TUI needs a terminal; `opscope explain` prints the same plan as text")
    if not sys.stdin.isatty():
        try:
            os.dup2(os.open("/dev/tty", os.O_RDONLY), sys.stdin.fileno())
        except OSError:
            raise UsageError("the TUI needs a terminal to read keys from") from None
