"""Replaying many cases on worker processes."""

import time
from collections import deque
from collections.abc import Callable, Generator, Iterator, Sequence
from dataclasses import dataclass, field
from multiprocessing.connection import wait

from opscope.engine.core.errors import OpError
from opscope.workbench.scenario.case import Case, Options, Outcome, Verdict
from opscope.workbench.scenario.judging import broken, judge, with_known_failure
from opscope.workbench.scenario.worker import Worker

_START_SECONDS = 120.0  # for a worker's imports and plugins, which no case's timeout should pay for
_LONGEST_WAIT_SECONDS = 3600.0
_GLANCE_SECONDS = 0.2
_LARGEST_BATCH = 32  # a worker that waited for each small case would idle for a third of its time


def replay_case(case: Case, options: Options | None = None) -> Outcome:
    """Replay one case in this process, where nothing guards against a crash or a hang."""
    return Outcome(case, judge(case, options or Options()))


def replay(
    cases: Sequence[Case],
    options: Options | None = None,
    jobs: int = 1,
    waiting: Callable[[], object] | None = None,
) -> Generator[Outcome, None, None]:
    """The outcomes in the cases' order. Closing the generator ends the workers.

    `waiting` is called several times a second while a case runs, and may raise to give up.
    """
    pool = _Pool(cases, options or Options(), jobs)
    finished: dict[int, Verdict] = {}
    try:
        for index, case in enumerate(cases):
            while index not in finished:
                finished.update(pool.advance(_GLANCE_SECONDS if waiting else _LONGEST_WAIT_SECONDS))
                if waiting:
                    waiting()
            yield Outcome(case, finished.pop(index))
    finally:
        pool.close()


@dataclass
class _Batch:
    """Cases that one worker has been given. It is running the first."""

    numbers: deque[int]
    started: float = field(default_factory=time.monotonic)


class _Pool:
    def __init__(self, cases: Sequence[Case], options: Options, jobs: int) -> None:
        self._cases = cases
        self._options = options
        self._jobs = jobs
        self._waiting = deque(range(len(cases)))
        self._idle: list[Worker] = []
        self._busy: dict[Worker, _Batch] = {}

    def advance(self, most_seconds: float) -> Iterator[tuple[int, Verdict]]:
        """Wait until some worker answers, dies or runs out of time."""
        self._hand_out()
        patience = min(*map(self._seconds_left, self._busy), most_seconds)
        ready = wait([worker.connection for worker in self._busy], patience)
        for worker in list(self._busy):
            if worker.connection in ready:
                yield from self._receive(worker)
            elif self._seconds_left(worker) <= 0:
                message = (
                    f"timed out after {self._allowed_seconds(worker):g} s; `timeout` or --timeout allows more"
                )
                yield self._lose(worker, OpError("limit", message))

    def close(self) -> None:
        for worker in (*self._idle, *self._busy):
            worker.stop()

    def _allowed_seconds(self, worker: Worker) -> float:
        case = self._cases[self._busy[worker].numbers[0]]
        return (case.timeout or self._options.timeout) if worker.is_ready else _START_SECONDS

    def _seconds_left(self, worker: Worker) -> float:
        return self._busy[worker].started + self._allowed_seconds(worker) - time.monotonic()

    def _is_timed(self, number: int) -> bool:
        return self._options.enforce_speed and self._cases[number].speed is not None

    def _hand_out(self) -> None:
        while self._waiting and len(self._busy) < self._jobs:
            firsts = [self._waiting[0], *(batch.numbers[0] for batch in self._busy.values())]
            if self._busy and any(map(self._is_timed, firsts)):
                return  # a timed case has the machine to itself
            worker = self._idle.pop() if self._idle else Worker(self._options)
            self._busy[worker] = _Batch(self._next_numbers())
            if worker.is_ready:
                self._submit(worker)

    def _next_numbers(self) -> deque[int]:
        """Batches shrink towards the end, so that the workers finish together."""
        size = min(len(self._waiting) // (4 * self._jobs), _LARGEST_BATCH)
        numbers = deque([self._waiting.popleft()])
        while len(numbers) < size and not (self._is_timed(numbers[0]) or self._is_timed(self._waiting[0])):
            numbers.append(self._waiting.popleft())
        return numbers

    def _submit(self, worker: Worker) -> None:
        worker.send([self._cases[number] for number in self._busy[worker].numbers])

    def _receive(self, worker: Worker) -> Iterator[tuple[int, Verdict]]:
        batch = self._busy[worker]
        try:
            verdict = worker.connection.recv()
        except (EOFError, OSError):
            yield self._lose(
                worker, OpError("internal", f"the case crashed its process with {worker.stop()}")
            )
            return
        batch.started = time.monotonic()
        if verdict is None:
            worker.is_ready = True
            self._submit(worker)
            return
        if len(batch.numbers) == 1:
            del self._busy[worker]
            self._idle.append(worker)
        yield batch.numbers.popleft(), verdict

    def _lose(self, worker: Worker, error: OpError) -> tuple[int, Verdict]:
        """Blame the case that was running, and leave the rest of its batch to another worker."""
        batch, ending = self._busy.pop(worker), worker.stop()
        if not worker.is_ready:
            raise OpError("internal", f"the process that runs cases ended at once with {ending}")
        number = batch.numbers.popleft()
        self._waiting.extendleft(reversed(batch.numbers))
        verdict = broken(self._cases[number], error)
        verdict.seconds = time.monotonic() - batch.started
        return number, with_known_failure(verdict, self._cases[number], self._options)
