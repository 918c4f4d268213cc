"""A trace as a tree of modules, lines and calls, and the browser's place in it."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from typing import Literal

from opscope.engine.core.errors import OpError, UsageError
from opscope.workbench.render.trace_marks import Mark, marks_of
from opscope.workbench.trace.diff.report import TraceDiff
from opscope.workbench.trace.report import TraceReport
from opscope.workbench.trace.summaries import CallSummary, Group

Kind = Literal["part", "module", "line", "call"]
Step = tuple[Kind, Hashable]  # a section, a module's name, a file and line, or a call

ORDERS: dict[str, Callable[["Node"], float]] = {
    "time": lambda node: -node.group.seconds,
    "count": lambda node: -node.count,
    "first call": lambda node: node.group.calls[0].number,
}


@dataclass(eq=False)
class Node:
    """Its children are made when it is first opened, so that a long trace opens at once."""

    tree: "TraceTree"
    path: tuple[Step, ...]
    depth: int
    group: Group
    own_steps: int = 1  # of the path: a module with one child and no calls shares its row

    @property
    def kind(self) -> Kind:
        return self.path[-1][0]

    @property
    def is_open(self) -> bool:
        return self.path in self.tree.opened

    @cached_property
    def count(self) -> int:
        return self.group.count

    @cached_property
    def marks(self) -> list[Mark]:
        return [x for x in self.tree.marks if self.holds(x.call)]

    @cached_property
    def call(self) -> CallSummary:
        """The one that stands for it."""
        return self.marks[0].call if self.marks else self.group.costliest

    def holds(self, call: CallSummary) -> bool:
        return self.tree.paths[call][: len(self.path)] == self.path and self.tree.is_listed(call)

    @cached_property
    def children(self) -> list["Node"]:
        groups: defaultdict[Step, list[CallSummary]] = defaultdict(list)
        paths, level = self.tree.paths, len(self.path)
        for call in self.group.calls if not self.path or self.kind != "call" else ():
            groups[paths[call][level]].append(call)
        return [self._child(step, calls) for step, calls in groups.items()]

    def _child(self, step: Step, calls: list[CallSummary]) -> "Node":
        paths, path = self.tree.paths, (*self.path, step)
        while step[0] == "module" and (step := paths[calls[0]][len(path)])[0] == "module":
            if any(paths[call][len(path)] != step for call in calls):
                break
            path += (step,)
        return Node(self.tree, path, self.depth + 1, Group(calls), len(path) - len(self.path))


def _paths_of(calls: Sequence[CallSummary], *, by_module: bool) -> dict[CallSummary, tuple[Step, ...]]:
    @cache
    def above_the_line(is_setup: bool, model: str, module: str | None) -> tuple[Step, ...]:
        names = [model, *module.split(".") * (module != model)] if module else []
        return ("part", "Set-up" if is_setup else "Step"), *(("module", name) for name in names)

    paths = {}
    for call in calls:
        traced, site = call.traced, call.traced.call.site
        above = above_the_line(traced.is_setup, traced.model, site.module if by_module else None)
        paths[call] = (*above, ("line", (site.file, site.line)), ("call", call.number))
    return paths


class TraceTree:
    def __init__(self, report: TraceReport, diff: TraceDiff | None = None) -> None:
        """With a `diff`, the report is that of its second run."""
        self.report, self.diff, self.marks = report, diff, marks_of(report, diff)
        self.order, self.words, self.is_by_module = "time", "", True
        self.opened: set[tuple[Step, ...]] = set()
        self.cursor, self.mark_number = 0, 0
        self.paths = _paths_of(report.calls, by_module=True)
        if not report.calls:
            raise UsageError(f"{report.file} holds no call")
        self._rebuild(report.calls, self.marks[0].call if self.marks else report.leading.costliest)

    @cached_property
    def _texts(self) -> dict[CallSummary, str]:
        """What a filter searches: each call's op, module, place, phase and line of source."""
        texts, source_at = {}, self.report.trace.source_at
        for call in self.report.calls:
            traced = call.traced
            file, line, phase, _, module = traced.call.site
            text = f"{traced.call.op} {call.written_op} {module or ''} {file}:{line} {phase}"
            texts[call] = f"{text} {source_at(file, line)}".casefold()
        return texts

    def _matching(self, calls: Sequence[CallSummary], words: str) -> Sequence[CallSummary]:
        for word in words.casefold().split():
            calls = [call for call in calls if word in self._texts[call]]
        return calls

    def is_listed(self, call: CallSummary) -> bool:
        return bool(self._matching([call], self.words))

    @property
    def node(self) -> Node:
        return self.rows[self.cursor]

    def choose(self, index: int) -> None:
        self.cursor = max(0, min(index, len(self.rows) - 1))

    def unfold(self) -> None:
        """Or, if it is open already, go to its first child."""
        if self.node.is_open:
            self.choose(self.cursor + 1)
        elif self.node.kind != "call":
            self.opened.add(self.node.path)
            self._list()

    def fold(self) -> None:
        """Or, if it is shut already, go to its parent."""
        if self.node.is_open:
            self.opened.remove(self.node.path)
            self._list()
        else:
            above = (k for k in reversed(range(self.cursor)) if self.rows[k].depth < self.node.depth)
            self.cursor = next(above, self.cursor)

    def reveal(self, call: CallSummary) -> None:
        path = self.paths[call]
        self.opened.update(path[:length] for length in range(1, len(path)))
        self._list()
        self.cursor = next(k for k, node in enumerate(self.rows) if node.path == path)

    def move_call(self, by: int) -> None:
        """Among the listed calls, in the order in which they first ran."""
        calls = self._root.group.calls
        self.reveal(calls[max(0, min(calls.index(self.node.call) + by, len(calls) - 1))])

    def next_mark(self, by: int) -> None:
        if not self.marks:
            hint = "" if self.report.numerics else "; `trace --numerics` also looks for NaN"
            raise OpError("argument", f"this trace has no finding{hint}")
        self.mark_number = (self.mark_number + by) % len(self.marks)
        if not self.is_listed(call := self.marks[self.mark_number].call):
            self.set_filter("")
        self.reveal(call)

    def next_order(self) -> None:
        names, node = list(ORDERS), self.node
        self.order = names[(names.index(self.order) + 1) % len(names)]
        self._list()
        self.cursor = self.rows.index(node)

    def toggle_modules(self) -> None:
        call = self.node.call
        self.is_by_module, self.opened = not self.is_by_module, set()
        self.paths = _paths_of(self.report.calls, by_module=self.is_by_module)
        self._rebuild(self._root.group.calls, call)

    def set_filter(self, words: str) -> None:
        if not (listed := self._matching(self.report.calls, words)):
            raise OpError("argument", f"no call matches `{words.strip()}`")
        wanted, self.words = self.node.call, words.strip()
        self._rebuild(listed, wanted)

    def _rebuild(self, listed: Sequence[CallSummary], wanted: CallSummary) -> None:
        self._root: Node = Node(self, (), -1, Group(listed))
        self.reveal(wanted if self.is_listed(wanted) else self._root.group.costliest)

    def _list(self) -> None:
        parts = sorted(self._root.children, key=lambda node: node.path[0][1] != "Step")
        self.rows: Sequence[Node] = [row for part in parts for row in self._rows_of(part)]

    def _rows_of(self, node: Node) -> Iterator[Node]:
        yield node
        for child in sorted(node.children, key=ORDERS[self.order]) if node.is_open else ():
            yield from self._rows_of(child)
