"""Ways to combine values that LLVM can vectorise, and that keep a float32 sum accurate."""

from collections.abc import Sequence
from functools import reduce

from opscope.engine.backends.cpu.vector_maths.floats import FORMATS, bits_of
from opscope.engine.backends.jobs import Combine
from opscope.engine.backends.loops import Function, Source, Variable, result_dtypes, variables
from opscope.engine.core import dtypes
from opscope.engine.core.dtypes import DType
from opscope.engine.scalar.expression import Expression
from opscope.engine.scalar.maths import maximum, minimum
from opscope.engine.scalar.value import Value

# Spread over a loop's vector lanes, a block of this many leaves 16 to 32 additions in each.
BLOCK = 512

_CANDIDATES: tuple[Combine, ...] = ("max", "max", "min")
_UNSIGNED = {dtypes.int32: dtypes.uint32, dtypes.int64: dtypes.uint64}
_FLOAT_OF = {format.bits: dtype for dtype, format in FORMATS.items()}
_WIDER = {dtypes.float32: dtypes.float64, dtypes.complex64: dtypes.complex128}


def total_dtype(kind: Combine, accumulator: DType) -> DType:
    """What running totals are kept in. Only short blocks of a sum are added in float32."""
    return _WIDER.get(accumulator, accumulator) if kind == "sum" else accumulator


def extreme(
    kernel: Function, kind: Combine, load: Expression, at: Sequence[Source], *bounds: str
) -> Variable:
    """The "max" or "min" of `load` over `i`. LLVM vectorises this for integers only, so floats go as bits."""
    best = Variable("best", result_dtypes(load)[0])
    if not best.dtype.is_floating_point:
        kernel.start([best], kind)
        with kernel.loop("i", *bounds):
            kernel.accumulate([best], kind, [kernel.value(load, *at)])
        return best
    bits = FORMATS[best.dtype].bits
    candidates = variables("bits", [bits, _UNSIGNED[bits], bits])
    for candidate, side in zip(candidates, _CANDIDATES, strict=True):
        kernel.start([candidate], side)
    with kernel.loop("i", *bounds):
        views = kernel.compute(_views, kernel.value(load, *at))
        for candidate, side, view in zip(candidates, _CANDIDATES, views, strict=True):
            kernel.accumulate([candidate], side, [view])
    kernel.assign([best], _largest if kind == "max" else _smallest, *candidates)
    return best


def _views(x: Value) -> list[Value]:
    """Three views of a float's bits, among whose `_CANDIDATES` is the extreme of the floats.

    Those are the largest positive float, the largest negative one, and the one nearest to zero where all
    have one sign. A NaN has larger bits than any number of its sign, so it cannot be missed.
    """
    bits = bits_of(x)
    return [bits, bits.view(_UNSIGNED[bits.dtype]), bits]


def _largest(*views: Value) -> Value:
    return reduce(maximum, [view.view(_FLOAT_OF[views[0].dtype]) for view in views])


def _smallest(*views: Value) -> Value:
    return reduce(minimum, [view.view(_FLOAT_OF[views[0].dtype]) for view in views])
