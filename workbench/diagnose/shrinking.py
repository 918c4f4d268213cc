"""The smallest probe that still shows a fault."""

from collections.abc import Callable, Iterator

from opscope.workbench.diagnose.description import Description
from opscope.workbench.diagnose.layouts import CONTIGUOUS
from opscope.workbench.diagnose.probes import Probe

_TRIED_IN_TURN = 5  # faults need not grow with size, so the smallest sizes are all tried


def shrink(probe: Probe, description: Description, still_fails: Callable[[Probe], bool]) -> Probe:
    for _ in range(2):  # one dim's least size may depend on the others
        before = probe
        while simpler := next(filter(still_fails, _simpler(probe, description)), None):
            probe = simpler
        for letter in sorted(probe.letters, key=probe.sizes.__getitem__):
            step = description.example.steps.get(letter, 1) if description.example else 1
            probe = _least_size(probe, letter, step, still_fails)
        if probe is before:
            break
    return probe


def _simpler(probe: Probe, description: Description) -> Iterator[Probe]:
    for name in probe.options:
        if name in description.defaults:
            yield probe.without(name)
    for name, operand in probe.operands.items():
        if operand.layout != CONTIGUOUS:
            yield probe.changing(name, layout=CONTIGUOUS)
    for letter in probe.letters if len(probe.letters) > 1 else ():
        yield (fewer := probe.respelled({letter: ()}))
        last = fewer.letters[-1]  # a fault that needs many elements may not care how they are divided
        yield fewer.resized(**{last: probe.sizes[letter] * probe.sizes[last]})


def _least_size(probe: Probe, letter: str, step: int, still_fails: Callable[[Probe], bool]) -> Probe:
    failing = probe.sizes[letter] // step
    for size in range(1, min(failing, _TRIED_IN_TURN + 1)):
        if still_fails(smaller := probe.resized(**{letter: size * step})):
            return smaller
    passing = _TRIED_IN_TURN
    while failing - passing > 1:
        size = (passing + failing) // 2
        if still_fails(smaller := probe.resized(**{letter: size * step})):
            probe, failing = smaller, size
        else:
            passing = size
    return probe
