"""`opscope replay`."""

import math
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated

import typer

from opscope.engine.core.errors import OpError
from opscope.workbench import files
from opscope.workbench.cli.options import DeviceOption, JsonOption, PluginOption, load_plugins
from opscope.workbench.cli.output import ExitCode, exit_code, finish
from opscope.workbench.cli.replay_view import ReplayView
from opscope.workbench.plugins import loaded_plugins
from opscope.workbench.scenario import Case, Options, Outcome
from opscope.workbench.scenario.judging import has_gpu
from opscope.workbench.scenario.schema import SCHEMA_PATH

EXAMPLES = (
    "opscope replay --bundled tour.toml",
    "opscope replay scenarios/ -k 'addmm and not float16' --jobs 4 --junit report.xml",
    "opscope replay 'cases.toml::clashing names' --update",
)


def _print_schema(wanted: bool) -> None:
    if wanted:
        print(files.read_text(SCHEMA_PATH), end="")
        raise typer.Exit


def _positive(seconds: float) -> float:
    if not 0 < seconds < math.inf:
        raise typer.BadParameter("give a number of seconds above 0")
    return seconds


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
    junit: Annotated[Path | None, typer.Option(metavar="FILE", help="Write a JUnit XML report.")] = None,
    markdown: Annotated[Path | None, typer.Option(metavar="FILE", help="Write a Markdown report.")] = None,
    github: Annotated[bool, typer.Option("--github", help="Print annotations for GitHub Actions.")] = False,
    schema: Annotated[
        bool, typer.Option("--schema", callback=_print_schema, is_eager=True, help="Print the JSON Schema.")
    ] = False,
) -> None:
    """Run scenario files."""
    started = time.monotonic()
    load_plugins(plugin)
    if bundled:
        targets = [str(files.bundled_scenarios() / target) for target in targets or [""]]
    view = ReplayView(as_json, verbose, github)
    cases = view.select(targets or [], keywords, shard)
    if list_only:
        view.listing(cases)
        return
    _check_reports([junit, markdown], cases)
    if device == "cuda" and not plan_only and not has_gpu():
        raise OpError(
            "device", "there is no usable GPU (`opscope doctor` says why); try cuda-sim or --plan-only"
        )
    if enforce_speed and plan_only:
        raise OpError("syntax", "--enforce-speed needs data, so it cannot go with --plan-only")
    options = Options(device, plan_only, run_kernels, timeout, enforce_speed=enforce_speed)
    if update and view.update(cases, options, jobs):
        cases = view.select(targets or [], keywords, shard)
    result = view.replay(cases, options, jobs, exit_first)
    view.totals(result, time.monotonic() - started, len(cases) - len(result.outcomes))
    for path, report in ((junit, result.junit), (markdown, result.markdown)):
        if path:
            files.write_text(path, report())
    finish(_exit_code(result.outcomes, ran_users_code=run_kernels or bool(loaded_plugins())))


def _check_reports(paths: list[Path | None], cases: list[Case]) -> None:
    """Refuse, before the work is done, a report that would take the place of something else."""
    scenarios = {path.resolve() for path in {case.path for case in cases}}
    for path in paths:
        if path and (path.is_dir() or path.suffix == ".toml" or path.resolve() in scenarios):
            what = "a folder" if path.is_dir() else "a scenario file"
            raise OpError("syntax", f"{path} is {what}; name the report's own file")


def _exit_code(outcomes: Sequence[Outcome], *, ran_users_code: bool) -> ExitCode:
    broken = [outcome.verdict for outcome in outcomes if outcome.status == "error"]
    if not ran_users_code and any(exit_code(verdict.report.error) is ExitCode.FAULT for verdict in broken):
        return ExitCode.FAULT
    if any(verdict.is_malformed for verdict in broken):
        return ExitCode.USAGE
    return ExitCode.FINDING if any(outcome.is_bad for outcome in outcomes) else ExitCode.OK
