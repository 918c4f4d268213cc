"""Named bounds on the error of each element, one for each kind of comparison."""

from decimal import ROUND_UP, Context
from math import sqrt
from typing import NamedTuple

from opscope.engine.core.dtypes import DType
from opscope.engine.core.lazy import np
from opscope.engine.dispatch.traits import Trait
from opscope.workbench.accuracy.evaluation import Evaluation
from opscope.workbench.accuracy.floats import (
    Array,
    distance,
    epsilon,
    magnitude,
    mismatches,
    typical,
    ulp,
    widened,
)
from opscope.workbench.accuracy.model import allowed_error

Results = tuple[Array, ...]

# (rtol, atol) by the dtype of one part, as in torch.testing.assert_close. Other dtypes must be equal.
_DEFAULTS = {
    "float16": (1e-3, 1e-5),
    "bfloat16": (1.6e-2, 1e-5),
    "float32": (1.3e-6, 1e-5),
    "float64": (1e-7, 1e-7),
}


class Tolerance(NamedTuple):
    """A bound that is given, not derived: the sum of its parts."""

    rtol: float | None = None
    atol: float | None = None
    ulp: float | None = None

    @property
    def is_set(self) -> bool:
        return any(part is not None for part in self)

    def allowed(self, expected: Array, dtype: DType) -> Array:
        steps = self.ulp * (ulp(expected, dtype) if dtype.is_inexact else 1) if self.ulp else 0
        return (self.atol or 0) + (self.rtol or 0) * magnitude(expected) + steps


def dtype_default(dtype: DType) -> Tolerance:
    """PyTorch's. It suits values near 1."""
    return Tolerance(*_DEFAULTS.get(dtype.real.name, (0, 0)))


def passes_zeros(expected: Array, allowed: Array) -> bool:
    """Whether a bound is so wide that zeros would do for values that are not all zero."""
    return bool(
        magnitude(expected).any() and not mismatches(np.zeros_like(expected), expected, allowed).any()
    )


def to_scale(expected: Array, dtype: DType) -> Tolerance:
    """For results of unknown origin: the dtype's default, whose `atol` shrinks with the typical element."""
    rtol, atol, _ = dtype_default(dtype)
    return Tolerance(rtol, (atol or 0) * min(1, typical(expected)))


def given_or_to_scale(given: Tolerance, expected: Array, dtype: DType) -> Array:
    """The user's bound if there is one, for results that no op's record speaks for."""
    return (given if given.is_set else to_scale(expected, dtype)).allowed(expected, dtype)


def at_a_glance(expected: Array, dtype: DType) -> Array:
    """Half the digits, which tells whether two programs do the same work."""
    if not dtype.is_inexact:
        return 0
    size = magnitude(expected)
    return sqrt(epsilon(dtype)) / 4 * (size + size.sum() / max(1, size.size))


def are_same(first: Results, second: Results | None, rtol: float = 1e-6, atol: float = 0) -> bool:
    if second is None or [x.shape for x in first] != [x.shape for x in second]:
        return False
    pairs = zip(map(widened, first), map(widened, second), strict=True)
    return all(np.allclose(x, y, rtol, atol, equal_nan=True) for x, y in pairs)


def is_reshape(first: Results | None, second: Results | None) -> bool:
    if not first or not second or [x.size for x in first] != [x.size for x in second]:
        return False
    pairs = ((widened(x).ravel(), widened(y).ravel()) for x, y in zip(first, second, strict=True))
    return all(np.allclose(x, y, 1e-2, 1e-2 * np.abs(y * 1.0).mean()) for x, y in pairs)


def engine_kernel(evaluation: Evaluation) -> tuple[Array, ...]:
    """The engine against the reference: what the op's record promises."""
    return allowed_error(evaluation, strict=not evaluation.op.has(Trait.USER_CODE))


def other_device(evaluation: Evaluation) -> tuple[Array, ...]:
    """The engine against itself, where the two may err in opposite directions."""
    return tuple(2 * own for own in engine_kernel(evaluation))


def other_library(evaluation: Evaluation, position: int, ours: Array, theirs: Array, dtype: DType) -> Array:
    """The engine against PyTorch or NumPy, each with its own error."""
    own = engine_kernel(evaluation)[position]
    both = own + allowed_error(evaluation, strict=False)[position]
    # Their formulas may cancel, and that is no fault where the reference is with us. What cancels is about
    # as large as the result for positive inputs.
    floats = {
        k: x for k, x in evaluation.arguments.items() if isinstance(x, np.ndarray) and x.dtype.kind == "f"
    }
    positive = evaluation.exact(**{name: np.abs(x) for name, x in floats.items()})[position]
    cancelled = np.maximum(*(to_scale(x, dtype).allowed(theirs, dtype) for x in (theirs, positive)))
    off = mismatches(ours, evaluation.expected()[position], own)
    return np.where(off, both, both + cancelled)


def terms_in_half(theirs: Array, dtype: DType) -> float:
    """What a library may lose if it rounds each term of a sum to half. Terms are as large as results."""
    return epsilon(dtype) * float(magnitude(theirs).max(initial=0)) if dtype.is_half else 0.0


def recorded_result(evaluation: Evaluation, position: int, theirs: Array, dtype: DType) -> Array:
    """The engine against PyTorch's saved result: our own error, and as much of theirs as is sound."""
    expected = evaluation.expected()[position]
    measured = engine_kernel(evaluation)[position] + distance(theirs, expected)
    return np.minimum(measured, other_library(evaluation, position, expected, theirs, dtype))


def beyond_rtol(bounds: Array, values: Array, dtype: DType) -> Array:
    """For `rounding`: the bounds on `values`, with 0 for those that the default `rtol` covers."""
    bounds = magnitude(bounds)
    return np.where(bounds > (dtype_default(dtype).rtol or 0) * magnitude(values), bounds, 0.0)


def one_for_all(bounds: Array, values: Array) -> float | None:
    """The widest of the bounds, unless it would loosen some element's much and leave it under four digits."""
    widest = bounds.max(initial=0)
    suits = (widest <= np.maximum(4 * bounds, 1e-4 * magnitude(values))) | ~np.isfinite(widened(values))
    return rounded_up(widest) if suits.all() else None


def rounded_up(bound: float) -> float:
    return float(Context(prec=2, rounding=ROUND_UP).create_decimal(f"{bound:.6g}")) or 0
