"""Comparisons, tests for special values, and the larger or smaller of two."""

import operator
from collections.abc import Callable, Sequence

from opscope.engine.core import dtypes
from opscope.engine.core.lazy import np
from opscope.engine.core.tensor import Tensor
from opscope.engine.dispatch.op import Form
from opscope.engine.dispatch.planning import Input
from opscope.engine.iterator.config import BINARY, Config, comparison
from opscope.engine.ops.elementwise import NUMBER_SECOND, binary, ops, unary
from opscope.engine.scalar import maths
from opscope.engine.scalar.value import Value, constant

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

unary(
    "isnan",
    "Whether input is NaN, or has a part that is.",
    PREDICATE,
    _in_any_part(maths.isnan),
    lambda x: np.isnan(x),
    forms=Form.FUNCTIONAL,
)
unary(
    "isinf",
    "Whether input is infinite, or has a part that is.",
    PREDICATE,
    _in_any_part(maths.isinf),
    lambda x: np.isinf(x),
    forms=Form.FUNCTIONAL,
)
unary(
    "isfinite",
    "Whether input is neither NaN nor infinite.",
    PREDICATE,
    lambda x: ~_not_finite(x),
    lambda x: np.isfinite(x),
    forms=Form.FUNCTIONAL,
)


def _winners_share(grad: Tensor, tied: Tensor, lost: Tensor) -> Tensor:
    """A tie splits the gradient evenly."""
    return ops.where(tied, grad / 2, grad).masked_fill_(lost, 0)


binary(
    "maximum",
    "The larger of input and other, or NaN if either is.",
    BINARY,
    maths.maximum,
    lambda a, b: np.maximum(a, b),
    (
        lambda grad, input, other: _winners_share(grad, input == other, input < other),
        lambda grad, input, other: _winners_share(grad, input == other, input > other),
    ),
    dtypes=dtypes.REALS,
    forms=Form.FUNCTIONAL | Form.OUT,
)
binary(
    "minimum",
    "The smaller of input and other, or NaN if either is.",
    BINARY,
    maths.minimum,
    lambda a, b: np.minimum(a, b),
    (
        lambda grad, input, other: _winners_share(grad, input == other, input > other),
        lambda grad, input, other: _winners_share(grad, input == other, input < other),
    ),
    dtypes=dtypes.REALS,
    forms=Form.FUNCTIONAL | Form.OUT,
)
