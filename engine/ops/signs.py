"""Magnitudes, signs and conjugates."""

from collections.abc import Sequence

from opscope.engine.core import dtypes
from opscope.engine.core.errors import OpError
from opscope.engine.core.lazy import np
from opscope.engine.core.tensor import Tensor
from opscope.engine.dispatch.planning import Input
from opscope.engine.dispatch.pointwise import Pointwise
from opscope.engine.iterator.config import BINARY_FLOAT, UNARY, Config
from opscope.engine.iterator.plan import Plan
from opscope.engine.ops.elementwise import NUMBER_SECOND, NUMBERS, binary, conj, no_slope, ops, record, unary
from opscope.engine.scalar import analytic, maths
from opscope.engine.scalar.value import Value, where


def abs_config(inputs: Sequence[Input], out: Tensor | None) -> Config:
    (input,) = inputs
    assert isinstance(input, Tensor)
    if not input.dtype.is_complex:
        return UNARY
    return Config(check_all_same_dtype=False, static_dtype=input.dtype.real if out is None else None)


def check_real_output(plan: Plan) -> None:
    (output,) = plan.outputs
    assert plan.common_dtype and output.meta
    if not plan.common_dtype.is_complex:
        return
    if output.role == "read-write":
        raise OpError("dtype", f"the result is real, so it cannot replace {output}")
    if not output.meta.dtype.is_inexact:
        real, wanted = plan.common_dtype.real, output.meta.dtype
        raise OpError("dtype", f"the result is {real}, which cannot be cast to the {wanted} of {output}")


unary(
    "abs",
    "The absolute value, or the modulus of a complex number.",
    abs_config,
    abs,
    lambda x: np.abs(x),
    lambda grad, input: grad * input.sgn(),
    dtypes=NUMBERS,
    check=check_real_output,
    aliases=("absolute",),
    operator="abs",
)


def _sign(x: Value) -> Value:
    if x.dtype is dtypes.bool_:
        return x
    if x.dtype.is_complex:
        wide = x.to(dtypes.complex128)
        return where(x == 0, 0, (wide / abs(wide)).to(x.dtype))
    return (x > 0).to(x.dtype) - (x < 0).to(x.dtype)


def _sgn_gradient(grad: Tensor, input: Tensor, result: Tensor) -> Tensor:
    if not input.is_complex():
        return grad.new_zeros(grad.shape)
    return ops.where(input == 0, 0, (grad - result * result * conj(grad)) / (2 * input.abs()))


unary(
    "sign",
    "-1, 0 or 1 by the sign of input; 0 for NaN.",
    UNARY,
    _sign,
    lambda x: np.select([x > 0, x < 0], [1, -1]),
    no_slope,
    dtypes=dtypes.REALS,
)
unary(
    "sgn",
    "As sign, and input / abs(input) for a complex number.",
    UNARY,
    _sign,
    lambda x: np.sign(x) if np.iscomplexobj(x) else np.select([x > 0, x < 0], [1, -1]),
    _sgn_gradient,
)
binary(
    "copysign",
    "The magnitude of input with the sign of other.",
    BINARY_FLOAT,
    maths.copysign,
    lambda a, b: np.copysign(a, b),
    (
        lambda grad, input, result: grad * (result / input).masked_fill_(input == 0, 0),
        lambda grad: grad.new_zeros(grad.shape),
    ),
    overloads=NUMBER_SECOND,
    dtypes=dtypes.REALS,
)

_CONJUGATE = Pointwise("conj_physical", analytic.conj, ("input",), UNARY)


def _conj_physical(input: Tensor, out: Tensor | None = None) -> Tensor:
    return input if out is None and not input.dtype.is_complex else _CONJUGATE(input, out=out)


record(
    _CONJUGATE,
    "The complex conjugate. A real tensor is its own.",
    ["conj_physical(Tensor self) -> Tensor"],
    run=_conj_physical,
    reference=lambda input: np.conj(input),
    derivatives={"input": lambda grad: conj(grad)},
    aten_names=("_conj_physical",),
)
