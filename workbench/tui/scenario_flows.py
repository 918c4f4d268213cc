"""The scenario browser's actions: open, run, accept and save cases."""

from collections.abc import Callable, Sequence
from contextlib import closing
from pathlib import Path

from rich.text import Text

from opscope.engine.core.errors import OpError
from opscope.workbench import files
from opscope.workbench.render.lines import folded
from opscope.workbench.render.replay import diff_lines
from opscope.workbench.scenario import Options, Outcome, replay
from opscope.workbench.tui.desk import Desk
from opscope.workbench.tui.library import Row, Shelf
from opscope.workbench.tui.worker import Job, Progress


def open_neighbour(desk: Desk, by: int) -> None:
    desk.open(desk.library.take(desk.library.neighbour(by)))


def open_row(desk: Desk) -> None:
    row = _selected(desk)
    if row.case:
        desk.open(desk.library.take(row))
        desk.page = desk.plan
    else:
        row.shelf.is_open = not row.shelf.is_open


def filter_cases(desk: Desk) -> None:
    question = {"Words in the name of the case or its file": desk.library.words}
    desk.host.ask("Filter", question, lambda answers: desk.library.set_filter(answers[0]))


def run_row(desk: Desk) -> None:
    _replay(desk, _selected_cases(desk))


def run_all(desk: Desk) -> None:
    for shelf in desk.library.shelves:
        shelf.reload()
    _replay(desk, [row for row in desk.library.rows(unfolded=True) if row.case])


def accept(desk: Desk) -> None:
    """Run the selected case or file, and show what `replay --update` would write before writing it."""
    from opscope.workbench.scenario.updating import cautions, proposed_updates, write_update

    shelf = _selected(desk).shelf

    def offer(outcomes: list[Outcome]) -> None:
        warnings = cautions(outcomes)
        if not (updates := proposed_updates(outcomes)):
            raise OpError("argument", warnings[0] if warnings else "there is nothing new to accept")
        (update,) = updates

        def view(width: int, height: int) -> list[Text]:
            lines = diff_lines([*(f"warning: {warning}" for warning in warnings), *update.diff()[2:]])
            return [part for line in lines for part in folded(line, width)]

        def write() -> None:
            write_update(update)
            _replay(desk, _reloaded(shelf, update.cases))

        desk.host.read(f"Update {shelf.path}", view, "writes this", write)

    _replay(desk, _selected_cases(desk), offer)


def save_case(desk: Desk) -> None:
    from opscope.workbench.scenario.appending import append_case
    from opscope.workbench.scenario.updating import cautions, update_files

    explanation, report = desk.session.current()
    settings: dict[str, str | bool] = {} if explanation.device == "cpu" else {"device": explanation.device}
    if explanation.is_heavy or explanation.device == "cuda":
        settings["plan_only"] = True

    def save(answers: list[str]) -> None:
        path, name = Path(answers[0]).expanduser(), answers[1].strip()
        names = [
            case.name
            for case in append_case(path, name, "\n".join(explanation.program.code).strip(), **settings)
        ]
        shelf = desk.library.shelf_of(path)

        def record(outcomes: list[Outcome]) -> None:
            update_files(outcomes)
            caution = "".join(f". {text}" for text in cautions(outcomes)[:1])
            desk.host.say(
                f"Saved {name} in {path}{caution or ', with what it gives now as its expectations'}."
            )
            _replay(desk, _reloaded(shelf, names))

        rows = _reloaded(shelf, names)
        desk.library.reveal(rows[0])
        desk.page = desk.scenarios
        _replay(desk, rows, record)

    desk.host.ask("Save as a case", {"Scenario file": str(_own_file(desk)), "Name": report.source}, save)


def _own_file(desk: Desk) -> Path:
    """Where a new case goes by default: never into the bundled library."""
    candidates = [row.shelf for row in (desk.library.opened, desk.library.row) if row]
    own = (s.path for s in candidates if not s.path.is_relative_to(files.bundled_scenarios()))
    return next(own, Path("cases.toml"))


def _selected(desk: Desk) -> Row:
    if (row := desk.library.row) is None:
        raise OpError("argument", "no case is listed")
    return row


def _selected_cases(desk: Desk) -> list[Row]:
    """As the file now has them, since it may have been edited elsewhere."""
    shelf, case = _selected(desk)
    shelf.reload()
    return [Row(shelf, c) for c in desk.library.listed(shelf) if case is None or c.name == case.name]


def _reloaded(shelf: Shelf, names: Sequence[str]) -> list[Row]:
    shelf.reload()
    return [Row(shelf, case) for case in shelf.cases if case.name in names]


def _replay(desk: Desk, rows: list[Row], update: Callable[[list[Outcome]], object] | None = None) -> None:
    """Each outcome reaches its shelf as it arrives. With `update`, they hold changes and go to it too."""
    if not rows:
        raise OpError("argument", "there is no case to run")
    cases = [row.case for row in rows if row.case]
    options = Options(desk.session.home_device, updating=update is not None)
    for shelf, case in rows:
        shelf.outcomes.pop(case.name if case else "", None)

    def work(progress: Progress) -> list[Outcome]:
        outcomes: list[Outcome] = []

        def count() -> None:
            progress(f"replayed {len(outcomes):,} of {len(rows):,}")

        with closing(replay(cases, options, waiting=count)) as running:
            for row, outcome in zip(rows, running, strict=True):
                outcomes.append(outcome)
                row.shelf.outcomes[outcome.case.name] = outcome
                count()
        return outcomes

    def report(outcomes: list[Outcome]) -> None:
        if len(outcomes) > 1 and (bad := sum(outcome.is_bad for outcome in outcomes)):
            desk.host.say(f"{bad:,} of {len(outcomes):,} failed. Press f for the next failure.")

    desk.worker.start(Job(None, "replaying", work, was_asked=True, then=update or report))
