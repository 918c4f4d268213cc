"""How much of a program's result is rounding, found by making each op err by as much as it may.

A result comes from many calls whose terms can cancel, so its own size does not tell.
"""

from collections.abc import Callable, Hashable, Mapping
from contextlib import AbstractContextManager, suppress
from functools import partial
from typing import Any, TypeVar

from opscope.engine.core.errors import OpError
from opscope.engine.core.lazy import np
from opscope.engine.core.tensor import Tensor
from opscope.engine.dispatch.calls import Out, substituting, tensors_in
from opscope.engine.dispatch.op import Op
from opscope.engine.dispatch.traits import Trait
from opscope.workbench.accuracy.evaluation import evaluate, run_op
from opscope.workbench.accuracy.floats import Array, magnitude, rounded, ulp, widened
from opscope.workbench.accuracy.model import allowed_error, underflow
from opscope.workbench.compare.conversions import contents_of, overwrite

_DISTURBED_RUNS = 4
_MARGIN = 3  # a few runs do not find the worst case

Key = TypeVar("Key", bound=Hashable)
Disturbing = Callable[[], AbstractContextManager[None]]  # makes a block in which the ops err


def rounding_bounds(
    plain: Mapping[Key, Array], observe: Callable[[Disturbing], Mapping[Key, Array]]
) -> dict[Key, Array]:
    """Bounds on each of `plain`. `observe` runs the program and gives them anew."""
    disturbing = partial(substituting, partial(_disturbed, np.random.default_rng(0)))
    bounds: dict[Key, Array] = dict.fromkeys(plain, 0.0)
    for _ in range(_DISTURBED_RUNS):
        for key, values in observe(disturbing).items():
            if key in plain and values.shape == plain[key].shape:
                with np.errstate(all="ignore"):
                    move = magnitude(widened(values) - widened(plain[key]))
                bounds[key] = np.maximum(bounds[key], _MARGIN * move)
    return bounds


def _disturbed(random: Any, op: Op, arguments: dict[str, Any], out: Out) -> Any:
    if op.has(Trait.USER_CODE) and not op.pointwise:
        return run_op(op, arguments, out)  # the calls that it makes err instead
    errors: tuple[Array, ...] = ()
    with substituting(None):
        if op.reference and not op.has(Trait.VIEWS, Trait.COPIES, Trait.CREATES):
            with suppress(OpError, ValueError, ArithmeticError):  # Python's maths raises where C's gives NaN
                errors = allowed_error(evaluate(op, arguments, out), strict=False)
        result = run_op(op, arguments, out)
    given = {id(tensor.storage) for tensor in tensors_in(arguments.values())}
    for tensor, error in zip(tensors_in([result]), errors, strict=False):
        if tensor.dtype.is_inexact and (out is not None or id(tensor.storage) not in given):
            _move(tensor, error, random)
    return result


def _move(tensor: Tensor, error: Array, random: Any) -> None:
    contents, dtype = contents_of(tensor), tensor.dtype
    memory, values = contents.memory.copy(), widened(contents.values)
    # A zero stays, as under a mask, unless terms have cancelled to make it.
    stays = (error == 0) | ((values == 0) & (error < 64 * max(ulp(0, dtype), underflow(dtype))))
    move = np.where(stays, 0, np.maximum(error, ulp(values, dtype))) * random.choice((-1, 1), values.shape)
    contents.over(memory)[...] = rounded(np.where(stays, values, values + move), dtype)
    overwrite(tensor, memory)
