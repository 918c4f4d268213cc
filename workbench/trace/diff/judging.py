"""How far each pair of calls differs, and whether rounding and its inputs explain that."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from math import prod, sqrt

from opscope.engine.core import dtypes
from opscope.engine.core.dtypes import DType
from opscope.workbench.accuracy import traced as policy
from opscope.workbench.accuracy.floats import epsilon
from opscope.workbench.trace.diff.runs import Event, difference
from opscope.workbench.trace.numerics.facts import Fact

_FADING = 4  # large values, such as a mask's, can hide a difference for a call or two


@dataclass(frozen=True, eq=False)
class Pair:
    """A call in both runs. The figures are those of its result that is worst explained."""

    a: Event
    b: Event
    output: int
    difference: float
    inherited: float  # the largest difference in its inputs
    precision: DType  # the coarsest of either run
    allowed: float
    is_by_chance: bool  # it is a step function, or what is left of terms that cancel in both runs

    @property
    def parts(self) -> bool:
        return self.difference > self.allowed

    @property
    def growth(self) -> float:
        return self.difference / (self.inherited + policy.typical_rounding(self.precision))

    @property
    def is_random(self) -> bool:
        return self.a.summary.is_random or self.b.summary.is_random

    @property
    def changed_arguments(self) -> dict[str, tuple[str | None, str | None]]:
        return _changed_arguments(self.a, self.b)


class _Carried(dict[tuple[Event, int], tuple[float, DType]]):
    """For each result, the difference that it hands on, and the coarsest rounding since it was compared."""

    def inputs_of(self, *events: Event) -> tuple[float, DType]:
        for event in events:
            self._catch_up(event)
        found = [self[source] for event in events for source in event.sources]
        coarsest = _coarsest([*(dtype for _, dtype in found), *(x for e in events for x in _floats_of(e))])
        return max((gap for gap, _ in found), default=0.0), coarsest

    def _catch_up(self, event: Event) -> None:
        """A call that only one run makes hands on what it was given."""
        pending = [event]
        missing: set[Event] = set()
        while pending:
            found = {x for x, k in pending.pop().sources if (x, k) not in self} - missing
            missing |= found
            pending += found
        for extra in sorted(missing, key=lambda x: x.position):
            gap, dtype = self.inputs_of(extra)
            self.update({(extra, k): (gap or _NOT_NOTHING, dtype) for k in range(len(extra.sizes))})
            if _keeps_values(extra) and not gap:
                self[extra, 0] = 0.0, dtype


_NOT_NOTHING = 1e-300  # the inputs are not known to be equal


def _keeps_values(event: Event) -> bool:
    return event.only_moves and len(set(_floats_of(event))) < 2


def judge(events: Sequence[Event]) -> Iterator[Pair]:
    """In the order of the first run."""
    carried = _Carried()
    for a in events:
        if b := a.partner:
            inherited, precision = carried.inputs_of(a, b)
            shared = [k for k, (x, y) in enumerate(zip(a.sizes, b.sizes, strict=False)) if x == y]
            pairs = {
                k: _judged(a, b, k, inherited, precision) for k in shared if k == 0 or a.call.op == b.call.op
            }
            for event in (a, b):
                for k in range(len(event.sizes)):
                    gap = max(pairs[k].difference, inherited / _FADING) if k in pairs else inherited
                    carried[event, k] = gap, dtypes.float64
            yield max(pairs.values(), key=lambda pair: (pair.parts, not pair.is_by_chance, pair.growth))


def _judged(a: Event, b: Event, output: int, inherited: float, precision: DType) -> Pair:
    gap = difference(a, b, output)
    allowed, is_by_chance = _allowed(a, b, output, inherited, precision) if gap else (0.0, False)
    return Pair(a, b, output, gap, inherited, precision, allowed, is_by_chance)


def _allowed(a: Event, b: Event, output: int, inherited: float, precision: DType) -> tuple[float, bool]:
    results = [x.summary.outputs[output] for x in (a, b)]
    if results[0].holds != results[1].holds:
        return min(policy.explained_by_inputs(inherited, precision), 1 if inherited >= 1 else 0.99), False
    if a.summary.is_random or b.summary.is_random or (a.call.op == b.call.op and _changed_arguments(a, b)):
        return policy.explained_despite_cause(inherited, precision), False
    if inherited or a.call.op != b.call.op or _floats_of(a) != _floats_of(b):
        allowed = policy.explained_by_inputs(inherited, precision)
    else:
        allowed = policy.explained_by_order(precision, max((x.size for x in a.summary.inputs), default=1))
    reads_floats = any(_float(x.dtype) for x in a.summary.inputs)
    if Fact.STEPS in a.facts or not _float(results[0].dtype):
        noise = max(inherited, policy.typical_rounding(precision) * (_floats_of(a) != _floats_of(b)))
        flips = policy.explained_by_flips(noise, a.sizes[output]) if reads_floats else 2 * bool(inherited)
        is_index = results[0].dtype != "bool" and not _float(results[0].dtype)  # a near tie moves it anywhere
        return (2.0 if is_index and flips else max(flips, allowed * reads_floats)), bool(flips)
    if _is_residue(min((a, b), key=lambda x: epsilon(_coarsest(_floats_of(x)))), output):
        return 2.0, True
    if terms := _norm_of_terms(a, output):
        scale = terms / max(a.norm(output), b.norm(output))
        if (lenient := policy.explained_by_terms(inherited, precision) * scale) > allowed:
            return lenient, allowed < difference(a, b, output) <= lenient
    return allowed, False


def _is_residue(event: Event, output: int) -> bool:
    """Such as the gradient of a bias that a norm takes away again: it is 0, but for rounding."""
    sizes = sorted(
        (x.typical(k) for x, k in event.sources if _float(x.summary.outputs[k].dtype)), reverse=True
    )
    if not sizes or not event.norm(output) or event.call.phase != "backward":
        return False
    terms = min(sizes[0], prod(sizes[:2]))
    return policy.is_residue(event.typical(output), terms, _coarsest(_floats_of(event)))


def _norm_of_terms(event: Event, output: int) -> float:
    """If the result comes of reducing one input, as a sum does, or a norm's mean."""
    if not (event.sources and event.summary.inputs[0].source >= 0):
        return 0.0
    size = event.summary.inputs[0].size
    is_reduced = event.sizes[output] < size and (len(event.summary.inputs) == 1 or output > 0)
    return event.sources[0][0].typical(event.sources[0][1]) * sqrt(size) * is_reduced


def _changed_arguments(a: Event, b: Event) -> dict[str, tuple[str | None, str | None]]:
    ours, theirs = a.summary.scalars, b.summary.scalars
    return {k: (ours.get(k), theirs.get(k)) for k in ours | theirs if ours.get(k) != theirs.get(k)}


def _float(name: str) -> DType | None:
    dtype = dtypes.BY_NAME.get(name)
    if name.startswith("float8"):  # coarser still, and no model is made for it
        return dtypes.bfloat16
    return dtype.real if dtype and dtype.is_inexact else None


def _floats_of(event: Event) -> list[DType]:
    names = [x.dtype for x in event.summary.inputs] + [x.dtype for x in event.summary.outputs]
    return list(filter(None, map(_float, names)))


def _coarsest(found: Sequence[DType]) -> DType:
    return max(found, key=epsilon, default=dtypes.float64)
