"""Arguments and options that several commands share."""

from pathlib import Path
from typing import Annotated

import typer

from opscope.engine.core.device import DEVICES, META, as_device
from opscope.engine.core.errors import OpError
from opscope.workbench.cli.output import print_json
from opscope.workbench.language import Program, read_program
from opscope.workbench.plugins import load_plugins
from opscope.workbench.report import CaseReport

__all__ = [
    "DeviceOption",
    "JsonOption",
    "PluginOption",
    "ProgramArgument",
    "SeedOption",
    "command_program",
    "load_plugins",
]


def _device_names() -> list[str]:
    return [name for name, device in DEVICES.items() if device is not META]


def _checked_device(name: str | None) -> str | None:
    return None if name is None else as_device(name).type


ProgramArgument = Annotated[
    str, typer.Argument(metavar="PROGRAM", help="The program's text, its file, or - for standard input.")
]
JsonOption = Annotated[bool, typer.Option("--json", help="Print the report as JSON.")]
DeviceOption = Annotated[
    str,
    typer.Option(
        "--device",
        metavar="DEVICE",
        callback=_checked_device,
        autocompletion=_device_names,
        help=f"Where new tensors go: {', '.join(_device_names())}.",
    ),
]
SeedOption = Annotated[
    int, typer.Option("--seed", min=0, max=2**63 - 1, metavar="N", help="The seed of random data.")
]
PluginOption = Annotated[
    list[Path] | None,
    typer.Option("--plugin", metavar="FILE.py", help="Run a Python file first, to register ops of your own."),
]


def command_program(argument: str, as_json: bool = False, **further_keys: object) -> Program:
    """Read a command's program. Under --json, one that does not parse is still reported on stdout."""
    try:
        return read_program(argument)
    except OpError as error:
        if as_json:
            print_json(CaseReport.of_error(error).to_json() | further_keys)
        raise
