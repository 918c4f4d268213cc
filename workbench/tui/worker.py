"""Slow work, off the UI's thread. One job runs at a time, and only the newest request counts."""

import threading
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from queue import SimpleQueue
from typing import Any, Literal

from textual.message import Message

from opscope.engine.core.errors import OpError
from opscope.workbench.tui.faults import as_error

Progress = Callable[[str], None]


class Cancelled(BaseException):
    """Raised inside a job, where it reports progress. Code that handles errors lets it pass."""


@dataclass(eq=False)
class Job:
    key: Hashable  # all that the result depends on
    status: str  # what it is doing, in a few words
    work: Callable[[Progress], Any]
    state: Literal["running", "done", "cancelled", "replaced"] = "running"
    was_asked: bool = False  # the user asked for it, and did not merely open a tab
    was_delivered: bool = False
    result: Any = None
    error: OpError | None = None
    finished: threading.Event = field(default_factory=threading.Event)
    then: Callable[[Any], object] | None = None  # for a job that is not a page's: gets the result

    def deliver(self) -> None:
        """On the UI's thread, once the job has ended."""
        self.was_delivered = True
        if self.then and self.state == "done":
            if self.error:
                raise self.error
            self.then(self.result)


class JobEnded(Message):
    """A job has left the worker, with or without a result."""

    def __init__(self, job: Job) -> None:
        super().__init__()
        self.job = job


class Worker:
    """A daemon thread, so that a long kernel cannot hold up quitting. It never touches a widget."""

    def __init__(self, post: Callable[[Message], object]) -> None:
        self.latest: Job | None = None
        self._post = post
        self._queue: SimpleQueue[Job | None] = SimpleQueue()
        self._thread: threading.Thread | None = None
        self._at_work: Job | None = None

    @property
    def running(self) -> Job | None:
        return self.latest if self.latest and self.latest.state == "running" else None

    @property
    def status(self) -> str:
        """What the running job is doing. A kernel cannot be stopped halfway, so one may be in its way."""
        if (other := self._at_work) and other.state in ("cancelled", "replaced"):
            return f"waiting for earlier work to stop ({other.status})"
        return self.latest.status if self.latest else ""

    def start(self, job: Job) -> None:
        self.cancel("replaced")
        self.latest = job
        self._queue.put(job)
        if self._thread is None:
            self._thread = threading.Thread(target=self._serve, name="opscope-worker", daemon=True)
            self._thread.start()

    def cancel(self, state: Literal["cancelled", "replaced"] = "cancelled") -> None:
        """The job stops when it next reports progress, and whatever it returns is dropped."""
        if job := self.running:
            job.state = state

    def close(self) -> None:
        self.cancel()
        self._queue.put(None)

    def _serve(self) -> None:
        while job := self._queue.get():
            self._at_work = job
            try:
                _run(job)
            finally:
                self._at_work = None
                job.finished.set()
                self._post(JobEnded(job))


def _run(job: Job) -> None:
    def progress(status: str) -> None:
        if job.state != "running":
            raise Cancelled
        job.status = status

    try:
        progress(job.status)
        result = job.work(progress)
        progress(job.status)
        job.result = result
    except Cancelled:
        return
    except Exception as failure:
        job.error = as_error(failure)
    if job.state == "running":
        job.state = "done"
