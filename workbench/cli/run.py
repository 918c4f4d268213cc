"""`opscope run`."""

from typing import Any

from opscope.workbench.cli.options import (
    DeviceOption,
    JsonOption,
    PluginOption,
    ProgramArgument,
    SeedOption,
    command_program,
    load_plugins,
)
from opscope.workbench.cli.output import console, exit_code, finish, print_json, show_error
from opscope.workbench.language import Run, run_program
from opscope.workbench.report import CaseReport

EXAMPLES = (
    "opscope run 'a = randn(4, 3).t(); a.addcmul_(a, a, value=0.5)'",
    "opscope run repro.py --device cuda-sim --json",
)


def command(
    program: ProgramArgument,
    device: DeviceOption = "cpu",
    seed: SeedOption = 0,
    plugin: PluginOption = None,
    as_json: JsonOption = False,
) -> None:
    """Execute a program and print its result, after whatever it prints."""
    load_plugins(plugin)
    printed: list[str] = []

    def print_now(values: list[Any], separator: str) -> None:
        """A later statement may change the tensors."""
        from opscope.workbench.render.results import render_printed

        output = console()
        text = render_printed(values, separator, output.width)
        if as_json:
            printed.append(text.plain)
        else:
            output.print(text, soft_wrap=True)

    parsed, device, seed = command_program(program, device, seed, as_json=as_json)
    run = run_program(parsed, device, seed=seed, printer=print_now)
    if as_json:
        print_json(CaseReport.of(run).to_json() | ({"printed": printed} if printed else {}))
    else:
        _show(run)
    if run.error:
        show_error(run.error)
    finish(exit_code(run.error))


def _show(run: Run) -> None:
    from opscope.workbench.render.results import render_result, render_warnings

    for warning in render_warnings(run):
        console(stderr=True).print(warning, soft_wrap=True)
    if not (run.error or run.ends_in_print):
        output = console()
        output.print(render_result(run, output.width), soft_wrap=True)
