"""A call's results against float64 from the same inputs, and how near they are to their dtype's limits."""

from collections.abc import Iterator
from math import sqrt
from typing import Any

from opscope.engine.core import dtypes
from opscope.engine.core.dtypes import DType
from opscope.engine.core.errors import OpError
from opscope.engine.core.lazy import np
from opscope.workbench.accuracy.floats import (
    Array,
    distance,
    epsilon,
    magnitude,
    mismatches,
    rounded,
    smallest_normal,
)
from opscope.workbench.accuracy.one_call import OneCall
from opscope.workbench.accuracy.traced import CALL_ULP, margin, moved_coordinates, surely_rounding
from opscope.workbench.hosting.tensors import copied_to_numpy
from opscope.workbench.trace.numerics.facts import Fact
from opscope.workbench.trace.numerics.ranges import as_reals, dtype_name, extremes, is_inexact
from opscope.workbench.trace.numerics.records import OwnError, Risk
from opscope.workbench.trace.numerics.rerunning import Operation, inexact_inputs, wider_dtype

MOST_ELEMENTS = 2**28  # of one call's operands together
_HEADROOM = 4  # a value within this factor of its dtype's limit is near overflow
_LEAST_EDGE = dtypes.float16.bounds[1] / _HEADROOM  # float8 is scaled to fill its range
_SAMPLES = 1024
_BLOCK = 2**17  # elements that are compared at once, in the cache
_MOST_LOST = 0.1  # of a result, to the rounding of its inputs


def dtype_of(tensor: Any) -> DType | None:
    """If it has an error model."""
    dtype = dtypes.BY_NAME.get(dtype_name(tensor))
    return dtype if dtype in (*dtypes.FLOATS, *dtypes.COMPLEXES) else None


def can_recompute(operation: Operation) -> bool:
    dtypes_out = [dtype_of(x) for x in operation.outputs]
    return (
        any(dtype and dtype.real is not dtypes.float64 for dtype in dtypes_out)
        and not operation.facts & (Fact.HAS_OTHER_ANSWERS | Fact.UNSCALES)
        and bool(inputs := inexact_inputs(operation))
        and all(map(dtype_of, inputs))
        and sum(x.numel() for x in (*inputs, *operation.outputs)) <= MOST_ELEMENTS
    )


def near_overflow(operation: Operation, output: Any, low: float, high: float) -> Risk | None:
    """Only where it begins, and not for a mask, which is made of the largest number on purpose."""
    torch, largest = operation.torch, max(-low, high)
    if (
        largest < _LEAST_EDGE
        or not (edge := (limit := torch.finfo(output.dtype).max) / _HEADROOM) <= largest < limit
    ):
        return None
    inputs = [x for x in inexact_inputs(operation) if x.dtype is output.dtype or x.numel() == 1]
    given = [*operation.numbers, *(end for x in inputs for end in extremes(torch, operation.before(x)))]
    if not operation.inputs or any(abs(value) >= edge for value in given):
        return None
    return Risk("near overflow", operation.when, dtype_name(output), largest)


class Recomputation:
    def __init__(self, operation: Operation, exact: list[Any]) -> None:
        self._operation, self._exact, self._torch = operation, exact, operation.torch
        self._inputs = inexact_inputs(operation)

    def own_errors(self) -> Iterator[OwnError]:
        for position, dtype in self._comparable():
            if not self._is_plainly_right(position, dtype) and (error := self._judged(position, dtype)):
                yield error

    def risks(self) -> Iterator[Risk]:
        for position, dtype in self._comparable():
            exact = _sample(self._torch, self._exact[position])
            size, when = _rms(exact), self._operation.when
            if 0 < size < smallest_normal(dtype):
                alike = (x for x in self._inputs if x.dtype.itemsize <= dtype.itemsize)
                if not any(0 < self._size_of(x) < smallest_normal(dtype) for x in alike):
                    yield Risk("near underflow", when, dtype.name, size)
            elif size and (gain := self._cancellation(position, dtype, size)):
                yield Risk("cancellation", when, dtype.name, gain)

    def _comparable(self) -> Iterator[tuple[int, DType]]:
        for position, (actual, exact) in enumerate(zip(self._operation.outputs, self._exact, strict=True)):
            if (dtype := dtype_of(actual)) and actual.numel() and actual.shape == exact.shape:
                yield position, dtype

    def _size_of(self, tensor: Any) -> float:
        return _rms(_sample(self._torch, self._operation.before(tensor)))

    def _precision(self, dtype: DType) -> DType:
        return max([dtype, *filter(None, map(dtype_of, self._inputs))], key=epsilon)

    def _length(self, size: int) -> float:
        """How many terms may go into one element: those of a reduction, a line or a product."""
        if Fact.POINTWISE in self._operation.facts:
            return 1
        largest, second, *_ = [*sorted((x.numel() for x in self._inputs), reverse=True), 1]
        longest_line = max(max(x.shape, default=1) for x in self._inputs)
        return max(largest / size, longest_line, sqrt(largest * second / size))

    def _is_plainly_right(self, position: int, dtype: DType) -> bool:
        """Nearly all are, and the error model would take many more runs to say so."""
        torch, actual, exact = self._torch, self._operation.outputs[position].cpu(), self._exact[position]
        relative = surely_rounding(self._precision(dtype), self._length(actual.numel()))
        floor = relative * _rms(_sample(torch, exact)) + smallest_normal(dtype)
        blocks = (as_reals(torch, x).reshape(-1).split(_BLOCK) for x in (actual, exact))
        return not any(
            ((theirs - ours).abs_().nan_to_num_(posinf=0) > ours.abs().mul_(relative).add_(floor)).any()
            for theirs, ours in zip(*blocks, strict=True)
        )

    def _judged(self, position: int, dtype: DType) -> OwnError | None:
        operation, torch = self._operation, self._torch
        inputs = {id(x): self._array(operation.before(x)) for x in self._inputs}

        def exact(changes: dict[int, Array]) -> Array:
            moved = {key: torch.tensor(values) for key, values in changes.items()}
            if not (results := operation.in_float64(lambda x: moved.get(id(x), operation.before(x)))):
                raise OpError("argument", "the op refuses these values")
            return results[position].numpy()

        centre = self._exact[position].resolve_conj().numpy()
        actual, expected = self._array(operation.outputs[position]), rounded(centre, dtype)
        allowed, _ = OneCall(inputs, exact, centre, dtype, CALL_ULP).judge(actual, expected)
        allowed = margin(self._precision(dtype)) * allowed + smallest_normal(
            dtype.opmath
        )  # a kernel may flush what is less
        if Fact.ROUNDS_COORDINATES in operation.facts:
            largest = max(float(magnitude(x).max(initial=0)) for x in inputs.values())
            allowed = allowed + moved_coordinates(dtype, max(actual.shape[2:])) * largest
        wrong = mismatches(actual, expected, allowed) & np.isfinite(actual) & np.isfinite(expected)
        if not wrong.any():
            return None
        excess = np.where(wrong, distance(actual, expected) / allowed, 0)
        index = tuple(map(int, np.unravel_index(excess.argmax(), excess.shape)))
        values = (f"{x[index].item():.9g}" for x in (actual, centre))
        counts = actual.size, int(wrong.sum())
        return OwnError(operation.when, position, dtype.name, *counts, index, *values, float(excess[index]))  # type: ignore[call-arg, arg-type]

    def _array(self, tensor: Any) -> Array:
        dtype = dtype_of(tensor)
        assert dtype
        return rounded(copied_to_numpy(self._torch, tensor, wider_dtype(self._torch, tensor.dtype)), dtype)

    def _cancellation(self, position: int, dtype: DType, size: float) -> float:
        """How many times the call magnifies the rounding of an input, if that costs nearly all its digits."""
        operation, step = self._operation, epsilon(dtype) / 2
        if Fact.POINTWISE not in operation.facts or len(self._inputs) < 2:
            return 0
        if step * min(map(self._size_of, self._inputs)) < _MOST_LOST * size:
            return 0
        first, centre = self._inputs[0], self._exact[position]
        stretched = operation.before(first).cpu().to(wider_dtype(self._torch, first.dtype)) * (1 + step)
        moved = operation.in_float64(lambda x: stretched if x is first else operation.before(x))
        lost = _rms(_sample(self._torch, moved[position] - centre)) / size if moved else 0
        return lost / step if lost >= _MOST_LOST else 0


def _sample(torch: Any, tensor: Any) -> Array:
    """Finite values from all over it."""
    reals = as_reals(torch, tensor) if is_inexact(tensor) else tensor
    if (size := reals.numel()) > _SAMPLES:
        reals = reals.take(
            torch.from_numpy(np.random.default_rng(0).integers(size, size=_SAMPLES)).to(reals.device)
        )
    values = copied_to_numpy(torch, reals, torch.float64).ravel()
    return values[np.isfinite(values)]


def _rms(values: Array) -> float:
    largest = float(np.abs(values).max(initial=0))
    return largest and largest * sqrt(np.square(values / largest).mean())
