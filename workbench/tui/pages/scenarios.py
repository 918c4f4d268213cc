"""The Scenarios tab: a tree of files and cases, and below it the selected one."""

import shlex
from collections import Counter
from collections.abc import Sequence

from rich.text import Text

from opscope.engine.core.words import byte_size
from opscope.workbench.render.errors import printable, render_error
from opscope.workbench.render.lines import indented, padded, paragraphs, prose, wrapped
from opscope.workbench.render.replay import STATUS_STYLES, render_failure, render_status
from opscope.workbench.scenario import Case
from opscope.workbench.scenario.recorded import usage_in
from opscope.workbench.tui.library import Library, Row, description_lines
from opscope.workbench.tui.pages.page import ListPage, note
from opscope.workbench.tui.session import Session

_MARKS = {"passed": "✓", "failed": "✗", "error": "!", "skipped": "–", "xfailed": "x"}
_NAME_WIDTH = 14


class ScenariosPage(ListPage):
    title = "Scenarios"

    def __init__(self, session: Session, library: Library) -> None:
        super().__init__(session)
        self.library = library

    def move_row(self, by: int) -> None:
        self.library.choose(self.library.cursor + by)

    def item(self, row: Row) -> Text:
        shelf, outcome = row.shelf, row.outcome
        if row.case:
            mark = (_MARKS[outcome.status], STATUS_STYLES[outcome.status]) if outcome else ("·", "dim")
            status = f"  {outcome.status}" if outcome and outcome.status != "passed" else ""
            if outcome and outcome.verdict.unchecked and not status:
                status = f"  but for {', '.join(outcome.verdict.unchecked)}"
            return Text.assemble("   ", mark, " ", _label(row.case, Text(status, mark[1])))
        counts = Counter(outcome.status for outcome in list(shelf.outcomes.values()))
        item = Text.assemble(" − " if shelf.is_open else " + ", (shelf.path.name, "bold"))
        item.append(f"  {len(self.library.listed(shelf)):,} cases" if not shelf.errors else "", "dim")
        for status, count in sorted(counts.items()):
            item.append(f"  {_MARKS[status]} {count:,} {status}", STATUS_STYLES[status])
        return item.append("  ! malformed", "red") if shelf.errors else item

    def lines(self, width: int, height: int) -> Sequence[Text]:
        words, row = self.library.words, self.library.row
        filtered = note(f"Filtered by `{words}`; press `/` to change.", width) if words else []
        if row is None:
            return filtered or note(
                "There is no scenario file. Press `s` to save this program in one.", width
            )
        return paragraphs(
            filtered, [line for text in self._details(row, width) for line in wrapped(text, width)]
        )

    def _details(self, row: Row, width: int) -> list[Text]:
        shelf, case, outcome = row.shelf, row.case, row.outcome
        if case is None:
            errors = [render_error(error, width) for error in shelf.errors]
            return errors or [Text(printable(shelf.title), "bold"), Text(str(shelf.path), "dim")]
        if outcome and outcome.is_bad:
            return [render_failure(outcome, self.command(), width)]
        program = indented(
            Text(printable(line), "cyan") for line in f"{case.setup}\n{case.run}".strip().split("\n")
        )
        title = render_status(outcome) if outcome and outcome.remark else Text(printable(case.name), "bold")
        return [title, *map(prose, description_lines(case)), *program]

    def command(self) -> str:
        row, device = self.library.row, self.session.home_device
        target = "scenarios" if row is None else row.case.id if row.case else str(row.shelf.path)
        return shlex.join(["opscope", "replay", target, *["--device", device] * (device != "cpu")])


def _label(case: Case, status: Text) -> Text:
    """A recorded case's figures are in columns, so that the costly ones stand out."""
    name = Text.assemble(printable(case.name), status)
    if not (usage := usage_in(case.description)):
        return name
    count, size = f"× {usage.calls:,}", byte_size(usage.bytes_moved) if usage.bytes_moved else ""
    shape = tuple(case.expect["shape"]) if "shape" in case.expect else ""
    return Text.assemble(padded(name, _NAME_WIDTH), (f" {count:>7} {size:>9}  {shape}", "dim"))
