"""Comparisons, tests for special values, and the larger or smaller of two."""

import operator
from collections.abc import Callable, Sequence
from typing import Any

from opscope.engine.core import dtypes
from opscope.engine.core.errors import OpError
from opscope.engine.core.lazy import np
from opscope.engine.core.tensor import Tensor
from opscope.engine.dispatch.op import Form, Like, Sample
from opscope.engine.dispatch.planning import Input
from opscope.engine.dispatch.pointwise import Pointwise
from opscope.engine.iterator.config import BINARY, Config, comparison
from opscope.engine.ops.declare import declare
from opscope.engine.ops.elementwise import NUMBER_SECOND, binary, ops, record, unary
from opscope.engine.scalar import maths
from opscope.engine.scalar.value import Value, constant, where

PREDICATE = Config(check_all_same_dtype=False, static_dtype=dtypes.bool_)


def comparing(inputs: Sequence[Input], out: Tensor | None) -> Config:
    return comparison(None if out is None else out.dtype)


for _name, _symbol, _numpy_name, _aliases in (
    ("eq", "==", "equal", ()),
    ("ne", "!=", "not_equal", ("not_equal",)),
    ("lt", "<", "less", ("less",)),
    ("le", "<=", "less_equal", ("less_equal",)),
    ("gt", ">", "greater", ("greater",)),
    ("ge", ">=", "greater_equal", ("greater_equal",)),
):
    binary(
        _name,
        f"Whether input {_symbol} other.",
        comparing,
        getattr(operator, _name),
        lambda a, b, function=_numpy_name: getattr(np, function)(a, b),
        overloads=NUMBER_SECOND,
        dtypes=dtypes.ALL if _name in ("eq", "ne") else dtypes.REALS,
        aliases=_aliases,
        operator=_name,
        differentiable=False,
    )


def _in_any_part(test: Callable[[Value], Value]) -> Callable[[Value], Value]:
    def body(x: Value) -> Value:
        if not x.dtype.is_inexact:
            return constant(False, dtypes.bool_)
        return test(x.real) | test(x.imag) if x.dtype.is_complex else test(x)

    return body


_not_finite = _in_any_part(lambda part: ~maths.isfinite(part))

for _name, _question, _body in (
    ("isnan", "NaN, or has a part that is", _in_any_part(maths.isnan)),
    ("isinf", "infinite, or has a part that is", _in_any_part(maths.isinf)),
    ("isfinite", "neither NaN nor infinite", lambda x: ~_not_finite(x)),
):
    unary(
        _name,
        f"Whether input is {_question}.",
        PREDICATE,
        _body,
        lambda x, function=_name: getattr(np, function)(x),
        forms=Form.FUNCTIONAL,
    )


def _winners_share(grad: Tensor, tied: Tensor, lost: Tensor) -> Tensor:
    """A tie splits the gradient evenly."""
    return ops.where(tied, grad / 2, grad).masked_fill_(lost, 0)


def _define_extreme(name: str, word: str, beats: Callable[..., Any], loses: Callable[..., Any]) -> None:
    binary(
        name,
        f"The {word} of input and other, or NaN if either is.",
        BINARY,
        getattr(maths, name),
        lambda a, b: getattr(np, name)(a, b),
        (
            lambda grad, input, other: _winners_share(grad, input == other, loses(input, other)),
            lambda grad, input, other: _winners_share(grad, input == other, beats(input, other)),
        ),
        dtypes=dtypes.REALS,
        forms=Form.FUNCTIONAL | Form.OUT,
    )


_define_extreme("maximum", "larger", operator.gt, operator.lt)
_define_extreme("minimum", "smaller", operator.lt, operator.gt)


def _define_skipping_nan(name: str, word: str, holds: Callable[[Any, Any], Any]) -> None:
    def wins(input: Tensor, other: Tensor) -> Tensor:
        return holds(input, other) | other.isnan()

    binary(
        name,
        f"The {word} of input and other. Where one is NaN, it is the other.",
        BINARY,
        lambda a, b: where(holds(a, b) | maths.isnan(b), a, b),
        lambda a, b: getattr(np, name)(a, b),
        (
            lambda grad, input, other: grad.masked_fill(~wins(input, other), 0),
            lambda grad, input, other: grad.masked_fill(wins(input, other), 0),
        ),
        dtypes=dtypes.REALS,
        forms=Form.FUNCTIONAL | Form.OUT,
    )


_define_skipping_nan("fmax", "larger", operator.ge)
_define_skipping_nan("fmin", "smaller", operator.le)
record(
    Pointwise(
        "heaviside",
        lambda x, value: where(x == 0, value, (x > 0).to(x.dtype)),
        ("input", "values"),
        Config(allow_cpu_scalars=True),
        dtypes.REALS,
    ),
    "0 where input is negative, 1 where it is positive, and values where it is 0.",
    ["heaviside(Tensor self, Tensor values) -> Tensor"],
    reference=lambda input, values: np.where(input == 0, values, input > 0),
    samples=(Sample(Like(), Like()), Sample(Like(), Like("n"))),
)


@declare("unary", "isreal(Tensor self) -> Tensor", reference=lambda input: np.isreal(input))
def isreal(input: Tensor) -> Tensor:
    """Whether the imaginary part is 0."""
    return input.imag.eq(0) if input.dtype.is_complex else ops.ones_like(input, dtype=dtypes.bool_)


def _is_close(a: Value, b: Value, rtol: Value, atol: Value, equal_nan: Value) -> Value:
    close = (a == b) | ((equal_nan != 0) & maths.isnan(a) & maths.isnan(b))
    return close | (maths.isfinite(abs(a - b)) & (abs(a - b) <= atol.real + abs(b) * rtol.real))


_ISCLOSE = Pointwise(
    "isclose", _is_close, ("input", "other"), comparison(None)._replace(promote_integer_inputs_to_float=True)
)


def _isclose(input: Tensor, other: Tensor, rtol: float, atol: float, equal_nan: bool) -> Tensor:
    if input.dtype is not other.dtype:
        raise OpError("dtype", f"isclose() needs one dtype, not {input.dtype} and {other.dtype}")
    if not (rtol >= 0 and atol >= 0):
        raise OpError("argument", f"isclose() needs rtol and atol of 0 or more, not {rtol!r} and {atol!r}")
    return _ISCLOSE(input, other, rtol=rtol, atol=atol, equal_nan=equal_nan)


record(
    _ISCLOSE,
    "Whether abs(input - other) <= atol + rtol * abs(other). Infinities are close only to themselves.",
    [
        "isclose(Tensor self, Tensor other, float rtol=1e-05, float atol=1e-08, bool equal_nan=False)"
        " -> Tensor"
    ],
    run=_isclose,
    reference=lambda input, other, **options: np.isclose(input + 0.0, other + 0.0, **options),
    samples=(Sample(Like(), Like()), Sample(Like(), Like("n"), 0.0, 1.0, True)),
    forms=Form.FUNCTIONAL,
    differentiable=False,
)
