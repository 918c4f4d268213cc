"""The policy for a gradient: slopes by central differences, and how far from them it may be."""

from collections.abc import Callable
from typing import Any, NamedTuple

from opscope.engine.core.dtypes import DType
from opscope.engine.core.lazy import np
from opscope.workbench.accuracy.floats import Array, epsilon, magnitude, mismatches, ulp

_MOST_PARTS = 64  # a larger operand is moved a part at a time, along a random direction
_MOST_ELEMENTS = 2**19  # to go through for one step size, which limits the parts of a large operand
_SHORTER = 0.37  # each step is checked by this fraction of it
_SMOOTH = 1e-3  # how far the two may disagree, as a fraction of the slope
_BENT = 0.1  # and how far the slopes on either side may
_SHARP = 1e-5  # an uncertainty, as a fraction of the slope, beyond which a longer step is tried
_BLURRED = 0.25  # and beyond which the slope tells nothing
_ULP = 8  # that a derivative's own steps may cost

# From one operand's values: the terms of the weighted sum, and the epsilon that they were computed with.
Terms = Callable[[Array], tuple[Array, float]]


class Slopes(NamedTuple):
    """Of a weighted sum of the results, for each part of one operand."""

    ours: Array
    theirs: Array
    allowed: Array  # infinite where the reference's slope could not be had

    @property
    def problem(self) -> str | None:
        if not (wrong := np.flatnonzero(self.wrong)).size:
            return None
        where = f"in {wrong.size} of {self.ours.size} directions"
        first = f"{self.ours[wrong[0]]:.6g} here, {self.theirs[wrong[0]]:.6g} by central differences"
        return f"is not the slope of its reference {where}; the first gives {first}"

    @property
    def wrong(self) -> Array:
        return np.isfinite(self.allowed) & mismatches(self.ours, self.theirs, self.allowed)

    @property
    def is_flat(self) -> Array:
        return (self.ours == 0) & (self.theirs == 0)

    @property
    def is_whole(self) -> bool:
        return bool((np.isfinite(self.allowed) | self.is_flat).all())

    @property
    def is_telling(self) -> bool:
        return bool((self.allowed < _BLURRED * magnitude(self.theirs)).any() or self.is_flat.all())


def directions(random: Any, shape: tuple[int, ...], is_complex: bool) -> Array:
    """Of sizes near 1, so that no element is drowned by the others."""
    turns = np.exp(2j * np.pi * random.random(shape)) if is_complex else random.choice((-1, 1), shape)
    return np.asarray(random.uniform(0.5, 1.5, shape) * turns)


def _norm(values: Array) -> float:
    """Errors along a random direction add up as squares do."""
    return float(np.hypot.reduce(magnitude(values).ravel(), initial=0))


class _Estimate(NamedTuple):
    """From one step size, and for a move of 1."""

    ours: float
    theirs: float
    error: float  # of `theirs`; infinite if the reference is not smooth over the step
    size: float  # of the slopes that add up to it
    bend: float  # how they change when the operand doubles
    value: float  # the largest term that moves
    inverse: float  # 1 over the size of the elements that move
    spread: float  # the norm of the move


class Parts:
    """The slopes of a weighted sum, as each part of one operand moves."""

    def __init__(self, terms: Terms, values: Array, gradient: Array, precision: DType, random: Any) -> None:
        self._terms, self._values, self._gradient, self._precision = terms, values, gradient, precision
        size = magnitude(values)
        self._size = np.where(size > 0, size, np.median(size) or 1)
        self._centre, self._epsilon = terms(values)
        # What goes into a term that is not finite has no slope. Only a like size tells which elements do.
        finite = np.isfinite(self._centre)
        movable = np.isfinite(values) & (
            finite.reshape(values.shape) if finite.size == values.size else finite.all()
        )
        self._direction = directions(random, values.shape, values.dtype.kind == "c") * movable

    def slopes(self, heaviest_weight: float) -> Slopes:
        values, precision = self._values, self._precision
        count = min(values.size, _MOST_PARTS, max(2, _MOST_ELEMENTS // values.size))
        parts = (np.arange(values.size) * count // values.size).reshape(values.shape)
        ours, theirs, error, size, bend, value, inverse, spread = np.array(
            [self._sharpest(parts == part) for part in range(count)]
        ).T
        relative = max(1e-6, _ULP * epsilon(precision))
        tight = Slopes(ours, theirs, error + relative * size + ulp(0, precision) * _ULP * spread)
        if not tight.wrong.any():
            return tight
        # A formula may round the operand first, or take the slope from the rounded result, as 1 - y * y does.
        steepest = (size / spread)[np.isfinite(error)].max()
        from_result = np.minimum(value * inverse, np.maximum(steepest, np.minimum(value, heaviest_weight)))
        share = min(1, self._centre.size / values.size)
        return tight._replace(allowed=tight.allowed + relative * (bend / 4 + share * from_result * spread))

    def _sharpest(self, chosen: Array) -> _Estimate:
        """Short steps drown in rounding, and long ones miss what a function does between their ends."""
        size, tried = self._size, []
        shortest = np.maximum(1e-6 * np.minimum(size, 1), 1e-10 * size)
        for step in (shortest, 1e-6 * np.maximum(size, 1), 1e-3 * np.maximum(size, 1)):
            tried.append(last := self._estimate(np.where(chosen, self._direction * step, 0)))
            if last.error < _SHARP * last.size:
                break
        best = min(tried, key=lambda one: one.error)
        if best.theirs == 0 and abs(last.theirs) > best.error:  # flat only up close, as a rounded function is
            return best._replace(error=np.inf)
        # After a step that was rough or flat, a longer one may only seem to be exact.
        is_doubtful = best is not tried[0] and (np.isinf(tried[0].error) or tried[0].theirs == 0)
        return best._replace(error=best.error + is_doubtful * _SMOOTH * best.size)

    def _estimate(self, move: Array) -> _Estimate:
        values, centre = self._values, self._centre
        moves = move != 0
        move = np.where(moves, (values + move) - values, 0)
        up, down, near_up, near_down = (
            np.where(np.isfinite(centre), self._terms(values + way * move)[0] - centre, 0) / way
            for way in (1, -1, _SHORTER, -_SHORTER)
        )
        changes, unit = (up + down) / 2, np.abs(move).max()
        moved = magnitude(centre[up != 0] if up.any() else centre)
        noise = 16 * self._epsilon * (_norm(moved) if up.any() else moved.max(initial=0))
        size, kink, drift = map(_norm, (changes, up - down, changes - (near_up + near_down) / 2))
        products = (np.conj(self._gradient[moves]) * move[moves]).real
        is_smooth = kink <= _BENT * size + noise and drift <= _SMOOTH * size + noise
        may_overflow = size / unit > self._precision.bounds[1] / 4
        is_known = is_smooth and np.isfinite(changes).all() and moves.any()
        is_known &= np.isfinite(products.sum()) or not may_overflow
        sizes = self._size[moves]
        return _Estimate(
            products.sum() / unit,
            changes.sum() / unit,
            (4 * drift + noise) / unit if is_known else np.inf,
            max(size, _norm(products) if changes.size < values.size else 0) / unit,
            max(0, kink - noise) * (sizes / np.abs(move[moves])).max(initial=0) / unit,
            moved.max(initial=0),
            (1 / sizes).max(initial=0),
            _norm(move) / unit,
        )
