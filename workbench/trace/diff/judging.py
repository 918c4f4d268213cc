"""How far each pair of calls differs, and whether rounding and its inputs explain that."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from math import prod, sqrt
from typing import NamedTuple

from opscope.engine.core import dtypes
from opscope.engine.core.dtypes import DType
from opscope.workbench.accuracy import traced as policy
from opscope.workbench.accuracy.floats import epsilon
from opscope.workbench.trace.diff.runs import Event, difference, float_dtype
from opscope.workbench.trace.numerics.facts import Fact

_FADING = 4  # large values, such as a mask's, can hide a difference for a call or two
_CALLS_TO_FADE, _FADED = 3, 8  # a difference is passing if it falls so many times within so many calls
_SKETCH_ULP = 4  # two machines, or two releases, add up a sketch in different orders
_ANY = 2.0  # no difference is larger


class Inheritance(NamedTuple):
    """What a result hands on, or what a call gets from all its inputs."""

    difference: float = 0.0
    precision: DType = dtypes.float64  # the coarsest rounding since a call was compared
    is_equal: bool = True  # nothing since then can have changed a value


@dataclass(eq=False)
class Pair:
    """One result of a call in both runs."""

    a: Event
    b: Event
    output: int
    inherited: float
    precision: DType
    has_equal_inputs: bool
    is_passing: bool = False  # the next calls undo the difference, as `1 / (1 + x)` does after `exp`

    @cached_property
    def difference(self) -> float:
        return difference(self.a, self.b, self.output)

    @property
    def parts(self) -> bool:
        return self.difference > max(self.allowed, self._allowed_by_chance) and not self.is_passing

    @property
    def is_by_chance(self) -> bool:
        """It is large, but says nothing: a near tie fell the other way, or terms cancel in both runs."""
        return self.difference > self.allowed and not self.parts

    @property
    def is_measurable(self) -> bool:
        """Or else the results may be equal, and only their sketches differ."""
        return self.parts or self.difference > _SKETCH_ULP * min(
            map(epsilon, (self.precision, dtypes.float32))
        )

    @property
    def growth(self) -> float:
        return self.difference / (self.inherited + policy.typical_rounding(self.precision))

    @property
    def is_random(self) -> bool:
        return self.a.summary.is_random or self.b.summary.is_random

    @property
    def is_one_op(self) -> bool:
        return self.a.call.op == self.b.call.op

    @cached_property
    def changed_arguments(self) -> dict[str, tuple[str | None, str | None]]:
        ours, theirs = self.a.summary.scalars, self.b.summary.scalars
        names = ours | theirs if self.is_one_op else {}
        return {k: (ours.get(k), theirs.get(k)) for k in names if ours.get(k) != theirs.get(k)}

    @property
    def has_cause(self) -> bool:
        return self.is_random or bool(self.changed_arguments)

    @cached_property
    def allowed(self) -> float:
        if not self.difference:
            return 0
        if self.has_cause:
            return policy.explained_despite_cause(self.inherited, self.precision)
        if self.has_equal_inputs and self.is_one_op and self.a.floats == self.b.floats:
            length = max((x.size for x in self.a.summary.inputs), default=1)
            return policy.explained_by_order(self.precision, length)
        return policy.explained_by_inputs(self.inherited, self.precision)

    @cached_property
    def _allowed_by_chance(self) -> float:
        a, b, k = self.a, self.b, self.output
        result = a.summary.outputs[k]
        if self.difference <= self.allowed or self.has_cause or result.holds != b.summary.outputs[k].holds:
            return 0
        noise = self.inherited or policy.typical_rounding(self.precision) * (not self.has_equal_inputs)
        if not float_dtype(result.dtype) and result.dtype != "bool":  # a near tie moves an index anywhere
            return _ANY * bool(noise and (a.floats or self.inherited))
        is_like_sign = a.call.phase == "optimiser" and Fact.NORMALISES in a.facts
        if Fact.STEPS in a.facts or result.dtype == "bool" or is_like_sign:
            return policy.explained_by_flips(noise, a.sizes[k])
        if _is_residue(min((a, b), key=lambda x: epsilon(coarsest(x.floats))), k):
            return _ANY
        terms = _norm_of_terms(a, k) / max(a.norm(k), b.norm(k))
        return policy.explained_by_terms(self.inherited, self.precision) * terms


def judge(first: Sequence[Event], second: Sequence[Event]) -> list[Pair]:
    """For each call that has a partner, its result that is worst explained."""
    handed_on = _handed_on(first) | _handed_on(second)
    pairs: dict[Event, list[Pair]] = {}
    for a in first:
        if b := a.partner:
            given = _given([a, b], handed_on)
            pairs[a] = [Pair(a, b, k, *given) for k in _shared_outputs(a, b)]
    for pair in (pair for results in pairs.values() for pair in results):
        if pair.parts and not pair.has_cause:
            left = _left_of(pair.a, pairs, _CALLS_TO_FADE)
            pair.is_passing = left <= min(pair.allowed, pair.difference / _FADED)
    return [max(results, key=lambda x: (x.parts, not x.is_by_chance, x.growth)) for results in pairs.values()]


def _shared_outputs(a: Event, b: Event) -> range:
    return range(len(a.sizes) if a.sizes == b.sizes else 1)


def _handed_on(events: Sequence[Event]) -> dict[tuple[Event, int], Inheritance]:
    """A call that the other run lacks hands on what it was given."""
    handed_on: dict[tuple[Event, int], Inheritance] = {}
    for event in events:
        given = _given([event], handed_on)
        keeps_values = (event.only_moves or event.is_constant) and len(set(event.floats)) < 2
        for k in range(len(event.sizes)):
            handed_on[event, k] = given._replace(is_equal=given.is_equal and keeps_values)
        for k in _shared_outputs(event, partner) if (partner := event.partner) else ():
            seen = difference(event, partner, k)  # type: ignore[arg-type]
            handed_on[event, k] = Inheritance(max(seen, given.difference / _FADING), is_equal=not seen)
    return handed_on


def _given(events: Sequence[Event], handed_on: dict[tuple[Event, int], Inheritance]) -> Inheritance:
    inputs = [handed_on[source] for event in events for source in event.sources]
    return Inheritance(
        max((x.difference for x in inputs), default=0.0),
        coarsest([*(x.precision for x in inputs), *(dtype for event in events for dtype in event.floats)]),
        all(x.is_equal for x in inputs),
    )


def _left_of(event: Event, pairs: dict[Event, list[Pair]], depth: int) -> float:
    """The largest difference that lasts along some path, for that many more calls or to its end."""
    own = max((pair.difference for pair in pairs.get(event, ())), default=_ANY)
    later = (_left_of(user, pairs, depth - 1) for user in event.users) if depth else ()
    return min(own, max(later, default=_ANY))


def _is_residue(event: Event, output: int) -> bool:
    """Such as the gradient of a bias that a norm takes away again: it is 0, but for rounding."""
    floats = [(x, k) for x, k in event.sources if float_dtype(x.summary.outputs[k].dtype)]
    if not floats or event.call.phase != "backward":
        return False
    sizes = sorted((x.typical(k) for x, k in floats), reverse=True)
    return policy.is_residue(event.typical(output), min(sizes[0], prod(sizes[:2])), coarsest(event.floats))


def _norm_of_terms(event: Event, output: int) -> float:
    """If the result comes of reducing one input, as a sum does, or a norm's mean."""
    inputs = event.summary.inputs
    if not inputs or inputs[0].source < 0 or event.sizes[output] >= inputs[0].size:
        return 0.0
    source, k = event.sources[0]
    return source.typical(k) * sqrt(inputs[0].size) * (len(inputs) == 1 or output > 0)


def coarsest(found: Sequence[DType]) -> DType:
    return max(found, key=epsilon, default=dtypes.float64)
