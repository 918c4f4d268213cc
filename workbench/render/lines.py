"""Layout on plain lists of lines. A view is a function from a width to its lines, so it fits any terminal."""

import re
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from itertools import zip_longest

from rich.cells import cell_len
from rich.console import Console, ConsoleOptions
from rich.text import Text

View = Callable[[int], list[Text]]

GAP = 2
_ROOM_TO_HANG = 48
# A short tuple or piece of code is not broken across lines.
_WORD = re.compile(r"(?:`[^`]{1,44}`|\([^()]{1,30}\)|\[[^][]{1,30}\]|[^ ])+")
_CODE = re.compile(r"`([^`]*)`")


class Fitted:
    """A view as a Rich renderable."""

    def __init__(self, view: View) -> None:
        self.view = view

    def __rich_console__(self, console: Console, options: ConsoleOptions) -> Iterator[Text]:
        for line in self.view(options.max_width):
            line.rstrip()
            line.no_wrap, line.overflow = True, "ellipsis"
            yield line


def prose(words: str, style: str = "") -> Text:
    """Words in which `code` stands out. The backticks stay, since a pipe has no other way to show it."""
    text = Text(words)
    text.stylize(style)
    for match in _CODE.finditer(words):
        start, end = match.span()
        text.stylize("dim", start, start + 1)
        text.stylize("bold", start + 1, end - 1)
        text.stylize("dim", end - 1, end)
    return text


def wrapped(text: Text, width: int) -> list[Text]:
    width = max(width, 8)
    if text.cell_len <= width and "\n" not in text.plain:
        return [text]
    if "\n" in text.plain:
        return [line for part in text.split("\n") for line in wrapped(part, width)]
    cuts, start = [], 0
    for word in _WORD.finditer(text.plain):
        if cell_len(text.plain[start : word.end()]) > width and word.start() > start:
            cuts.append(start := word.start())
        while word.end() - start > width:
            cuts.append(start := start + width)
    lines = list(text.divide(cuts))
    for line in lines:
        line.rstrip()
    return lines


def folded(line: Text, width: int) -> list[Text]:
    """A line of code, cut wherever it reaches the edge."""
    if len(line) <= width:
        return [line]
    first, *rest = line.divide(range(width, len(line), max(width - 4, 1)))
    return [first, *(Text.assemble(("  ↪ ", "dim"), part) for part in rest)]


def hanging(lead: Text | str, text: Text, width: int) -> list[Text]:
    """`text` after `lead`, with further lines indented to match."""
    lead = Text(lead) if isinstance(lead, str) else lead
    first, *rest = wrapped(text, width - lead.cell_len)
    return [Text.assemble(lead, first), *indented(rest, lead.cell_len)]


def failure(text: Text, width: int) -> list[Text]:
    return hanging(Text("✗ ", "bold red"), text, width)


def captioned(caption: Text, text: Text, width: int) -> list[Text]:
    """As `hanging`, but where room is short, further lines start under the caption."""
    if width >= _ROOM_TO_HANG:
        return hanging(caption, text, width)
    first, *rest = wrapped(Text.assemble(caption, text), width - GAP)
    return [first, *indented(rest)]


def indented(lines: Iterable[Text], by: int = 2) -> list[Text]:
    return [Text.assemble(" " * by, line) for line in lines]


def padded(text: Text, width: int, *, right: bool = False) -> Text:
    space = " " * (width - text.cell_len)
    return Text.assemble(space, text) if right else Text.assemble(text, space)


def clipped(text: Text, width: int) -> Text:
    text = text.copy()
    text.truncate(max(width, 1), overflow="ellipsis")
    return text


def heading(title: str, note: str, width: int) -> list[Text]:
    return captioned(Text.assemble((title, "bold"), "  "), prose(note, "dim"), width)


def paragraphs(*blocks: Sequence[Text]) -> list[Text]:
    """The blocks that are not empty, with a blank line between them."""
    return [line for block in blocks if block for line in (Text(), *block)][1:]


def block_width(lines: Iterable[Text]) -> int:
    return max((line.cell_len for line in lines), default=0)


def beside(left: Sequence[Text], right: Sequence[Text], left_width: int, rule: str = "  ") -> list[Text]:
    pairs = zip_longest(left, right, fillvalue=Text())
    return [Text.assemble(padded(a, left_width), (rule, "dim"), b) for a, b in pairs]


def table(
    columns: Mapping[str, Sequence[Text]] | Sequence[tuple[Text, Sequence[Text]]],
    width: int,
    *,
    numeric: bool = False,
    optional: Collection[str] = (),
) -> list[Text]:
    """Columns under their headers. If they are too wide, `optional` ones go, and then the rest are set in
    bands, each of which repeats the first column. With `numeric`, all but that column align right.
    """
    headed = (
        [(Text(k, "dim"), cells) for k, cells in columns.items()] if isinstance(columns, Mapping) else columns
    )
    blocks = [[header, *cells] for header, cells in headed]
    for name in optional:
        if sum(block_width(block) + GAP for block in blocks) - GAP > width:
            blocks = [block for block in blocks if block[0].plain != name]
    first, *others = blocks
    if sum(block_width(block) + GAP for block in blocks) - GAP > width:
        first = [clipped(cell, max(width // 3, 8)) for cell in first]
    room = width - block_width(first)
    bands: list[list[list[Text]]] = [[]]
    for block in others:
        if bands[-1] and sum(block_width(taken) + GAP for taken in (*bands[-1], block)) > room:
            bands.append([])
        bands[-1].append(block)
    return [line for band in bands for line in _band([first, *band], width, numeric)]


def _band(blocks: list[list[Text]], width: int, numeric: bool) -> list[Text]:
    widths = [block_width(block) for block in blocks]
    lines = []
    for row in zip(*blocks, strict=True):
        if len(row) == 2 and sum(widths) + GAP > width:
            lines += hanging(padded(row[0], widths[0] + GAP), row[1], width)
            continue
        cells = (padded(cell, widths[k], right=numeric and k > 0) for k, cell in enumerate(row))
        lines.append(Text(" " * GAP).join(cells))
    return lines
