"""Pairing the calls of two runs, although either may have casts and other calls that the other lacks."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator, Sequence

from rapidfuzz.distance import LCSseq

from opscope.workbench.trace.diff.runs import Event, difference
from opscope.workbench.trace.numerics.facts import Fact

Gap = tuple[Sequence[Event], Sequence[Event]]

_ALIKE = 0.05  # unrelated results differ by about 1
_MOST_CANDIDATES = 128


def align(first: Sequence[Event], second: Sequence[Event]) -> None:
    """Give each event its partner, if it has one. Each pass works in the gaps that the last one left."""
    runs = [
        [x for x in events if x.is_live and not (x.only_moves or x.is_constant)] for events in (first, second)
    ]
    for gap in _pair_by(_as_written, (runs[0], runs[1])):
        if [_as_computed(x) for x in gap[0]] == [_as_computed(x) for x in gap[1]]:
            _pair(*gap)
            continue
        for rest in _pair_by(_as_placed, gap, if_also=_have_like_inputs):
            _pair_by_values(*rest)
    _pair_again(runs[0])
    for event in runs[0]:
        _part_partial_sums(event)
    _pair_ends(*([x for x in run if not (x.partner or x.users)] for run in runs))
    for event in runs[0]:
        _pair_constants(event)


def _as_computed(event: Event) -> Hashable:
    return event.call.op.removesuffix("_"), event.call.phase, event.sizes


def _as_placed(event: Event) -> Hashable:
    """A wrapper, such as DistributedDataParallel, adds to the front of a module's path."""
    module = event.call.module or ""
    is_model = module == event.call.traced.model
    return _as_computed(event), "" if is_model else module.removeprefix("module.").removeprefix("_orig_mod.")


def _as_written(event: Event) -> Hashable:
    """Not by the line's number, which any edit above it changes."""
    return _as_placed(event), event.source_line, event.call.traced.call.site.node


def _pair(first: Sequence[Event], second: Sequence[Event]) -> None:
    for a, b in zip(first, second, strict=True):
        a.partner, b.partner = b, a


def _pair_by(
    key: Callable[[Event], Hashable], gap: Gap, if_also: Callable[[Event, Event], bool] = lambda a, b: True
) -> Iterator[Gap]:
    """Pair a longest common subsequence, and give what lies between its stretches."""
    numbers: dict[Hashable, int] = {}
    keys = [[numbers.setdefault(key(x), len(numbers)) for x in events] for events in gap]
    # The library pairs a common ending with itself, but a shorter run matches the start of a longer one.
    blocks = LCSseq.opcodes(*keys).as_matching_blocks()
    pairs = _earliest([(x.a + k, x.b + k) for x in blocks for k in range(x.size)], keys)
    start_a = start_b = 0
    for i, j in pairs:
        if if_also(gap[0][i], gap[1][j]):
            if i > start_a and j > start_b:
                yield gap[0][start_a:i], gap[1][start_b:j]
            _pair([gap[0][i]], [gap[1][j]])
            start_a, start_b = i + 1, j + 1
    yield gap[0][start_a:], gap[1][start_b:]


def _earliest(pairs: list[tuple[int, int]], keys: list[list[int]]) -> Iterator[tuple[int, int]]:
    """The same subsequence, at its first place in each run."""
    i = j = -1
    for place, _ in pairs:
        i, j = keys[0].index(keys[0][place], i + 1), keys[1].index(keys[0][place], j + 1)
        yield i, j


def _have_like_inputs(a: Event, b: Event) -> bool:
    """An edited line keeps its call, if that is fed by the same calls as before."""
    ours, theirs = ([x for x in _feeders(event) if not x.is_constant] for event in (a, b))
    return [x.partner for x in ours] == theirs


def _pair_again(events: Sequence[Event]) -> None:
    """One line may make like calls in another order, as an LSTM's two kernels do with their states."""
    strangers: defaultdict[Hashable, list[Event]] = defaultdict(list)
    for a in events:
        if a.partner and difference(a, a.partner, 0) >= _ALIKE and not _have_like_inputs(a, a.partner):
            others = strangers[_as_written(a)]
            for other in others[-2:]:
                swapped = [other.partner, a.partner]
                if all(y and difference(x, y, 0) < _ALIKE for x, y in zip((a, other), swapped, strict=True)):
                    _pair([a, other], list(filter(None, swapped)))
            others.append(a)


def _part_partial_sums(a: Event) -> None:
    """A cast changes the order in which autograd adds gradients up, so that only the totals correspond."""
    is_sum = a.call.phase == "backward" and Fact.SUMS_GRADIENTS in a.facts
    if is_sum and (b := a.partner) and not _have_like_inputs(a, b) and difference(a, b, 0) >= _ALIKE:
        a.partner = b.partner = None


def _pair_constants(event: Event) -> None:
    """By the place that they have among the operands of a pair."""
    if event.partner and event.call.op == event.partner.call.op:
        operands = [_feeders(event), _feeders(event.partner)]
        for a, b in zip(*operands, strict=True) if len(operands[0]) == len(operands[1]) else ():
            if a.is_constant and b.is_constant and a.sizes == b.sizes and not (a.partner or b.partner):
                _pair([a], [b])


def _pair_ends(first: Sequence[Event], second: Sequence[Event]) -> None:
    """Results that nothing reads, by their values and in any order: the weights that two optimisers leave."""
    by_size = _by_size(second)
    for a in first:
        if b := _nearest(a, by_size[a.sizes[0]][:_MOST_CANDIDATES]):
            _pair([a], [b])
            by_size[a.sizes[0]].remove(b)


def _by_size(events: Sequence[Event]) -> defaultdict[int, list[Event]]:
    by_size = defaultdict(list)
    for event in events:
        by_size[event.sizes[0]].append(event)
    return by_size


def _nearest(event: Event, candidates: Sequence[Event]) -> Event | None:
    nearest = min(candidates, key=lambda x: difference(event, x, 0), default=None)
    return nearest if nearest and difference(event, nearest, 0) < _ALIKE else None


def _feeders(event: Event) -> list[Event]:
    found = []
    for source, _ in event.sources:
        while source.only_moves and len(source.sources) == 1:
            source = source.sources[0][0]
        found += [] if source.only_moves else [source]
    return found


def _pair_by_values(first: Sequence[Event], second: Sequence[Event]) -> None:
    """Other ops may compute the same thing, as a fused kernel and its parts do. The last results count."""
    by_size, end = _by_size(second), float("inf")
    for a in reversed(first):
        candidates = by_size[a.sizes[0]]
        while candidates and candidates[-1].position >= end:
            candidates.pop()
        is_telling = a.sizes[0] > 1 and a.norm(0)
        b = _nearest(a, candidates[: -_MOST_CANDIDATES - 1 : -1]) if is_telling else None
        if b and _is_last_of_its_values(a, b, first):
            _pair([a], [b])
            end = b.position


def _is_last_of_its_values(a: Event, b: Event, events: Sequence[Event]) -> bool:
    """Neighbouring steps may be alike too, as `var` and `var + eps` are."""
    rivals = (x for x, _ in a.sources if x.sizes[0] == a.sizes[0] and x.position >= events[0].position)
    return all(difference(x, b, 0) >= difference(a, b, 0) for x in rivals)
