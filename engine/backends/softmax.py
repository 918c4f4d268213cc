"""The arithmetic of softmax and log_softmax, as rules of the loop form. The sweeps are each device's own.

A line's `top` is its largest element, and its `norm` follows from the sum of its terms.
"""

from collections.abc import Callable
from typing import NamedTuple

from opscope.engine.scalar import maths
from opscope.engine.scalar.value import Value


class Softmax(NamedTuple):
    norm: Callable[[Value], Value]
    result: Callable[[Value, Value, Value], Value]  # from an element, the top and the norm


def term(x: Value, top: Value) -> Value:
    return maths.exp(x - top)


def scaled(term: Value, norm: Value) -> Value:
    """The result of a plain softmax, for a schedule that has kept the term."""
    return term * norm


KINDS = {
    "softmax": Softmax(lambda total: 1 / total, lambda x, top, norm: scaled(term(x, top), norm)),
    "log_softmax": Softmax(maths.log, lambda x, top, norm: x - top - norm),
}
