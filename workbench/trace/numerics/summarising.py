"""What `diff` needs of a run: a sketch of each result, and which call wrote each input."""

from collections.abc import Sequence
from typing import Any
from weakref import WeakKeyDictionary

from opscope.workbench.trace.numerics.marks import fills_storage
from opscope.workbench.trace.numerics.ranges import (
    HOLDS,
    MINUS_INFINITY,
    as_reals,
    dtype_name,
    extremes,
    is_inexact,
    non_finite,
)
from opscope.workbench.trace.numerics.records import Input, Output, Summary
from opscope.workbench.trace.numerics.rerunning import Operation
from opscope.workbench.trace.numerics.sketches import sketch_of

MOST_SUMMARIES = 20_000
_MOST_WRITERS = 8  # of one storage, each to a part of it
_MASK_VALUE = -9000  # masks are less: -1e4 for float16, -1e9, or the dtype's least number


class Summariser:
    def __init__(self, torch: Any) -> None:
        self._torch = torch
        self._writers: WeakKeyDictionary[Any, tuple[tuple[int, int], ...]] = WeakKeyDictionary()
        self.count = 0

    def summary(
        self, operation: Operation, ends: Sequence[tuple[float, float]], *, is_random: bool
    ) -> Summary:
        inputs = tuple(
            Input(*writer, x.numel(), dtype_name(x))
            for _, x in operation.inputs
            for writer in self._writers.get(x.untyped_storage(), [(-1, 0)])
        )
        for position, x in enumerate(operation.outputs):
            earlier = () if fills_storage(x) else self._writers.get(x.untyped_storage(), ())
            self._writers[x.untyped_storage()] = (*earlier[1 - _MOST_WRITERS :], (self.count, position))
        self.count += 1
        outputs = tuple(self._output(x, *pair) for x, pair in zip(operation.outputs, ends, strict=True))
        scalars = {name: _text_of(x) for name, x in operation.arguments.items() if _is_setting(x)}
        call = operation.call
        return Summary(
            call.number, operation.when.step, scalars, inputs, outputs, is_random, call.place.is_building
        )

    def _output(self, tensor: Any, low: float, high: float) -> Output:
        """A mask would drown the rest, and often changes with the dtype."""
        torch, holds = self._torch, non_finite(low, high)
        reals = as_reals(torch, tensor) if is_inexact(tensor) else tensor.float()
        if holds or low < _MASK_VALUE:
            finite = reals.nan_to_num(0, 0, 0)
            rest = torch.threshold(finite, _MASK_VALUE, 0)
            stands_apart = max(map(abs, extremes(torch, rest))) < -_MASK_VALUE / 10
            reals = rest if stands_apart else finite.where(finite >= torch.finfo(reals.dtype).min / 2, 0)
        unmasked = HOLDS[holds & ~MINUS_INFINITY]
        return Output(dtype_name(tensor), tuple(tensor.shape), unmasked, sketch_of(torch, reals))


def _is_setting(value: Any) -> bool:
    if type(value) is list:
        return bool(value) and all(map(_is_setting, value))
    return type(value) in (bool, str, complex, int, float)


def _text_of(value: Any) -> str:
    return "a mask's value" if type(value) in (int, float) and value < _MASK_VALUE else repr(value)
