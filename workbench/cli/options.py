"""Arguments and options that several commands share."""

from pathlib import Path
from typing import Annotated, NamedTuple

import typer

from opscope.engine.core.device import DEVICES, META, as_device
from opscope.engine.core.errors import OpError, UsageError
from opscope.workbench import files
from opscope.workbench.cli.output import print_json
from opscope.workbench.language import Program, read_program
from opscope.workbench.plugins import load_plugins
from opscope.workbench.report import CaseReport

__all__ = [
    "DeviceOption",
    "HtmlOption",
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


def _checked_page(path: Path | None) -> Path | None:
    """By its name, so that a forgotten argument cannot make it a script's."""
    if path and (path.suffix.lower() not in (".html", ".htm") or path.is_dir()):
        raise UsageError(f"--html takes a file whose name ends in .html, unlike {path}")
    if path:
        files.check_writable(path)
    return path


HtmlOption = Annotated[
    Path | None,
    typer.Option(
        "--html", metavar="FILE.html", callback=_checked_page, help="Also write the report as one page."
    ),
]
ProgramArgument = Annotated[
    str, typer.Argument(metavar="PROGRAM", help="The program's text, its file, FILE.toml::NAME, or -.")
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


class Given(NamedTuple):
    program: Program
    device: str
    seed: int


def command_program(
    argument: str, device: str = "cpu", seed: int = 0, *, as_json: bool = False, **further_keys: object
) -> Given:
    """Read a command's program. Under --json, one that does not parse is still reported on stdout."""
    file, _, name = argument.partition("::")
    try:
        return (
            _of_case(argument, device, seed)
            if name and files.is_toml(file)
            else Given(read_program(argument), device, seed)
        )
    except OpError as error:
        if as_json:
            print_json(CaseReport.of_error(error).to_json() | further_keys)
        raise


def _of_case(target: str, device: str, seed: int) -> Given:
    """Its own device and seed hold, unless others are given."""
    from opscope.workbench.scenario.selecting import select

    case, *others = select([target])
    if others:
        raise UsageError(f"{target} is {len(others) + 1:,} cases; name one, such as `{case.name}`")
    return Given(
        case.program(), case.device if case.device and device == "cpu" else device, seed or case.seed
    )
