"""Statistics of timings. They assume no distribution, since timings have long tails."""

from collections.abc import Sequence
from math import comb
from statistics import median
from typing import Literal, NamedTuple

from opscope.workbench.report import Json

Verdict = Literal["faster", "slower", "inconclusive"]

CONFIDENCE = 0.99
MARGIN = 1.05  # a smaller difference may be an accident of this process, however many rounds show it
LOOSE_MARGIN = 1.25  # for a busy machine, and for times that were not taken side by side on the same memory


class Interval(NamedTuple):
    low: float
    high: float
    confidence: float


def median_interval(values: Sequence[float]) -> Interval:
    """The narrowest pair of order statistics that holds the true median with CONFIDENCE, or the range."""
    ordered, count = sorted(values), len(values)

    def coverage(dropped: int) -> float:
        return 1 - 2 * sum(comb(count, k) for k in range(dropped + 1)) / (1 << count)

    dropped = max((k for k in range(count // 2) if coverage(k) >= CONFIDENCE), default=0)
    return Interval(ordered[dropped], ordered[-1 - dropped], coverage(dropped))


class Timing(NamedTuple):
    samples: tuple[float, ...]  # seconds a call, one for each round
    calls_per_sample: int = 1
    page_faults: float = 0.0  # a call

    @property
    def seconds(self) -> float:
        return median(self.samples)

    @property
    def spread(self) -> float:
        """The median absolute deviation, as a share of the median."""
        return median(abs(sample - self.seconds) for sample in self.samples) / self.seconds

    def to_json(self) -> Json:
        return {"seconds": self.seconds, "spread": self.spread, **self._asdict()}


class Speedup(NamedTuple):
    """The subject's speed as a multiple of a rival's: above 1, the subject is faster."""

    ratio: float
    low: float
    high: float
    confidence: float
    verdict: Verdict

    def to_json(self) -> Json:
        return self._asdict()


class Target(NamedTuple):
    against: str
    ratio: float  # the engine's least speed, as a multiple of that backend's


def paired_speedup(subject: Timing, rival: Timing, margin: float = MARGIN) -> Speedup:
    """From the ratio within each round, which a drift of the machine's speed leaves alone."""
    ratios = [theirs / ours for ours, theirs in zip(subject.samples, rival.samples, strict=True)]
    return _judged(median(ratios), median_interval(ratios), margin)


def unpaired_speedup(subject: Timing, rival: Timing, margin: float = LOOSE_MARGIN) -> Speedup:
    ours, theirs = median_interval(subject.samples), median_interval(rival.samples)
    interval = Interval(theirs.low / ours.high, theirs.high / ours.low, ours.confidence * theirs.confidence)
    return _judged(rival.seconds / subject.seconds, interval, margin)


def _judged(ratio: float, interval: Interval, margin: float) -> Speedup:
    is_faster, is_slower = interval.low > margin, interval.high < 1 / margin
    return Speedup(ratio, *interval, "faster" if is_faster else "slower" if is_slower else "inconclusive")
