"""Everything that the actions work on, and what they may ask of the screen."""

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Protocol

from opscope.engine.core.errors import OpError
from opscope.engine.core.meta import TensorMeta
from opscope.workbench.tui.history import History
from opscope.workbench.tui.library import Library
from opscope.workbench.tui.pages.comparing import BenchPage, DiffPage
from opscope.workbench.tui.pages.kernel import KernelPage
from opscope.workbench.tui.pages.memory import MemoryPage
from opscope.workbench.tui.pages.page import Page, WorkedPage
from opscope.workbench.tui.pages.plan import ComparePage, PlanPage
from opscope.workbench.tui.pages.scenarios import ScenariosPage
from opscope.workbench.tui.pages.values import ValuesPage
from opscope.workbench.tui.session import Document, Session
from opscope.workbench.tui.widgets import SizedView
from opscope.workbench.tui.worker import Worker

if TYPE_CHECKING:
    from opscope.workbench.trace.summaries import CallSummary
    from opscope.workbench.tui.pages.trace import TracePage


class Host(Protocol):
    """The screen. A dialog calls `then` only if the user accepts it."""

    def set_text(self, text: str) -> None: ...
    def say(self, words: str) -> None: ...
    def pick(self, heading: str, choices: Sequence[str], then: Callable[[int], object]) -> None: ...
    def ask(self, heading: str, questions: dict[str, str], then: Callable[[list[str]], object]) -> None: ...
    def read(
        self, heading: str, view: SizedView, question: str = "", then: Callable[[], object] | None = None
    ) -> None: ...
    def focus_editor(self, editing: bool) -> bool:
        """Returns whether the editor had the focus."""

    def copy_to_clipboard(self, text: str) -> None: ...
    def scroll_page(self, rows: int) -> None: ...
    def toggle_theme(self) -> None: ...
    def action_command_palette(self) -> None: ...
    def exit(self) -> None: ...


class Desk:
    def __init__(
        self,
        host: Host,
        session: Session,
        library: Library,
        history: History,
        worker: Worker,
        trace: "TracePage | None",
    ) -> None:
        self.host, self.session, self.library = host, session, library
        self.history, self.worker = history, worker
        self.plan = PlanPage(session)
        self.memory = MemoryPage(session)
        self.kernel = KernelPage(session)
        self.values = ValuesPage(session)
        self.compare = ComparePage(session)
        self.diff = DiffPage(session)
        self.bench = BenchPage(session)
        self.scenarios = ScenariosPage(session, library)
        self.pages: tuple[Page, ...] = (
            *(self.plan, self.memory, self.kernel, self.values),
            *(self.compare, self.diff, self.bench, self.scenarios),
            *filter(None, [trace]),
        )
        self.trace, self.page = trace, trace or self.pages[0]
        self.taken_call: CallSummary | None = None  # the traced call that was last put in the editor
        self.checked_kernel = [""] * 5  # the last answers in the dialog of `check`
        self.findings: list[Document] = []

    def show_page(self, kind: type[Page]) -> None:
        if not (shown := next((page for page in self.pages if isinstance(page, kind)), None)):
            raise OpError("argument", "no trace is open; `opscope tui FILE.trace` opens one")
        self.page = shown
        self.memory.is_playing &= self.page is self.memory

    def open(self, document: Document) -> None:
        self.history.remember(self.session.document.text)
        self.session.open(document)
        self.taken_call = None
        self.memory.seek(0)
        self.host.set_text(document.text)

    def replace_text(self, text: str, *, remember: bool = True) -> None:
        if remember:
            self.history.remember(self.session.document.text)
        self.session.edit(text)
        self.host.set_text(text)

    def what_if(self, method_for: Callable[[TensorMeta], str]) -> None:
        self.replace_text(self.session.what_if(method_for))

    def start_due_work(self) -> None:
        """Drop work for a program that is gone, and start what the page in view needs."""
        running = self.worker.running
        worked = [page for page in self.pages if isinstance(page, WorkedPage)]
        if running and any(page.job is running and not page.current_job for page in worked):
            self.worker.cancel("replaced")
        # Work that the user asked for is not displaced by work that a glance at a tab would start.
        if not (self.worker.running and self.worker.running.was_asked) and (job := self.page.due_job()):
            self.worker.start(job)
