"""The screen: it lays out the widgets, passes events to the desk, and redraws from it."""

from collections.abc import Callable, Iterator, Sequence
from functools import cached_property, partial
from time import monotonic, thread_time
from typing import TYPE_CHECKING, Any, ClassVar

from rich.text import Text
from textual import events
from textual.app import App, ComposeResult, SystemCommand
from textual.binding import Binding, BindingType
from textual.containers import Container
from textual.screen import Screen
from textual.timer import Timer

from opscope.workbench.render.lists import call_item, stop_items
from opscope.workbench.tui import themes
from opscope.workbench.tui.actions import ACTIONS, GROUPS, Action, footer_hints, perform
from opscope.workbench.tui.desk import Desk
from opscope.workbench.tui.editor import Editor
from opscope.workbench.tui.faults import as_error
from opscope.workbench.tui.history import History
from opscope.workbench.tui.library import Library
from opscope.workbench.tui.session import Session
from opscope.workbench.tui.widgets import Chooser, Described, Pane, SizedView
from opscope.workbench.tui.worker import JobEnded, Worker

if TYPE_CHECKING:
    from opscope.workbench.tui.pages.trace import TracePage

_WIDE = (116, 28)  # from this size, calls and stages are lists at the side
_TICK_SECONDS = 1 / 15
_SLOW_PLAN_SECONDS = 0.1  # a program that plans more slowly waits for a pause in the typing
_SPINNER = "◐◓◑◒"  # it turns slowly, since each frame takes time from a benchmark


class Workbench(App[None]):
    TITLE = "opscope"
    CSS_PATH = "app.tcss"
    AUTO_FOCUS = "#page, CommandInput"
    BINDINGS: ClassVar[list[BindingType]] = [
        # Where up and down have an action, it comes before the page's scrolling.
        Binding(action.binding, f"do({action.id!r})", priority=action.key in ("up", "down"), id=action.id)
        for action in ACTIONS.values()
    ]

    def __init__(
        self,
        session: Session,
        library: Library,
        history: History | None = None,
        trace: "TracePage | None" = None,
    ) -> None:
        super().__init__()
        self.desk = Desk(self, session, library, history or History(), Worker(self.post_message), trace)
        self.editor, self.pane = Editor(session.document.text), Pane(id="page")
        self.choosers = {name: Chooser(id=name) for name in ("calls", "stages", "tree")}
        self.choosers |= {name: Chooser(id=name, classes="row") for name in ("tabs", "keys", "columns")}
        self._hints: list[Action] = []
        self._plan_seconds = 0.0
        self._is_mid_edit = False  # all that is typed in one visit to the editor is undone as one
        self._pending_plan: Timer | None = None
        self._shown: object = None
        self.ansi_theme_dark, self.ansi_theme_light = themes.DARK_ANSI, themes.LIGHT_ANSI
        self.register_theme(themes.DARK)
        self.register_theme(themes.LIGHT)
        self.theme = themes.DARK.name

    def compose(self) -> ComposeResult:
        choosers = self.choosers
        yield self.editor
        yield choosers["tabs"]
        yield choosers["columns"]
        lists = Container(choosers["calls"], choosers["stages"], id="lists")
        yield Container(lists, choosers["tree"], self.pane, id="body")
        yield choosers["keys"]

    @cached_property
    def _ticker(self) -> Timer:
        return self.set_interval(_TICK_SECONDS, self._tick, pause=True)

    def on_unmount(self) -> None:
        self.desk.worker.close()
        self.desk.history.save(self.desk.session.document.text)

    def on_resize(self, event: events.Resize) -> None:
        width, height = event.size
        is_wide, self._width = width >= _WIDE[0] and height >= _WIDE[1], width
        self.set_class(is_wide, "wide")
        for name in ("calls", "stages"):
            self.choosers[name].set_class(not is_wide, "row")
            self.choosers[name].border_title = name.capitalize()
        self.redraw()

    def check_action(self, action: str, parameters: tuple[object, ...]) -> bool:
        if action != "do":
            return True
        chosen = ACTIONS[str(parameters[0])]
        if len(self.screen_stack) > 1 or (self.editor.has_focus and chosen.id != "escape"):
            return False
        return isinstance(self.desk.page, chosen.page)

    def action_do(self, name: str) -> None:
        self.attempt(perform, ACTIONS[name], self.desk)

    def get_system_commands(self, screen: Screen[Any]) -> Iterator[SystemCommand]:
        for name, group in GROUPS.items():
            for action in group:
                run = partial(self.attempt, self._run_from_palette, action)
                yield SystemCommand(f"{name}: {action.title}", f"key {action.key_label}", run)

    def _run_from_palette(self, action: Action) -> None:
        if not isinstance(self.desk.page, action.page):
            self.desk.show_page(action.page)
        perform(action, self.desk)

    def attempt(self, function: Callable[..., object], *arguments: object) -> None:
        """Change the desk and redraw. What goes wrong is shown, and the app goes on."""
        try:
            function(*arguments)
        except Exception as failure:
            self.notify(str(as_error(failure)), severity="warning", markup=False)
        self.redraw()

    def on_text_area_changed(self) -> None:
        if self._pending_plan:
            self._pending_plan.stop()
        if self._plan_seconds < _SLOW_PLAN_SECONDS:
            self._follow_editor()
        else:
            self._pending_plan = self.set_timer(3 * _SLOW_PLAN_SECONDS, self._follow_editor)

    def _follow_editor(self) -> None:
        if self.editor.text != self.desk.session.document.text:
            if not self._is_mid_edit:
                self.desk.history.remember(self.desk.session.document.text)
                self._is_mid_edit = True
            started = thread_time()
            self.desk.session.edit(self.editor.text)
            self._plan_seconds = thread_time() - started
            self.redraw()

    def on_chooser_chosen(self, event: Chooser.Chosen) -> None:
        desk, index = self.desk, event.index
        clicks: dict[str | None, Callable[[], object]] = {
            "calls": lambda: desk.session.choose_call(index),
            "stages": lambda: desk.session.choose_stop(index),
            "tabs": lambda: perform(GROUPS["Tabs"][index], desk),
            "keys": lambda: perform(self._hints[index], desk),
            "tree": lambda: self._click_row(index, twice=event.twice),
        }
        if event.name != "keys":
            self.focus_editor(False)
        self.attempt(clicks[event.name])

    def _click_row(self, index: int, *, twice: bool) -> None:
        desk = self.desk
        if desk.trace and desk.page is desk.trace:
            ACTIONS["open-node"].run(desk) if twice else desk.trace.tree.choose(index)
        else:
            ACTIONS["open-row"].run(desk) if twice else desk.library.choose(index)

    def on_job_ended(self, event: JobEnded) -> None:
        self.attempt(event.job.deliver)

    def on_descendant_focus(self) -> None:
        if not self.editor.has_focus:
            self._follow_editor()
            self._is_mid_edit = False
        self._draw_footer()

    def _tick(self) -> None:
        if self.desk.memory.is_playing:
            self.desk.memory.tick()
        if self.desk.page in (self.desk.memory, self.desk.scenarios):
            self.redraw()
        else:
            self._draw_footer()

    def redraw(self) -> None:
        desk, session, choosers = self.desk, self.desk.session, self.choosers
        desk.start_due_work()
        report, page = session.call, desk.page
        place = report.call.position if report and not session.is_stale else None
        self.editor.show(session.title, session.device, session.error, place)
        if not self.editor.has_focus:  # it keeps its height while the user types
            self.editor.set_class(session.document.is_finding, "finding")
        calls = Described(session.explanation.calls if session.explanation else (), call_item)
        choosers["calls"].show(calls, report.number - 1 if report else None, caption="calls")
        stops = report.stops if report else ()
        choosers["stages"].show(stop_items(stops), session.stop_index, caption="stages")
        tabs = [Text.assemble((f"{k} ", "dim"), other.title) for k, other in enumerate(desk.pages, 1)]
        choosers["tabs"].show(tabs, desk.pages.index(page))
        self.set_class(page is desk.scenarios, "browsing")
        if page is desk.scenarios:
            choosers["tree"].show(Described(desk.library.rows(), desk.scenarios.item), desk.library.cursor)
        self.set_class(page is desk.trace, "tracing")
        row: object = desk.library.cursor
        if (trace := desk.trace) and page is trace:
            width = (self._width * 45 // 100 - 1 if self.has_class("wide") else self._width) - 3
            choosers["columns"].show([], None, caption=trace.header(width))
            choosers["tree"].show(
                Described(trace.tree.rows, partial(trace.item, width=width)), trace.tree.cursor
            )
            row = trace.tree.node, trace.stop_index
        self.pane.show(page.lines)
        if (shown := (page, session.stop_index, row)) != self._shown:
            self._shown = shown
            self.pane.scroll_to(y=0, animate=False, immediate=True)
        self._draw_footer()

    def _draw_footer(self) -> None:
        desk, editing = self.desk, self.editor.has_focus
        hints = footer_hints(desk.page, editing=editing, width=self._width)
        if (job := desk.worker.running) and not editing:
            frame = _SPINNER[int(monotonic() * 4) % len(_SPINNER)]
            words = Text.assemble((frame, "yellow"), f" {desk.worker.status}  ", ("esc cancels", "dim"))
            hints = [(ACTIONS["escape"], words)]
        self._hints = [action for action, _ in hints]
        self.choosers["keys"].show([text for _, text in hints], None)
        if job or desk.memory.is_playing:
            self._ticker.resume()
        else:
            self._ticker.pause()

    # The rest is what a desk may ask of its host.

    def set_text(self, text: str) -> None:
        self.editor.load_text(text)
        self._is_mid_edit = False

    def say(self, words: str) -> None:
        self.notify(words, markup=False)

    def focus_editor(self, editing: bool) -> bool:
        was_editing = self.editor.has_focus
        if editing and self.editor.cursor_at_start_of_text:
            self.editor.move_cursor(self.editor.document.end)
        self.screen_stack[0].set_focus(self.editor if editing else self.pane)
        self._follow_editor()
        return was_editing

    def scroll_page(self, rows: int) -> None:
        self.pane.scroll_relative(y=rows, animate=False, immediate=True)

    def toggle_theme(self) -> None:
        self.theme = (themes.LIGHT if self.current_theme.dark else themes.DARK).name

    def pick(self, heading: str, choices: Sequence[str], then: Callable[[int], object]) -> None:
        from opscope.workbench.tui.dialogs import Pick

        self._open_dialog(Pick(heading, choices), then)

    def ask(self, heading: str, questions: dict[str, str], then: Callable[[list[str]], object]) -> None:
        from opscope.workbench.tui.dialogs import Ask

        self._open_dialog(Ask(heading, questions), then)

    def read(
        self, heading: str, view: SizedView, question: str = "", then: Callable[[], object] | None = None
    ) -> None:
        from opscope.workbench.tui.dialogs import Read

        self._open_dialog(Read(heading, view, question), lambda _: then and then())

    def _open_dialog(self, dialog: Screen[Any], then: Callable[[Any], object]) -> None:
        self.push_screen(dialog, lambda answer: None if answer is None else self.attempt(then, answer))
