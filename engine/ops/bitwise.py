"""Logical and bitwise ops, and shifts."""

import operator
from typing import Any

from opscope.engine.core import dtypes
from opscope.engine.core.lazy import np
from opscope.engine.core.tensor import Tensor
from opscope.engine.dispatch.op import Like, Sample
from opscope.engine.iterator.config import BINARY, UNARY
from opscope.engine.ops.comparison import PREDICATE, comparing
from opscope.engine.ops.elementwise import BITS, NUMBER_EITHER, binary, binary_samples, unary
from opscope.engine.scalar.value import Value, where

for _word, _operator in (("and", operator.and_), ("or", operator.or_), ("xor", operator.xor)):
    binary(
        f"logical_{_word}",
        f"The logical {_word} of input and other, where any value but 0 is true.",
        comparing,
        lambda a, b, combine=_operator: combine(a.to(dtypes.bool_), b.to(dtypes.bool_)),
        lambda a, b, word=_word: getattr(np, f"logical_{word}")(a, b),
        differentiable=False,
    )
    binary(
        f"bitwise_{_word}",
        f"The bitwise {_word} of input and other.",
        BINARY,
        _operator,
        lambda a, b, word=_word: getattr(np, f"bitwise_{word}")(a, b),
        overloads=NUMBER_EITHER,
        dtypes=BITS,
        operator=_word,
    )

unary(
    "logical_not",
    "Whether input is 0.",
    lambda inputs, out: PREDICATE._replace(static_dtype=None) if isinstance(out, Tensor) else PREDICATE,
    lambda x: x == 0,
    lambda x: np.logical_not(x),
    differentiable=False,
)
unary(
    "bitwise_not",
    "input with every bit flipped.",
    UNARY,
    operator.invert,
    lambda x: np.invert(x),
    dtypes=BITS,
    operator="invert",
)


def _within_width(count: Value) -> Value:
    return (count >= 0) & (count < 8 * count.dtype.itemsize)


def _shift_left(x: Value, count: Value) -> Value:
    inside = _within_width(count)
    return where(inside, x << where(inside, count, 0), 0)


def _shift_right(x: Value, count: Value) -> Value:
    inside = _within_width(count)
    shifted = x >> where(inside, count, 8 * x.dtype.itemsize - 1)
    return shifted if x.dtype.is_signed else where(inside, shifted, 0)


_SHIFTS: dict[str, Any] = {
    "overloads": NUMBER_EITHER,
    "samples": (*binary_samples(NUMBER_EITHER, (0, 7)), Sample(Like(), Like("m n", None, -2, 70))),
    "dtypes": dtypes.INTEGERS,
}
binary(
    "bitwise_left_shift",
    "input << other. A count that is negative or beyond the width gives 0.",
    BINARY,
    _shift_left,
    lambda x, count: np.left_shift(x, count),
    operator="lshift",
    **_SHIFTS,
)
binary(
    "bitwise_right_shift",
    "input >> other. A count that is negative or beyond the width leaves only the sign.",
    BINARY,
    _shift_right,
    lambda x, count: np.right_shift(x, count),
    operator="rshift",
    **_SHIFTS,
)
