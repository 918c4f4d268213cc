"""`opscope replay`."""

import math
import os
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Any

import typer

from opscope.engine.core.errors import OpError, UsageError
from opscope.engine.cuda import is_available as has_gpu
from opscope.workbench import files
from opscope.workbench.cli.options import DeviceOption, JsonOption, PluginOption, load_plugins
from opscope.workbench.cli.output import ExitCode, exit_code, finish
from opscope.workbench.cli.replay_view import ReplayView
from opscope.workbench.plugins import loaded_plugins
from opscope.workbench.scenario import Options, Outcome
from opscope.workbench.scenario.reports import Replay, Unfinished, is_report
from opscope.workbench.scenario.schema import SCHEMA_PATH
from opscope.workbench.scenario.selecting import select

EXAMPLES = (
    "opscope replay --bundled tour.toml",
    "opscope replay scenarios/ -k 'addmm and not float16' --jobs 4 --junit report.xml",
    "opscope replay 'cases.toml::clashing names' --update",
    "opscope replay recorded.toml --torch-device npu --plugin load_npu.py",
)


def _print_schema(wanted: bool) -> None:
    if wanted:
        print(files.read_text(SCHEMA_PATH), end="")
        raise typer.Exit


def _positive(seconds: float) -> float:
    if not 0 < seconds < math.inf:
        raise typer.BadParameter("give a number of seconds above 0")
    return seconds


def _report_option(description: str, unfinished: Callable[[], str]) -> Any:
    """An earlier report is void from the moment that its option is read, however this replay then ends."""

    def void(path: Path | None) -> Path | None:
        if path and is_report(path):
            files.write_text(path, unfinished())
        return path

    return typer.Option(metavar="FILE", help=description, callback=void, is_eager=True)


def command(
    targets: Annotated[
        list[str] | None,
        typer.Argument(metavar="PATH...", help="Files, folders, or FILE::NAME for one case."),
    ] = None,
    keywords: Annotated[
        str | None, typer.Option("-k", metavar="TEXT", help="Only names that hold TEXT; takes and, or, not.")
    ] = None,
    exit_first: Annotated[bool, typer.Option("-x", "--exitfirst", help="Stop at the first failure.")] = False,
    list_only: Annotated[bool, typer.Option("--list", help="List the cases, and run none.")] = False,
    verbose: Annotated[bool, typer.Option("-v", "--verbose", help="Print a line for every case.")] = False,
    jobs: Annotated[
        int, typer.Option("-j", "--jobs", min=1, max=256, metavar="N", help="Processes to use.")
    ] = 1,
    shard: Annotated[
        str | None, typer.Option(metavar="I/N", help="Only every Nth case, from the Ith.")
    ] = None,
    device: DeviceOption = "cpu",
    torch_device: Annotated[
        str | None,
        typer.Option(metavar="DEVICE", help="Run in PyTorch on this device, and compare with its CPU."),
    ] = None,
    plan_only: Annotated[
        bool, typer.Option("--plan-only", help="Plan without data; check no values.")
    ] = False,
    timeout: Annotated[
        float, typer.Option(metavar="SECONDS", callback=_positive, help="When a case counts as hung.")
    ] = Options().timeout,
    update: Annotated[bool, typer.Option("--update", help="Write what is observed into the files.")] = False,
    run_kernels: Annotated[
        bool, typer.Option("--run-kernels", help="Let cases load and run the Python files of their `kernel`.")
    ] = False,
    enforce_speed: Annotated[
        bool, typer.Option("--enforce-speed", help="Time the cases that have a `speed` budget.")
    ] = False,
    plugin: PluginOption = None,
    bundled: Annotated[
        bool, typer.Option("--bundled", help="Look for PATH in opscope's own library.")
    ] = False,
    as_json: JsonOption = False,
    junit: Annotated[Path | None, _report_option("Write a JUnit XML report.", Unfinished().junit)] = None,
    markdown: Annotated[
        Path | None, _report_option("Write a Markdown report.", Unfinished().markdown)
    ] = None,
    github: Annotated[bool, typer.Option("--github", help="Print annotations for GitHub Actions.")] = False,
    schema: Annotated[
        bool, typer.Option("--schema", callback=_print_schema, is_eager=True, help="Print the JSON Schema.")
    ] = False,
) -> None:
    """Run scenario files."""
    started = time.monotonic()
    if bundled:
        targets = [str(files.bundled_scenarios() / target) for target in targets or [""]]
    targets = targets or []
    _check_reports([junit, markdown], targets)
    view = ReplayView(as_json=as_json, verbose=verbose, github=github)

    def write_reports(result: Replay | Unfinished) -> None:
        for path, report in ((junit, result.junit), (markdown, result.markdown)):
            if path:
                files.write_text(path, report())

    try:
        load_plugins(plugin)
        cases = select(targets, keywords, shard)
        if list_only:
            view.listing(cases)
            return
        options = Options(device, plan_only, run_kernels, timeout, enforce_speed=enforce_speed)
        if torch_device is not None:
            options = _for_torch(options, torch_device, update=update)
        _check_options(options)
        if update and view.update(cases, options, jobs):
            cases = select(targets, keywords, shard)
        result = view.replay(cases, options, jobs, exit_first=exit_first)
    except OpError as refusal:
        with suppress(OpError):  # the refusal matters more than a report that cannot be written
            write_reports(Unfinished(str(refusal)))
        view.refuse(refusal)
    view.totals(result, time.monotonic() - started, len(cases) - len(result.outcomes))
    write_reports(result)
    finish(_exit_code(result.outcomes, ran_users_code=run_kernels or bool(loaded_plugins())))


def _for_torch(options: Options, device: str, *, update: bool) -> Options:
    from opscope.workbench.compare.torch_device import require_device

    if update or options != Options(timeout=options.timeout):
        others = "--device, --plan-only, --update, --run-kernels or --enforce-speed"
        raise UsageError(f"--torch-device runs PyTorch alone, so it cannot go with {others}")
    require_device(device)
    return options._replace(torch_device=device)


def _check_options(options: Options) -> None:
    if options.device == "cuda" and not options.plan_only and not has_gpu():
        raise OpError(
            "device", "there is no usable GPU (`opscope doctor` says why); try cuda-sim or --plan-only"
        )
    if options.enforce_speed and options.plan_only:
        raise UsageError("--enforce-speed needs data, so it cannot go with --plan-only")


def _check_reports(paths: list[Path | None], targets: list[str]) -> None:
    """Refuse, before the work is done, a report that would take the place of something else."""
    scenarios = {os.path.realpath(name) for target in targets for name in (target, target.partition("::")[0])}
    for path in paths:
        if path and (path.is_dir() or files.is_toml(path) or os.path.realpath(path) in scenarios):
            what = "a folder" if path.is_dir() else "a scenario file"
            raise UsageError(f"{path} is {what}; name the report's own file")


def _exit_code(outcomes: Sequence[Outcome], *, ran_users_code: bool) -> ExitCode:
    broken = [outcome.verdict for outcome in outcomes if outcome.status == "error"]
    if not ran_users_code and any(exit_code(verdict.report.error) is ExitCode.FAULT for verdict in broken):
        return ExitCode.FAULT
    if any(verdict.is_malformed for verdict in broken):
        return ExitCode.USAGE
    return ExitCode.FINDING if any(outcome.is_bad for outcome in outcomes) else ExitCode.OK
