"""The two widgets that show everything but the program. They get lines in, and send choices out."""

from collections.abc import Callable, Sequence
from typing import Any, ClassVar

from rich.text import Text
from textual import events
from textual.binding import Binding, BindingType
from textual.geometry import Region, Size
from textual.message import Message
from textual.scroll_view import ScrollView
from textual.strip import Strip

from opscope.workbench.render.lines import clipped, hanging, padded, prose
from opscope.workbench.tui.faults import as_error

Run = tuple[Text, bool]  # part of a row, and whether it is the chosen item
SizedView = Callable[[int, int], Sequence[Text]]  # from a width and a height


class Described(Sequence[Text]):
    """Things as the items of a list. Only those that come into view are described."""

    def __init__(self, things: Sequence[Any], describe: Callable[[Any], Text]) -> None:
        self._things, self._describe = things, describe

    def __len__(self) -> int:
        return len(self._things)

    def __getitem__(self, index: Any) -> Any:
        return self._describe(self._things[index])


class _Lines(ScrollView, inherit_bindings=False):
    """Repaints only the rows that changed, since painting is most of the time that a key takes."""

    def __init__(self, *, id: str | None = None, classes: str | None = None) -> None:
        super().__init__(id=id, classes=classes)
        self._painted: dict[int, list[Run]] = {}

    def runs(self, y: int) -> list[Run]:
        raise NotImplementedError

    def repaint(self) -> None:
        for y in range(self.size.height):
            if self.runs(y) != self._painted.get(y):
                self.refresh(Region(0, y, self.size.width, 1))

    def render_lines(self, crop: Region) -> list[Strip]:
        self._base = self.rich_style  # too slow to ask for on every row
        return super().render_lines(crop)

    def render_line(self, y: int) -> Strip:
        self._painted[y] = runs = self.runs(y)
        strips, base = [], self._base
        for text, is_chosen in runs:
            base = self.get_component_rich_style("chooser--chosen") if is_chosen else self._base
            strips.append(Strip(text.render(self.app.console)).apply_style(base))
        return Strip.join(strips).crop_extend(0, self.size.width, base)


def _run(text: Text, is_chosen: bool = False) -> Run:
    """Assembling turns the style of a whole text into a span, which is all that is compared and drawn."""
    return Text.assemble(text), is_chosen


class Pane(_Lines, can_focus=True):
    """Shows a view at the size that it has, and scrolls if the view is taller."""

    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("up,k", "scroll_up", show=False),
        Binding("down,j", "scroll_down", show=False),
        Binding("pageup", "page_up", show=False),
        Binding("pagedown", "page_down", show=False),
    ]

    lines: Sequence[Text] = ()
    _view: SizedView | None = None

    def show(self, view: SizedView) -> None:
        self._view = view
        self.on_resize()

    def on_resize(self) -> None:
        width, height = self.size.width - 1, self.size.height  # the scroll bar keeps its column
        if self._view is None or width <= 0:
            return
        try:
            self.lines = self._view(width, height)
        except Exception as failure:
            self.lines = hanging(Text("✗ ", "bold red"), prose(str(as_error(failure))), width)
        self.virtual_size = Size(width, max(len(self.lines), height))
        self.repaint()

    def runs(self, y: int) -> list[Run]:
        row = y + self.scroll_offset.y
        return [_run(self.lines[row])] if row < len(self.lines) else []


class Chooser(_Lines, can_focus=False):
    """A list with one chosen item. It runs down the page or, when it is one row high, across it."""

    COMPONENT_CLASSES: ClassVar[set[str]] = {"chooser--chosen"}

    class Chosen(Message):
        def __init__(self, chooser: "Chooser", index: int, *, twice: bool = False) -> None:
            super().__init__()
            self.name, self.index, self.twice = chooser.id, index, twice

    items: Sequence[Text] = ()
    chosen: int | None = None
    _caption = ""

    def show(self, items: Sequence[Text], chosen: int | None, *, caption: str = "") -> None:
        """Across the page, the items come after `caption`."""
        self.items, self.chosen, self._caption = items, chosen, caption
        self.on_resize()

    @property
    def _is_row(self) -> bool:
        return self.has_class("row")

    def on_resize(self) -> None:
        self.virtual_size = Size(1, 1 if self._is_row else len(self.items))
        if self.chosen is not None and not self._is_row and self.size.height:
            # A step scrolls by one row. After a jump, the rows on both sides say where it has landed.
            has_jumped = not -1 <= self.chosen - self.scroll_offset.y <= self.size.height
            rows = self.size.height if has_jumped else 1
            region = Region(0, max(0, self.chosen - rows // 2), 1, rows)
            self.scroll_to_region(region, animate=False, immediate=True, force=True)
        self.repaint()

    def runs(self, y: int) -> list[Run]:
        if self._is_row:
            return [_run(text, index is not None and index == self.chosen) for index, text in self._row()]
        index = y + self.scroll_offset.y
        if index >= len(self.items):
            return []
        item = Text.assemble("▸" if index == self.chosen else " ", self.items[index])
        return [(clipped(item, self.size.width - self.show_vertical_scrollbar), index == self.chosen)]

    def _row(self) -> list[tuple[int | None, Text]]:
        """The caption, and as many items as fit around the chosen one."""
        caption = padded(Text(self._caption, "dim"), 7 * bool(self._caption))
        first, room = self.chosen or 0, self.size.width - caption.cell_len - 1
        if not self.items:
            return [(None, caption)]
        if not self._caption and sum(item.cell_len + 1 for item in self.items) <= room < sum(
            item.cell_len + 2 for item in self.items
        ):  # nine tabs fit in 80 columns only without their margins
            return [(k, self._cell(k)[:-1]) for k in range(len(self.items))]
        room -= self._cell(first).cell_len
        last, grew = first, True
        while grew:
            grew = False
            if last + 1 < len(self.items) and (size := self._cell(last + 1).cell_len) <= room:
                last, room, grew = last + 1, room - size, True
            if first and (size := self._cell(first - 1).cell_len) <= room:
                first, room, grew = first - 1, room - size, True
        cells: list[tuple[int | None, Text]] = [(k, self._cell(k)) for k in range(first, last + 1)]
        before, after = Text("…" * (first > 0), "dim"), Text("…" * (last + 1 < len(self.items)), "dim")
        return [(None, caption), (first - 1, before), *cells, (last + 1, after)]

    def _cell(self, index: int) -> Text:
        return Text.assemble("▸" if index == self.chosen else " ", self.items[index], " ")

    def on_click(self, event: events.Click) -> None:
        if (offset := event.get_content_offset(self)) is None:
            return
        index: int | None = offset.y + self.scroll_offset.y
        if self._is_row:
            index, edge = None, 0
            for number, text in self._row():
                if edge <= offset.x < edge + text.cell_len:
                    index = number
                edge += text.cell_len
        if index is not None and 0 <= index < len(self.items):
            self.post_message(self.Chosen(self, index, twice=event.chain > 1))
