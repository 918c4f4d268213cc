from contextlib import nullcontext

import pytest

from opscope.engine.core.device import CPU
from opscope.workbench.compare.lockstep import no_progress
from opscope.workbench.compare.speedups import median_interval
from opscope.workbench.compare.timing import BRISK, FEWEST_ROUNDS, THOROUGH, Contender, Timer
from tests.support.fake_clock import FakeClock


def race(clock, runs, libraries=("engine", "torch"), effort=THOROUGH, threads=2):
    contenders = [
        Contender(name, name, CPU, run, nullcontext) for name, run in zip(libraries, runs, strict=True)
    ]
    return Timer(clock, effort, threads, no_progress).race(contenders)


def costing(*seconds):
    return [lambda cost=cost: cost for cost in seconds]


def stated(run):
    return run()


@pytest.mark.parametrize("effort", [THOROUGH, BRISK])
def test_equals_are_not_told_apart_and_a_halving_always_is(effort):
    def verdicts(*costs):
        clocks = (FakeClock(stated, noise=0.15, seed=seed) for seed in range(100))
        return [race(clock, costing(*costs), effort=effort).speedup(0, 1).verdict for clock in clocks]

    assert verdicts(1e-4, 1e-4).count("inconclusive") >= 99
    assert set(verdicts(2e-4, 1e-4)) == {"slower"}
    assert set(verdicts(1e-4, 2e-4)) == {"faster"}


def test_the_interval_of_a_median():
    assert median_interval(range(15))[:2] == (2, 12)
    assert median_interval(range(15)).confidence == pytest.approx(1 - 2 * 121 / 2**15)
    assert median_interval(range(6)) == (0, 5, 1 - 2 / 64)


def test_a_machine_that_slows_down_favours_nobody():
    clock = FakeClock(lambda run: run() * (1 + 3 * clock.time))
    assert race(clock, costing(1e-4, 1e-4)).speedup(0, 1).ratio == pytest.approx(1, abs=0.04)


def test_a_pool_that_still_spins_is_waited_out():
    def blas():
        clock.spins_until = clock.time + 0.1
        return 1e-4

    clock = FakeClock(stated)
    result = race(clock, [blas, lambda: 2e-2 if clock.time < clock.spins_until else 1e-4])
    assert result.speedup(0, 1).ratio == pytest.approx(1)


def test_rounds_under_load_are_dropped():
    def load(now):
        return 1.0 if 0.1 < now < 0.5 else 0.0

    clock = FakeClock(stated, load=load)
    result = race(clock, [lambda: 1e-4, lambda: 1e-3 if load(clock.time) else 1e-4])
    assert result.dropped and not result.is_busy
    assert len(result.timings[1].samples) == THOROUGH.rounds
    assert result.speedup(0, 1).high == pytest.approx(1)


def test_a_busy_machine_gives_no_verdict_between_libraries():
    def busy(libraries, threads=2):
        return race(FakeClock(stated, load=lambda now: 1.0), costing(1e-5, 2e-3), libraries, threads=threads)

    result = busy(("engine", "torch"))
    assert (result.is_busy, result.load) == (True, pytest.approx(1))
    assert result.speedup(0, 1).verdict == "inconclusive"
    assert busy(("engine", "engine")).speedup(0, 1).verdict == "faster"
    assert not busy(("engine", "torch"), threads=1).is_busy  # a core is free for the other process


def test_slow_calls_get_the_fewest_rounds():
    timing = race(FakeClock(stated), costing(3.0, 3.0)).timings[0]
    assert (len(timing.samples), timing.calls_per_sample, timing.seconds) == (FEWEST_ROUNDS, 1, 3.0)
