"""Which of an example's dims belong together, and which sizes and ranks they may have.

All of it is learned by changing the call and asking whether the reference still takes it.
"""

import re
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator
from dataclasses import replace
from fractions import Fraction
from itertools import combinations, islice
from math import gcd, prod

from opscope.engine.core.errors import OpError
from opscope.workbench.accuracy.policies import Results, is_reshape
from opscope.workbench.diagnose.probes import Dim, Link, Probe

Oracle = Callable[[Probe], Results | None]  # the reference's results, if it takes the call
Group = tuple[str, ...]  # letters

WHOLE = 2**17  # elements, up to which an example is run as it is
_MOST_ELEMENTS = 2**22
_MOST_SUBSETS = 300
_SMALL = 64
_SURELY_A_SIZE = 16
_NO_SIZE = re.compile(r"^(dim|axis)e?s?\d*$|block|tile|chunk|warp|stage", re.IGNORECASE)


def may_be_size(name: str, value: object, sizes: Collection[int]) -> bool:
    return type(value) is int and value > 1 and value in sizes and not _NO_SIZE.search(name)


def elements(probe: Probe) -> int:
    return sum(prod(probe.shape_of(name)) for name in probe.inputs)


def scaled_down(probe: Probe, is_taken: Callable[[Probe], bool]) -> Probe:
    """A large example, in which each dim has its own letter, at sizes that the reference also takes."""
    large = sorted({size for size in probe.sizes.values() if size > 8})
    apart = dict(zip(large, range(16, 16 * len(large) + 1, 16), strict=True))
    candidates = []
    for moved in (x for count in range(1, len(large) + 1) for x in combinations(large, count)):
        factor = max(1, gcd(*(size for size in moved if size > _SMALL)) // _SMALL)
        in_ratio = {size: size // factor if size > _SMALL else size for size in moved}
        for smaller in ({size: min(size, apart[size]) for size in moved}, in_ratio):
            candidates.append(
                probe.resized(**{k: smaller[x] for k, x in probe.sizes.items() if x in smaller})
            )
    for candidate in sorted(candidates, key=elements)[:_MOST_SUBSETS]:
        if elements(candidate) <= _MOST_ELEMENTS and is_taken(candidate):
            return candidate
    if elements(probe) <= _MOST_ELEMENTS:
        return probe
    raise OpError("limit", f"the example has {elements(probe):,} elements, and cannot be scaled down")


class Relations:
    """In `probe`, each dim and each number that may be a size has a letter of its own."""

    def __init__(self, probe: Probe, ask: Oracle, fixed: Collection[int], unused: Collection[str]) -> None:
        """Dims with a size in `fixed` stay as they are. The reference ignores the `unused` numbers."""
        self.probe, self.ask, self.fixed, self.unused = probe, ask, fixed, unused
        self.owners = {word: name for name, x in probe.inputs.items() for word in x.dims or ()}
        self.positions = {probe.word_at(axis): axis.dim for axis in probe.axes}
        self.shapes = [x.shape for x in ask(probe) or ()]
        self.numbers = {x.letter: name for name, x in probe.arguments.items() if isinstance(x, Dim)}

    def related(self) -> Probe:
        """The probe with one letter for the dims that move together, and a number for those that cannot."""
        by_size = defaultdict(list)
        for letter in (*self.owners, *self.numbers):
            by_size[self.probe.sizes[letter]].append(letter)
        groups: list[Group] = []
        stuck: list[Group] = []
        for size, letters in by_size.items():
            if size > 1 and size not in self.fixed:
                free, rest = self._partition(letters)
                groups += self._with_numbers(self._merged(free), rest)
                stuck += [tuple(rest)] * any(x in self.owners for x in rest)
        batch = self._batch_of_one()
        groups += [batch] * bool(batch and 1 not in self.fixed and self._moves(batch))
        links = dict(self._links(stuck))
        groups += [x for x in stuck if x[0] in links or any(x[0] == link.letter for link in links.values())]
        return self._renamed({letter: group[0] for group in groups for letter in group}, links)

    def _moves(self, letters: Collection[str]) -> Results | None:
        """Twice the size keeps every multiple."""
        return self.ask(self.probe.resized(**{x: 2 * self.probe.sizes[x] for x in letters}))

    def _partition(self, letters: list[str]) -> tuple[list[Group], list[str]]:
        """The least sets that can move, and what is left."""
        groups: list[Group] = []
        rest = list(letters)
        while group := next(filter(self._moves, self._subsets(rest)), None):
            groups.append(group)
            rest = [x for x in rest if x not in group]
        dims = tuple(x for x in rest if x in self.owners)
        # A table may be longer than its user, but the user cannot outgrow the table.
        for count in range(1, len(groups) + 1) if dims else ():
            for others in combinations(groups, count):
                if self._moves(joined := sum(others, dims)):
                    return [*(x for x in groups if x not in others), joined], [*set(rest) - set(dims)]
        return groups, rest

    def _subsets(self, letters: list[str]) -> Iterator[Group]:
        subsets = (x for count in range(1, len(letters)) for x in combinations(letters, count))
        return (x for x in (*islice(subsets, _MOST_SUBSETS), tuple(letters)) if self.owners.keys() & x)

    def _merged(self, groups: list[Group]) -> list[Group]:
        """Equal sizes stay equal, as two batches would, unless one tensor has both."""
        homes = {group: self._homes(group) for group in groups}
        for must_align in (True, False):
            for first, second in combinations(groups, 2):
                ours, theirs = (next(x for x in homes if part[0] in x) for part in (first, second))
                places = ({self.positions.get(x) for x in each} for each in (ours, theirs))
                if homes[ours].isdisjoint(homes[theirs]) and (set.intersection(*places) or not must_align):
                    homes[ours + theirs] = homes.pop(ours) | homes.pop(theirs)
        return list(homes)

    def _homes(self, group: Group) -> set[str | int]:
        """The operands and results that have one of these dims."""
        shapes = enumerate(zip(self.shapes, self._moves(group) or (), strict=False))
        results = {position for position, (shape, moved) in shapes if shape != moved.shape}
        return {*results, *(self.owners[x] for x in group if x in self.owners)}

    def _with_numbers(self, groups: list[Group], rest: list[str]) -> list[Group]:
        """A size that is passed beside its tensor follows it, though the reference need not look at it."""
        numbers = tuple(
            letter
            for letter in rest
            if letter in self.numbers
            and (self.numbers[letter] in self.unused or self.probe.sizes[letter] >= _SURELY_A_SIZE)
        )
        joined = sum(groups, ()) + numbers
        return [joined] if groups and numbers and self._moves(joined) else groups

    def _batch_of_one(self) -> Group:
        """Other dims of size 1 may be there to broadcast."""
        shapes = [x.dims for x in self.probe.inputs.values() if x.dims]
        leading = tuple(dims[0] for dims in shapes if self.probe.sizes[dims[0]] == 1)
        rank = max(map(len, shapes), default=0)
        return leading if all(dims[0] in leading for dims in shapes if len(dims) == rank) else ()

    def _links(self, stuck: list[Group]) -> Iterator[tuple[str, Link]]:
        """Sizes that move only together: in a ratio, as a head and its half, or at a distance."""
        sizes = self.probe.sizes
        left = sorted(stuck, key=lambda group: sizes[group[0]])
        for base, *others in (x for count in (2, 3) for x in combinations(tuple(left), count)):
            if not all(group in left for group in (base, *others)):
                continue
            letters, least = sum(others, base), sizes[base[0]]
            if self._moves(letters):
                yield from ((x[0], Link(base[0], Fraction(sizes[x[0]], least))) for x in others)
            elif self.ask(self.probe.resized(**{x: sizes[x] + least for x in letters})):
                yield from ((x[0], Link(base[0], Fraction(1), sizes[x[0]] - least)) for x in others)
            else:
                continue
            left = [group for group in left if group not in (base, *others)]

    def _renamed(self, names: dict[str, str], links: dict[str, Link]) -> Probe:
        probe = self.probe
        probe = probe.with_options(**{k: probe.sizes[x] for x, k in self.numbers.items() if x not in names})
        probe = probe.respelled({x: (names.get(x, str(size)),) for x, size in probe.sizes.items()})
        for name, operand in probe.inputs.items():
            probe = probe.changing(name, indexes=names.get(operand.indexes or ""))
        return replace(probe, links=links)


def step_of(probe: Probe, letter: str, ask: Oracle) -> int:
    """What the dim's size must be a multiple of."""
    size = probe.sizes[letter]
    divisors = (step for step in range(1, size) if size % step == 0)
    for step in divisors:
        if any(ask(probe.resized(**{letter: x})) for x in (size + step, size - step) if x > step):
            return step
    while size % 2 == 0 and size > 2 and ask(probe.resized(**{letter: size // 2})):  # powers of two
        size //= 2
    return size


def other_ranks(probe: Probe, ask: Oracle) -> Iterator[Probe]:
    """Calls with more or fewer dims, which the reference treats as mere reshapes of this one."""
    shapes = [x.dims for x in probe.inputs.values() if x.dims]
    if not shapes:
        return
    widest = max(shapes, key=len)
    taken = {
        *probe.links,
        *(x.letter for x in probe.links.values()),
        *(x.indexes for x in probe.inputs.values()),
    }
    taken |= {x.letter for x in probe.arguments.values() if isinstance(x, Dim)}
    for letter in dict.fromkeys(x for x in (widest[0], widest[-1]) if not x.isdigit() and x not in taken):
        holders = [dims for dims in shapes if letter in dims]
        is_leading = all(dims.count(letter) == 1 and dims[0] == letter for dims in holders)
        if not is_leading and len(set(holders)) > 1:
            continue
        size, extra = probe.sizes[letter], f"{letter}+"
        split = probe.respelled({letter: (extra, letter)}).resized(**{extra: 3})
        if is_reshape(ask(split), ask(probe.resized(**{letter: 3 * size}))):
            yield split
        dropped = probe.respelled({letter: ()})
        fewer, single = (
            ask(x) if is_leading and widest[1:] else None for x in (dropped, probe.resized(**{letter: 1}))
        )
        # A result that keeps the dim has got it back by broadcasting.
        triples = zip(fewer or (), single or (), ask(probe) or (), strict=False)
        if is_reshape(fewer, single) and all(x.ndim < y.ndim or y.shape == z.shape for x, y, z in triples):
            yield dropped
