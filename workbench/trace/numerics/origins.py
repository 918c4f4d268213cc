"""Whether a call passed non-finite values on or made them, and how.

Where there is doubt, the call runs again with some of its inputs made finite, or in float64.
"""

from collections.abc import Callable, Sequence
from itertools import count
from math import isfinite, sqrt
from typing import Any, NamedTuple

from opscope.workbench.trace.numerics.facts import Fact
from opscope.workbench.trace.numerics.marks import Birth, Marks, Trail
from opscope.workbench.trace.numerics.ranges import (
    HOLDS,
    MINUS_INFINITY,
    NAN,
    extremes,
    is_inexact,
    non_finite,
    range_of,
)
from opscope.workbench.trace.numerics.records import Kind, Origin
from opscope.workbench.trace.numerics.rerunning import Operation, inexact_inputs

_HARMLESS_VALUE = 0.5  # in the domain of nearly every function
_NUDGE = 1e-9  # enough to step off a pole, and too little to end an overflow
_GIVEN: Kind = "already in the input"


class _Suspect(NamedTuple):
    """An input that holds non-finite values."""

    tensor: Any
    holds: int
    trail: Trail


class _Verdict(NamedTuple):
    suspect: int | None = None  # whose values were passed on, or failed here
    kind: Kind | None = None  # if they were made here
    exact_extreme: float | None = None


class Origins:
    def __init__(self, torch: Any, marks: Marks, on_birth: Callable[[Birth, Operation], None]) -> None:
        self._torch, self._marks, self._on_birth = torch, marks, on_birth
        self._verdicts: dict[tuple[Any, ...], _Verdict] = {}
        self._ages = count()

    def follow(self, operation: Operation, holdings: Sequence[int]) -> None:
        """Mark the outputs, given what each holds."""
        suspects = self._suspects(operation) if any(holdings) else []
        trails = [
            self._trail(operation, position, holds, suspects)
            if holds
            else None
            if is_inexact(output)
            else self._choice(operation)
            for position, (output, holds) in enumerate(zip(operation.outputs, holdings, strict=True))
        ]
        for output, trail in zip(operation.outputs, trails, strict=True):
            self._marks.set(output, trail)

    def allocate(self, operation: Operation) -> None:
        for output in filter(is_inexact, operation.outputs):
            origin = Origin(_GIVEN, operation.when, is_unwritten=True)
            self._marks.set(output, Trail(Birth(operation.call.number, origin, age=next(self._ages))))

    def _suspects(self, operation: Operation) -> list[_Suspect]:
        """The likeliest first."""
        suspects = []
        for tensor in inexact_inputs(operation):
            values = operation.before(tensor)
            if holds := non_finite(*extremes(self._torch, values)):
                if not (trail := self._marks.trail_of(tensor, values)):  # from before the trace began
                    trail = Trail(self._birth(operation, _Verdict(kind=_GIVEN), None, holds))
                    self._marks.set(tensor, trail)
                suspects.append(_Suspect(tensor, holds, trail))
        return sorted(suspects, key=lambda x: (x.trail.birth.is_deliberate, x.trail.birth.age))

    def _choice(self, operation: Operation) -> Trail | None:
        """Indices and truth values follow from a NaN, as the tokens that a model picks from NaN logits."""
        for _, tensor in operation.inputs:
            values = operation.before(tensor)
            if tensor in self._marks and (trail := self._marks.trail_of(tensor, values)):
                holds = non_finite(*extremes(self._torch, values))
                seeks_infinity = Fact.TESTS_FOR_INFINITY in operation.facts or _numbers_hold(operation)
                is_telling = holds == NAN or (holds and seeks_infinity) or not is_inexact(tensor)
                # Missing values in data are there to be counted and masked.
                if is_telling and trail.birth.origin.kind != _GIVEN:
                    return trail.through(operation.call.number, "")
        return None

    def _trail(self, operation: Operation, position: int, holds: int, suspects: list[_Suspect]) -> Trail:
        call = operation.call
        situation = ((x.holds, x.trail.birth.is_deliberate, x.trail.birth.origin.kind) for x in suspects)
        # One line may overflow at first, and later divide by zero.
        zeros = () if suspects else tuple(not operation.before(x).all() for _, x in operation.inputs)
        key = (call.schema, call.place, position, holds, zeros, *situation)
        if not (verdict := self._verdicts.get(key)):
            verdict = self._verdicts[key] = _Inquiry(operation, position, holds, suspects).verdict()
        source = None if verdict.suspect is None else suspects[verdict.suspect].trail
        if source and not verdict.kind:
            return source.through(call.number, HOLDS[holds])
        birth = self._birth(operation, verdict, operation.outputs[position], holds)
        birth.origin.infinities_from = source.birth.call if source else None
        return Trail(birth)

    def _birth(self, operation: Operation, verdict: _Verdict, output: Any, holds: int) -> Birth:
        assert verdict.kind
        torch, origin = self._torch, Origin(verdict.kind, operation.when, exact_extreme=verdict.exact_extreme)
        is_literal = output is not None and (output.numel() == 1 or _numbers_hold(operation))
        is_deliberate = verdict.kind == _GIVEN and holds != NAN and (holds == MINUS_INFINITY or is_literal)
        birth = Birth(operation.call.number, origin, is_deliberate, holds == MINUS_INFINITY, next(self._ages))
        if not is_deliberate:  # masks are many, and seldom guilty
            origin.operands = tuple(
                range_of(torch, name, operation.before(x)) for name, x in operation.inputs
            )
            origin.result = None if output is None else range_of(torch, "result", output)
            self._on_birth(birth, operation)
        return birth


def _numbers_hold(operation: Operation) -> bool:
    return not all(map(isfinite, operation.numbers))


class _Inquiry:
    """Into one output that holds non-finite values."""

    def __init__(self, operation: Operation, position: int, holds: int, suspects: list[_Suspect]) -> None:
        self._operation, self._position, self._holds, self._suspects = operation, position, holds, suspects
        self._torch = operation.torch

    def verdict(self) -> _Verdict:
        operation, suspects = self._operation, self._suspects
        if Fact.TAKES_CONSTANT in operation.facts:
            return _Verdict(kind=_GIVEN)
        has_numbers = _numbers_hold(operation)
        if not (suspects or has_numbers):
            return self._made_here()
        is_new_kind = all(x.holds != self._holds for x in suspects)
        if is_new_kind and all(x.trail.birth.is_deliberate for x in suspects) and self._fails_with(None):
            return self._made_here()
        is_in_doubt = has_numbers or len({x.trail.birth for x in suspects}) > 1
        guilty = (k for k, x in enumerate(suspects) if not is_in_doubt or self._fails_with(x) is not False)
        if (k := next(guilty, None if has_numbers else 0)) is None:
            is_written = self._holds != NAN or any(x != x for x in operation.numbers)
            return _Verdict(kind=_GIVEN if is_written else "invalid")
        birth = suspects[k].trail.birth
        is_for_masks = Fact.TAKES_MASKS in operation.facts and suspects[k].holds == MINUS_INFINITY
        is_mask = birth.is_mask and suspects[k].holds != NAN and (birth.is_deliberate or is_for_masks)
        return _Verdict(k, "invalid" if is_mask and self._holds == NAN else None)

    def _fails_with(self, kept: _Suspect | None) -> bool | None:
        """Whether the output is not finite, if all inputs are but that one. None if it cannot be told."""

        def change(tensor: Any) -> Any:
            is_kept = kept is not None and tensor is kept.tensor
            return self._operation.before(tensor).clone() if is_kept else self._finite(tensor)

        outputs = self._operation.again(change, _finite_number)
        return None if outputs is None else bool(self._holds_of(outputs))

    def _made_here(self) -> _Verdict:
        torch, operation = self._torch, self._operation
        if not operation.inputs:
            return _Verdict(kind="invalid" if self._holds == NAN else "overflow")
        exact = operation.in_float64(self._finite, _finite_number)
        if exact and not self._holds_of(exact):
            extreme = max(extremes(torch, exact[self._position]), key=abs)
            limit = torch.finfo(operation.outputs[self._position].dtype).max
            largest = max((abs(end) for _, x in operation.inputs for end in extremes(torch, self._finite(x))))
            has_overflowed = self._holds != NAN or abs(extreme) > limit or largest > sqrt(limit) / 64
            return _Verdict(kind="overflow" if has_overflowed else "invalid", exact_extreme=extreme)
        if not operation.outputs[self._position].isinf().any():
            return _Verdict(kind="invalid")
        nudged = operation.in_float64(self._nudged, lambda x: _finite_number(x) or _NUDGE) if exact else None
        is_pole = nudged and not nudged[self._position].isinf().any()
        return _Verdict(kind="division by zero" if is_pole else "overflow")

    def _holds_of(self, outputs: list[Any]) -> int:
        return non_finite(*extremes(self._torch, outputs[self._position]))

    def _finite(self, tensor: Any) -> Any:
        values = self._operation.before(tensor)
        if any(tensor is x.tensor for x in self._suspects):
            return values.nan_to_num(_HARMLESS_VALUE, _HARMLESS_VALUE, _HARMLESS_VALUE)
        return values.clone()

    def _nudged(self, tensor: Any) -> Any:
        values = self._finite(tensor).cpu()
        if not (is_inexact(values) or Fact.POINTWISE in self._operation.facts):
            return values
        values = values.to(self._torch.complex128 if values.is_complex() else self._torch.float64)
        return values * (1 - _NUDGE) + (values == 0) * _NUDGE


def _finite_number(number: float) -> float:
    return number if isfinite(number) else _HARMLESS_VALUE
