"""The error model: what rounding can do to a result.

An error has two parts. Each step rounds its own result, which costs some ULP, and more in a long sum. And
an early rounding acts like a change of the inputs, whose effect the float64 reference can measure.
"""

from collections.abc import Callable, Iterator
from math import sqrt

from opscope.engine.core.dtypes import DType
from opscope.engine.core.lazy import np
from opscope.engine.dispatch.traits import Trait, inner_size, line_or_block
from opscope.workbench.accuracy.evaluation import Evaluation
from opscope.workbench.accuracy.floats import Array, epsilon, magnitude, smallest_normal, ulp, widened

INPUT_ULP = 2  # how far the inputs are moved, to see how much an early rounding could matter


def allowed_error(evaluation: Evaluation, *, strict: bool = True) -> tuple[Array, ...]:
    """For each result of an op, the absolute error that each element may have; 0 where it must be exact.

    `strict` expects the half types to compute in float32; without it a pointwise op may round every step.
    """
    with np.errstate(all="ignore"):
        return tuple(
            _allowed(evaluation, x, position, strict) for position, x in enumerate(evaluation.exact())
        )


def reduction_length(evaluation: Evaluation) -> int:
    """How many terms go into one element of the result, at most."""
    given = (x for value in evaluation.arguments.values() for x in (value if _is_list(value) else [value]))
    op, shapes = evaluation.op, [x.shape for x in given if isinstance(x, np.ndarray)]
    if not op.has(Trait.REDUCES, Trait.CONTRACTS) or 0 in shapes[0]:
        return 1
    length = op.reduction_length or (inner_size if op.has(Trait.CONTRACTS) else line_or_block)
    return max(1, length(shapes, evaluation.arguments.get("dim"), evaluation.metas[0].numel))


def underflow(dtype: DType) -> float:
    """What a step on the way may lose to underflow, though the result does not."""
    return smallest_normal(dtype.opmath) / epsilon(dtype.opmath)


def sensitivity(
    function: Callable[[Array], Array], values: Array, result: Array, step: float, *, mixes: bool = True
) -> Array:
    """How far `function` moves from `result` when `values` move by the fraction `step`.

    If it `mixes` elements, their moves may cancel each other, so more directions are tried.
    """
    centre = widened(result) * 1.0
    return np.max([magnitude(function(values + step * way) - centre) for way in _ways(values, mixes)], axis=0)


def _is_list(value: object) -> bool:
    return isinstance(value, tuple) and bool(value) and all(isinstance(x, np.ndarray) for x in value)


def _ways(values: Array, mixes: bool) -> Iterator[Array]:
    finite = np.where(np.isfinite(values), values, 0)
    yield from (finite, -finite)
    if mixes:
        yield np.abs(finite)
        yield finite * np.random.default_rng(0).choice((-1, 1), values.shape)


def _allowed(evaluation: Evaluation, values: Array, position: int, strict: bool) -> Array:
    op, meta = evaluation.op, evaluation.metas[position]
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
    if op.has(Trait.LOG_OF_SUM):  # PyTorch stores the sum in the result's dtype
        allowed = allowed + 2 * epsilon(working if strict else computed)
    if op.has(Trait.COMPUTES_WEIGHTS):
        largest = magnitude(next(iter(evaluation.arguments.values()))).max(initial=0)
        allowed = allowed + ulps * sqrt(reduction_length(evaluation)) * epsilon(working) * largest
    if op.rounds_midway or accumulates:
        allowed = allowed + underflow(working)
    if op.rounds_midway or accumulates or is_complex_arithmetic:
        # The roundings of many terms mostly offset each other.
        step = (min(ulps, 4) if accumulates else max(ulps, 2)) * epsilon(working)
        if step not in evaluation.moves:
            evaluation.moves[step] = _cancellation(evaluation, step)
        allowed = allowed + evaluation.moves[step][position]
    return allowed


def _cancellation(evaluation: Evaluation, step: float) -> list[Array]:
    """For all results at once, since a run of the reference gives them all."""
    op, arguments = evaluation.op, evaluation.arguments
    inputs = {k: x for k, x in arguments.items() if isinstance(x, np.ndarray) and x.dtype.kind in "fc"}
    if op.has(Trait.CONTRACTS):
        factors = {k: abs(x) for k, x in arguments.items() if k in ("alpha", "beta") or k in inputs}
        factors |= {k: tuple(map(abs, x)) for k, x in arguments.items() if _is_list(x)}
        return [step * magnitude(x) for x in evaluation.exact(**factors)]

    def joined(**changes: Array) -> Array:
        return np.concatenate(evaluation.exact(**changes), axis=None)

    def of(name: str) -> Callable[[Array], Array]:
        return lambda moved: joined(**{name: moved})

    centre, metas = joined(), evaluation.metas
    moves = (sensitivity(of(k), x, centre, step, mixes=op.has(Trait.REDUCES)) for k, x in inputs.items())
    parts = np.split(
        sum(moves, np.zeros(centre.shape)), np.cumsum([meta.numel for meta in metas[:-1]], dtype=int)
    )
    return [part.reshape(meta.shape) for part, meta in zip(parts, metas, strict=True)]
