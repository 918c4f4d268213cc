"""The phases of `opscope replay`, each with what it prints."""

import sys
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, closing, contextmanager, nullcontext
from functools import cached_property
from typing import TYPE_CHECKING, NoReturn

from opscope.engine.core.errors import OpError
from opscope.engine.core.words import counted
from opscope.workbench.cli.output import console, exit_code, finish, print_json, show_error
from opscope.workbench.language.source import printable
from opscope.workbench.report import error_json
from opscope.workbench.scenario import Case, MalformedScenarios, Options, Outcome, replay
from opscope.workbench.scenario.reports import Replay, annotation, rerun_flags

if TYPE_CHECKING:
    from rich.console import Console


class ReplayView:
    """Under --json, all that is not the report goes to stderr."""

    def __init__(self, *, as_json: bool, verbose: bool, github: bool) -> None:
        self._as_json = as_json
        self._verbose = verbose
        self._github = github
        self._stream = sys.stderr if as_json else sys.stdout

    @cached_property
    def _console(self) -> "Console":
        return console(stderr=self._as_json)

    def refuse(self, refusal: OpError) -> NoReturn:
        errors, title = [refusal], "opscope replay"
        if isinstance(refusal, MalformedScenarios):
            errors, title = refusal.errors, "malformed scenario"
        for error in errors:
            show_error(error)
            if self._github:
                print(annotation(str(error), getattr(error, "span", None), title), file=self._stream)
        if self._as_json:
            print_json({"format": 1, "cases": [], "errors": [error_json(error) for error in errors]})
        finish(exit_code(refusal))

    def listing(self, cases: list[Case]) -> None:
        if self._as_json:
            print_json(
                {"format": 1, "cases": [{"name": case.name, "file": str(case.path)} for case in cases]}
            )
        else:
            sys.stdout.writelines(f"{printable(case.id)}\n" for case in cases)

    def update(self, cases: list[Case], options: Options, jobs: int) -> bool:
        """Whether any file changed."""
        from opscope.workbench.render.replay import diff_lines
        from opscope.workbench.scenario.updating import cautions, update_files

        with _progress(cases, options._replace(updating=True), jobs) as (outcomes, _):
            observed = list(outcomes)
        updates = update_files(observed)
        for update in updates:
            for line in diff_lines(update.diff()):
                self._console.print(line, soft_wrap=True)
            count = counted(len(update.cases), "case")
            self._console.print(
                printable(f"updated {count} in {update.path}\n"), style="bold", soft_wrap=True
            )
        for caution in cautions(observed):
            console(stderr=True).print(printable(f"warning: {caution}"), style="yellow", soft_wrap=True)
        if not updates:
            self._console.print("nothing to update")
        return bool(updates)

    def replay(self, cases: list[Case], options: Options, jobs: int, *, exit_first: bool) -> Replay:
        done: list[Outcome] = []
        result = Replay(done, rerun_flags(options))
        with _progress(cases, options, jobs) as (outcomes, paused):
            for outcome in outcomes:
                done.append(outcome)
                if not self._as_json and (outcome.is_bad or self._verbose):
                    with paused():
                        self._show(outcome, result)
                if exit_first and outcome.is_bad:
                    break
        return result

    def _show(self, outcome: Outcome, result: Replay) -> None:
        from opscope.workbench.render.replay import render_failure, render_status

        if outcome.is_bad:
            failure = render_failure(outcome, result.rerun_command(outcome), self._console.width)
            self._console.print(failure, soft_wrap=True, end="\n\n")
        else:
            self._console.print(render_status(outcome), soft_wrap=True)

    def totals(self, result: Replay, seconds: float, not_run: int) -> None:
        for line in result.annotations() if self._github else ():
            print(line, file=self._stream)
        if self._as_json:
            print_json(result.to_json())
            return
        from opscope.workbench.render.replay import render_totals

        self._console.print(render_totals(result, seconds, not_run), soft_wrap=True)


@contextmanager
def _progress(
    cases: list[Case], options: Options, jobs: int
) -> Iterator[tuple[Iterator[Outcome], Callable[[], AbstractContextManager[None]]]]:
    """The outcomes, counted on a bar if stderr is a terminal, and a way to hide that bar while printing."""
    with closing(replay(cases, options, jobs)) as outcomes:
        if not sys.stderr.isatty():
            yield outcomes, nullcontext
            return
        from rich.progress import BarColumn, MofNCompleteColumn, Progress, TimeRemainingColumn

        columns = BarColumn(), MofNCompleteColumn(), TimeRemainingColumn()
        bar = Progress(*columns, console=console(stderr=True), transient=True, redirect_stdout=False)

        @contextmanager
        def paused() -> Iterator[None]:
            bar.stop()
            yield
            bar.start()

        with bar:
            yield iter(bar.track(outcomes, total=len(cases))), paused
