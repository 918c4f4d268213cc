"""The kernels that carry a gradient back through an activation in one pass, under ATen's names."""

import math
from collections.abc import Callable
from typing import Any

from opscope.engine.core import dtypes
from opscope.engine.core.errors import OpError
from opscope.engine.core.lazy import np
from opscope.engine.core.tensor import Tensor
from opscope.engine.dispatch.op import Form, Like, Op, Sample
from opscope.engine.dispatch.pointwise import Pointwise
from opscope.engine.iterator.config import BINARY, Config
from opscope.engine.ops.activations import (
    APPROXIMATE,
    GELU_CUBIC,
    GELU_SCALE,
    gelu_logit,
    normal_cdf,
    reference_sigmoid,
    uses_tanh,
)
from opscope.engine.ops.elementwise import INEXACT, REAL_NUMBERS, conj, no_slope, ops, record, scipy_special
from opscope.engine.scalar import analytic, maths
from opscope.engine.scalar.value import Value, where


def backward_op(
    signature: str,
    body: Callable[..., Value],
    reference: Callable[..., Any],
    *derivatives: Callable[..., Tensor],
    inputs: tuple[str, str] = ("grad_output", "input"),
    config: Config = BINARY,
    summary: str = "",
    samples: tuple[Sample, ...] = (Sample(Like(), Like()), Sample(Like("n"), Like())),
    **fields: Any,
) -> Op:
    """Define ATen's `x_backward`. `body` and `reference` get the two `inputs` by position.

    The first of `derivatives` is for `grad_output`, and the second for the tensor that the activation saved.
    """
    name, (saved,) = signature.partition("(")[0], set(inputs) - {"grad_output"}
    fields = {"tolerance_ulp": 4, "rounds_midway": True, "dtypes": dtypes.FLOATS, **fields}
    return record(
        Pointwise(name, body, inputs, config, fields["dtypes"]),
        summary or f"The gradient of {name.removesuffix('_backward')}.",
        [f"{signature} -> Tensor"],
        reference=lambda **given: reference(*[given.pop(x) for x in inputs], **given),
        derivatives=dict(zip(("grad_output", saved), derivatives, strict=True)),
        samples=samples,
        forms=Form.FUNCTION,
        **fields,
    )


_EXACT: dict[str, Any] = {"tolerance_ulp": 0, "rounds_midway": False}

backward_op(
    "threshold_backward(Tensor grad_output, Tensor self, Scalar threshold)",
    lambda x, grad, threshold: where(x <= threshold, 0, grad),
    lambda x, grad, threshold: np.where(x <= np.asarray(threshold).astype(x.dtype), 0, grad),
    lambda grad, input, threshold: ops.threshold_backward(grad, input, threshold),
    no_slope,
    inputs=("input", "grad_output"),  # ATen's order here, which lets `input` choose the layout
    config=BINARY._replace(check_mem_overlap=False),
    summary="The gradient of relu: grad_output, and 0 where input is at most threshold.",
    samples=(Sample(Like(), Like(), 0), Sample(Like("n"), Like(), 1)),
    dtypes=REAL_NUMBERS,
    **_EXACT,
)
backward_op(
    "sigmoid_backward(Tensor grad_output, Tensor output)",
    lambda grad, y: grad * analytic.conj((1 - y) * y),
    lambda grad, y: grad * np.conj(y * (1 - y)),
    lambda grad, output: ops.sigmoid_backward(grad, conj(output)),
    lambda grad, grad_output, output: conj(grad) * grad_output * (1 - 2 * conj(output)),
    inputs=("grad_output", "output"),
    summary="The gradient of sigmoid, from its output.",
    dtypes=INEXACT,
)
backward_op(
    "tanh_backward(Tensor grad_output, Tensor output)",
    lambda grad, y: grad * analytic.conj(maths.multiply_add(-y, y, y.like(1))),
    lambda grad, y: grad * np.conj((1 - y) * (1 + y)),
    lambda grad, output: ops.tanh_backward(grad, conj(output)),
    lambda grad, grad_output, output: conj(grad) * (-2 * conj(output)) * grad_output,
    inputs=("grad_output", "output"),
    summary="The gradient of tanh, from its output.",
    dtypes=INEXACT,
)


def _silu_slope(x: Value) -> Value:
    """Unlike the two above, ATen leaves this one unconjugated."""
    gate = analytic.sigmoid(x)
    return gate * maths.multiply_add(x, 1 - gate, x.like(1))


def _silu_curvature(x: Tensor) -> Tensor:
    gate = x.sigmoid()
    return gate * (1 - gate) * (2 + x * (1 - 2 * gate))


backward_op(
    "silu_backward(Tensor grad_output, Tensor self)",
    lambda grad, x: grad * _silu_slope(x),
    lambda grad, x: grad * (reference_sigmoid(x) * (1 + x * reference_sigmoid(-x))),
    lambda grad, input: ops.silu_backward(grad, conj(input)),
    lambda grad, grad_output, input: grad * conj(grad_output * _silu_curvature(input)),
    summary="The gradient of silu, from its input.",
    dtypes=INEXACT,
)

_PEAK_DENSITY = 1 / math.sqrt(2 * math.pi)


def _gelu_slope(x: Value, approximate: str) -> Value:
    if not uses_tanh(approximate):
        return maths.fma(x * _PEAK_DENSITY, maths.exp(-0.5 * x * x), normal_cdf(x))
    logit = gelu_logit(x)
    decay = maths.exp(-abs(logit))
    upper = 1 / (1 + decay)
    lower = decay * upper  # 1 - upper, without the cancellation
    logit_slope = maths.fma(x * x, 3 * GELU_SCALE * GELU_CUBIC, GELU_SCALE)
    return where(x < 0, lower, upper) + upper * lower * x * logit_slope


def _reference_gelu_slope(x: Any, approximate: str) -> Any:
    if approximate == "none":
        return scipy_special().ndtr(x) + x * np.exp(-(x**2) / 2) / np.sqrt(2 * np.pi)
    inner = np.sqrt(2 / np.pi) * (x + 0.044715 * x**3)
    bend = x / 2 * np.cosh(inner) ** -2 * np.sqrt(2 / np.pi) * (1 + 3 * 0.044715 * x**2)
    return reference_sigmoid(2 * inner) + bend


def _gelu_curvature(x: Tensor, approximate: str) -> Tensor:
    if not uses_tanh(approximate):
        return (-0.5 * x * x).exp() * _PEAK_DENSITY * (2 - x * x)
    gate = (GELU_SCALE * (x + GELU_CUBIC * x**3)).sigmoid()
    slope, bend = GELU_SCALE * (1 + 3 * GELU_CUBIC * x * x), 6 * GELU_SCALE * GELU_CUBIC * x
    return gate * (1 - gate) * (2 * slope + x * ((1 - 2 * gate) * slope * slope + bend))


backward_op(
    f"gelu_backward(Tensor grad_output, Tensor self, {APPROXIMATE})",
    lambda grad, x, approximate: grad * _gelu_slope(x, approximate),
    lambda grad, x, approximate: grad * _reference_gelu_slope(x, approximate),
    lambda grad, input, approximate: ops.gelu_backward(grad, input, approximate=approximate),
    lambda grad, grad_output, input, approximate: grad * grad_output * _gelu_curvature(input, approximate),
    summary="The gradient of gelu, from its input.",
    samples=(Sample(Like(), Like()), Sample(Like("n"), Like(), approximate="tanh")),
)
backward_op(
    "hardtanh_backward(Tensor grad_output, Tensor self, Scalar min_val, Scalar max_val)",
    lambda grad, x, min_val, max_val: where((x <= min_val) | (x >= max_val), 0, grad),
    lambda grad, x, min_val, max_val: np.where((x <= min_val) | (x >= max_val), 0, grad),
    lambda grad, input, min_val, max_val: ops.hardtanh_backward(grad, input, min_val, max_val),
    no_slope,
    summary="The gradient of hardtanh: grad_output, and 0 where input is on or beyond a bound.",
    samples=(Sample(Like(), Like(), -1, 1), Sample(Like("n"), Like(), 0.0, 1.5)),
    **_EXACT,
)


def _leaky_relu_backward(
    grad_output: Tensor, input: Tensor, negative_slope: float, self_is_result: bool
) -> Tensor:
    if self_is_result and negative_slope.real < 0:
        raise OpError("argument", "with a negative slope, leaky_relu's result does not tell its input's sign")
    return _LEAKY_RELU.pointwise(input, grad_output, negative_slope=negative_slope)


_LEAKY_RELU = backward_op(
    "leaky_relu_backward(Tensor grad_output, Tensor self, Scalar negative_slope, bool self_is_result)",
    lambda x, grad, negative_slope: where(x > 0, grad, grad * negative_slope),
    lambda x, grad, negative_slope, **_: grad * np.where(x > 0, 1, negative_slope),
    lambda grad, input, negative_slope: ops.leaky_relu_backward(
        grad, input, negative_slope, self_is_result=False
    ),
    no_slope,
    inputs=("input", "grad_output"),
    summary="The gradient of leaky_relu, from its input or its result.",
    samples=(Sample(Like(), Like(), 0.25, False), Sample(Like("n"), Like(), 0.01, True)),
    run=_leaky_relu_backward,
    tolerance_ulp=1,
    rounds_midway=False,
)
