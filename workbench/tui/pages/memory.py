"""The Memory tab."""

from collections.abc import Sequence

from rich.text import Text

from opscope.workbench.explain.walk import Walk
from opscope.workbench.render.memory import Moment, memory_lines
from opscope.workbench.tui.pages.page import Page, hint_lines, note

_TICKS_ZOOMED_OUT = 150  # for the whole walk


class MemoryPage(Page):
    title = "Memory"

    by_thread = False
    is_playing = False
    is_zoomed_out = False
    _position = 0

    @property
    def walk(self) -> Walk | None:
        report, stop = self.session.call, self.session.stop
        return report.walk(stop.step if stop else None) if report else None

    @property
    def position(self) -> int:
        walk = self.walk
        return max(0, min(self._position, walk.length - 1)) if walk else 0

    def seek(self, position: int) -> None:
        self._position = position
        self._position = self.position

    def move(self, by: int) -> None:
        self.seek(self.position + by)

    def move_loop(self, by: int) -> None:
        """To the same place in another pass of the inner loop."""
        if walk := self.walk:
            self.move(by * walk.pass_length)

    def seek_end(self) -> None:
        self.seek(self.walk.length if self.walk else 0)

    def seek_next_thread(self) -> None:
        if walk := self.walk:
            self.by_thread = True
            self.seek(walk.next_share(self.position))

    def toggle_threads(self) -> None:
        self.by_thread = not self.by_thread

    def toggle_zoom(self) -> None:
        self.is_zoomed_out = not self.is_zoomed_out

    def toggle_play(self) -> None:
        self.is_playing = not self.is_playing
        if self.is_playing and self._is_at_end:
            self.seek(0)

    def tick(self) -> None:
        self.move(max(1, self.walk.length // _TICKS_ZOOMED_OUT) if self.walk and self.is_zoomed_out else 1)
        self.is_playing = not self._is_at_end

    @property
    def _is_at_end(self) -> bool:
        walk = self.walk
        return not walk or self.position >= walk.length - 1

    def body(self, width: int, height: int) -> Sequence[Text]:
        if (walk := self.walk) is None:
            return note("The call was rejected or has no result, so it touches no memory.", width)
        document = self.session.document
        hint = hint_lines(document.note, width) if document.wrong_cells else []
        moment = Moment(self.position, self.by_thread, document.wrong_cells, self.is_zoomed_out)
        return [*hint, *memory_lines(walk, moment, width, height - len(hint))]
