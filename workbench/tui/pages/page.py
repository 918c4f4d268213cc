"""What every tab has in common."""

from collections.abc import Callable, Hashable, Sequence
from typing import Any, ClassVar

from rich.text import Text

from opscope.engine.core.words import byte_size
from opscope.workbench.render.lines import failure, hanging, paragraphs, prose, wrapped
from opscope.workbench.tui.session import Session
from opscope.workbench.tui.worker import Job, Progress

Work = Callable[[Progress], Any]


class Page:
    title: ClassVar[str]

    def __init__(self, session: Session) -> None:
        self.session = session

    def lines(self, width: int, height: int) -> Sequence[Text]:
        """The page's own lines, below any error that keeps the plan from being that of the text."""
        session, banner = self.session, []
        if session.is_stale:
            words = prose(str(session.error), "red")
            if session.call:
                words += Text("  Showing the last plan.", "dim")
            banner = failure(words, width)
        if session.call is None:
            return banner or note("The program makes no op call. Press `e` to edit it.", width)
        return paragraphs(banner, self.body(width, height - len(banner) - bool(banner)))

    def body(self, width: int, height: int) -> Sequence[Text]:
        raise NotImplementedError

    def command(self) -> str:
        """The command line that shows the same."""
        return self.session.explain_command()

    def legend(self) -> list[tuple[Text, Text]]:
        """Marks that the page has no room to explain, with their meanings, for the help."""
        return []

    def move_stop(self, by: int) -> None:
        self.session.move_stop(by)

    def move_call(self, by: int) -> None:
        self.session.move_call(by)

    def move_row(self, by: int) -> None:
        raise NotImplementedError

    def show_overview(self) -> None:
        self.session.choose_stop(0)

    def due_job(self) -> Job | None:
        """Work that should start now, because the page is in view."""
        return None


class ListPage(Page):
    """A tab with a list, and the details of its selected row."""


class TraceTab(ListPage):
    """Actions name the Trace tab by this, so that what reads a trace is imported only if there is one."""

    title = "Trace"


class WorkedPage(Page):
    """A page whose report is slow to make. A report for anything but the present program is never shown."""

    doing: ClassVar[str]
    touches_data: ClassVar[bool] = True
    job: Job | None = None

    def lines(self, width: int, height: int) -> Sequence[Text]:
        if not self.session.document.is_finding:
            return super().lines(width, height)
        caveat = hint_lines("This tab shows the engine's own op, and not the kernel that was checked.", width)
        return [*caveat, *super().lines(width, height - len(caveat))]

    def options(self) -> Hashable:
        """What the report depends on, beyond the program and the device."""

    def work(self) -> Work:
        """The function for the worker. It may not read the session, which goes on changing."""
        raise NotImplementedError

    def view(self, report: Any, width: int, height: int) -> Sequence[Text]:
        raise NotImplementedError

    def reason_to_wait(self) -> str | None:
        """Why the work does not start by itself, if it does not."""
        explanation = self.session.explanation
        if not (self.touches_data and explanation and explanation.is_heavy):
            return None
        size, steps = byte_size(explanation.storage_bytes), explanation.most_steps
        return f"This program allocates {size}, and its longest kernel takes {steps:,} steps."

    @property
    def _key(self) -> Hashable:
        explanation = self.session.explanation
        return explanation and (explanation.program.source, explanation.device, self.options())

    @property
    def current_job(self) -> Job | None:
        return self.job if self.job and self.job.key == self._key else None

    @property
    def report(self) -> Any:
        return job.result if (job := self.current_job) and job.state == "done" else None

    def new_job(self) -> Job:
        self.session.current()
        self.job = Job(self._key, self.doing, self.work())
        return self.job

    def due_job(self) -> Job | None:
        if self.session.is_stale or not self.session.call or self.reason_to_wait():
            return None
        job = self.current_job
        return self.new_job() if job is None or job.state == "replaced" else None

    def body(self, width: int, height: int) -> Sequence[Text]:
        job = self.current_job
        if job is None or job.state == "replaced":
            return note(f"{self.reason_to_wait() or ''} Press `r` to run.".strip(), width)
        if job.state == "running":
            return note(f"{self.doing.capitalize()}… Press `esc` to cancel.", width)
        if job.state == "cancelled":
            return note("Cancelled. Press `r` to run again.", width)
        if job.error:
            return failure(prose(str(job.error)), width)
        return self.view(job.result, width, height)


def note(words: str, width: int) -> list[Text]:
    return wrapped(prose(words), width)


def hint_lines(words: str, width: int) -> list[Text]:
    """What a case's description, or a finding, says to look for."""
    return hanging(Text("» ", "blue"), prose(" ".join(words.split()), "italic"), width) if words else []
