"""A machine whose times, load and spinning threads a test chooses."""

import random

from opscope.workbench.compare.machine import Clock


class FakeClock(Clock):
    """`cost(run)` is the seconds of one call. No call is really made."""

    def __init__(self, cost, noise=0.0, seed=0, load=lambda now: 0.0):
        self.cores = [0, 1]
        self.cost, self.noise, self.load = cost, noise, load
        self.random = random.Random(seed)
        self.time = self.own = self.foreign = self.spins_until = 0.0
        self.faults = 0

    def now(self):
        return self.time

    def sleep(self, seconds):
        self._pass(seconds, own=min(max(self.spins_until - self.time, 0), seconds))

    def seconds_for(self, run, calls, device):
        seconds = calls * self.cost(run) * self.random.lognormvariate(0, self.noise)
        self._pass(seconds, own=seconds)
        return seconds

    def own_cpu_seconds(self):
        return self.own

    def all_cpu_seconds(self):
        return self.own + self.foreign

    def page_faults(self):
        return self.faults

    def _pass(self, seconds, own):
        self.foreign += seconds * self.load(self.time)
        self.own += own
        self.time += seconds
