"""`opscope explain`."""

import os
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Annotated, Any

import typer
from rich.text import Text

from opscope.engine.core.device import CPU, as_device
from opscope.engine.core.errors import OpError, UsageError
from opscope.engine.dispatch.registry import load_postponed
from opscope.workbench.cli.options import (
    DeviceOption,
    HtmlOption,
    JsonOption,
    PluginOption,
    command_program,
    load_plugins,
)
from opscope.workbench.cli.output import console, exit_code, finish, print_json, save_page, show, show_error
from opscope.workbench.explain.kernels import Listing, device_for, listings_of
from opscope.workbench.explain.report import CallReport, Explanation, explain
from opscope.workbench.render import explain as views
from opscope.workbench.render.kernels import highlighted, listing_text
from opscope.workbench.render.lines import Fitted, View

EXAMPLES = (
    "opscope explain 'a = randn(8, 3, 32, 32).to(memory_format=channels_last); a + ones(3, 1, 1)'",
    "opscope explain 'randn(64, 64) + randn(64, 64)' --vs 'randn(64, 64) + randn(64, 64).t()'",
    "opscope explain 'x = randn(4, 3, requires_grad=True); (x * x).sum().backward()' --calls",
    "opscope explain 'randn(4096) * 2' --kernel asm",
    "opscope explain 'x = randn(64, 512); (x - x.mean(1, True)).relu()' --fuse",
    "opscope explain run.trace --call 12",
)


def _text_option(name: str, metavar: str, summary: str) -> Any:
    return typer.Option(name, metavar=metavar, help=summary, show_default=False)


def command(
    program: Annotated[
        str,
        typer.Argument(metavar="PROGRAM", help="Its text, its file, FILE.toml::NAME, -, or FILE.trace."),
    ],
    full: Annotated[bool, typer.Option("--full", help="Show every stage, reason and change.")] = False,
    step: Annotated[bool, typer.Option("--step", help="Advance one stage for each key.")] = False,
    calls: Annotated[bool, typer.Option("--calls", help="List the op calls, backward ones too.")] = False,
    call: Annotated[
        str | None,
        _text_option(
            "--call", "N|OP", "The call to explain: its number, or an op's last (in a trace, slowest)."
        ),
    ] = None,
    device: DeviceOption = "cpu",
    vs: Annotated[str | None, _text_option("--vs", "PROGRAM", "Compare with another program's plan.")] = None,
    vs_device: Annotated[
        str | None, _text_option("--vs-device", "DEVICE", "Compare with the plan on another device.")
    ] = None,
    vs_call: Annotated[
        str | None, _text_option("--vs-call", "N|OP", "The call to compare with, if not the main one.")
    ] = None,
    kernel: Annotated[
        str | None, _text_option("--kernel", "FORM", "Print the kernel: source, llvm, asm, ptx or sass.")
    ] = None,
    fuse: Annotated[
        bool, typer.Option("--fuse", help="Show the kernels that fusion makes of the last statement.")
    ] = False,
    html: HtmlOption = None,
    as_json: JsonOption = False,
    plugin: PluginOption = None,
) -> None:
    """Show how PyTorch plans an op, stage by stage.

    It explains the last call that is more than a view, and touches no data: a tensor may have any size,
    and --device cuda needs no GPU. Of a trace, it shows the report, or with --call one call's iterators.
    """
    compares = any(option is not None for option in (vs, vs_device, vs_call))
    _check_one_view({"--step": step, "--calls": calls, "--vs": compares, "--kernel": kernel is not None})
    _check_one_view({"--fuse": fuse, "--step": step, "--calls": calls, "--vs": compares})
    _check_one_view({"--fuse": fuse, "--call": call is not None})
    _check_one_view({"--step": step, "--json": as_json})
    _check_one_view({"--html": html is not None, "--calls": calls, "--kernel": kernel is not None})
    if _is_trace(program):
        from opscope.workbench.cli.explain_trace import explain_trace

        _check_one_view({"a trace": True, "--fuse": fuse, "--vs": compares, "--kernel": kernel is not None})
        load_postponed()
        explain_trace(program, call, device, full=full, step=step, calls=calls, html=html, as_json=as_json)
        return
    load_plugins(plugin)
    if kernel is not None and device_for(kernel) is not CPU and device == CPU:
        device = device_for(kernel).type
    parsed, device, _ = command_program(program, device, as_json=as_json, stages=[])
    sides = [_explained(explain(parsed, device), call)]
    if fuse and not sides[0].run.error:
        _explain_fusion(sides[0], kernel, html, as_json=as_json)
        return
    if compares:
        other = parsed if vs is None else command_program(vs, as_json=as_json, stages=[]).program
        choice = call if vs is None and vs_call is None else vs_call
        sides.append(_explained(explain(other, as_device(vs_device or device).type), choice))
    failed = [side.run.error for side in sides if side.run.error]
    if html and all(side.selected for side in sides):
        every_stage = [(Text("Every stage"), _view(sides, full=True))] * (not full)
        save_page(
            html, f"opscope explain: {_selected(sides[0]).source}", _view(sides, full=full), every_stage
        )
    if as_json:
        print_json(_as_json(sides, kernel))
    elif calls:
        show(Fitted(lambda width: views.calls_lines(sides[0], width)))
    elif not failed or all(side.selected for side in sides):
        _show(sides, kernel, full=full, step=step)
    for error in failed if not as_json else ():
        show_error(error)
    finish(max(exit_code(side.run.error) for side in sides))


def _is_trace(argument: str) -> bool:
    """By its content, as a zip archive begins, or else by its name."""
    with suppress(OSError):
        if os.path.isfile(argument) and not argument.endswith(".trace"):
            with open(argument, "rb") as file:
                return file.read(4) == b"PK\3\4"
    return argument.endswith(".trace") and (os.path.exists(argument) or "(" not in argument)


def _check_one_view(chosen: dict[str, bool]) -> None:
    if len(names := [name for name, given in chosen.items() if given]) > 1:
        raise UsageError(f"{names[0]} and {names[1]} cannot be used together")


def _explained(explanation: Explanation, choice: str | None) -> Explanation:
    """If an error kept the chosen call from being made, that error is the one to report."""
    try:
        return explanation if choice is None else explanation.choose(choice)
    except OpError:
        if explanation.run.error:
            return explanation
        raise


def _selected(explanation: Explanation) -> CallReport:
    if explanation.selected is None:
        raise UsageError("the program makes no op call")
    return explanation.selected


def _as_json(sides: list[Explanation], kernel: str | None) -> dict[str, Any]:
    report = sides[0].to_json()
    if len(sides) > 1:
        from opscope.workbench.explain.comparison import Comparison

        report["vs"] = sides[1].to_json()
        if sides[0].selected and sides[1].selected:
            report |= Comparison(sides[0].selected, sides[1].selected).to_json()
    if kernel and not sides[0].run.error:
        report["kernels"] = [listing._asdict() for listing in listings_of(_selected(sides[0]).call, kernel)]
    return report


def _view(sides: list[Explanation], *, full: bool) -> View:
    if len(sides) > 1:
        from opscope.workbench.explain.comparison import Comparison
        from opscope.workbench.render.comparison import comparison_lines

        return partial(comparison_lines, Comparison(*map(_selected, sides)), full=full)
    return partial(views.explanation_lines, sides[0], full=full)


def _show(sides: list[Explanation], kernel: str | None, *, full: bool, step: bool) -> None:
    explanation = sides[0]
    if kernel and not _selected(explanation).call.error:
        _show_code(listings_of(_selected(explanation).call, kernel))
    elif step and (report := explanation.selected):
        from opscope.workbench.cli.stepping import step_through

        show(Fitted(lambda width: views.title_lines(explanation, width)))
        if step_through(report.stops):
            show(Fitted(lambda width: [Text(), *views.conclusion_lines(report, width)]))
    else:
        show(Fitted(_view(sides, full=full)))


def _show_code(listings: list[Listing]) -> None:
    if (terminal := console()).is_terminal:
        terminal.print(highlighted(listings), soft_wrap=True)
    else:
        print(listing_text(listings))


def _explain_fusion(
    explanation: Explanation, kernel: str | None, html: Path | None, *, as_json: bool
) -> None:
    from opscope.workbench.explain.fusion import fusion_of
    from opscope.workbench.render.fusion import fusion_lines

    fusion = fusion_of(explanation.program, explanation.device)
    listings, view = fusion.listings(kernel) if kernel else [], partial(fusion_lines, fusion)
    save_page(html, f"opscope explain: {fusion.statement}", view)
    if as_json:
        code = {"kernels": [listing._asdict() for listing in listings]} if kernel else {}
        print_json(explanation.to_json() | {"fusion": fusion.to_json()} | code)
    elif kernel:
        _show_code(listings)
    else:
        show(Fitted(view))
