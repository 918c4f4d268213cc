"""Timing contenders side by side, in rounds."""

import gc
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from math import ceil, inf
from statistics import median
from typing import Any, NamedTuple

from opscope.engine.core.collector import collector_paused
from opscope.engine.core.device import Device
from opscope.workbench.compare.conversions import Library
from opscope.workbench.compare.lockstep import Progress
from opscope.workbench.compare.machine import Clock
from opscope.workbench.compare.speedups import LOOSE_MARGIN, MARGIN, Speedup, Timing, paired_speedup

FEWEST_ROUNDS = 6  # the range of fewer holds the median with under 95% confidence

_BATCHES = 3  # a sample is their median, which one interruption does not move
_LONG_CALL_SECONDS = 0.02  # against this, cold caches and sleeping threads count for little
_WARM_UP_SECONDS = 0.01  # after a pause, threads and caches take milliseconds to reach full speed
_PAUSE_SECONDS = 0.011  # a little over the slowest scheduler tick, at which CPU time is counted
_LONGEST_SPIN_SECONDS = 0.3
_BUSY_CORES = 0.3
_TICK_SECONDS = 0.01  # the resolution of the system's CPU times
_SHORTEST_SECONDS = 1e-9


class Effort(NamedTuple):
    rounds: int
    batch_seconds: float
    most_seconds: float  # after which FEWEST_ROUNDS are enough


THOROUGH = Effort(20, 0.003, 5.0)
BRISK = Effort(8, 0.002, 1.0)
QUICK = Effort(FEWEST_ROUNDS, 0.001, 0.0)


class Contender(NamedTuple):
    name: str
    library: Library
    device: Device
    run: Callable[[], Any]
    context: Callable[[], AbstractContextManager[Any]]


class Race(NamedTuple):
    contenders: Sequence[Contender]
    timings: list[Timing]
    dropped: int  # rounds that other work disturbed
    is_busy: bool  # too few were undisturbed, so all were kept
    load: float | None  # cores that other processes used

    def speedup(self, subject: int, rival: int, margin: float = MARGIN) -> Speedup:
        """Under load, OpenMP's barriers stall for milliseconds, so two libraries get no verdict."""
        is_one_library = self.contenders[subject].library == self.contenders[rival].library
        margin = margin if not self.is_busy else LOOSE_MARGIN if is_one_library else inf
        return paired_speedup(self.timings[subject], self.timings[rival], margin)


class _Pace(NamedTuple):
    calls: int  # in a batch
    warm_up_calls: int  # 0 for a long call


class _Round(NamedTuple):
    seconds: list[float]
    faults: list[float]
    wall: float
    foreign: float | None  # CPU seconds of other processes


class Timer(NamedTuple):
    clock: Clock
    effort: Effort
    threads: int
    progress: Progress

    def race(self, contenders: Sequence[Contender], title: str = "timing") -> Race:
        effort = self.effort
        rounds: list[_Round] = []
        clean: list[_Round] = []
        with collector_paused():
            paces = [self._pace(contender) for contender in contenders]
            deadline = self.clock.now() + effort.most_seconds
            while len(rounds) < 2 * (
                wanted := effort.rounds if self.clock.now() < deadline else FEWEST_ROUNDS
            ):
                if len(clean) >= wanted:
                    break
                self.progress(f"{title}: round {len(rounds) + 1}")
                rounds.append(self._round(contenders, paces, len(rounds)))
                clean += [] if self._is_disturbed(rounds[-1]) else rounds[-1:]
        # When most rounds are disturbed, those that seem clean may only have escaped notice.
        is_busy = len(clean) < max(FEWEST_ROUNDS, len(rounds) / 2)
        kept = rounds if is_busy else clean
        timings = [
            Timing(tuple(one.seconds[k] for one in kept), pace.calls, median(one.faults[k] for one in kept))
            for k, pace in enumerate(paces)
        ]
        foreign = [one.foreign for one in rounds if one.foreign is not None]
        load = max(sum(foreign), 0) / sum(one.wall for one in rounds) if foreign else None
        return Race(contenders, timings, len(rounds) - len(kept), is_busy, load)

    def _pace(self, contender: Contender) -> _Pace:
        """How many calls make a batch that the clock can measure. This also warms the contender up."""
        self._settle()
        calls, wanted = 1, self.effort.batch_seconds
        with contender.context():
            deadline = self.clock.now() + _WARM_UP_SECONDS
            while (seconds := self._batch(contender, calls)) < wanted / 2 or self.clock.now() < deadline:
                calls *= min(max(round(wanted / seconds), 1), 100)
        each = seconds / calls
        return _Pace(calls, 0 if each > _LONG_CALL_SECONDS else ceil(_WARM_UP_SECONDS / each))

    def _round(self, contenders: Sequence[Contender], paces: list[_Pace], number: int) -> _Round:
        clock, count = self.clock, len(contenders)
        seconds, faults = [0.0] * count, [0.0] * count
        started, own, everyone = clock.now(), clock.own_cpu_seconds(), clock.all_cpu_seconds()
        for k in ((first + number) % count for first in range(count)):  # each takes its turn to go first
            seconds[k], faults[k] = self._sample(contenders[k], paces[k])
        after, foreign = clock.all_cpu_seconds(), None
        if everyone is not None and after is not None:
            foreign = after - everyone - (clock.own_cpu_seconds() - own)
        return _Round(seconds, faults, clock.now() - started, foreign)

    def _sample(self, contender: Contender, pace: _Pace) -> tuple[float, float]:
        """Seconds and page faults, both for one call."""
        gc.collect(0)  # none happens by itself during a race
        self._settle()
        batches = _BATCHES if pace.warm_up_calls else 1
        with contender.context():
            if pace.warm_up_calls:
                self._batch(contender, pace.warm_up_calls)
            before = self.clock.page_faults()
            seconds = median([self._batch(contender, pace.calls) for _ in range(batches)])
            faults = self.clock.page_faults() - before
        return seconds / pace.calls, faults / (batches * pace.calls)

    def _batch(self, contender: Contender, calls: int) -> float:
        return max(self.clock.seconds_for(contender.run, calls, contender.device), _SHORTEST_SECONDS)

    def _settle(self) -> None:
        """Wait until no thread pool spins. OpenBLAS does for 0.1 s, which takes a core from the next."""
        for _ in range(round(_LONGEST_SPIN_SECONDS / _PAUSE_SECONDS)):
            before = self.clock.own_cpu_seconds()
            self.clock.sleep(_PAUSE_SECONDS)
            if self.clock.own_cpu_seconds() - before < _PAUSE_SECONDS / 2:
                return

    def _is_disturbed(self, one: _Round) -> bool:
        spare = max(len(self.clock.cores) - self.threads, 0)
        return one.foreign is not None and one.foreign > (spare + _BUSY_CORES) * one.wall + _TICK_SECONDS
