"""Each operand's storage as a grid of cells, at one moment of the walk."""

from collections.abc import Collection, Iterable, Iterator
from itertools import groupby
from typing import NamedTuple

from rich.text import Text

from workbench.explain.findings import CACHE_LINE_BYTES
from workbench.explain.walk import Cell, Lane, Walk, unravel
from workbench.render.lines import clipped, padded, wrapped

Glyph = tuple[str, str]  # a character and its style

_GAP, _AHEAD, _OVERLAP, _WRONG = ("·", "dim"), ("□", ""), ("×", "bold red"), ("!", "bold reverse red")
_DONE = {"read": ("■", "cyan"), "write": ("■", "magenta"), "read-write": ("■", "magenta")}
_CURSOR = {
    "read": ("R", "bold reverse cyan"),
    "write": ("W", "bold reverse magenta"),
    "read-write": ("W", "bold reverse magenta"),
}
_THREAD_STYLES = ("green", "blue", "yellow", "magenta", "cyan")


class Moment(NamedTuple):
    """What to show of a walk."""

    position: int = 0
    by_thread: bool = False
    wrong_cells: Collection[int] = ()  # of the storage that is written


def memory_lines(walk: Walk, moment: Moment, width: int, height: int) -> list[Text]:
    """A window on each storage, around the cell that is touched now. It fills `height` if it can."""
    if not walk.length:
        return [Text("There are no elements, so no memory is touched.", "dim")]
    top = [*wrapped(_status(walk, moment.position), width), _timeline(walk, moment.position, width)]
    legend = wrapped(_legend(moment), width)
    grids = [_Grid(lane, width) for lane in walk.lanes]
    spare = height - len(top) - len(legend) - len(grids)
    spaced = spare >= 3 * len(grids) + 1
    lines = top
    for grid, rows in zip(grids, _share_rows(grids, spare - (len(grids) + 1) * spaced), strict=True):
        lines += [Text()] * spaced + grid.lines(walk, moment, rows)
    return [*lines, *[Text()] * spaced, *legend]


def _status(walk: Walk, position: int) -> Text:
    parts = [("element ", "dim"), (f"{position + 1:,}", "bold"), (f" of {walk.length:,}", "dim")]
    if walk.shape:
        parts += [("  index ", "dim"), (str(list(walk.index_at(position))), "bold")]
    if len(walk.loop_sizes) > 1:
        parts += [("  loops ", "dim"), (str(list(unravel(position, walk.loop_sizes)[::-1])), "")]
    if walk.worker_of:
        parts += [
            ("  thread ", "dim"),
            (f"{walk.worker_of(position):,}", "bold"),
            (f" of {walk.workers:,}", "dim"),
        ]
    return Text.assemble(*parts)


def _timeline(walk: Walk, position: int, width: int) -> Text:
    """The whole iteration, with the thread that starts each stretch of it."""
    here = position * width // walk.length

    def glyph(column: int) -> Glyph:
        if column == here:
            return "◆", "bold"
        if walk.worker_of and walk.workers > 1:
            return _thread(walk.worker_of(column * walk.length // width))
        return ("━", "green") if column < here else ("─", "dim")

    return _joined(map(glyph, range(width)))


def _thread(number: int) -> Glyph:
    return str(number % 10), _THREAD_STYLES[number % len(_THREAD_STYLES)]


def _legend(moment: Moment) -> Text:
    states = (
        [(_thread(0), "thread (last digit)")]
        if moment.by_thread
        else [(_DONE["read"], "done"), (_AHEAD, "to come")]
    )
    keys = [
        (_CURSOR["read"], "read"),
        (_CURSOR["write"], "write"),
        *states,
        (_GAP, "gap"),
        (_OVERLAP, "overlap"),
    ]
    keys += [(_WRONG, "wrong")] * bool(moment.wrong_cells) + [(("│", "dim"), "cache line")]
    return Text("  ").join(
        Text.assemble(glyph, (f"\N{NO-BREAK SPACE}{words}", "dim")) for glyph, words in keys
    )


class _Grid:
    """A lane's cells in rows: whole cache lines where they fit, and spaced where there is room."""

    def __init__(self, lane: Lane, width: int) -> None:
        self.lane, self.width = lane, width
        self.per_line = CACHE_LINE_BYTES // lane.meta.dtype.itemsize
        self.margin = len(str(lane.storage_elements)) + 1
        room = width - self.margin - 1
        self.spacing = " " if room >= 128 + 8 or lane.storage_elements <= 256 else ""
        self.per_row = 1
        while self._row_width(2 * self.per_row) <= room:
            self.per_row *= 2
        self.rows = max(1, -(-lane.storage_elements // self.per_row))

    def _row_width(self, cells: int) -> int:
        return (cells + cells // self.per_line) * (1 + len(self.spacing))

    def lines(self, walk: Walk, moment: Moment, rows: int) -> list[Text]:
        lane, page = self.lane, rows * self.per_row
        cursor = lane.cell_at(moment.position) if lane.follows else None
        start = (lane.offset if cursor is None else cursor) // page * page
        stop = min(start + page, lane.storage_elements)
        cells = walk.cells(lane, start, stop)
        glyphs = [_glyph(walk, lane, moment, start + k, cell, cursor) for k, cell in enumerate(cells)]
        lines = [self._title(cursor, start, stop)]
        for first in range(start, stop, self.per_row):
            row = glyphs[first - start : first - start + self.per_row]
            lines.append(
                _joined([(f"{first:>{self.margin - 1}} ", "dim"), *self._with_cache_lines(first, row)])
            )
        return lines

    def _with_cache_lines(self, first: int, row: list[Glyph]) -> Iterator[Glyph]:
        for cell, (character, style) in enumerate(row, first):
            if cell % self.per_line == 0:
                yield "│" + self.spacing, "dim"
            elif cell == first:
                yield " " + self.spacing, ""
            yield character, style
            yield self.spacing, "" if "reverse" in style else style

    def _title(self, cursor: int | None, start: int, stop: int) -> Text:
        lane = self.lane
        title = Text.assemble(
            (lane.label, "bold"), (f"  {lane.role}", _DONE[lane.role][1]), f"  {lane.meta.dtype}"
        )
        if cursor is not None:
            title += Text.assemble(("  cell ", "dim"), f"{cursor:,}")
        whole = (start, stop) == (0, lane.storage_elements)
        extent = Text(
            f"{stop:,} cells" if whole else f"{start:,} to {stop - 1:,} of {lane.storage_elements:,}", "dim"
        )
        room = self.width - extent.cell_len
        return (
            Text.assemble(padded(title, room), extent)
            if title.cell_len < room
            else clipped(title, self.width)
        )


def _glyph(walk: Walk, lane: Lane, moment: Moment, number: int, cell: Cell, cursor: int | None) -> Glyph:
    if lane.role != "read" and number in moment.wrong_cells:
        return (_CURSOR["write"][0], _WRONG[1]) if number == cursor else _WRONG
    if number == cursor:
        return _CURSOR[lane.role]
    if cell.visit is None:
        return _GAP
    if cell.contested:
        return _OVERLAP
    if moment.by_thread and lane.follows:
        return _thread(walk.worker_of(cell.visit.first) if walk.worker_of else 0)
    return _DONE[lane.role] if lane.follows and cell.visit.first < moment.position else _AHEAD


def _share_rows(grids: list[_Grid], rows: int) -> list[int]:
    """At least one row each. A small storage leaves its share to the large ones."""
    shares = [0] * len(grids)
    for taken, k in enumerate(sorted(range(len(grids)), key=lambda k: grids[k].rows)):
        shares[k] = max(1, min(grids[k].rows, rows // (len(grids) - taken)))
        rows -= shares[k]
    return shares


def _joined(glyphs: Iterable[Glyph]) -> Text:
    runs = groupby((glyph for glyph in glyphs if glyph[0]), lambda glyph: glyph[1])
    return Text.assemble(*(("".join(character for character, _ in run), style) for style, run in runs))
