"""How far a correct result may be from the reference, element by element."""

from collections.abc import Iterator
from math import frexp, sqrt
from typing import Any

from opscope.engine.core import dtypes
from opscope.engine.core.dtypes import DType
from opscope.engine.core.lazy import np
from opscope.engine.dispatch.traits import Trait, inner_size, line_or_block
from opscope.workbench.compare.reference import Array, Evaluation, widened

# (rtol, atol) by the dtype of one part, as in torch.testing.assert_close. Other dtypes must be equal.
TOLERANCES = {
    "float16": (1e-3, 1e-5),
    "bfloat16": (1.6e-2, 1e-5),
    "float32": (1.3e-6, 1e-5),
    "float64": (1e-7, 1e-7),
}

_FRACTION_BITS = {dtypes.float16: 10, dtypes.bfloat16: 7, dtypes.float32: 23, dtypes.float64: 52}


def epsilon(dtype: DType) -> float:
    """The gap between 1 and the next value of a floating-point or complex dtype."""
    return 2.0 ** -_FRACTION_BITS[dtype.real]


def smallest_normal(dtype: DType) -> float:
    return 2.0 ** (2 - frexp(dtype.bounds[1])[1])


def ulp(values: Array, dtype: DType) -> Array:
    """The gap between neighbouring values of `dtype` at the magnitude of each of `values`."""
    magnitude = np.clip(np.nan_to_num(np.abs(widened(np.asarray(values)))), smallest_normal(dtype), None)
    return np.ldexp(epsilon(dtype), np.frexp(magnitude)[1] - 1)


def allowed_error(evaluation: Evaluation, *, strict: bool = True) -> tuple[Array, ...]:
    """For each result, the absolute error that each element may have; 0 where it must be exact.

    That is the op's `tolerance_ulp` and, for an op that rounds midway or accumulates, the change that
    moving the inputs by as many ULP would make, so that cancellation is no fault. `strict` expects the
    half types to compute in float32; without it a pointwise op may round every step to half.
    """
    exact = evaluation.exact()
    with np.errstate(all="ignore"):
        return tuple(_allowed(evaluation, exact, position, strict) for position in range(len(exact)))


def mismatches(actual: Array, expected: Array, allowed: Array = 0) -> Array:
    """A mask of the elements that are further than `allowed` from what is expected. NaN matches NaN."""
    actual, expected = widened(np.asarray(actual)), widened(np.asarray(expected))
    if expected.dtype.kind in "biu" and actual.dtype.kind in "biu":
        return actual != expected
    with np.errstate(all="ignore"):
        near = np.isfinite(expected) & (np.abs(actual - expected) <= allowed)
    return ~(near | (actual == expected) | (np.isnan(actual) & np.isnan(expected)))


def reduction_length(evaluation: Evaluation) -> int:
    """How many terms go into one element of the result, at most."""
    op, shapes = evaluation.op, [x.shape for x in evaluation.arguments.values() if isinstance(x, np.ndarray)]
    if not op.has(Trait.REDUCES, Trait.CONTRACTS) or 0 in shapes[0]:
        return 1
    length = op.reduction_length or (inner_size if op.has(Trait.CONTRACTS) else line_or_block)
    return max(1, length(shapes, evaluation.arguments.get("dim"), evaluation.metas[0].numel))


def _allowed(evaluation: Evaluation, exact: tuple[Array, ...], position: int, strict: bool) -> Array:
    op, meta, values = evaluation.op, evaluation.metas[position], exact[position]
    computed = evaluation.precision_of(meta, values)
    is_complex_arithmetic = evaluation.common_dtype is not None and computed.is_complex
    # A complex result is judged as a whole, and takes several real steps.
    ulps = 4 * max(op.tolerance_ulp, 1) if is_complex_arithmetic else op.tolerance_ulp
    if not ulps or not computed.is_inexact or not meta.dtype.is_inexact or values.dtype.kind == "b":
        return np.zeros(meta.shape)
    accumulates = op.has(Trait.REDUCES, Trait.CONTRACTS)
    working = computed.opmath if strict or accumulates else computed
    stored = max(computed, meta.dtype, key=epsilon)
    allowed = (ulps + sqrt(reduction_length(evaluation) - 1)) * ulp(values, working)
    if epsilon(stored) > epsilon(working):
        allowed = allowed + ulp(values, stored)
    if op.rounds_midway or accumulates:  # a step on the way may underflow, though the result does not
        allowed = allowed + smallest_normal(working.opmath) / epsilon(working.opmath)
    if op.rounds_midway or accumulates or is_complex_arithmetic:
        # The roundings of many terms mostly offset each other.
        step = (min(ulps, 4) if accumulates else max(ulps, 2)) * epsilon(working)
        allowed = allowed + _sensitivity(evaluation, values, position, step)
    return allowed


def _sensitivity(evaluation: Evaluation, values: Array, position: int, step: float) -> Array:
    """How much the result can move when every input moves by the fraction `step`."""
    inputs = {
        k: x for k, x in evaluation.arguments.items() if isinstance(x, np.ndarray) and x.dtype.kind in "fc"
    }
    if evaluation.op.has(Trait.CONTRACTS):
        factors = {
            k: abs(x) for k, x in evaluation.arguments.items() if k in ("alpha", "beta") or k in inputs
        }
        return step * _finite(evaluation.exact(**factors)[position])
    total = np.zeros(np.shape(values))
    for name, array in inputs.items():
        moved = (evaluation.exact(**{name: array + step * way})[position] for way in _ways(evaluation, array))
        total = total + np.max([_finite(result - values) for result in moved], axis=0)
    return total


def _ways(evaluation: Evaluation, array: Array) -> Iterator[Any]:
    """Directions in which to move an input. In a reduction, the moves of one may cancel each other."""
    finite = np.where(np.isfinite(array), array, 0)
    yield from (finite, -finite)
    if evaluation.op.has(Trait.REDUCES):
        yield np.abs(finite)
        yield finite * np.random.default_rng(0).choice((-1, 1), array.shape)


def _finite(change: Array) -> Array:
    return np.where(np.isfinite(change), np.abs(change), 0)
