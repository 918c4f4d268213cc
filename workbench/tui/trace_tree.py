"""A trace as a tree of modules, lines and calls, and the browser's place in it."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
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
        return self.tree.path_of(call)[: len(self.path)] == self.path and self.tree.is_listed(call)

    @cached_property
    def children(self) -> list["Node"]:
        groups: defaultdict[Step, list[CallSummary]] = defaultdict(list)
        for call in self.group.calls if not self.path or self.kind != "call" else ():
            groups[self.tree.path_of(call)[len(self.path)]].append(call)
        return [self._child(step, calls) for step, calls in groups.items()]

    def _child(self, step: Step, calls: list[CallSummary]) -> "Node":
        path = (*self.path, step)
        while step[0] == "module" and len(ahead := {self.tree.path_of(x)[len(path)] for x in calls}) == 1:
            if (step := ahead.pop())[0] == "module":
                path += (step,)
        return Node(self.tree, path, self.depth + 1, Group(calls), len(path) - len(self.path))


class TraceTree:
    def __init__(self, report: TraceReport, diff: TraceDiff | None = None) -> None:
        """With a `diff`, the report is that of its second run."""
        self.report, self.diff, self.marks = report, diff, marks_of(report, diff)
        self.order, self.words, self.is_by_module = "time", "", True
        self.opened: set[tuple[Step, ...]] = set()
        self.cursor, self.mark_number = 0, 0
        self._paths: dict[CallSummary, tuple[Step, ...]] = {}
        if not report.calls:
            raise UsageError(f"{report.file} holds no call")
        self._rebuild(self.marks[0].call if self.marks else report.leading.costliest)

    def path_of(self, call: CallSummary) -> tuple[Step, ...]:
        if not (path := self._paths.get(call)):
            steps: list[Step] = [("part", "Set-up" if call.traced.is_setup else "Step")]
            if self.is_by_module and (module := call.module):
                names = [call.traced.model, *module.split(".") * (module != call.traced.model)]
                steps += [("module", name) for name in names]
            path = self._paths[call] = (*steps, ("line", (call.file, call.line)), ("call", call.number))
        return path

    def is_listed(self, call: CallSummary) -> bool:
        """Each word of the filter is in its op, module, place, phase or line of source."""
        if not self.words:
            return True
        source = self.report.trace.source_at(call.file or "", call.line or 0)
        text = (
            f"{call.op} {call.written_op} {call.module or ''} {call.file}:{call.line} {call.phase} {source}"
        )
        return all(word in text.casefold() for word in self.words.casefold().split())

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
        path = self.path_of(call)
        self.opened.update(path[:length] for length in range(1, len(path)))
        self._list()
        self.cursor = next(k for k, node in enumerate(self.rows) if node.path == path)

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
        self.is_by_module, self._paths, self.opened = not self.is_by_module, {}, set()
        self._rebuild(call)

    def set_filter(self, words: str) -> None:
        before, self.words = self.words, words.strip()
        if not any(map(self.is_listed, self.report.calls)):
            self.words = before
            raise OpError("argument", f"no call matches `{words.strip()}`")
        self._rebuild(self.node.call)

    def _rebuild(self, wanted: CallSummary) -> None:
        listed = Group(list(filter(self.is_listed, self.report.calls)))
        self._root = Node(self, (), -1, listed)
        self.reveal(wanted if self.is_listed(wanted) else listed.costliest)

    def _list(self) -> None:
        parts = sorted(self._root.children, key=lambda node: node.path[0][1] != "Step")
        self.rows: Sequence[Node] = [row for part in parts for row in self._rows_of(part)]

    def _rows_of(self, node: Node) -> Iterator[Node]:
        yield node
        for child in sorted(node.children, key=ORDERS[self.order]) if node.is_open else ():
            yield from self._rows_of(child)
