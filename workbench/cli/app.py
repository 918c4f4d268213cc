"""The `opscope` application: its commands, and the one place where failures become exit codes."""

import inspect
import os
import sys
from collections.abc import Iterable, Sequence
from importlib import import_module
from pathlib import Path
from typing import Annotated

import typer

from opscope.engine.core.errors import OpError
from opscope.workbench.cli import streams
from opscope.workbench.cli.output import ExitCode, exit_code, show_error
from opscope.workbench.plugins import load_plugins

# Each is a module of this package, with `command` and `EXAMPLES`.
COMMANDS = (
    "trace",
    "explain",
    "run",
    "diff",
    "bench",
    "replay",
    "check",
    "record",
    "ops",
    "tui",
    "doctor",
)  # fmt: skip

_EXAMPLES = ("opscope trace train.py", "opscope explain 'randn(4, 3).t() + ones(4)'")


def build_app(commands: Iterable[str] = COMMANDS) -> typer.Typer:
    app = typer.Typer(
        name="opscope",
        no_args_is_help=True,
        pretty_exceptions_enable=False,
        rich_markup_mode=None,
        context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110},
    )
    app.callback(epilog=_epilog(_EXAMPLES))(_global_options)
    for name in commands:
        module = import_module(f"opscope.workbench.cli.{name}")
        summary = (inspect.getdoc(module.command) or "").partition("\n")[0]
        settings = getattr(module, "CONTEXT_SETTINGS", None)
        app.command(name, short_help=summary, epilog=_epilog(module.EXAMPLES), context_settings=settings)(
            module.command
        )
    return app


def _epilog(examples: Iterable[str]) -> str:
    # A paragraph that starts with a backspace is not wrapped.
    return "\n".join(["\b", "Examples:", *(f"  {example}" for example in examples)])


def _print_version(wanted: bool) -> None:
    if wanted:
        from opscope.workbench.doctor import installed_version

        print(f"opscope {installed_version('opscope')}")
        raise typer.Exit


def _global_options(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Print the version.")
    ] = False,
    plugin: Annotated[
        list[Path] | None,
        typer.Option(metavar="FILE.py", help="Run a Python file first, to register ops of your own."),
    ] = None,
) -> None:
    """See how PyTorch plans an op, why it is slow, and why a kernel is wrong."""
    load_plugins(plugin)


def run_command_line(arguments: Sequence[str]) -> int:
    streams.make_tolerant()
    try:
        status = _dispatch(list(arguments))
        sys.stdout.flush()
    except BrokenPipeError:
        streams.discard_unwritten(sys.stdout)
        return ExitCode.BROKEN_PIPE
    except OSError as error:
        streams.discard_unwritten(sys.stdout)
        return _fail(OpError("limit", f"{error.filename or 'cannot write the output'}: {error.strerror}"))
    except MemoryError:
        return _fail(OpError("limit", "out of memory"))
    except Exception as error:
        from opscope.workbench.language.engine_backend import describe_fault

        if os.environ.get("OPSCOPE_TRACEBACK"):
            raise
        return _fail(OpError("internal", describe_fault(error)))
    return status


def _dispatch(arguments: list[str]) -> int:
    # Start-up time counts, so only the command that is called is imported.
    named = arguments[:1] if arguments and arguments[0] in COMMANDS else COMMANDS
    if arguments == ["--version"]:
        named = []
    try:
        build_app(named)(arguments, prog_name="opscope")
    except OpError as error:
        return _fail(error)
    except SystemExit as leaving:
        if isinstance(leaving.__context__, BrokenPipeError):  # Typer and Rich would make this a status of 1
            raise leaving.__context__ from None
        return leaving.code if isinstance(leaving.code, int) else ExitCode.OK
    return ExitCode.OK


def _fail(error: OpError) -> int:
    try:
        show_error(error)
    except OSError:
        streams.discard_unwritten(sys.stderr)
    return exit_code(error)
