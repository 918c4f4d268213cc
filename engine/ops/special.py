"""The gamma function's family, the normal distribution's, and others of `torch.special`."""

import math
from functools import partial
from typing import Any

from opscope.engine.core import dtypes
from opscope.engine.core.errors import OpError
from opscope.engine.core.lazy import np
from opscope.engine.core.tensor import Tensor
from opscope.engine.dispatch.op import Form, Like, Sample
from opscope.engine.dispatch.pointwise import Pointwise
from opscope.engine.iterator.config import BINARY, BINARY_FLOAT, UNARY_FLOAT
from opscope.engine.ops.activations import normal_cdf
from opscope.engine.ops.declare import declare
from opscope.engine.ops.elementwise import (
    NUMBER_EITHER,
    REAL_NUMBERS,
    binary,
    delivered,
    ops,
    record,
    scipy_special,
    unary,
)
from opscope.engine.scalar import iterative, maths, special
from opscope.engine.scalar.value import Value, where

_POSITIVE = (0.25, 4)
_AS_FUNCTION = Form.FUNCTION | Form.OUT
_NOT_HALF = tuple(dtype for dtype in dtypes.REALS if not dtype.is_half)
_ROOT_TAU = math.sqrt(math.tau)


def _special(name: str, summary: str, body: Any, derivative: Any, **fields: Any) -> None:
    """A function of one real tensor, with SciPy's as the reference."""
    forms = _AS_FUNCTION if name.startswith("special_") else Form.ALL
    fields = {
        "reference": lambda x: getattr(scipy_special(), name.removeprefix("special_"))(x),
        "ulp": 8,
        "rounds_midway": True,
        "dtypes": dtypes.REALS,
        **fields,
    }
    unary(name, summary, UNARY_FLOAT, body, derivative=derivative, forms=forms, **fields)


_special(
    "lgamma",
    "The logarithm of the gamma function's magnitude.",
    special.lgamma,
    lambda grad, input: grad * input.digamma(),
    reference=lambda x: np.where(np.isinf(x), np.inf, scipy_special().gammaln(x)),
    domain=_POSITIVE,
)
_special(
    "digamma",
    "The derivative of lgamma.",
    special.digamma,
    lambda grad, input: grad * ops.polygamma(1, input),
    domain=_POSITIVE,
)
_special(
    "erfinv",
    "The inverse of erf.",
    special.erfinv,
    lambda grad, input: math.sqrt(math.pi) / 2 * input.erfinv().square().exp() * grad,
    domain=(-0.95, 0.95),
)
_special(
    "special_erfcx",
    "exp(input ** 2) * erfc(input), without overflow on the way.",
    special.erfcx,
    lambda grad, input, result: grad * (2 * input * result - 2 / math.sqrt(math.pi)),
    dtypes=_NOT_HALF,
)
_special(
    "special_ndtr",
    "The standard normal distribution function.",
    normal_cdf,
    lambda grad, input: grad * (-0.5 * input.square()).exp() / _ROOT_TAU,
)
_special(
    "special_log_ndtr",
    "The logarithm of special_ndtr, accurate in both tails.",
    special.log_ndtr,
    lambda grad, input, result: grad * (-(result + 0.5 * input.square())).exp() / _ROOT_TAU,
    dtypes=_NOT_HALF,
)
_special(
    "special_ndtri",
    "The inverse of special_ndtr.",
    special.ndtri,
    lambda grad, result: grad * (0.5 * result.square()).exp() * _ROOT_TAU,
    domain=(0.02, 0.98),
    dtypes=_NOT_HALF,
)
_special(
    "special_entr",
    "-input * log(input): 0 at 0, and -inf below.",
    lambda x: where(x < 0, -math.inf, where(x == 0, 0, -x * maths.log(x))),
    lambda grad, input: grad * -(1 + input.log()),
    domain=_POSITIVE,
)
_special(
    "i0",
    "The modified Bessel function of the first kind, of order 0.",
    partial(special.bessel_i, order=0),
    lambda grad, input: grad * ops.special_i1(input),
    reference=lambda x: np.where(np.isinf(x), np.nan, scipy_special().i0(x)),
)
_special(
    "special_i1",
    "The modified Bessel function of the first kind, of order 1.",
    partial(special.bessel_i, order=1),
    lambda grad, input, result: grad * ops.where(input == 0, 0.5, input.i0() - result / input),
    reference=lambda x: np.where(np.isinf(x), np.nan, scipy_special().i1(x)),
)


def _zeta(s: Value, q: Value) -> Value:
    return iterative.called(iterative.hurwitz_zeta, dtypes.float64, s, q)


binary(
    "special_zeta",
    "Hurwitz's zeta function: the sum of (other + k) ** -input over k from 0.",
    BINARY_FLOAT,
    _zeta,
    lambda s, q: np.where(np.isinf(s), q**-s, scipy_special().zeta(s, q)),
    overloads=NUMBER_EITHER,
    derivatives=(None, lambda grad, input, other: grad * -input * ops.special_zeta(input + 1, other)),
    samples=(Sample(3, Like("m n", None, *_POSITIVE)), Sample(2.5, Like("n", None, *_POSITIVE))),
    ulp=8,
    dtypes=_NOT_HALF,
    forms=_AS_FUNCTION,
)


def _polygamma(x: Value, order: str) -> Value:
    if not (n := int(order)):
        return special.digamma(x)
    factor = (-1) ** (n + 1) * (math.factorial(n) if n <= 170 else math.inf)
    return (_zeta(x.to(dtypes.float64).like(n + 1), x) * factor).to(x.dtype)


_POLYGAMMA = Pointwise("polygamma", _polygamma, ("input",), UNARY_FLOAT, dtypes.REALS)


def _run_polygamma(n: int, input: Tensor, out: Tensor | None = None) -> Tensor:
    if n < 0:
        raise OpError("argument", f"polygamma() needs an order of 0 or more, not {n}")
    return _POLYGAMMA(input, out=out, order=str(n))  # as a number it would be rounded to the input's dtype


record(
    _POLYGAMMA,
    "The n-th derivative of digamma.",
    ["polygamma(int n, Tensor self) -> Tensor"],
    run=_run_polygamma,
    reference=lambda n, input: scipy_special().polygamma(n, input),
    derivatives={"input": lambda grad, n, input: grad * ops.polygamma(n + 1, input)},
    samples=tuple(Sample(n, Like("m n", None, *_POSITIVE)) for n in (2, 3)),
    tolerance_ulp=8,
    rounds_midway=True,
)


@declare(
    "unary",
    "mvlgamma(Tensor self, int p) -> Tensor",
    forms=Form.ALL,
    reference=lambda input, p: (
        sum(np.where(np.isinf(input), np.inf, scipy_special().gammaln(input - k / 2)) for k in range(p))
        + p * (p - 1) * np.log(np.pi) / 4
    ),
    samples=(Sample(Like("m n", None, 3, 6), 3), Sample(Like("n", None, 3, 6), 1)),
    dtypes=REAL_NUMBERS,
    composite=True,
    tolerance_ulp=8,
    rounds_midway=True,
)
def mvlgamma(input: Tensor, p: int, out: Tensor | None = None) -> Tensor:
    """The logarithm of the multivariate gamma function of dimension p."""
    if input.dtype not in REAL_NUMBERS:
        raise OpError("dtype", f"mvlgamma is not defined for {input.dtype} tensors")
    if p < 1:
        raise OpError("argument", f"mvlgamma() needs p to be 1 or more, not {p}")
    dtype = input.dtype if input.dtype.is_inexact else dtypes.float32
    shifts = ops.arange(0.5 - p / 2, 0.25, 0.5, dtype=dtype, device=input.device)
    total = (shifts + input.unsqueeze(-1)).lgamma().sum(-1) + p * (p - 1) * math.log(math.pi) / 4
    return delivered(total, out)


for _name, _side, _is_upper in (("igamma", "lower", False), ("igammac", "upper", True)):
    binary(
        _name,
        f"The regularised {_side} incomplete gamma function, of shape input, at other.",
        BINARY,
        lambda a, x, upper=_is_upper: iterative.called(
            iterative.incomplete_gamma, dtypes.float64, a, x, a.like(upper)
        ),
        lambda a, x, function="gammainc" + "c" * _is_upper: getattr(scipy_special(), function)(a, x),
        (
            None,
            lambda grad, input, other, sign=1 - 2 * _is_upper: (
                sign * grad * ((input - 1) * other.log() - other - input.lgamma()).exp()
            ),
        ),
        samples=(Sample(Like("m n", dtypes.int8, 1, 4), Like("m n", None, *_POSITIVE)),),
        ulp=16,
        rounds_midway=True,
        dtypes=dtypes.FLOATS,
    )

binary(
    "special_xlog1py",
    "input * log1p(other), and 0 where input is.",
    BINARY_FLOAT,
    lambda x, y: where((x == 0) & ~maths.isnan(y), 0, x * maths.log1p(y)),
    lambda x, y: scipy_special().xlog1py(x, y),
    (
        lambda grad, input, other: ops.special_xlog1py(grad, other).masked_fill(
            (input == 0) & (other <= -1), 0
        ),
        lambda grad, input, other: grad * input / (other + 1),
    ),
    overloads=NUMBER_EITHER,
    domain=_POSITIVE,
    ulp=4,
    dtypes=dtypes.REALS,
    forms=_AS_FUNCTION,
)
