"""The Values tab."""

from collections.abc import Hashable, Sequence
from functools import partial

from rich.text import Text

from opscope.workbench.explain.values import CallValues, values_of
from opscope.workbench.render.slices import Window, slice_lines, window_limits
from opscope.workbench.tui.pages.page import Work, WorkedPage, hint_lines


class ValuesPage(WorkedPage):
    title = "Values"
    doing = "running"

    _window = Window()

    def window(self, values: CallValues) -> Window:
        pairs = zip(self._window, window_limits(values), strict=True)
        return Window(*(max(0, min(start, limit - 1)) for start, limit in pairs))

    def move(self, slices: int = 0, rows: int = 0, columns: int = 0) -> None:
        if values := self.report:
            now = self.window(values)
            self._window = Window(now.slice + slices, now.row + rows, now.column + columns)

    def go_to(self, window: Window) -> None:
        self._window = window

    def options(self) -> Hashable:
        return self.session.call and self.session.call.number

    def work(self) -> Work:
        explanation, report = self.session.current()
        return partial(values_of, explanation.program, report.number, explanation.device)

    def view(self, report: CallValues, width: int, height: int) -> Sequence[Text]:
        words = "These values are made up. `trace --numerics --save-case` keeps those that made a NaN."
        hint = hint_lines(words * self.session.document.has_made_up_values, width)
        return [*hint, *slice_lines(report, self.window(report), width, height - len(hint))]

    def command(self) -> str:
        return self.session.command("run")
