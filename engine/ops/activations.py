"""Activation functions. Their gradient kernels are in activation_gradients.py."""

import math
from typing import Any

from opscope.engine.core import dtypes
from opscope.engine.core.errors import OpError
from opscope.engine.core.lazy import np
from opscope.engine.core.tensor import Tensor
from opscope.engine.dispatch.op import Form, Like, Sample
from opscope.engine.dispatch.pointwise import Pointwise
from opscope.engine.iterator.config import UNARY, UNARY_FLOAT
from opscope.engine.ops.elementwise import INEXACT, REAL_NUMBERS, conj, ops, record, scipy_special, unary
from opscope.engine.ops.selection import clamped
from opscope.engine.scalar import analytic, maths
from opscope.engine.scalar.value import Value, where

# gelu's tanh form is x * sigmoid(GELU_SCALE * (x + GELU_CUBIC * x ** 3)).
GELU_SCALE = 2 * math.sqrt(2 / math.pi)
GELU_CUBIC = 0.044715
ACTIVATION = Form.FUNCTION | Form.INPLACE_FLAG  # the forms of `torch.nn.functional`
APPROXIMATE = "*, str approximate='none'"


def reference_sigmoid(x: Any) -> Any:
    if not np.iscomplexobj(x):
        return scipy_special().expit(x)
    return np.where(x.real < 0, np.exp(x) / (1 + np.exp(x)), 1 / (1 + np.exp(-x)))


unary(
    "sigmoid",
    "1 / (1 + exp(-input)).",
    UNARY_FLOAT,
    analytic.sigmoid,
    reference_sigmoid,
    lambda grad, result: ops.sigmoid_backward(grad, result),
    ulp=4,
)
unary(
    "relu",
    "max(input, 0).",
    UNARY,
    lambda x: where(x < 0, 0, x),
    lambda x: np.maximum(x, 0),
    lambda grad, result: ops.threshold_backward(grad, result, 0),
    dtypes=REAL_NUMBERS,
    forms=Form.FUNCTIONAL | Form.INPLACE | Form.INPLACE_FLAG,
)
unary(
    "leaky_relu",
    "input where it is positive, and negative_slope * input elsewhere.",
    UNARY,
    lambda x, negative_slope: where(x > 0, x, x * negative_slope),
    lambda x, negative_slope: np.where(x > 0, x, x * negative_slope),
    lambda grad, input, negative_slope: ops.leaky_relu_backward(
        grad, input, negative_slope, self_is_result=False
    ),
    options="Scalar negative_slope=0.01",
    samples=(Sample(Like()), Sample(Like(), 0.2)),
    ulp=1,
    dtypes=dtypes.FLOATS,
    forms=ACTIVATION,
)


def _silu(x: Value) -> Value:
    if x.dtype.is_complex:
        return x * analytic.sigmoid(x)
    # Far to the left the sigmoid is subnormal while the result is not, so it is kept scaled up.
    far = x < -64
    growth = maths.exp(where(far, x + 32, -x))
    return where(far, x * growth * math.exp(-32), x / (1 + growth))


unary(
    "silu",
    "input * sigmoid(input).",
    UNARY,
    _silu,
    lambda x: x * reference_sigmoid(x),
    lambda grad, input: ops.silu_backward(grad, conj(input)),
    ulp=4,
    dtypes=INEXACT,
    forms=Form.FUNCTION | Form.OUT | Form.INPLACE_FLAG,
)


def uses_tanh(approximate: str) -> bool:
    if approximate not in ("none", "tanh"):
        raise OpError("argument", f"approximate must be 'none' or 'tanh', not {approximate!r}")
    return approximate == "tanh"


def normal_cdf(x: Value) -> Value:
    """By erfc, since 1 + erf cancels in the negative tail."""
    return 0.5 * maths.erfc(x * -math.sqrt(0.5))


def gelu_logit(x: Value) -> Value:
    return x * maths.fma(x * x, GELU_SCALE * GELU_CUBIC, GELU_SCALE)


def _gelu(x: Value, approximate: str) -> Value:
    return x / (1 + maths.exp(-gelu_logit(x))) if uses_tanh(approximate) else x * normal_cdf(x)


def _reference_gelu(x: Any, approximate: str) -> Any:
    if approximate == "tanh":
        return x * reference_sigmoid(np.sqrt(8 / np.pi) * (x + 0.044715 * x**3))
    return x * scipy_special().ndtr(x)


unary(
    "gelu",
    "input times the normal distribution function of input, or its 'tanh' approximation.",
    UNARY,
    _gelu,
    _reference_gelu,
    lambda grad, input, approximate: ops.gelu_backward(grad, input, approximate=approximate),
    options=APPROXIMATE,
    samples=(Sample(Like()), Sample(Like(), approximate="tanh")),
    ulp=4,
    rounds_midway=True,
    dtypes=dtypes.FLOATS,
    forms=Form.FUNCTION | Form.OUT,
)


def _softplus(x: Value, beta: Value, threshold: Value) -> Value:
    return where(x * beta > threshold, x, maths.log1p(maths.exp(x * beta)) / beta)


unary(
    "softplus",
    "log(1 + exp(beta * input)) / beta, and input itself where beta * input is above threshold.",
    UNARY,
    _softplus,
    lambda x, beta, threshold: np.where(x * beta > threshold, x, np.logaddexp(0, x * beta) / beta),
    lambda grad, input, beta, threshold: ops.softplus_backward(grad, input, beta, threshold),
    options="Scalar beta=1, Scalar threshold=20",
    samples=(Sample(Like()), Sample(Like(), 2, 4)),
    ulp=4,
    rounds_midway=True,
    dtypes=dtypes.FLOATS,
    forms=Form.FUNCTION | Form.OUT,
)

_HARDTANH = Pointwise("hardtanh", clamped, ("input",), UNARY, REAL_NUMBERS)


def _hardtanh(input: Tensor, min_val: float, max_val: float, out: Tensor | None = None) -> Tensor:
    if min_val > max_val:
        raise OpError("argument", f"min_val {min_val} is greater than max_val {max_val}")
    if input.dtype is dtypes.uint8 and min_val <= -1:
        raise OpError("argument", f"min_val {min_val} is negative, and uint8 is unsigned")
    return _HARDTANH(input, out=out, min=min_val, max=max_val)


record(
    _HARDTANH,
    "input held between min_val and max_val, with no gradient on the bounds.",
    ["hardtanh(Tensor self, float min_val=-1, float max_val=1) -> Tensor"],
    run=_hardtanh,
    reference=lambda input, min_val, max_val: np.clip(
        input, *np.array([min_val, max_val]).astype(input.dtype)
    ),
    derivatives={
        "input": lambda grad, input, min_val, max_val: ops.hardtanh_backward(grad, input, min_val, max_val)
    },
    samples=(Sample(Like(), 0, 2), Sample(Like(), min_val=0.5, max_val=2.5)),
    forms=ACTIVATION,
)
