"""The Trace tab: a tree of modules, lines and calls, and beside it the selected call."""

import os
import shlex
from collections.abc import Sequence
from functools import cached_property
from math import ceil

from rich.text import Text

from opscope.engine.core.errors import OpError
from opscope.engine.core.words import counted
from opscope.workbench.explain.report import Stop
from opscope.workbench.language.source import printable
from opscope.workbench.render import trace_diff, traced_call
from opscope.workbench.render.bench import duration
from opscope.workbench.render.lines import beside, block_width, clipped, heading, padded, paragraphs, wrapped
from opscope.workbench.render.lists import stop_items
from opscope.workbench.render.numerics import site_words
from opscope.workbench.render.source import listing_lines
from opscope.workbench.render.stages import stop_page
from opscope.workbench.render.trace_marks import MEANINGS, SYMBOLS
from opscope.workbench.trace.diff.judging import Pair
from opscope.workbench.trace.explaining import CallExplanation, stops_of
from opscope.workbench.trace.report import TraceReport
from opscope.workbench.trace.summaries import CallSummary
from opscope.workbench.tui.pages.page import TraceTab
from opscope.workbench.tui.session import Session
from opscope.workbench.tui.trace_tree import Node, TraceTree

_FIGURES = (9, 7, 9)  # the widths of the tree's columns
_ROOM_FOR_CONTEXT = 24  # rows; with fewer, only the call's own line is shown
_ROOM_FOR_TWO, _ROOM_FOR_TABLE = 70, 64  # columns


class TracePage(TraceTab):
    _stop: tuple[CallSummary | None, int] = (None, 0)

    def __init__(self, session: Session, tree: TraceTree) -> None:
        super().__init__(session)
        self.tree = tree

    @property
    def call(self) -> CallSummary:
        return self.tree.node.call

    @property
    def stops(self) -> list[tuple[int, Stop]]:
        """The stages of all of the call's iterators, each with the position of its iterator."""
        return [(k, stop) for k, iterator in enumerate(self.call.attempts) for stop in stops_of(iterator)]

    @property
    def stop_index(self) -> int:
        return self._stop[1] if self._stop[0] is self.call else 0

    def move_stop(self, by: int) -> None:
        if not (stops := self.stops):
            raise OpError("argument", f"no iterator is known for this call of `{self.call.op}`")
        self._stop = self.call, max(0, min(self.stop_index + by, len(stops)))

    def move_call(self, by: int) -> None:
        self.tree.move_call(by)

    def move_row(self, by: int) -> None:
        self.tree.choose(self.tree.cursor + by)

    def show_overview(self) -> None:
        self._stop = None, 0

    def command(self) -> str:
        if diff := self.tree.diff:
            return shlex.join(["opscope", "diff", *(report.file or "" for report in diff.reports)])
        words = [
            self.tree.report.file or "",
            "--call",
            str(self.call.number),
            *["--full"] * bool(self.stop_index),
        ]
        return shlex.join(["opscope", "explain", *words])

    def header(self, width: int) -> str:
        """The names of the tree's columns."""
        tree = self.tree
        words = f"by {'module' if tree.is_by_module else 'line'}, sorted by {tree.order}"
        words += f", matching {printable(tree.words)}" * bool(tree.words)
        names = ("time", "share", "differs" if tree.diff else "count")
        return _row(Text(words), list(map(Text, names)), width).plain

    def item(self, node: Node, width: int) -> Text:
        symbol = SYMBOLS[node.marks[0].kind] if node.marks else Text(" ")
        fold = " " if node.kind == "call" else "−" if node.is_open else "+"
        label = Text.assemble(symbol, " " * (1 + node.depth), (fold, "dim"), " ", _label(node))
        report, seconds = self.tree.report, node.group.seconds
        whole = (report.setup if node.call.traced.is_setup else report.step).seconds
        share = seconds / whole if whole else 0
        figures = [Text(duration(seconds)), Text(f"{share:.0%}", "bold" if share >= 0.1 else "dim")]
        if self.tree.diff:
            found = [self._pairs[x].difference for x in node.group.calls if x in self._pairs]
            return _row(
                label, [*figures, Text(trace_diff.difference_words(max(found)) if found else "")], width
            )
        return _row(label, [*figures, Text(f"{node.count:,}", "dim")], width)

    def lines(self, width: int, height: int) -> Sequence[Text]:
        tree, call = self.tree, self.call
        context = 2 if height >= _ROOM_FOR_CONTEXT else 0
        source = listing_lines(tree.report.trace, call.file or "", call.line or 0, width, context)
        top = [*self._title(width), *source]
        if self.stop_index:
            return paragraphs(top, self._stage_lines(width, height - len(top) - 1))
        marks = paragraphs(*(mark.view(width) for mark in tree.marks if mark.call is call))
        top = paragraphs(top, marks) if context else top + marks
        if not tree.diff:
            return paragraphs(top, traced_call.detail_lines(CallExplanation(tree.report, call), width))
        pair = self._pairs.get(call)
        return paragraphs(top, trace_diff.plot_lines(tree.diff, width, pair), self._both(pair, width))

    def _stage_lines(self, width: int, height: int) -> list[Text]:
        iterators, stops, index = self.call.attempts, self.stops, self.stop_index
        position, stop = stops[index - 1]
        iterator, own = iterators[position], [x for k, x in stops if k == position]
        number = index - sum(k < position for k, _ in stops)
        note = f"stage {number} of {len(own)}, {iterator.source}"
        note += f", in `{printable(' › '.join(iterator.inside))}`" * bool(iterator.inside)
        lines = heading(
            "Iterator" + f" {position + 1} of {len(iterators)}" * (len(iterators) > 1), note, width
        )
        if height >= _ROOM_FOR_CONTEXT:
            names = stop_items(own)[1:]
            names[number - 1].stylize("reverse")
            rows = ceil(len(names) / max(1, width // (column := block_width(names) + 2)))
            lines += [Text().join(padded(x, column) for x in names[row::rows]) for row in range(rows)]
            lines.append(Text())
        return lines + stop_page((), stop, width, height - len(lines), in_bytes=False, selected=None)

    def legend(self) -> list[tuple[Text, Text]]:
        return [(SYMBOLS[kind], Text(words)) for kind, words in MEANINGS.items()]

    def _title(self, width: int) -> list[Text]:
        tree, call = self.tree, self.call
        words = site_words(call)
        if tree.node.kind != "call":
            which = "worst" if tree.node.marks else "costliest"
            words += Text(
                f"  the {which} of {counted(len(tree.node.group.calls), 'distinct call')}", "italic"
            )
        elif tree.marks and (mark := tree.marks[tree.mark_number]).call is call:
            words = Text.assemble(
                SYMBOLS[mark.kind], f" {tree.mark_number + 1} of {len(tree.marks):,}  ", words
            )
        return wrapped(words, width)

    @cached_property
    def _pairs(self) -> dict[CallSummary, Pair]:
        """For each call of the second run, the first of its runs that parts, or else that differs most."""
        pairs = reversed(self.tree.diff.pairs) if self.tree.diff else ()
        return {x.b.call: x for x in sorted(pairs, key=lambda x: (x.parts, 0 if x.parts else x.difference))}

    def _both(self, pair: Pair | None, width: int) -> list[Text]:
        assert self.tree.diff
        first, second = self.tree.diff.reports
        if not pair:
            return [
                Text("This call has no partner in the other run.", "dim"),
                *_side(second, self.call, width),
            ]
        if width < _ROOM_FOR_TWO:
            return paragraphs(_side(first, pair.a.call, width), _side(second, pair.b.call, width))
        half = (width - 3) // 2
        return beside(_side(first, pair.a.call, half), _side(second, pair.b.call, half), half, " │ ")


def _side(report: TraceReport, call: CallSummary, width: int) -> list[Text]:
    title = Text.assemble(
        (printable(report.file or ""), "bold"), (f"  call {call.number}, {duration(call.seconds)}", "dim")
    )
    arguments = traced_call.argument_lines(call, width, is_narrow=width < _ROOM_FOR_TABLE)
    return [clipped(line, width) for line in (title, *arguments)]


def _row(label: Text, figures: Sequence[Text], width: int) -> Text:
    room = width - sum(_FIGURES)
    cells = (padded(figure, size, right=True) for figure, size in zip(figures, _FIGURES, strict=True))
    return Text.assemble(padded(clipped(label, room), room), *cells)


def _label(node: Node) -> Text:
    call = node.group.calls[0]
    if node.kind == "call":
        shape = f" {call.traced.call.results[0].shape}" if call.traced.call.results else ""
        phase = "" if call.phase == "forward" or call.phase in call.op else f" {call.phase}"
        module = "" if node.tree.is_by_module or not call.module else f" in {printable(call.module)}"
        return Text.assemble(printable(call.op), (phase, "italic magenta"), (module + shape, "dim"))
    if node.kind == "line":
        place = f"{os.path.basename(call.file)}:{call.line}" if call.file else "no Python line"
        source = node.tree.report.trace.source_at(call.file or "", call.line or 0)
        return Text.assemble((printable(place), "cyan"), " ", (printable(source).replace("\t", " "), "dim"))
    names = [str(name) for _, name in node.path]
    name = ".".join(names[-node.own_steps - names[-node.own_steps].isdecimal() :])  # `h.4` says more than `4`
    return Text(printable(name), "bold" if node.kind == "part" else "")
