"""Random positions: randperm and multinomial."""

from typing import Any

from opscope.engine.core import dtypes
from opscope.engine.core.errors import OpError
from opscope.engine.core.tensor import Tensor
from opscope.engine.dispatch.op import Form, Like, Sample
from opscope.engine.dispatch.sorting import order, search
from opscope.engine.dispatch.trace import label_of
from opscope.engine.dispatch.traits import Role, Trait
from opscope.engine.ops.copies.writes import copy_into
from opscope.engine.ops.declare import declare
from opscope.engine.ops.elementwise import REAL_NUMBERS, is_readable, ops
from opscope.engine.ops.factories.constants import factory
from opscope.engine.ops.indexing.operands import check_defined, check_operands, result_for
from opscope.engine.ops.options import OPTIONS, TensorOptions

_SIGNIFICAND_BITS = {dtypes.bfloat16: 8, dtypes.float16: 11, dtypes.float32: 24, dtypes.float64: 53}


@factory(f"randperm(SymInt n, *, {OPTIONS})", dtypes=REAL_NUMBERS, samples=(Sample(9),), traits=Trait.RANDOM)
def randperm(n: int, **keywords: Any) -> Tensor:
    """The integers from 0 up to, but without, `n`, in a random order."""
    options = TensorOptions.default(dtypes.int64).given(**keywords)
    if options.dtype not in REAL_NUMBERS:
        raise OpError("dtype", f"randperm is not defined for {options.dtype} tensors")
    bits = _SIGNIFICAND_BITS.get(options.dtype)
    if not 0 <= n <= (most := (1 << bits if bits else options.dtype.bounds[1]) + 1):
        raise OpError("argument", f"randperm() in {options.dtype} needs `n` from 0 to {most}, not {n}")
    keys = ops.randint(1 << 62, (n,), device=options.device)
    return copy_into(options.empty((n,)), order(keys, 0))


def _check_weights(weights: Tensor, label: str) -> None:
    if not ((weights >= 0) & weights.isfinite()).all():
        raise OpError(
            "argument", f"`{label}` holds a negative number, an infinity or NaN, which is no weight"
        )
    if (weights.amax(-1) == 0).any():
        raise OpError("argument", f"a row of `{label}` is all zeros, so nothing can be drawn from it")


@declare(
    "sorting",
    "multinomial(Tensor self, SymInt num_samples, bool replacement=False) -> Tensor",
    forms=Form.FUNCTIONAL | Form.OUT,
    dtypes=dtypes.FLOATS,
    samples=(Sample(Like("m 6", None, 0.5, 3), 3), Sample(Like("4", None, 0.5, 3), 9, True)),
    differentiable=False,
    traits=Trait.RANDOM,
    roles={"out": Role.INDEX},
)
def multinomial(input: Tensor, num_samples: int, replacement: bool, out: Tensor | None = None) -> Tensor:
    """Positions in each row, drawn in proportion to the weights there."""
    check_operands("multinomial", input=input)
    check_defined("multinomial", input, dtypes.FLOATS)
    if input.ndim not in (1, 2) or not input.shape[-1]:
        raise OpError("shape", f"multinomial() needs a row of weights, or several, not shape {input.shape}")
    if num_samples < 1 or (num_samples > input.shape[-1] and not replacement):
        most = "" if replacement else f", and without replacement at most {input.shape[-1]}"
        raise OpError("argument", f"multinomial() draws at least 1 sample{most}, not {num_samples}")
    if is_readable(input):
        _check_weights(input, label_of(input, "input"))
    weights, shape = input.double(), (*input.shape[:-1], num_samples)
    if replacement or num_samples == 1:
        # A draw in (0, total] first reaches the running total at a weight that is not zero.
        totals = weights.cumsum(-1)
        draws = (1 - ops.rand(shape, dtype=dtypes.float64, device=input.device)) * totals[..., -1:]
        return search(totals[..., :-1], draws, result_for(input, shape, out, dtypes.int64), right=False)
    # Each position arrives after an exponential time, at the rate of its weight.
    arrivals = -ops.rand_like(weights).log() / weights
    return copy_into(
        result_for(input, shape, out, dtypes.int64), order(arrivals, input.ndim - 1, first=num_samples)
    )
