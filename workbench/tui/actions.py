"""Every action, once. Key bindings, the palette, the help and the footer all derive from this table."""

import sys
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

from rich.text import Text

from opscope.workbench.explain import whatif
from opscope.workbench.render.lines import beside, block_width, hanging, padded, paragraphs
from opscope.workbench.tui import check_flows, flows
from opscope.workbench.tui import scenario_flows as cases
from opscope.workbench.tui import trace_flows as traces
from opscope.workbench.tui.desk import Desk
from opscope.workbench.tui.pages.comparing import BenchPage, ComparingPage, DiffPage
from opscope.workbench.tui.pages.kernel import KernelPage
from opscope.workbench.tui.pages.memory import MemoryPage
from opscope.workbench.tui.pages.page import ListPage, Page, TraceTab, WorkedPage
from opscope.workbench.tui.pages.plan import ComparePage, PlanPage
from opscope.workbench.tui.pages.scenarios import ScenariosPage
from opscope.workbench.tui.pages.values import ValuesPage
from opscope.workbench.tui.trace_flows import tree_of

_KEY_STYLE = "bold blue"
_KEY_SYMBOLS = {"left": "←", "right": "→", "up": "↑", "down": "↓", "escape": "esc"}


class Action(NamedTuple):
    id: str
    key: str
    title: str
    run: Callable[[Desk], object]
    page: type[Page] = Page  # the tabs on which the key works

    @property
    def binding(self) -> str:
        return "comma" if self.key == "," else self.key  # a comma would separate two keys

    @property
    def key_label(self) -> str:
        return _KEY_SYMBOLS.get(self.key, self.key)


def _tab(key: int, page: type[Page]) -> Action:
    return Action(f"tab-{page.title.lower()}", str(key), f"{page.title} tab", lambda d: d.show_page(page))


# fmt: off
GROUPS: dict[str, tuple[Action, ...]] = {
    "Step": (
        Action("next-stage", "n", "Next stage", lambda d: d.page.move_stop(1)),
        Action("previous-stage", "p", "Previous stage", lambda d: d.page.move_stop(-1)),
        Action("overview", "0", "Overview of the call", lambda d: d.page.show_overview()),
        Action("next-call", "]", "Next call", lambda d: d.page.move_call(1)),
        Action("previous-call", "[", "Previous call", lambda d: d.page.move_call(-1)),
        Action("bytes", "b", "Strides in bytes or elements", flows.toggle_bytes),
    ),
    "What if": (
        Action("operand", "o", "Select the next operand", lambda d: d.session.move_operand(1)),
        Action("transpose", "t", "Transpose it in memory", lambda d: d.what_if(whatif.transposed)),
        Action("contiguous", "c", "Make it contiguous", lambda d: d.what_if(whatif.contiguous)),
        Action("channels-last", "l", "Make it channels_last", lambda d: d.what_if(whatif.channels_last)),
        Action("dtype", "d", "Change its dtype", flows.pick_dtype),
        Action("operand-device", "G", "Move it to or from the GPU", lambda d: d.what_if(whatif.other_device)),
        Action("device", "g", "Plan on cpu, cuda or cuda-sim", flows.next_device),
        Action("remedy", "F", "Apply a finding's remedy", flows.apply_remedy),
        Action("pin", "P", "Pin this plan to compare with", flows.pin),
        Action("unpin", "x", "Forget the pinned plan", flows.unpin),
    ),
    "Program": (
        Action("edit", "e", "Edit the program", flows.edit),
        Action("escape", "escape", "Leave the editor; cancel work", flows.escape),
        Action("undo", "u", "Back to the last program", flows.undo),
        Action("redo", "U", "Forward again", flows.redo),
        Action("history", "h", "Pick from the history", flows.recall),
        Action("next-case", ".", "Open the next case", lambda d: cases.open_neighbour(d, 1)),
        Action("previous-case", ",", "Open the previous case", lambda d: cases.open_neighbour(d, -1)),
        Action("save-case", "s", "Save the program as a case", cases.save_case),
        Action("check", "K", "Check a kernel of your own", check_flows.ask_for_kernel),
        Action("finding", "J", "Open one of its findings", check_flows.pick_finding),
    ),
    "General": (
        Action("copy", "y", "Copy this view's command line", flows.copy_command),
        Action("theme", "T", "Light or dark theme", lambda d: d.host.toggle_theme()),
        Action("palette", ":", "Command palette (or ctrl+p)", lambda d: d.host.action_command_palette()),
        Action("help", "?", "Help", lambda d: d.host.read("Keys", partial(help_lines, d.page))),
        Action("quit", "q", "Quit", lambda d: d.host.exit()),
    ),
    "Tabs": tuple(
        _tab(key, page)
        for key, page in enumerate(
            (PlanPage, MemoryPage, KernelPage, ValuesPage, ComparePage, DiffPage, BenchPage, ScenariosPage,
             TraceTab), 1
        )
    ),
    "Memory": (
        Action("next-element", "right", "Next element", lambda d: d.memory.move(1), MemoryPage),
        Action("previous-element", "left", "Previous element", lambda d: d.memory.move(-1), MemoryPage),
        Action("next-pass", ">", "Next pass of the inner loop", lambda d: d.memory.move_loop(1), MemoryPage),
        Action("previous-pass", "<", "Previous pass", lambda d: d.memory.move_loop(-1), MemoryPage),
        Action("first-element", "home", "First element", lambda d: d.memory.seek(0), MemoryPage),
        Action("last-element", "end", "Last element", lambda d: d.memory.seek_end(), MemoryPage),
        Action("play", "space", "Play or pause", lambda d: d.memory.toggle_play(), MemoryPage),
        Action("zoom", "z", "Zoom out, or back in", lambda d: d.memory.toggle_zoom(), MemoryPage),
        Action("threads", "w", "Show each cell's thread", lambda d: d.memory.toggle_threads(), MemoryPage),
        Action("next-thread", "W", "Next thread's share", lambda d: d.memory.seek_next_thread(), MemoryPage),
    ),
    "Kernel": (
        Action("next-form", "right", "Next form of the code", lambda d: d.kernel.move_form(1), KernelPage),
        Action("previous-form", "left", "Previous form", lambda d: d.kernel.move_form(-1), KernelPage),
    ),
    "Values": (
        Action("next-slice", ">", "Next slice", lambda d: d.values.move(slices=1), ValuesPage),
        Action("previous-slice", "<", "Previous slice", lambda d: d.values.move(slices=-1), ValuesPage),
        Action("later-columns", "right", "Later columns", lambda d: d.values.move(columns=4), ValuesPage),
        Action("earlier-columns", "left", "Earlier columns", lambda d: d.values.move(columns=-4), ValuesPage),
        Action("later-rows", "down", "Later rows", lambda d: d.values.move(rows=1), ValuesPage),
        Action("earlier-rows", "up", "Earlier rows", lambda d: d.values.move(rows=-1), ValuesPage),
        Action("go-to-index", "i", "Go to an index", flows.go_to_index, ValuesPage),
    ),
    "Diff and bench": (
        Action("run", "r", "Run, or run again", flows.run_page, WorkedPage),
        Action("against", "a", "Choose what to compare against", flows.pick_against, ComparingPage),
    ),
    "Lists": (
        Action("next-row", "down", "Next row", lambda d: d.page.move_row(1), ListPage),
        Action("previous-row", "up", "Previous row", lambda d: d.page.move_row(-1), ListPage),
        Action("later-row", ">", "Ten rows down", lambda d: d.page.move_row(10), ListPage),
        Action("earlier-row", "<", "Ten rows up", lambda d: d.page.move_row(-10), ListPage),
        Action("first-row", "home", "First row", lambda d: d.page.move_row(-sys.maxsize), ListPage),
        Action("last-row", "end", "Last row", lambda d: d.page.move_row(sys.maxsize), ListPage),
    ),
    "Scenarios": (
        Action("open-row", "enter", "Open the case, or fold the file", cases.open_row, ScenariosPage),
        Action("run-row", "r", "Run the case or file", cases.run_row, ScenariosPage),
        Action("run-all", "R", "Run all that are listed", cases.run_all, ScenariosPage),
        Action("filter", "/", "Filter by name", cases.filter_cases, ScenariosPage),
        Action("next-failure", "f", "Next failure", lambda d: d.library.next_failure(), ScenariosPage),
        Action("accept", "A", "Accept what was observed", cases.accept, ScenariosPage),
    ),
    "Trace": (
        Action("next-mark", "f", "Next finding", lambda d: tree_of(d).next_mark(1), TraceTab),
        Action("previous-mark", "B", "Back a finding", lambda d: tree_of(d).next_mark(-1), TraceTab),
        Action("scroll-down", "j", "Scroll the details down", lambda d: d.host.scroll_page(1), TraceTab),
        Action("scroll-up", "k", "Scroll the details up", lambda d: d.host.scroll_page(-1), TraceTab),
        Action("unfold", "right", "Unfold", lambda d: tree_of(d).unfold(), TraceTab),
        Action("fold", "left", "Fold, or go up", lambda d: tree_of(d).fold(), TraceTab),
        Action("open-node", "enter", "Open the call as a program", traces.open_row, TraceTab),
        Action("time-call", "r", "Time the call in PyTorch", traces.time_call, TraceTab),
        Action("sort", "S", "Sort by time, count or order", lambda d: tree_of(d).next_order(), TraceTab),
        Action("group", "m", "Group by module or line", lambda d: tree_of(d).toggle_modules(), TraceTab),
        Action("filter-calls", "/", "Filter the calls", traces.filter_calls, TraceTab),
    ),
}
# fmt: on

ACTIONS = {action.id: action for group in GROUPS.values() for action in group}
# On the Trace tab, these first make a program of the selected call.
_ON_A_PROGRAM = {
    *GROUPS["What if"],
    *GROUPS["Tabs"][:7],
    *(ACTIONS[name] for name in ("edit", "save-case", "bytes")),
}
# These change the program, which the Trace tab hides.
_TO_ANOTHER_PROGRAM = {"undo", "redo", "history", "next-case", "previous-case"}


def perform(action: Action, desk: Desk) -> None:
    if desk.page is desk.trace and action in _ON_A_PROGRAM:
        traces.take_call(desk)
    action.run(desk)
    if desk.page is desk.trace and action.id in _TO_ANOTHER_PROGRAM:
        desk.page = desk.plan


_WHAT_IF = "transpose contiguous channels-last dtype device"
_CALLS = "previous-call next-call"

# For each tab, what its footer says, most useful first: a word, and the ids of the actions that share it.
_HINTS: dict[type[Page], dict[str, str]] = {
    PlanPage: {
        "stage": "next-stage previous-stage", "what if": _WHAT_IF, "remedy": "remedy", "edit": "edit",
        "case": "previous-case next-case", "call": _CALLS, "operand": "operand", "undo": "undo",
        "pin": "pin", "bytes": "bytes", "copy": "copy", "palette": "palette",
    },
    MemoryPage: {
        "step": "previous-element next-element", "play": "play", "zoom": "zoom",
        "loop": "previous-pass next-pass",
        "threads": "threads next-thread", "edit": "edit", "what if": _WHAT_IF, "operand": "operand",
    },
    KernelPage: {
        "form": "previous-form next-form", "device": "device", "call": _CALLS, "edit": "edit", "copy": "copy",
    },
    ValuesPage: {
        "move": "earlier-columns later-columns earlier-rows later-rows",
        "slice": "previous-slice next-slice", "index": "go-to-index", "call": _CALLS, "edit": "edit",
    },
    ComparePage: {
        "what if": _WHAT_IF, "operand": "operand", "undo": "undo", "edit": "edit", "pin": "pin",
        "unpin": "unpin", "remedy": "remedy", "copy": "copy",
    },
    DiffPage: {"run": "run", "against": "against", "edit": "edit", "copy": "copy"},
    BenchPage: {"run": "run", "against": "against", "remedy": "remedy", "edit": "edit", "copy": "copy"},
    ScenariosPage: {
        "open": "open-row", "run": "run-row", "all": "run-all", "filter": "filter",
        "failure": "next-failure", "accept": "accept", "save": "save-case", "copy": "copy",
    },
    TraceTab: {
        "finding": "next-mark", "fold": "fold unfold", "scroll": "scroll-down scroll-up",
        "stage": "next-stage previous-stage", "open": "open-node", "time": "time-call",
        "filter": "filter-calls", "sort": "sort", "group": "group", "save": "save-case",
        "what if": _WHAT_IF, "copy": "copy",
    },
}  # fmt: skip


def footer_hints(page: Page, *, editing: bool, width: int) -> list[tuple[Action, Text]]:
    """As many of the tab's hints as fit, each with the action that a click on it runs."""
    if editing:
        action, done = _hint("done", "escape")
        return [(action, Text.assemble(done, "  ", ("tab", _KEY_STYLE), " complete"))]
    ending = [_hint("help", "help"), _hint("quit", "quit")]
    hints = [
        _hint(*pair) for kind, words in _HINTS.items() if isinstance(page, kind) for pair in words.items()
    ]
    while hints and sum(text.cell_len + 2 for _, text in hints + ending) >= width:
        hints.pop()
    return hints + ending


def _hint(word: str, ids: str) -> tuple[Action, Text]:
    actions = [ACTIONS[name] for name in ids.split()]
    keys = " ".join(action.key_label for action in actions)
    return actions[0], Text.assemble((keys, _KEY_STYLE), " ", word)


def help_lines(page: Page, width: int, height: int) -> list[Text]:
    """The groups in as many columns as fit, with the tab's own first."""
    count = max(1, width // 38)
    room = width // count
    own = [
        name
        for name, group in reversed(GROUPS.items())
        if any(x.page is not Page and isinstance(page, x.page) for x in group)
    ]
    keys = {name: [(Text(x.key_label, _KEY_STYLE), Text(x.title)) for x in GROUPS[name]] for name in GROUPS}
    sections = {name: keys[name] for name in own} | {"Marks": page.legend()} | keys
    blocks = []
    for name, rows in sections.items():
        margin = 2 + block_width(key for key, _ in rows)
        lines = [line for key, words in rows for line in hanging(padded(key, margin), words, room - 2)]
        blocks += [[Text(name, "bold underline"), *lines]] * bool(rows)
    columns: list[list[Text]] = [[] for _ in range(count)]
    for block in blocks:
        shortest = min(columns, key=len)
        shortest[:] = paragraphs(shortest, block)
    lines = columns[0]
    for position, column in enumerate(columns[1:], 1):
        lines = beside(lines, column, room * position, "")
    return lines
