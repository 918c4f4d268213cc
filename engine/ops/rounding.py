"""Rounding to whole numbers, and replacing the values that are no numbers."""

from collections.abc import Callable
from dataclasses import replace
from math import inf
from typing import Any

from opscope.engine.core import dtypes
from opscope.engine.core.errors import OpError
from opscope.engine.core.lazy import np
from opscope.engine.core.tensor import Tensor
from opscope.engine.dispatch.op import Like, Sample
from opscope.engine.dispatch.pointwise import Pointwise
from opscope.engine.dispatch.traits import Role
from opscope.engine.iterator.config import UNARY
from opscope.engine.ops.elementwise import REAL_NUMBERS, no_slope, record, unary
from opscope.engine.scalar import maths
from opscope.engine.scalar.value import Value, make_complex, where


def _keeping_integers(function: Callable[[Value], Value]) -> Callable[[Value], Value]:
    return lambda x: x if x.dtype.is_integer else function(x)


for _name, _direction, _function, _aliases in (
    ("floor", "down", maths.floor, ()),
    ("ceil", "up", maths.ceil, ()),
    ("trunc", "towards zero", maths.trunc, ("fix",)),
):
    unary(
        _name,
        f"input rounded {_direction} to a whole number.",
        UNARY,
        _keeping_integers(_function),
        lambda x, function=_name: getattr(np, function)(x),
        no_slope,
        dtypes=REAL_NUMBERS,
        aliases=_aliases,
    )

unary(
    "frac",
    "input - trunc(input).",
    UNARY,
    lambda x: x - maths.trunc(x),
    lambda x: np.fmod(x, 1),
    lambda grad: grad,
    dtypes=dtypes.FLOATS,
)

_ROUND = Pointwise("round", _keeping_integers(maths.rint), ("input",), UNARY, REAL_NUMBERS)
_TO_FRACTIONS = replace(_ROUND, body=lambda x, scale: maths.rint(x * scale) / scale, dtypes=dtypes.FLOATS)
_TO_TENS = replace(_TO_FRACTIONS, body=lambda x, scale: maths.rint(x / scale) * scale)


def _round(input: Tensor, decimals: int, out: Tensor | None = None) -> Tensor:
    if not decimals:
        return _ROUND(input, out=out)
    if abs(decimals) > (308 if input.dtype is dtypes.float64 else 38):
        raise OpError("argument", f"decimals={decimals} is beyond the range of {input.dtype}")
    return (_TO_FRACTIONS if decimals > 0 else _TO_TENS)(input, out=out, scale=10.0 ** abs(decimals))


record(
    _ROUND,
    "input rounded to the nearest multiple of 10 ** -decimals, with ties to even.",
    ["round(Tensor self, *, int decimals=0) -> Tensor"],
    run=_round,
    reference=lambda input, decimals: np.round(input, decimals),
    derivatives={"input": no_slope},
    roles={"decimals": Role.SCALE},
)


def _nan_to_num(x: Value, nan: Value, posinf: Value, neginf: Value) -> Value:
    def made_finite(part: Value) -> Value:
        finite = where(part == inf, posinf.real, where(part == -inf, neginf.real, part))
        return where(maths.isnan(part), nan.real, finite)

    if not x.dtype.is_inexact:
        return x
    return make_complex(*map(made_finite, x.parts)) if x.dtype.is_complex else made_finite(x)


_NAN_TO_NUM = Pointwise("nan_to_num", _nan_to_num, ("input",), UNARY)


def _run_nan_to_num(
    input: Tensor, nan: float | None, posinf: float | None, neginf: float | None, out: Tensor | None = None
) -> Tensor:
    if not input.dtype.is_inexact:
        return _NAN_TO_NUM(input, out=out, nan=None, posinf=None, neginf=None)
    lowest, highest = input.dtype.bounds
    return _NAN_TO_NUM(
        input,
        out=out,
        nan=0.0 if nan is None else nan,
        posinf=highest if posinf is None else posinf,
        neginf=lowest if neginf is None else neginf,
    )


def _reference_nan_to_num(
    input: Any, nan: float | None, posinf: float | None, neginf: float | None, result_dtype: dtypes.DType
) -> Any:
    lowest, highest = result_dtype.bounds
    return np.nan_to_num(
        input,
        nan=nan or 0.0,
        posinf=highest if posinf is None else posinf,
        neginf=lowest if neginf is None else neginf,
    )


record(
    _NAN_TO_NUM,
    "input with NaN replaced by 0 and infinities by the dtype's extremes, or by the numbers given.",
    ["nan_to_num(Tensor self, float? nan=None, float? posinf=None, float? neginf=None) -> Tensor"],
    run=_run_nan_to_num,
    reference=_reference_nan_to_num,
    derivatives={"input": lambda grad, input: grad * input.isfinite()},
    samples=(Sample(Like()), Sample(Like(), 1.5, posinf=7.0, neginf=-8.0)),
)
