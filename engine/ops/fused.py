"""The fused arithmetic of optimiser steps: addcmul, addcdiv and lerp."""

from collections.abc import Sequence
from typing import Any

from opscope.engine.core.dtypes import Number
from opscope.engine.core.errors import OpError
from opscope.engine.core.lazy import np
from opscope.engine.core.tensor import Tensor
from opscope.engine.dispatch.op import Like, Sample
from opscope.engine.dispatch.planning import Input
from opscope.engine.dispatch.pointwise import Pointwise
from opscope.engine.dispatch.traits import Role
from opscope.engine.iterator.config import BINARY, PROMOTING, Config
from opscope.engine.iterator.plan import Plan
from opscope.engine.ops.elementwise import INEXACT, NUMBERS, conj, record, scaled
from opscope.engine.scalar import maths
from opscope.engine.scalar.value import Value, where

_INPUTS = ("input", "tensor1", "tensor2")
_SIGNATURES = (
    "(Tensor self, Tensor tensor1, Tensor tensor2, *, Scalar value=1) -> Tensor",
    ".deprecated(Tensor self, Scalar value, Tensor tensor1, Tensor tensor2) -> Tensor",
)
_DIVISOR = Like("m n", None, 1, 3)


def _refuse_integer_division(plan: Plan) -> None:
    _, dividend, divisor = plan.inputs
    if not any(operand.meta and operand.meta.dtype.is_inexact for operand in (dividend, divisor)):
        raise OpError(
            "dtype",
            f"addcdiv does not divide integers, and {dividend} and {divisor} both hold them; "
            "convert one to a float dtype, or use div with a rounding_mode",
        )


_ADDCMUL = Pointwise(
    "addcmul", lambda x, a, b, value: maths.multiply_add(value * a, b, x), _INPUTS, BINARY, NUMBERS
)
_ADDCDIV = Pointwise(
    "addcdiv",
    lambda x, a, b, value: x + value * a / b,
    _INPUTS,
    PROMOTING,
    INEXACT,
    check=_refuse_integer_division,
)

record(
    _ADDCMUL,
    "input + value * tensor1 * tensor2.",
    ["addcmul" + signature for signature in _SIGNATURES],
    reference=lambda input, tensor1, tensor2, value: (
        input + np.asarray(value).astype(input.dtype) * tensor1 * tensor2
    ),
    derivatives={
        "input": lambda grad: grad,
        "tensor1": lambda grad, tensor2, value: grad * conj(tensor2 * value),
        "tensor2": lambda grad, tensor1, value: grad * conj(tensor1 * value),
    },
    samples=(Sample(Like(), Like(), Like(), value=2), Sample(Like(), Like("n"), Like("m 1"))),
    tolerance_ulp=2,
    rounds_midway=True,
    roles={"value": Role.SCALE},
)
record(
    _ADDCDIV,
    "input + value * tensor1 / tensor2.",
    ["addcdiv" + signature for signature in _SIGNATURES],
    reference=lambda input, tensor1, tensor2, value: input + value * tensor1 / tensor2,
    derivatives={
        "input": lambda grad: grad,
        "tensor1": lambda grad, tensor2, value: scaled(grad / conj(tensor2), value),
        "tensor2": lambda grad, tensor1, tensor2, value: scaled(
            -grad * conj(tensor1 / tensor2 / tensor2), value
        ),
    },
    samples=(
        Sample(Like(), Like(), _DIVISOR, value=-0.5),
        Sample(Like(), Like("n"), _DIVISOR._replace(dims="m 1")),
    ),
    tolerance_ulp=3,
    rounds_midway=True,
    roles={"value": Role.SCALE},
)


def _interpolate(start: Value, end: Value, weight: Value) -> Value:
    """Step from the nearer end, so that weights 0 and 1 give the ends exactly."""
    near_start = abs(weight) < 0.5
    step = where(near_start, weight, weight - 1)
    return maths.multiply_add(step, end - start, where(near_start, start, end))


def _reference_lerp(input: Any, end: Any, weight: Any) -> Any:
    span = end - input
    return np.where(np.abs(weight) < 0.5, input + weight * span, end - (1 - weight) * span)


def _check_ends(plan: Plan) -> None:
    start, end = plan.inputs[:2]
    assert start.meta and end.meta
    if start.meta.dtype is not end.meta.dtype:
        raise OpError(
            "dtype", f"{end} is {end.meta.dtype} but {start} is {start.meta.dtype}, and lerp does not cast"
        )


def _weight_config(inputs: Sequence[Input], out: Tensor | None) -> Config:
    """Only a 0-dim weight may have another dtype."""
    weight = inputs[2]
    return Config(allow_cpu_scalars=True) if isinstance(weight, Tensor) and weight.ndim else BINARY


_LERP = Pointwise(
    "lerp", _interpolate, ("input", "end", "weight"), _weight_config, INEXACT, check=_check_ends
)
_LERP_BY_NUMBER = Pointwise("lerp", _interpolate, ("input", "end"), BINARY, INEXACT, check=_check_ends)


def _lerp(input: Tensor, end: Tensor, weight: Tensor | Number, out: Tensor | None = None) -> Tensor:
    if isinstance(weight, Tensor):
        return _LERP(input, end, weight, out=out)
    return _LERP_BY_NUMBER(input, end, out=out, weight=weight)


record(
    _LERP,
    "input + weight * (end - input).",
    [
        "lerp.Tensor(Tensor self, Tensor end, Tensor weight) -> Tensor",
        "lerp.Scalar(Tensor self, Tensor end, Scalar weight) -> Tensor",
    ],
    run=_lerp,
    reference=_reference_lerp,
    derivatives={
        "input": lambda grad, weight: grad * conj(1 - weight),
        "end": lambda grad, weight: grad * conj(weight),
        "weight": lambda grad, input, end: grad * conj(end - input),
    },
    samples=(
        Sample(Like(), Like(), Like("m n", None, -0.5, 1.5)),
        Sample(Like(), Like("n"), 0.1),
        Sample(Like(), Like(), 0.75),
    ),
    tolerance_ulp=2,
    rounds_midway=True,
)
