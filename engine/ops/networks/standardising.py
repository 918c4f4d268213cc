"""Giving values mean 0 and variance 1, and the gradients of that: what batch and group norm share.

All tensors are of one dtype and rank, and broadcast against the input.
"""

from math import prod
from typing import NamedTuple

from opscope.engine.core.device import CPU
from opscope.engine.core.dtypes import DType
from opscope.engine.core.errors import OpError
from opscope.engine.core.tensor import Tensor
from opscope.engine.dispatch.pointwise import Pointwise
from opscope.engine.dispatch.reduction import Reduction
from opscope.engine.iterator.config import UNARY
from opscope.engine.ops.networks.layers import check_operand, own_types
from opscope.engine.ops.reducing import divided

Dims = tuple[int, ...]

_VARIANCE = Reduction("variance", "sum", own_types, lambda x, mean, **_: (x - mean) * (x - mean), divided)
_CENTRED_DOT = Reduction("centred dot", "sum", own_types, lambda grad, x, mean, **_: grad * (x - mean))
_SCALE_AND_SHIFT = Pointwise(
    "scale and shift",
    lambda x, mean, scale, shift: (x - mean) * scale + shift,
    ("input", "mean", "scale", "shift"),
    UNARY,
)
_SLOPE = Pointwise(
    "slope",
    lambda grad, x, mean, scale, tilt, shift: grad * scale - (x - mean) * tilt - shift,
    ("grad", "input", "mean", "scale", "tilt", "shift"),
    UNARY,
)


def parameter_dtype(input: Tensor, channels: int, **parameters: Tensor | None) -> DType:
    """They have one dtype: the input's, or float32 beside a half type."""
    given = {name: x for name, x in parameters.items() if x is not None}
    for name, parameter in given.items():
        if parameter.numel() != channels:
            raise OpError(
                "shape", f"`{name}` needs one number for each of {channels} channels, not {parameter.shape}"
            )
        check_operand(parameter, name, parameter.shape, input.dtype, input.dtype.opmath)
    if len(dtypes := {x.dtype for x in given.values()}) > 1 and input.device is CPU:
        raise OpError("dtype", f"{', '.join(given)} must have one dtype")
    return next(iter(given.values())).dtype if dtypes else input.dtype


def moments(x: Tensor, dims: Dims) -> tuple[Tensor, Tensor]:
    """The mean, and the variance without correction."""
    mean = x.mean(dims, keepdim=True)
    return mean, _VARIANCE(x, dims, keepdim=True, others=(mean,))


class Standardised(NamedTuple):
    x: Tensor
    mean: Tensor
    rstd: Tensor
    weight: Tensor | None

    @property
    def scale(self) -> Tensor:
        return self.rstd if self.weight is None else self.rstd * self.weight

    def write(self, bias: Tensor | None, out: Tensor) -> None:
        _SCALE_AND_SHIFT(
            self.x, self.mean, self.scale, self.x.new_zeros(()) if bias is None else bias, out=out
        )

    def parameter_gradients(self, grad: Tensor, dims: Dims) -> tuple[Tensor, Tensor]:
        """Those of weight and bias, summed so far only over dims along which the statistics are the same."""
        dot = _CENTRED_DOT(grad, dims, keepdim=True, others=(self.x, self.mean))
        return dot * self.rstd, grad.sum(dims, keepdim=True)

    def write_gradient(self, grad: Tensor, dims: Dims, sums: tuple[Tensor, Tensor], out: Tensor) -> None:
        """That of `x`, whose own statistics over `dims` these are. `sums` are `parameter_gradients`."""
        scale, count = self.scale, prod(self.x.shape[dim] for dim in dims)
        tilt, shift = ((total * scale).sum(dims, keepdim=True) / count for total in sums)
        _SLOPE(grad, self.x, self.mean, scale, tilt * self.rstd, shift, out=out)
