"""`opscope trace`."""

from pathlib import Path
from typing import Annotated, Literal

import typer

from opscope.engine.core.errors import UsageError
from opscope.workbench.cli.options import HtmlOption, JsonOption
from opscope.workbench.cli.output import print_json, show
from opscope.workbench.cli.scripts import ScriptArguments, finish_as, save_trace_page, split_arguments

EXAMPLES = (
    "opscope trace train.py --epochs 1",
    "opscope trace -o run.trace -m my_package.train",
    "opscope trace --against engine train.py",
    "opscope trace --numerics --save-case nan.toml train.py",
    "pbpaste | opscope trace -",
    "torchrun --nproc-per-node 2 -m opscope trace -o run.trace train.py",
)
CONTEXT_SETTINGS = {"allow_interspersed_args": False}


def command(
    script: Annotated[
        str, typer.Argument(metavar="SCRIPT.py", help="Any Python that uses PyTorch, or - for pasted text.")
    ],
    arguments: ScriptArguments = None,
    is_module: Annotated[bool, typer.Option("-m", help="SCRIPT is a module, as for `python -m`.")] = False,
    is_text: Annotated[
        bool, typer.Option("-c", help="SCRIPT is the text itself, as for `python -c`.")
    ] = False,
    output: Annotated[
        Path | None, typer.Option("--output", "-o", metavar="FILE.trace", help="Keep the run, for `explain`.")
    ] = None,
    values: Annotated[
        bool, typer.Option("--values", help="Also keep each distinct call's operands and results.")
    ] = False,
    against: Annotated[
        str | None,
        typer.Option(metavar="engine", help="Make each call on the engine too, and list what differs."),
    ] = None,
    numerics: Annotated[
        bool, typer.Option("--numerics", help="Find where a NaN began, and keep summaries for `diff`.")
    ] = False,
    recompute: Annotated[
        Literal["none", "sample", "all"] | None,
        typer.Option(help="With --numerics: which calls to check against float64. The default is sample."),
    ] = None,
    save_case: Annotated[
        Path | None,
        typer.Option(metavar="FILE.toml", help="With --numerics: save the guilty call and its operands."),
    ] = None,
    html: HtmlOption = None,
    as_json: JsonOption = False,
) -> None:
    """Run a script, and show where PyTorch's time goes.

    It keeps every ATen call with its line, module and time, and the iterators that ATen built for it.
    Options go before the script, since what follows is the script's own.
    """
    from opscope.workbench.record import guilty_case
    from opscope.workbench.trace import scripts
    from opscope.workbench.trace.file import SUFFIX, path_for_rank, write_trace
    from opscope.workbench.trace.findings.trials import WORTH_LOADING_TORCH, time_remedies
    from opscope.workbench.trace.launch import Inspections, is_against_engine
    from opscope.workbench.trace.report import TraceReport
    from opscope.workbench.trace.running import check_output, run_script

    arguments, as_json = split_arguments(arguments, as_json)
    if is_module and is_text:
        raise UsageError("-m and -c cannot be used together")
    if values and not output:
        raise UsageError("--values needs `-o FILE.trace` to keep them in")
    if (recompute or save_case) and not numerics:
        raise UsageError(f"{'--recompute' if recompute else '--save-case'} needs --numerics")
    if is_module:
        chosen = scripts.script_of_module(script, arguments)
    elif is_text:
        chosen = scripts.script_of_text(script, ["-c", script], arguments)
    else:
        chosen = (
            scripts.script_of_stdin(arguments) if script == "-" else scripts.script_of_file(script, arguments)
        )
    if output:
        check_output(output := path_for_rank(output), chosen, SUFFIX)
    if save_case:
        guilty_case.check_case_output(save_case, chosen)
    asked = Inspections(
        numerics=(recompute or "sample") if numerics else None,
        saves_case=bool(save_case),
        against_engine=is_against_engine(against),
    )
    with run_script(chosen, asked, with_values=values, prints_to_stderr=as_json) as (trace, values_folder):
        time_remedies(trace, least_seconds=WORTH_LOADING_TORCH)
        is_kept = output and (trace.calls or not output.exists())  # an empty run replaces no earlier one
        if output and is_kept:
            write_trace(output, trace, values_folder)
        report = TraceReport(trace, str(output) if is_kept else None)
        saved = guilty_case.save_guilty_case(report, values_folder, save_case) if save_case else None
    if as_json:
        print_json(report.to_json() | ({"saved_case": saved.to_json()} if saved else {}))
    else:
        from opscope.workbench.render.lines import Fitted
        from opscope.workbench.render.trace import trace_lines

        show(Fitted(lambda width: trace_lines(report, width)))
        if saved:
            show(str(saved))
    save_trace_page(html, report)
    finish_as(trace.ending)
