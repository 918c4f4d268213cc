"""`opscope record`."""

from pathlib import Path
from typing import Annotated

import typer

from opscope.engine.core.errors import UsageError
from opscope.workbench.cli.options import JsonOption
from opscope.workbench.cli.output import print_json, show
from opscope.workbench.cli.scripts import ScriptArguments, finish_as, split_arguments

EXAMPLES = (
    "opscope record -o calls.toml train.py --epochs 1",
    "opscope record -o calls.toml --values --json train.py",
)
CONTEXT_SETTINGS = {"allow_interspersed_args": False}


def command(
    script: Annotated[str, typer.Argument(metavar="SCRIPT.py", help="An unmodified PyTorch script.")],
    arguments: ScriptArguments = None,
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
        raise UsageError("`-o FILE` must come before the script; what follows is the script's own")
    arguments, as_json = split_arguments(arguments, as_json)
    recording = record_script(script, arguments, output, with_values=values, prints_to_stderr=as_json)
    if as_json:
        print_json(recording.to_json())
    else:
        from opscope.workbench.render.lines import Fitted
        from opscope.workbench.render.record import record_lines

        show(Fitted(lambda width: record_lines(recording, width)))
    finish_as(recording.ending)
