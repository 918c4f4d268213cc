"""How each kind of reduction merges two partial results. Every rule is associative and commutative."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cache
from math import inf, prod

from opscope.engine.backends.jobs import ArrayRef, Combine, LoopNest, ReductionJob
from opscope.engine.core import dtypes
from opscope.engine.core.dtypes import DType
from opscope.engine.iterator.coalescing import Loop
from opscope.engine.scalar import maths
from opscope.engine.scalar.expression import Expression, argument, flatten
from opscope.engine.scalar.value import Value, constant, where


def state_dtypes(combine: Combine, accumulator: DType) -> tuple[DType, ...]:
    """The values that make up a partial result."""
    return (accumulator, dtypes.int64) if combine in ("argmax", "argmin") else (accumulator,)


@cache
def identity(combine: Combine, accumulator: DType) -> Expression:
    """The partial result of no elements."""
    lowest, highest = (-inf, inf) if accumulator.is_inexact else accumulator.bounds
    start = {"sum": 0, "prod": 1, "max": lowest, "argmax": lowest, "min": highest, "argmin": highest}
    numbers = (start.get(combine, -inf), dtypes.int64.bounds[1])
    return flatten("identity", list(map(constant, numbers, state_dtypes(combine, accumulator))))


@cache
def merge(combine: Combine, accumulator: DType) -> Expression:
    """An expression whose arguments are the values of one partial result, then those of the other."""
    values = [argument(k, dtype) for k, dtype in enumerate(state_dtypes(combine, accumulator) * 2)]
    if combine in ("argmax", "argmin"):
        return flatten(combine, _first_extreme(*values, largest=combine == "argmax"))
    rule = {"sum": Value.__add__, "prod": Value.__mul__, "max": maths.maximum, "min": maths.minimum}
    return flatten(combine, [rule.get(combine, _log_of_sum)(*values)])


@cache
def unchanged(state: tuple[DType, ...]) -> Expression:
    """What loads or finishes a partial result, between two passes."""
    return flatten("partial result", [argument(k, dtype) for k, dtype in enumerate(state)])


def merging_parts(
    job: ReductionJob, kept: Sequence[Loop], parts: int, state: tuple[DType, ...]
) -> ReductionJob:
    """The pass that ends a split job. It reads a dense (*kept, parts) array for each value of the state."""
    shape = (*(loop.size for loop in kept), parts)
    outputs = tuple(
        ArrayRef(output.dtype, (*(loop.stride_bytes[k] for loop in kept), 0))
        for k, output in enumerate(job.nest.outputs)
    )
    steps = [prod(shape[:dim]) for dim in range(len(shape))]
    inputs = tuple(ArrayRef(dtype, tuple(step * dtype.itemsize for step in steps)) for dtype in state)
    nest, reduced = LoopNest(shape, outputs, inputs), (*[False] * len(kept), True)
    return replace(job, nest=nest, reduced=reduced, accumulator=state[0], load=unchanged(state))


def _log_of_sum(a: Value, b: Value) -> Value:
    gap = where(a == b, 0, abs(a - b))  # equal infinities would give NaN
    return maths.maximum(a, b) + maths.log1p(maths.exp(-gap))


def _first_extreme(*values: Value, largest: bool) -> list[Value]:
    """NaN beats every number, and the lower position wins a tie."""
    a, a_at, b, b_at = values
    beats, ties = (a > b if largest else a < b), a == b
    if a.dtype.is_inexact:
        beats = beats | (maths.isnan(a) & ~maths.isnan(b))
        ties = ties | (maths.isnan(a) & maths.isnan(b))
    wins = beats | (ties & (a_at < b_at))
    return [where(wins, a, b), where(wins, a_at, b_at)]
