"""`opscope diff`."""

import math
from functools import partial
from pathlib import Path
from typing import Annotated, NoReturn

import typer

from opscope.engine.core.errors import UsageError
from opscope.workbench.cli.comparing import AgainstOption, working
from opscope.workbench.cli.options import (
    DeviceOption,
    HtmlOption,
    JsonOption,
    PluginOption,
    SeedOption,
    command_program,
    load_plugins,
)
from opscope.workbench.cli.output import VERDICT_CODES, finish, present

EXAMPLES = (
    "opscope diff 'x = randn(64, 48).t(); x.softmax(0)' --against reference,torch",
    "opscope diff repro.py --device cuda-sim --against cpu --ulp 2",
    "opscope diff mine.npy theirs.npy",
    "opscope diff float32.trace bfloat16.trace",
)


def _not_negative(bound: float | None) -> float | None:
    if bound is not None and not 0 <= bound < math.inf:
        raise typer.BadParameter("give a finite number, 0 or more")
    return bound


def command(
    program: Annotated[
        str,
        typer.Argument(
            metavar="PROGRAM",
            help="The program's text, its file, FILE.toml::NAME, or -; or a .npy or .trace file.",
        ),
    ],
    expected: Annotated[
        Path | None,
        typer.Argument(metavar="[FILE]", help="What the first .npy file should hold, or a second trace."),
    ] = None,
    against: AgainstOption = None,
    rtol: Annotated[
        float | None, typer.Option(metavar="X", callback=_not_negative, help="Relative error to allow.")
    ] = None,
    atol: Annotated[
        float | None, typer.Option(metavar="X", callback=_not_negative, help="Absolute error to allow.")
    ] = None,
    ulp: Annotated[
        float | None, typer.Option(metavar="N", callback=_not_negative, help="Error to allow, in ULP.")
    ] = None,
    device: DeviceOption = "cpu",
    seed: SeedOption = 0,
    plugin: PluginOption = None,
    html: HtmlOption = None,
    as_json: JsonOption = False,
) -> None:
    """Compare a program's results on the engine and other backends, or two traced runs.

    Every call runs on both sides from the same bytes. The default is --against reference, with each op's own
    tolerance; --rtol, --atol and --ulp replace that by their sum. Exit status 4 means that nothing
    differed, but something could not be compared.
    """
    from opscope.workbench.accuracy.policies import Tolerance
    from opscope.workbench.compare.diff import diff_files, diff_program
    from opscope.workbench.render.diff import diff_lines

    load_plugins(plugin)
    tolerance = Tolerance(rtol, atol, ulp)
    if any(str(name).lower().endswith(".trace") for name in (program, expected)):
        if not expected or against or tolerance.is_set:
            raise UsageError("give two traces and no tolerance, as in `opscope diff a.trace b.trace`")
        _diff_traces(Path(program), expected, html, as_json=as_json)
    with working(as_json) as progress:
        if program.endswith(".npy") or expected:
            report = diff_files(*_two_files(program, expected, against or []), tolerance)
        else:
            backends = against or ["reference"]
            parsed, device, seed = command_program(program, device, seed)
            report = diff_program(parsed, backends, device, seed, tolerance, progress)
    present("diff", report, partial(diff_lines, report), html, as_json=as_json)
    finish(VERDICT_CODES[report.verdict])


def _diff_traces(first: Path, second: Path, html: Path | None, *, as_json: bool) -> NoReturn:
    from opscope.workbench.render.trace_diff import trace_diff_lines
    from opscope.workbench.trace.diff.report import diff_traces

    diff = diff_traces(first, second)
    present("diff", diff, partial(trace_diff_lines, diff), html, as_json=as_json)
    finish(VERDICT_CODES[diff.verdict])


def _two_files(first: str, second: Path | None, against: list[str]) -> tuple[Path, Path]:
    names = [first, *([str(second)] if second else []), *against]
    if len(names) != 2 or not all(name.endswith(".npy") for name in names):
        raise UsageError("give one program, or two files as in `opscope diff mine.npy theirs.npy`")
    return Path(names[0]), Path(names[1])
