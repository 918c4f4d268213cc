"""Fusion: kernels wait until a value is needed, and those that feed one another then run as one.

The function's Python runs on every call, and each op is checked and planned as ever. Only launches wait.

waiting     the launches that wait, and the storage that they will fill
running     from those to launches
grouping    which of them share a kernel
inlining    one group as one job
addressing  a launch's operands, as another launch's loops reach them
"""

from collections.abc import Callable
from functools import cache, wraps
from typing import Any, ParamSpec, TypeVar

from opscope.engine.core.errors import OpError
from opscope.engine.core.words import type_name

P = ParamSpec("P")
T = TypeVar("T")


def compile(function: Callable[P, T]) -> Callable[P, T]:
    """A function that runs the ops of `function` fused: pointwise ones, with the reductions among them."""
    if not callable(function):
        raise OpError("argument", f"compile() takes a function, not {type_name(function)}")

    @wraps(function, updated=())
    def fused(*args: P.args, **kwargs: P.kwargs) -> T:
        with _queue_type()():
            return function(*args, **kwargs)

    return fused


@cache
def _queue_type() -> Any:
    """The norms are fused, and most programs have none."""
    from opscope.engine.fusion.waiting import Queue

    return Queue
