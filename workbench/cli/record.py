"""`opscope record`."""

from pathlib import Path
from typing import Annotated

import typer

from opscope.engine.core.errors import OpError
from opscope.workbench.cli.options import JsonOption
from opscope.workbench.cli.output import ExitCode, print_json, show

EXAMPLES = (
    "opscope record -o calls.toml train.py --epochs 1",
    "opscope record -o calls.toml --values --json train.py",
)
CONTEXT_SETTINGS = {"allow_interspersed_args": False}

_KILLED_BY_SIGNAL = 128  # a shell adds the signal's number


def command(
    script: Annotated[str, typer.Argument(metavar="SCRIPT.py", help="An unmodified PyTorch script.")],
    arguments: Annotated[
        list[str] | None, typer.Argument(metavar="[ARG]...", help="For the script, but for a last --json.")
    ] = None,
    output: Annotated[
        Path | None, typer.Option("--output", "-o", metavar="FILE", help="The scenario to write. Required.")
    ] = None,
    values: Annotated[
        bool, typer.Option("--values", help="Also save operands and results, as .npy files beside it.")
    ] = False,
    as_json: JsonOption = False,
) -> None:
    """Turn a PyTorch script's op calls into a scenario file."""
    from opscope.workbench.record.recording import record_script

    if output is None:
        raise OpError("syntax", "`-o FILE` must come before the script; what follows is the script's own")
    arguments = arguments or []
    if arguments[:1] == ["--"]:
        arguments = arguments[1:]
    elif arguments[-1:] == ["--json"] and not as_json:
        arguments, as_json = arguments[:-1], True
    recording = record_script(script, arguments, output, with_values=values, prints_to_stderr=as_json)
    if as_json:
        print_json(recording.to_json())
    else:
        from opscope.workbench.render.lines import Fitted
        from opscope.workbench.render.record import record_lines

        show(Fitted(lambda width: record_lines(recording, width)))
    if recording.ending.stopped_by:
        raise typer.Exit(_KILLED_BY_SIGNAL + recording.ending.stopped_by)
    raise typer.Exit(ExitCode.FINDING if recording.ending.status else ExitCode.OK)
