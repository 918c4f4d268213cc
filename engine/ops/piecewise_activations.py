"""Activations that are made of straight or quadratic pieces, each with its gradient kernel."""

from typing import Any

from opscope.engine.core import dtypes
from opscope.engine.core.dtypes import Number
from opscope.engine.core.errors import OpError
from opscope.engine.core.lazy import np
from opscope.engine.core.tensor import Tensor
from opscope.engine.dispatch.op import Form, Like, Sample
from opscope.engine.dispatch.pointwise import Pointwise
from opscope.engine.dispatch.traits import Trait
from opscope.engine.iterator.config import BINARY, UNARY, Config
from opscope.engine.ops.activation_gradients import backward_op
from opscope.engine.ops.activations import ACTIVATION
from opscope.engine.ops.declare import declare
from opscope.engine.ops.elementwise import REAL_NUMBERS, delivered, no_slope, ops, record, unary
from opscope.engine.ops.selection import clamped
from opscope.engine.scalar.value import where

_THRESHOLD = Pointwise(
    "threshold",
    lambda x, same, threshold, value: where(x <= threshold, value, same),
    ("input", "input"),  # ATen shares the kernel with threshold_backward
    BINARY._replace(check_mem_overlap=False),
    REAL_NUMBERS,
)
record(
    _THRESHOLD,
    "input where it is above threshold, and value elsewhere.",
    ["threshold(Tensor self, Scalar threshold, Scalar value) -> Tensor"],
    run=lambda input, **options: _THRESHOLD(input, input, **options),
    reference=lambda input, threshold, value: np.where(
        input <= np.asarray(threshold).astype(input.dtype), np.asarray(value).astype(input.dtype), input
    ),
    derivatives={"input": lambda grad, input, threshold: ops.threshold_backward(grad, input, threshold)},
    samples=(Sample(Like(), 1, 2), Sample(Like(), 0.5, 7.5)),
    forms=ACTIVATION | Form.OUT,
)


@declare(
    "unary",
    "relu6(Tensor self) -> Tensor",
    forms=ACTIVATION,
    reference=lambda input: np.clip(input, 0, 6),
    samples=(Sample(Like("m n", None, -3, 9)),),
    dtypes=REAL_NUMBERS,
    composite=True,
)
def relu6(input: Tensor, out: Tensor | None = None) -> Tensor:
    """input held between 0 and 6."""
    return ops.hardtanh(input, 0, 6, inplace=out is not None)


_WIDE = Like("m n", None, -5, 5)
_HARD: dict[str, Any] = {"ulp": 2, "rounds_midway": True, "dtypes": dtypes.FLOATS, "forms": ACTIVATION}
unary(
    "hardsigmoid",
    "relu6(input + 3) / 6.",
    UNARY,
    lambda x: clamped(x + 3, x.like(0), x.like(6)) / 6,
    lambda x: np.clip(x / 6 + 0.5, 0, 1),
    lambda grad, input: ops.hardsigmoid_backward(grad, input),
    samples=(Sample(_WIDE),),
    **_HARD,
)
backward_op(
    "hardsigmoid_backward(Tensor grad_output, Tensor self)",
    lambda grad, x: where(abs(x) < 3, grad * (1 / 6), 0),
    lambda grad, x: np.where(np.abs(x) < 3, grad / 6, 0),
    lambda grad, input: ops.hardsigmoid_backward(grad, input),
    no_slope,
    samples=(Sample(Like(), _WIDE), Sample(Like("n"), _WIDE)),
)
unary(
    "hardswish",
    "input * hardsigmoid(input).",
    UNARY,
    lambda x: x * clamped(x + 3, x.like(0), x.like(6)) / 6,
    lambda x: x * np.clip(x / 6 + 0.5, 0, 1),
    lambda grad, input: ops.hardswish_backward(grad, input),
    samples=(Sample(_WIDE),),
    **_HARD,
)
backward_op(
    "hardswish_backward(Tensor grad_output, Tensor self)",
    lambda grad, x: where(x <= -3, 0, where(x < 3, grad * (x / 3 + 0.5), grad)),
    lambda grad, x: np.select([x <= -3, x < 3], [0, grad * (2 * x + 3) / 6], grad),
    lambda grad, input: ops.hardswish_backward(grad, input),
    lambda grad, grad_output, input: ops.where(input.abs() < 3, grad * grad_output / 3, 0),
    samples=(Sample(Like(), _WIDE), Sample(Like("n"), _WIDE)),
)

_SHRINKING: dict[str, Any] = {
    "options": "Scalar lambd=0.5",
    "samples": (Sample(Like()), Sample(Like(), 1.25)),
    "dtypes": dtypes.FLOATS,
}
unary(
    "hardshrink",
    "input, and 0 where it is within lambd of 0.",
    UNARY,
    lambda x, lambd: where(abs(x) <= lambd, 0, x),
    lambda x, lambd: np.where(np.abs(x) <= lambd, 0, x),
    lambda grad, input, lambd: ops.hardshrink_backward(grad, input, lambd),
    forms=Form.FUNCTIONAL | Form.OUT,
    **_SHRINKING,
)
backward_op(
    "hardshrink_backward(Tensor grad_output, Tensor self, Scalar lambd)",
    lambda grad, x, lambd: where(abs(x) <= lambd, 0, grad),
    lambda grad, x, lambd: np.where(np.abs(x) <= lambd, 0, grad),
    lambda grad, input, lambd: ops.hardshrink_backward(grad, input, lambd),
    no_slope,
    samples=(Sample(Like(), Like(), 0.5), Sample(Like("n"), Like(), 1.25)),
    aten_names=("softshrink_backward",),
)


def _softshrink(input: Tensor, lambd: Number, out: Tensor | None = None) -> Tensor:
    if lambd.imag or not 0 <= lambd.real <= input.dtype.bounds[1]:
        raise OpError(
            "argument", f"softshrink() needs lambd from 0 to the largest {input.dtype}, not {lambd}"
        )
    return _SOFTSHRINK.pointwise(input, out=out, lambd=lambd)


_SOFTSHRINK = unary(
    "softshrink",
    "input moved towards 0 by lambd, and no further than 0.",
    UNARY,
    lambda x, lambd: x - clamped(x, -lambd, lambd),
    lambda x, lambd: np.sign(x) * np.maximum(np.abs(x) - lambd, 0),
    lambda grad, input, lambd: ops.hardshrink_backward(grad, input, lambd),
    run=_softshrink,
    ulp=1,
    rounds_midway=True,
    forms=Form.FUNCTION | Form.OUT,
    **_SHRINKING,
)

_PRELU = Pointwise(
    "_prelu_kernel",
    lambda x, weight: where(x > 0, x, x * weight),
    ("input", "weight"),
    Config(),
    dtypes.FLOATS,
)
_PRELU_SAMPLES = (Sample(Like(), Like("1 n")), Sample(Like(), Like("1 1")))
record(
    _PRELU,
    "input where it is positive, and weight * input elsewhere.",
    ["_prelu_kernel(Tensor self, Tensor weight) -> Tensor"],
    reference=lambda input, weight: np.where(input > 0, input, input * weight),
    derivatives={
        "input": lambda grad, input, weight: ops._prelu_kernel_backward(grad, input, weight)[0],
        "weight": lambda grad, input, weight: ops._prelu_kernel_backward(grad, input, weight)[1],
    },
    samples=_PRELU_SAMPLES,
    tolerance_ulp=1,
    forms=Form.FUNCTION,
)


_TO_INPUT, _TO_WEIGHT = (
    Pointwise("prelu_backward", body, ("input", "weight", "grad_output"), Config(), dtypes.FLOATS)
    for body in (
        lambda x, weight, grad: where(x > 0, grad, grad * weight),
        lambda x, weight, grad: where(x > 0, 0, grad * x),
    )
)


@declare(
    "ternary",
    "_prelu_kernel_backward(Tensor grad_output, Tensor self, Tensor weight) -> (Tensor, Tensor)",
    forms=Form.FUNCTION,
    reference=lambda grad_output, input, weight: (
        np.where(input > 0, grad_output, grad_output * weight),
        np.where(input > 0, 0, grad_output * input),
    ),
    samples=(Sample(Like(), Like(), Like("1 n")),),
    dtypes=dtypes.FLOATS,
    tolerance_ulp=1,
)
def prelu_backward(grad_output: Tensor, input: Tensor, weight: Tensor) -> tuple[Tensor, Tensor]:
    """The gradients of _prelu_kernel, with that of weight not yet summed."""
    return _TO_INPUT(input, weight, grad_output), _TO_WEIGHT(input, weight, grad_output)


def _by_channel(weight: Any, ndim: int) -> Any:
    return weight.reshape([-1 if dim == 1 else 1 for dim in range(ndim)])


@declare(
    "binary",
    "prelu(Tensor self, Tensor weight) -> Tensor",
    reference=lambda input, weight: np.where(input > 0, input, input * _by_channel(weight, input.ndim)),
    samples=(Sample(Like(), Like("n")), Sample(Like("2 3 n"), Like("3")), Sample(Like("n"), Like("1"))),
    dtypes=dtypes.FLOATS,
    composite=True,
    tolerance_ulp=1,
)
def prelu(input: Tensor, weight: Tensor) -> Tensor:
    """leaky_relu with a slope that is learnt: one for all, or one for each index of dim 1."""
    channels = input.shape[1] if input.ndim > 1 else 1
    if weight.ndim > 1 or weight.numel() not in (1, channels):
        raise OpError("shape", f"prelu() needs 1 or {channels} slopes in a row, not the shape {weight.shape}")
    return ops._prelu_kernel(input, _by_channel(weight, input.ndim))


@declare(
    "unary",
    "rrelu(Tensor self, Scalar lower=0.125, Scalar upper=0.3333333333333333, bool training=False) -> Tensor",
    forms=ACTIVATION,
    reference=lambda input, lower, upper, training: np.where(input > 0, input, input * (lower + upper) / 2),
    samples=(Sample(Like()), Sample(Like(), 0.25, 0.5)),
    dtypes=dtypes.FLOATS,
    composite=True,
    tolerance_ulp=2,
    traits=Trait.RANDOM,
)
def rrelu(input: Tensor, lower: float, upper: float, training: bool, out: Tensor | None = None) -> Tensor:
    """leaky_relu with slopes drawn between lower and upper, or outside training their mean. Row-major."""
    if not lower.real <= upper.real:
        raise OpError("argument", f"rrelu() needs lower <= upper, not {lower} and {upper}")
    source = input.contiguous() if out is None else input.clone()
    if training:
        return delivered(ops._prelu_kernel(source, ops.empty_like(source).uniform_(lower, upper)), out)
    return delivered(ops.leaky_relu(source, (lower + upper) / 2), out)
