"""Each operand's storage as a grid of cells, at one moment of the walk."""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from itertools import groupby
from typing import NamedTuple

from rich.text import Text

from opscope.workbench.explain.findings.memory import CACHE_LINE_BYTES
from opscope.workbench.explain.storage_map import SHADES, Patch, storage_map
from opscope.workbench.explain.walk import Cell, Lane, Walk, unravel
from opscope.workbench.render.lines import clipped, padded, wrapped

Glyph = tuple[str, str]  # a character and its style

_GAP, _AHEAD, _OVERLAP, _WRONG = ("·", "dim"), ("□", "dim"), ("×", "bold red"), ("!", "bold reverse red")
_DONE = {"read": ("■", "cyan"), "write": ("■", "magenta"), "read-write": ("■", "magenta")}
_CURSOR = {
    "read": ("R", "bold reverse cyan"),
    "write": ("W", "bold reverse magenta"),
    "read-write": ("W", "bold reverse magenta"),
}
_BEGUN = "yellow"
_PLAIN_ROW = 16  # cells, for an operand with no stride that fits in a row
_THREAD_STYLES = ("green", "blue", "yellow", "magenta", "cyan")


class Moment(NamedTuple):
    """What to show of a walk."""

    position: int = 0
    by_thread: bool = False
    wrong_cells: Mapping[str, Collection[int]] = {}  # by the label of an operand, or "result" for a new one
    is_zoomed_out: bool = False


def memory_lines(walk: Walk, moment: Moment, width: int, height: int) -> list[Text]:
    """A window on each storage, around the cell that is touched now. It fills `height` if it can."""
    if not walk.length:
        return [Text("There are no elements, so no memory is touched.", "dim")]
    top = [*wrapped(_status(walk, moment.position), width), _timeline(walk, moment.position, width)]
    legend = wrapped(_legend(moment), width)
    count = len(walk.lanes)
    spare = height - len(top) - len(legend) - count
    spaced = spare > 5 * count
    spare -= (count + 1) * spaced
    lines = top
    for grid in _grids(walk.lanes, width, spare):
        lines += [Text()] * spaced + (
            grid.map_lines(moment) if moment.is_zoomed_out else grid.lines(walk, moment)
        )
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
    """The whole iteration as a line, with a thread's number where its share begins."""
    here, worker_of = (
        position * width // walk.length,
        walk.worker_of if 1 < walk.workers <= width // 2 else None,
    )
    threads = [worker_of(column * walk.length // width) if worker_of else 0 for column in range(width)]
    glyphs = []
    for column, thread in enumerate(threads):
        digit, style = _thread(thread)
        begins = worker_of and (column == 0 or thread != threads[column - 1])
        glyphs.append((digit if begins else "━" if column < here else "─", style))
    glyphs[here] = ("◆", "bold")
    return _joined(glyphs)


def _thread(number: int) -> Glyph:
    return str(number % 10), _THREAD_STYLES[number % len(_THREAD_STYLES)]


def _legend(moment: Moment) -> Text:
    if moment.is_zoomed_out:
        states = [(_DONE["read"][1], "done"), (_BEGUN, "begun"), (_AHEAD[1], "to come")]
        shades = (SHADES, "bold"), (" the operand views no cell … every cell  ", "dim")
        return Text.assemble(
            *shades, *(x for style, words in states for x in (("█", style), (f" {words}  ", "dim")))
        )
    marks = (
        [(_thread(0), "thread (last digit)")]
        if moment.by_thread
        else [(_DONE["read"], "done"), (_AHEAD, "to come")]
    )
    keys = [
        (_CURSOR["read"], "read"),
        (_CURSOR["write"], "write"),
        *marks,
        (_GAP, "gap"),
        (_OVERLAP, "overlap"),
    ]
    keys += [(_WRONG, "wrong")] * bool(moment.wrong_cells) + [(("│", "dim"), "cache line")]
    return Text("  ").join(
        Text.assemble(glyph, (f"\N{NO-BREAK SPACE}{words}", "dim")) for glyph, words in keys
    )


class _Grid:
    """A lane's cells in rows. A row is a multiple of one of its strides, so that its pattern lines up."""

    def __init__(self, lane: Lane, width: int, most_rows: int) -> None:
        self.lane, self.width = lane, width
        self.per_line = CACHE_LINE_BYTES // lane.meta.dtype.itemsize
        self.margin = max(4, len(str(lane.storage_elements)) + 1)
        most = max(1, (width - self.margin) // 2)
        strides = [
            stride for stride, size in zip(lane.meta.strides, lane.meta.shape, strict=True) if size > 1
        ]
        unit = max((stride for stride in strides if 1 < stride <= most), default=min(_PLAIN_ROW, most))
        wanted = -(-lane.storage_elements // (unit * most_rows))
        self.per_row = unit * max(1, min(wanted, most // unit))
        self.rows = max(1, min(most_rows, -(-lane.storage_elements // self.per_row)))

    def lines(self, walk: Walk, moment: Moment) -> list[Text]:
        lane, page = self.lane, self.rows * self.per_row
        cursor = lane.cell_at(moment.position) if lane.follows else None
        start = (lane.offset if cursor is None else cursor) // page * page
        stop = min(start + page, lane.storage_elements)
        cells = walk.cells(lane, start, stop)
        glyphs = [_glyph(walk, lane, moment, start + k, cell, cursor) for k, cell in enumerate(cells)]
        is_whole = (start, stop) == (0, lane.storage_elements)
        part = f"{start:,} to {stop - 1:,} of {lane.storage_elements:,}"
        lines = [self._title(cursor, f"{stop:,} cells" if is_whole else part)]
        for first in range(start, stop, self.per_row):
            row = glyphs[first - start : first - start + self.per_row]
            lines.append(
                _joined([(f"{first:>{self.margin - 1}} ", "dim"), *self._with_cache_lines(first, row)])
            )
        return lines

    def map_lines(self, moment: Moment) -> list[Text]:
        """All of the storage, with a character for each patch of it."""
        lane, position = self.lane, moment.position
        whole = storage_map(lane, self.rows, max(1, self.width - self.margin))
        cursor = lane.cell_at(position) if lane.follows else None
        wrong = moment.wrong_cells.get("result" if lane.is_new else lane.label, ())
        marked = {whole.place_of(cursor): _CURSOR[lane.role]} if cursor is not None else {}
        marked |= dict.fromkeys(map(whole.place_of, wrong), _WRONG)

        def glyph(patch: Patch) -> Glyph:
            if not (patch.share and lane.follows and patch.first < position):
                return patch.shade, _AHEAD[1]
            return patch.shade, _DONE[lane.role][1] if patch.last < position else _BEGUN

        scale = f"{whole.rows_in_patch:,} × {whole.columns_in_patch:,} cells each, in rows of {whole.pitch:,}"
        lines = [self._title(cursor, scale)]
        for y, row in enumerate(whole.patches):
            first = f"{y * whole.rows_in_patch * whole.pitch:>{self.margin - 1}} ", "dim"
            lines.append(
                _joined([first, *(marked.get((y, x)) or glyph(patch) for x, patch in enumerate(row))])
            )
        return lines

    def _with_cache_lines(self, first: int, row: list[Glyph]) -> Iterator[Glyph]:
        for cell, (character, style) in enumerate(row, first):
            if cell % self.per_line == 0:
                yield "│", "dim"
            else:
                yield " ", "" if "reverse" in style else style
            yield character, style

    def _title(self, cursor: int | None, shown: str) -> Text:
        lane = self.lane
        role = (f"  {lane.role}", _DONE[lane.role][1]) if lane.follows else ("  argument, not walked", "dim")
        title = Text.assemble((lane.label, "bold"), role, f"  {lane.meta.dtype}")
        if cursor is not None:
            title += Text.assemble(("  cell ", "dim"), f"{cursor:,}")
        extent = Text(shown, "dim")
        room = self.width - extent.cell_len
        return (
            Text.assemble(padded(title, room), extent)
            if title.cell_len < room
            else clipped(title, self.width)
        )


def _glyph(walk: Walk, lane: Lane, moment: Moment, number: int, cell: Cell, cursor: int | None) -> Glyph:
    if number in moment.wrong_cells.get("result" if lane.is_new else lane.label, ()):
        return _WRONG
    if number == cursor:
        return _CURSOR[lane.role]
    if cell.visit is None:
        return _GAP
    if cell.contested:
        return _OVERLAP
    if moment.by_thread and lane.follows:
        return _thread(walk.worker_of(cell.visit.first) if walk.worker_of else 0)
    return _DONE[lane.role] if lane.follows and cell.visit.first < moment.position else _AHEAD


def _grids(lanes: Sequence[Lane], width: int, rows: int) -> list[_Grid]:
    """At least one row each. A small storage leaves its share to the large ones."""
    grids = {}
    for taken, k in enumerate(sorted(range(len(lanes)), key=lambda k: lanes[k].storage_elements)):
        grids[k] = _Grid(lanes[k], width, max(1, rows // (len(lanes) - taken)))
        rows -= grids[k].rows
    return [grids[k] for k in range(len(lanes))]


def _joined(glyphs: Iterable[Glyph]) -> Text:
    runs = groupby((glyph for glyph in glyphs if glyph[0]), lambda glyph: glyph[1])
    return Text.assemble(*(("".join(character for character, _ in run), style) for style, run in runs))
