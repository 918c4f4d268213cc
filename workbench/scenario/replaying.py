"""Replaying many cases on worker processes."""

import time
from collections import deque
from collections.abc import Generator, Iterator, Sequence
from multiprocessing.connection import wait
from typing import NamedTuple

from engine.core.errors import OpError
from workbench.scenario.case import Case, Options, Outcome, Verdict
from workbench.scenario.judging import broken, judge, with_known_failure
from workbench.scenario.worker import Worker

_START_SECONDS = 120.0  # for a worker's imports and plugins, which no case's timeout should pay for
_LONGEST_WAIT_SECONDS = 3600.0


def replay_case(case: Case, options: Options | None = None) -> Outcome:
    """Replay one case in this process, where nothing guards against a crash or a hang."""
    return Outcome(case, judge(case, options or Options()))


def replay(
    cases: Sequence[Case], options: Options | None = None, jobs: int = 1
) -> Generator[Outcome, None, None]:
    """The outcomes in the cases' order. Closing the generator ends the workers."""
    pool = _Pool(cases, options or Options(), jobs)
    finished: dict[int, Verdict] = {}
    try:
        for index, case in enumerate(cases):
            while index not in finished:
                finished.update(pool.advance())
            yield Outcome(case, finished.pop(index))
    finally:
        pool.close()


class _Task(NamedTuple):
    number: int
    started: float
    allowed_seconds: float

    @property
    def deadline(self) -> float:
        return self.started + self.allowed_seconds


class _Pool:
    def __init__(self, cases: Sequence[Case], options: Options, jobs: int) -> None:
        self._cases = cases
        self._options = options
        self._jobs = jobs
        self._waiting = deque(range(len(cases)))
        self._idle: list[Worker] = []
        self._busy: dict[Worker, _Task] = {}

    def advance(self) -> list[tuple[int, Verdict]]:
        """Wait until some worker answers, dies or runs out of time."""
        self._hand_out()
        patience = min(task.deadline for task in self._busy.values()) - time.monotonic()
        ready = wait([worker.connection for worker in self._busy], min(patience, _LONGEST_WAIT_SECONDS))
        verdicts = [
            found
            for worker in list(self._busy)
            for found in self._collect(worker, worker.connection in ready)
        ]
        self._hand_out()  # so that the workers go on while the caller reports
        return verdicts

    def close(self) -> None:
        for worker in (*self._idle, *self._busy):
            worker.stop()

    def _hand_out(self) -> None:
        while self._waiting and len(self._busy) < self._jobs:
            numbers = [self._waiting[0], *(task.number for task in self._busy.values())]
            if self._busy and any(self._cases[number].speed for number in numbers):
                return  # a timed case has the machine to itself
            worker = self._idle.pop() if self._idle else Worker(self._options)
            self._start(worker, self._waiting.popleft())

    def _start(self, worker: Worker, number: int) -> None:
        case = self._cases[number]
        allowed = (case.timeout or self._options.timeout) if worker.is_ready else _START_SECONDS
        self._busy[worker] = _Task(number, time.monotonic(), allowed)
        if worker.is_ready:
            worker.submit(case)

    def _collect(self, worker: Worker, has_answer: bool) -> Iterator[tuple[int, Verdict]]:
        task = self._busy[worker]
        if not has_answer:
            if time.monotonic() >= task.deadline:
                del self._busy[worker]
                worker.stop()
                message = (
                    f"timed out after {task.allowed_seconds:g} s; a case's `timeout` or --timeout allows more"
                )
                yield self._lost(task, OpError("limit", message))
            return
        try:
            verdict = worker.connection.recv()
        except (EOFError, OSError):
            del self._busy[worker]
            ending = worker.stop()
            if not worker.is_ready:
                raise OpError("internal", f"the process that runs cases did not start ({ending})") from None
            yield self._lost(task, OpError("internal", f"the case crashed its process ({ending})"))
            return
        if verdict is None:
            worker.is_ready = True
            self._start(worker, task.number)
        else:
            del self._busy[worker]
            self._idle.append(worker)
            yield task.number, verdict

    def _lost(self, task: _Task, error: OpError) -> tuple[int, Verdict]:
        case = self._cases[task.number]
        verdict = broken(case, error)
        verdict.seconds = time.monotonic() - task.started
        return task.number, with_known_failure(verdict, case, self._options)
