"""The exponential linear units, mish, logsigmoid, glu and logit, each with its gradient kernel."""

from typing import Any

from opscope.engine.core import dtypes
from opscope.engine.core.device import CPU
from opscope.engine.core.errors import OpError
from opscope.engine.core.lazy import np
from opscope.engine.core.strides import wrap_dim
from opscope.engine.core.tensor import Tensor
from opscope.engine.dispatch.op import Form, Like, Sample
from opscope.engine.dispatch.pointwise import Pointwise
from opscope.engine.dispatch.results import claim_result
from opscope.engine.iterator.config import BINARY, UNARY, UNARY_FLOAT, Config
from opscope.engine.ops.activation_gradients import backward_op
from opscope.engine.ops.activations import ACTIVATION, reference_sigmoid
from opscope.engine.ops.declare import declare, define_op
from opscope.engine.ops.elementwise import no_slope, ops, unary
from opscope.engine.ops.selection import clamped
from opscope.engine.scalar import analytic, maths
from opscope.engine.scalar.value import Value, where

_ROUNDS: dict[str, Any] = {"dtypes": dtypes.FLOATS, "tolerance_ulp": 4, "rounds_midway": True}
_SELU = 1.6732632423543772, 1.0507009873554805  # its alpha and scale


def _reference_elu(x: Any, alpha: float, scale: float = 1, input_scale: float = 1) -> Any:
    return scale * np.where(x > 0, x, alpha * np.expm1(input_scale * x))


unary(
    "elu",
    "scale * input where it is positive, and scale * alpha * expm1(input_scale * input) elsewhere.",
    UNARY,
    lambda x, alpha, scale, input_scale: scale * where(x > 0, x, alpha * maths.expm1(x * input_scale)),
    _reference_elu,
    lambda grad, input, alpha, scale, input_scale: ops.elu_backward(
        grad, alpha, scale, input_scale, is_result=False, self_or_result=input
    ),
    options="Scalar alpha=1, Scalar scale=1, Scalar input_scale=1",
    samples=(Sample(Like()), Sample(Like(), 0.5)),
    ulp=4,
    dtypes=dtypes.FLOATS,
    forms=ACTIVATION,
)


def _elu_backward(
    grad: Value, x: Value, alpha: Value, scale: Value, input_scale: Value, is_result: Value
) -> Value:
    left = where(is_result != 0, x + alpha * scale, alpha * scale * maths.exp(x * input_scale))
    return grad * where(x <= 0, input_scale * left, scale)


def _reference_elu_backward(
    grad: Any, x: Any, alpha: float, scale: float, input_scale: float, is_result: bool
) -> Any:
    left = x + alpha * scale if is_result else alpha * scale * np.exp(x * input_scale)
    return grad * np.where(x <= 0, input_scale * left, scale)


def _elu_curvature(
    grad: Tensor,
    grad_output: Tensor,
    alpha: float,
    scale: float,
    input_scale: float,
    is_result: bool,
    self_or_result: Tensor,
) -> Tensor:
    bend = input_scale if is_result else alpha * scale * input_scale**2 * (self_or_result * input_scale).exp()
    return ops.where(self_or_result < 0, grad * grad_output * bend, 0)


backward_op(
    "elu_backward(Tensor grad_output, Scalar alpha, Scalar scale, Scalar input_scale, bool is_result,"
    " Tensor self_or_result)",
    _elu_backward,
    _reference_elu_backward,
    lambda grad, alpha, scale, input_scale, is_result, self_or_result: ops.elu_backward(
        grad, alpha, scale, input_scale, is_result, self_or_result
    ),
    _elu_curvature,
    inputs=("grad_output", "self_or_result"),
    samples=(Sample(Like(), 0.5, 2, 1.5, False, Like()), Sample(Like("n"), 1, 1, 1, True, Like())),
)


@declare(
    "unary",
    "selu(Tensor self) -> Tensor",
    forms=ACTIVATION,
    reference=lambda input: _reference_elu(input, *_SELU),
    composite=True,
    **_ROUNDS,
)
def selu(input: Tensor, out: Tensor | None = None) -> Tensor:
    """elu, with the alpha and scale that keep a network's activations normalised."""
    return ops.elu(input, *_SELU, inplace=out is not None)


@declare(
    "unary",
    "celu(Tensor self, Scalar alpha=1.0) -> Tensor",
    forms=ACTIVATION,
    reference=lambda input, alpha: _reference_elu(input, alpha, 1, 1 / alpha),
    samples=(Sample(Like()), Sample(Like(), 0.5)),
    composite=True,
    **_ROUNDS,
)
def celu(input: Tensor, alpha: float, out: Tensor | None = None) -> Tensor:
    """input where it is positive, and alpha * expm1(input / alpha) elsewhere."""
    if not alpha:
        raise OpError("argument", "celu() divides by alpha, which is 0")
    return ops.elu(input, alpha, 1, 1 / alpha, inplace=out is not None)


def _mish_gate(x: Value) -> tuple[Value, Value]:
    """tanh(softplus(x)) is n / (n + 2) for n = e * (e + 2) and e = exp(x). Also gives its slope."""
    growth = maths.exp(maths.minimum(x, 20))  # beyond that the gate is 1
    n = growth * (growth + 2)
    share = 1 / (n + 2)
    return n * share, where(x > 20, 0, 4 * growth * share * (growth + 1) * share)


def _reference_mish_backward(grad: Any, x: Any) -> Any:
    softplus = np.logaddexp(0, x)
    return grad * (np.tanh(softplus) + x * reference_sigmoid(x) * np.cosh(softplus) ** -2)


def _mish_curvature(grad: Tensor, grad_output: Tensor, input: Tensor) -> Tensor:
    gate, slope = ops.softplus(input).tanh(), input.sigmoid()
    return grad * grad_output * (1 - gate * gate) * slope * (2 + input * (1 - slope - 2 * gate * slope))


unary(
    "mish",
    "input * tanh(softplus(input)).",
    UNARY,
    lambda x: x * _mish_gate(x)[0],
    lambda x: x * np.tanh(np.logaddexp(0, x)),
    lambda grad, input: ops.mish_backward(grad, input),
    ulp=8,
    rounds_midway=True,
    dtypes=dtypes.FLOATS,
    forms=ACTIVATION,
)
backward_op(
    "mish_backward(Tensor grad_output, Tensor self)",
    lambda grad, x: grad * maths.fma(x, *reversed(_mish_gate(x))),
    _reference_mish_backward,
    lambda grad, input: ops.mish_backward(grad, input),
    _mish_curvature,
)
backward_op(
    "softplus_backward(Tensor grad_output, Tensor self, Scalar beta, Scalar threshold)",
    lambda grad, x, beta, threshold: where(x * beta > threshold, grad, grad * analytic.sigmoid(x * beta)),
    lambda grad, x, beta, threshold: grad * np.where(x * beta > threshold, 1, reference_sigmoid(x * beta)),
    lambda grad, input, beta, threshold: ops.softplus_backward(grad, input, beta, threshold),
    lambda grad, grad_output, input, beta, threshold: (
        ops.sigmoid_backward(grad * grad_output * beta, (input * beta).sigmoid()) * (input * beta < threshold)
    ),
    samples=(Sample(Like(), Like(), 1, 20), Sample(Like("n"), Like(), 2, 4)),
)

_LOG_SIGMOID = Pointwise(
    "log_sigmoid",
    lambda x: maths.minimum(x, 0) - maths.log1p(maths.exp(-abs(x))),
    ("input",),
    UNARY,
    dtypes.FLOATS,
)


@declare(
    "unary",
    "logsigmoid(Tensor self) -> Tensor",
    forms=Form.FUNCTION | Form.OUT,
    reference=lambda input: -np.logaddexp(0, -input),
    derivatives={"input": lambda grad, input: grad * (-input).sigmoid()},
    aten_names=("log_sigmoid",),
    **_ROUNDS,
)
def logsigmoid(input: Tensor, out: Tensor | None = None) -> Tensor:
    """log(sigmoid(input)), without underflow. On the CPU a new result is row-major."""
    if input.device is CPU:
        out = claim_result(input.meta, input.dtype, out)
    return _LOG_SIGMOID(input, out=out)


@declare(
    "unary",
    "log_sigmoid_forward(Tensor self) -> (Tensor output, Tensor buffer)",
    forms=Form.FUNCTION,
    reference=lambda input: (-np.logaddexp(0, -input), np.exp(-np.abs(input))),
    composite=True,
    **_ROUNDS,
)
def log_sigmoid_forward(input: Tensor) -> tuple[Tensor, Tensor]:
    """logsigmoid, and the exp(-abs(input)) that ATen's CPU kernel keeps for the gradient."""
    return ops.logsigmoid(input), input.contiguous().abs().neg().exp()


_LOG_SIGMOID_BACKWARD = Pointwise(
    "log_sigmoid_backward",
    lambda x, decay, grad: grad * where(x < 0, 1 - decay / (1 + decay), decay / (1 + decay)),
    ("input", "buffer", "grad_output"),
    Config(),
    dtypes.FLOATS,
)


@declare(
    "ternary",
    "log_sigmoid_backward(Tensor grad_output, Tensor self, Tensor buffer) -> Tensor",
    forms=Form.FUNCTION,
    reference=lambda grad_output, input, buffer: (
        grad_output
        * (
            (input < 0) + np.where(input < 0, -buffer, buffer) / (1 + buffer)
            if buffer.size
            else reference_sigmoid(-input)
        )
    ),
    derivatives={
        "grad_output": lambda grad, input, buffer: ops.log_sigmoid_backward(grad, input, buffer),
        "input": no_slope,
        "buffer": lambda grad, grad_output, input, buffer: (
            grad * grad_output * ops.where(input < 0, -1, 1) / (1 + buffer).square()
        ),
    },
    samples=(Sample(Like(), Like(), Like("m n", None, 0.1, 1)),),
    **_ROUNDS,
)
def log_sigmoid_backward(grad_output: Tensor, input: Tensor, buffer: Tensor) -> Tensor:
    """The gradient of logsigmoid. `buffer` is that of log_sigmoid_forward, which a GPU leaves empty."""
    decay = buffer if buffer.numel() else input.abs().neg().exp()
    return _LOG_SIGMOID_BACKWARD(input, decay, grad_output, out=ops.empty_like(grad_output))


def _halves(input: Tensor, dim: int) -> tuple[Tensor, Tensor]:
    if not input.ndim or input.shape[wrap_dim(dim, input.ndim)] % 2:
        raise OpError(
            "shape", f"glu() halves dim {dim}, which needs an even size; the shape is {input.shape}"
        )
    half = input.shape[dim] // 2
    return input.narrow(dim, 0, half), input.narrow(dim, half, half)


def _reference_glu_backward(grad_output: Any, input: Any, dim: int) -> Any:
    value, gate = np.split(input, 2, dim)
    opening = reference_sigmoid(gate)
    return np.concatenate([grad_output * opening, grad_output * value * opening * (1 - opening)], dim)


_GLU = Pointwise(
    "glu", lambda value, gate: value * analytic.sigmoid(gate), ("value", "gate"), BINARY, dtypes.FLOATS
)
define_op(
    "reduction",
    "The first half along a dim, times the sigmoid of the second.",
    ["glu(Tensor self, int dim=-1) -> Tensor"],
    lambda input, dim: _GLU(*_halves(input, dim)),
    lambda input, dim: np.split(input, 2, dim)[0] * reference_sigmoid(np.split(input, 2, dim)[1]),
    forms=Form.FUNCTION,
    samples=(Sample(Like("m 6")), Sample(Like("4 n"), 0)),
    derivatives={"input": lambda grad, input, dim: ops.glu_backward(grad, input, dim)},
    **_ROUNDS,
)


@declare(
    "reduction",
    "glu_backward(Tensor grad_output, Tensor self, int dim) -> Tensor",
    forms=Form.FUNCTION,
    reference=_reference_glu_backward,
    samples=(Sample(Like("m 3"), Like("m 6"), -1), Sample(Like("2 n"), Like("4 n"), 0)),
    composite=True,
    **_ROUNDS,
)
def glu_backward(grad_output: Tensor, input: Tensor, dim: int) -> Tensor:
    """The gradient of glu. It is row-major."""
    if input.dtype not in dtypes.FLOATS:
        raise OpError("dtype", f"glu_backward is not defined for {input.dtype} tensors")
    value, gate = (half.to(input.dtype.opmath) for half in _halves(input, dim))
    opening = gate.sigmoid()
    halves = [grad_output * opening, ops.sigmoid_backward(grad_output * value, opening)]
    return ops.cat(halves, dim).to(input.dtype).contiguous()


def _logit(x: Value, eps: Value | None) -> Value:
    if eps is not None:
        x = where(eps < 0, x, where(x < eps, eps, clamped(x, max=1 - eps)))
    return maths.log(x / (1 - x))


def _reference_logit(x: Any, eps: float | None) -> Any:
    x = x if eps is None or eps < 0 else np.where(x < eps, eps, np.minimum(x, 1 - eps))
    return np.log(x) - np.log1p(-x)


def _logit_backward(grad: Value, x: Value, eps: Value | None) -> Value:
    slope = grad / abs(x * (1 - x))
    unclamped = where((x < 0) | (x > 1), float("nan"), slope)
    return unclamped if eps is None else where(eps < 0, unclamped, where((x < eps) | (x > 1 - eps), 0, slope))


def _reference_logit_backward(grad: Any, x: Any, eps: float | None) -> Any:
    edge, outside = (0, np.nan) if eps is None or eps < 0 else (eps, 0)
    return np.where((x < edge) | (x > 1 - edge), outside, grad / np.abs(x * (1 - x)))


_PROBABILITY = Like("m n", None, 0.05, 0.95)
unary(
    "logit",
    "log(input / (1 - input)), after input is clamped to [eps, 1 - eps] if eps is given.",
    UNARY_FLOAT,
    _logit,
    _reference_logit,
    lambda grad, input, eps: ops.logit_backward(grad, input, eps),
    options="float? eps=None",
    samples=(Sample(_PROBABILITY), Sample(Like("m n", None, -0.5, 1.5), 0.125)),
    ulp=4,
    rounds_midway=True,
    dtypes=dtypes.REALS,
)
backward_op(
    "logit_backward(Tensor grad_output, Tensor self, float? eps=None)",
    _logit_backward,
    _reference_logit_backward,
    lambda grad, input, eps: ops.logit_backward(grad, input, eps),
    lambda grad, grad_output, input, eps: (
        ops.logit_backward(grad * grad_output, input, eps) * (2 * input - 1) / (input * (1 - input))
    ),
    samples=(Sample(Like(), _PROBABILITY), Sample(Like("n"), _PROBABILITY, 0.125)),
)
