"""`opscope bench`."""

import os
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from opscope.engine.backends.settings import MAX_THREADS
from opscope.engine.core.errors import UsageError
from opscope.workbench import files
from opscope.workbench.cli.comparing import against_option, working
from opscope.workbench.cli.options import (
    DeviceOption,
    HtmlOption,
    JsonOption,
    PluginOption,
    SeedOption,
    load_plugins,
)
from opscope.workbench.cli.output import ExitCode, finish, present
from opscope.workbench.compare.sides import RIVALS
from opscope.workbench.language import read_program

if TYPE_CHECKING:
    from opscope.workbench.compare.bench_report import BenchReport

EXAMPLES = (
    "opscope bench 'a = randn(1024, 1024); a + a.t()' --against torch,numpy",
    "opscope bench 'x = randn(n, n); x.sum(0)' --vs 'x = randn(n, n); x.sum(1)' --sweep n=256..4K",
    "opscope bench 'x = randn(1000, 1024); x * x.square().mean(1, True).rsqrt()' --fuse --against compile",
    "opscope bench repro.py --save before.json; opscope bench repro.py --baseline before.json",
    "opscope bench --bundled speed -k 'transposed and 1M' --markdown speed.md",
)


def command(
    targets: Annotated[
        list[str],
        typer.Argument(metavar="PROGRAM | PATH...", help="A program's text, its file, or -; or scenarios."),
    ],
    against: Annotated[list[str] | None, against_option(RIVALS)] = None,
    fuse: Annotated[
        bool, typer.Option("--fuse", help="Time the statement fused, against the engine's plain calls.")
    ] = False,
    versus: Annotated[
        str | None, typer.Option("--vs", metavar="PROGRAM", help="Another program to compare with.")
    ] = None,
    sweep: Annotated[
        str | None, typer.Option(metavar="n=SIZES", help="Vary a variable, as n=100,1K or n=64..4K.")
    ] = None,
    baseline: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Compare with a saved run; exit with 1 if slower.")
    ] = None,
    save: Annotated[Path | None, typer.Option(metavar="FILE", help="Save this run as a baseline.")] = None,
    keywords: Annotated[
        str | None, typer.Option("-k", metavar="TEXT", help="Only cases whose names hold TEXT.")
    ] = None,
    bundled: Annotated[
        bool, typer.Option("--bundled", help="Look for PATH in opscope's own library.")
    ] = False,
    enforce_speed: Annotated[
        bool, typer.Option("--enforce-speed", help="Exit with 1 if a case misses its speed budget.")
    ] = False,
    threads: Annotated[
        int | None, typer.Option(min=1, max=MAX_THREADS, metavar="N", help="For every contender.")
    ] = None,
    quick: Annotated[bool, typer.Option("--quick", help="Take the fewest and shortest rounds.")] = False,
    device: DeviceOption = "cpu",
    seed: SeedOption = 0,
    plugin: PluginOption = None,
    markdown: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Write the table as Markdown.")
    ] = None,
    html: HtmlOption = None,
    as_json: JsonOption = False,
) -> None:
    """Time a program against other backends, another program or a saved run.

    The last statement is timed, and the rest is set-up. Scenario files and folders give one table.
    """
    from opscope.workbench.compare import baselines, bench, sweeps, timing
    from opscope.workbench.scenario.benching import bench_cases
    from opscope.workbench.scenario.selecting import select

    load_plugins(plugin)
    if bundled:
        targets = [str(files.bundled_scenarios() / target) for target in targets]
    backends = [name for text in against or [] for name in text.split(",") if not name.endswith(".json")]
    runs = [Path(name) for text in against or [] for name in text.split(",") if name.endswith(".json")]
    effort = timing.QUICK if quick else None
    with working(as_json, spin=False) as progress:
        _check_outputs(save, markdown, targets)
        saved = [baselines.load_baseline(path) for path in _at_most_one([*runs, *filter(None, [baseline])])]
        if all(map(_is_scenario, targets)):
            _refuse("a program", {"--vs": versus, "--sweep": sweep})
            cases = select(targets, keywords)
            report = bench_cases(
                cases, backends, device, threads=threads, effort=effort, progress=progress, fuse=fuse
            )
        else:
            _refuse(
                "scenarios", {"-k": keywords, "--enforce-speed": enforce_speed, "a second path": targets[1:]}
            )
            report = bench.bench_program(
                read_program(targets[0]),
                backends,
                device,
                seed,
                versus=None if versus is None else read_program(versus),
                sweep=None if sweep is None else sweeps.parse_sweep(sweep),
                threads=threads,
                effort=effort,
                progress=progress,
                fuse=fuse,
            )
    if save:
        baselines.save_baseline(report, save)
    for earlier in saved:
        baselines.compare_with(earlier, report)
    _present(report, markdown, html, as_json=as_json)
    has_missed = enforce_speed and any(row.standing == "missed" for row in report.rows)
    finish(ExitCode.FINDING if report.has_failed or has_missed else ExitCode.OK)


def _is_scenario(target: str) -> bool:
    return target.partition("::")[0].lower().endswith(".toml") or os.path.isdir(target)


def _refuse(subject: str, given: dict[str, object]) -> None:
    for name, value in given.items():
        if value:
            raise UsageError(f"{name} applies only to {subject}")


def _at_most_one(paths: list[Path]) -> list[Path]:
    if len(paths) > 1:
        raise UsageError("give one baseline at a time")
    return paths


def _check_outputs(save: Path | None, markdown: Path | None, targets: list[str]) -> None:
    """Refuse, before the work is done, a file that would take the place of something else."""
    for path in filter(None, (save, markdown)):
        is_input = path.exists() and any(os.path.exists(x) and path.samefile(x) for x in targets)
        if path.is_dir() or path.suffix.lower() == ".toml" or is_input:
            raise UsageError(f"{path} is a folder, a scenario or the program; name a file of its own")


def _present(report: "BenchReport", markdown: Path | None, html: Path | None, *, as_json: bool) -> None:
    from opscope.workbench.render.bench import bench_lines, bench_markdown

    present("bench", report, partial(bench_lines, report), html, as_json=as_json)
    if markdown:
        files.write_text(markdown, bench_markdown(report))
