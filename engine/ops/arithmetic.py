"""Sums, differences and products."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

from opscope.engine.core import dtypes
from opscope.engine.core.dtypes import NUMBER_DTYPES, DType, Number
from opscope.engine.core.errors import OpError
from opscope.engine.core.lazy import np
from opscope.engine.core.tensor import Tensor
from opscope.engine.dispatch.op import Form
from opscope.engine.dispatch.planning import Input
from opscope.engine.dispatch.pointwise import Pointwise
from opscope.engine.dispatch.traits import Role
from opscope.engine.iterator.config import BINARY, UNARY
from opscope.engine.iterator.plan import Plan
from opscope.engine.ops.declare import declare
from opscope.engine.ops.elementwise import (
    NUMBER_BOTH,
    NUMBER_SECOND,
    NUMBERS,
    binary,
    binary_samples,
    binary_schemas,
    conj,
    record,
    scaled,
    unary,
)
from opscope.engine.scalar import maths
from opscope.engine.scalar.value import Value

_ALPHA = "*, Scalar alpha=1"
# PyTorch has deprecated this order, but optimisers in older code still use it.
_ALPHA_FIRST = ".deprecated(Tensor self, Scalar alpha, Tensor other) -> Tensor"


def _add(a: Value, b: Value, alpha: Value | None = None) -> Value:
    return a + b if alpha is None else maths.multiply_add(alpha, b, a)


def _subtract(a: Value, b: Value, alpha: Value | None = None) -> Value:
    return a - b if alpha is None else maths.multiply_add(-alpha, b, a)


def _refuse_bool(hint: str, plan: Plan) -> None:
    for operand in plan.inputs:
        if operand.meta and operand.meta.dtype is dtypes.bool_:
            raise OpError("dtype", f"{operand} is bool, which has no minus; {hint}")


def _check_alpha(kernel: Pointwise, alpha: DType, plan: Plan) -> None:
    if kernel.check:
        kernel.check(plan)
    result = plan.common_dtype
    assert result
    if alpha is dtypes.bool_ and result is not dtypes.bool_:
        raise OpError("dtype", f"alpha may be a bool only if the result is, and that is {result}")
    if alpha.is_inexact and alpha.kind > result.kind:
        raise OpError("dtype", f"alpha is a {alpha.kind.name.lower()}, but the result is {result}")


def _with_alpha(kernel: Pointwise) -> Callable[..., Tensor]:
    """A `run` for `kernel`. Each type of alpha has a copy of it, so that the type is checked once a plan."""
    kernels = {
        kind: replace(kernel, check=partial(_check_alpha, kernel, dtype))
        for kind, dtype in NUMBER_DTYPES.items()
    }

    def run(input: Input, other: Input, alpha: Number, out: Tensor | None = None) -> Tensor:
        if alpha == 1:  # no multiply: in complex arithmetic, 1 * inf has a NaN part
            return kernels[type(alpha)](input, other, out=out)
        return kernels[type(alpha)](input, other, out=out, alpha=alpha)

    return run


def _times(alpha: Number, array: Any) -> Any:
    return array if alpha == 1 else np.asarray(alpha).astype(array.dtype) * array


binary(
    "add",
    "input + alpha * other.",
    BINARY,
    _add,
    lambda a, b, alpha: a + _times(alpha, b),
    (lambda grad: grad, lambda grad, alpha: scaled(grad, alpha)),
    overloads=NUMBER_BOTH,
    options=_ALPHA,
    more_schemas=["add" + _ALPHA_FIRST],
    runner=_with_alpha,
    samples=binary_samples(NUMBER_BOTH) + binary_samples(NUMBER_SECOND, alpha=-3),
    ulp=1,
    rounds_midway=True,
    operator="add",
)
_SUB = binary(
    "sub",
    "input - alpha * other.",
    BINARY,
    _subtract,
    lambda a, b, alpha: a - _times(alpha, b),
    (lambda grad: grad, lambda grad, alpha: scaled(-grad, alpha)),
    overloads=NUMBER_BOTH,
    options=_ALPHA,
    more_schemas=["sub" + _ALPHA_FIRST],
    runner=_with_alpha,
    samples=binary_samples(NUMBER_BOTH) + binary_samples(NUMBER_SECOND, alpha=3),
    ulp=1,
    rounds_midway=True,
    dtypes=NUMBERS,
    check=partial(_refuse_bool, "use `^` for the difference of two masks, or `~` to invert one"),
    aliases=("subtract",),
    operator="sub",
)
_RSUB = replace(_SUB.pointwise, name="rsub", inputs=("other", "input"))
_run_rsub = _with_alpha(_RSUB)
record(
    _RSUB,
    "other - alpha * input.",
    binary_schemas("rsub", NUMBER_SECOND, "Scalar alpha=1"),
    run=lambda input, other, alpha: _run_rsub(other, input, alpha),
    reference=lambda input, other, alpha: other - _times(alpha, input),
    derivatives={"input": lambda grad, alpha: scaled(-grad, alpha), "other": lambda grad: grad},
    samples=binary_samples(NUMBER_SECOND) + binary_samples(NUMBER_SECOND, alpha=3),
    tolerance_ulp=1,
    rounds_midway=True,
    forms=Form.FUNCTION,
)
binary(
    "mul",
    "input * other.",
    BINARY,
    lambda a, b: a * b,
    lambda a, b: a * b,
    (lambda grad, other: grad * conj(other), lambda grad, input: grad * conj(input)),
    overloads=NUMBER_BOTH,
    ulp=1,
    exact_numbers=True,
    aliases=("multiply",),
    operator="mul",
    roles={"other": Role.SCALE},
)
unary(
    "neg",
    "-input.",
    UNARY,
    lambda x: -x,
    lambda x: np.negative(x),
    lambda grad: -grad,
    dtypes=NUMBERS,
    check=partial(_refuse_bool, "use `~` to invert a mask"),
    aliases=("negative",),
    operator="neg",
)


@declare(
    "unary",
    "positive(Tensor(a) self) -> Tensor(a)",
    reference=lambda input: input,
    dtypes=NUMBERS,
    composite=True,
    operator="pos",
)
def positive(input: Tensor) -> Tensor:
    """+input, which is the tensor itself."""
    if input.dtype is dtypes.bool_:
        raise OpError("dtype", "unary `+` is not defined for bool tensors")
    return input
