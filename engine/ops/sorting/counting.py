"""How often each value occurs: bincount, histc and one_hot."""

from math import isfinite
from typing import Any

from opscope.engine.core import dtypes
from opscope.engine.core.errors import OpError
from opscope.engine.core.lazy import np
from opscope.engine.core.tensor import Tensor
from opscope.engine.dispatch import indexed
from opscope.engine.dispatch.op import Form, Like, Sample
from opscope.engine.dispatch.sizes import measured
from opscope.engine.dispatch.trace import label_of
from opscope.engine.dispatch.traits import Into, Trait
from opscope.engine.ops.copies.writes import copy_into
from opscope.engine.ops.declare import declare
from opscope.engine.ops.elementwise import is_readable
from opscope.engine.ops.indexing.combining import accumulating
from opscope.engine.ops.indexing.operands import (
    as_tensor_like,
    check_defined,
    check_operands,
    in_range,
    positions,
    result_for,
)


def _one_past_largest(input: Tensor, assumed: int) -> int:
    return measured(
        input.amax().long() + 1, f"1 more than the largest of `{label_of(input, 'input')}`", assumed
    )


@declare(
    "sorting",
    "bincount(Tensor self, Tensor? weights=None, SymInt minlength=0) -> Tensor",
    dtypes=dtypes.INTEGERS,
    reference=lambda input, weights, minlength: np.bincount(input, weights, minlength),
    samples=(Sample(Like("m", None, 0, 9)), Sample(Like("n", None, 0, 5), Like("n", dtypes.float64), 8)),
    differentiable=False,
    **accumulating(Trait.SIZED_BY_DATA),
)
def bincount(input: Tensor, weights: Tensor | None, minlength: int) -> Tensor:
    """How often each integer from 0 up occurs, or the sum of its weights."""
    check_operands("bincount", input=input, weights=weights)
    if input.ndim != 1 or (weights is not None and weights.shape != input.shape and len(input)):
        raise OpError(
            "shape", f"bincount() needs one dim, and a weight for each element if any; got {input.shape}"
        )
    if minlength < 0:
        raise OpError("argument", f"bincount() needs `minlength` of 0 or more, not {minlength}")
    check_defined("bincount", input, dtypes.INTEGERS)
    if not len(input):
        return input.new_zeros(minlength, dtype=dtypes.int64)
    if weights is None:
        weights = input.new_ones((), dtype=dtypes.int64)
    elif weights.dtype is not dtypes.float32:
        weights = weights.double()
    result = weights.new_zeros(max(1, minlength, _one_past_largest(input, max(minlength, 1))))
    indexed.slices(result, 0, input, "the counts").write(weights, "bincount", combine="sum")
    return result


def _ends(least: float, most: float) -> tuple[float, float]:
    return (least - 1, most + 1) if least == most else (least, most)


def _histc_reference(input: Any, bins: int, min: float, max: float, result_dtype: dtypes.DType) -> Any:
    ends = _ends(*((input.min(), input.max()) if min == max and input.size else (min, max)))
    kind = result_dtype.opmath.numpy.type  # which bin an element on an edge falls in depends on the rounding
    low, high, values = map(kind, (*ends, input.ravel()))
    values = values[(low <= values) & (values <= high)]
    places = ((values - low) * kind(bins) / (high - low)).astype(np.int64)
    return np.bincount(np.minimum(places, bins - 1), minlength=bins)


@declare(
    "sorting",
    "histc(Tensor self, int bins=100, Scalar min=0, Scalar max=0) -> Tensor",
    forms=Form.FUNCTIONAL | Form.OUT,
    dtypes=dtypes.FLOATS,
    reference=_histc_reference,
    samples=(Sample(Like("m 3"), 8, -2, 2),),
    differentiable=False,
)
def histc(input: Tensor, bins: int, min: float, max: float, out: Tensor | None = None) -> Tensor:
    """How many elements fall in each of some equal bins. With `min == max`, the bins span the input."""
    check_operands("histc", input=input)
    check_defined("histc", input, dtypes.FLOATS)
    if min == max and input.numel() and is_readable(input):
        min, max = input.amin().item(), input.amax().item()
    low, high = _ends(min, max)
    if not (bins > 0 and isfinite(low) and isfinite(high) and low < high):
        raise OpError(
            "argument", f"histc() needs at least 1 bin, over a finite range; got {bins} over {low} to {high}"
        )
    values = input.to(input.dtype.opmath)
    start, end = (as_tensor_like(number, values) for number in (low, high))
    places = ((values - start) * bins / (end - start)).clamp(0, bins - 1)
    counts = input.new_zeros(bins + 1, dtype=dtypes.int64)  # the last is for what falls outside
    picked = indexed.flat(counts, places.where((start <= values) & (values <= end), bins).long())
    picked.write(counts.new_ones(()), "histc", combine="sum")
    return copy_into(result_for(input, (bins,), out), counts[:bins])


def _one_hot_reference(input: Any, num_classes: int) -> Any:
    count = input.max() + 1 if num_classes == -1 else num_classes
    return in_range(input, count)[..., None] == np.arange(count)


@declare(
    "indexing",
    "one_hot(Tensor self, int num_classes=-1) -> Tensor",
    forms=Form.FUNCTION,
    dtypes=(dtypes.int64,),
    positions={"self": Into("num_classes")},
    reference=_one_hot_reference,
    samples=(Sample(positions("m n", 4)._replace(dtype=None), 5), Sample(positions("3", 1))),
    differentiable=False,
    traits=Trait.SIZED_BY_DATA,
)
def one_hot(input: Tensor, num_classes: int) -> Tensor:
    """For each class, a row of zeros with a 1 at that position."""
    check_defined("one_hot", input, [dtypes.int64])
    if num_classes == -1 and input.numel():
        num_classes = _one_past_largest(input, 1)
    if num_classes < 1:
        raise OpError("argument", f"one_hot() needs at least 1 class, not {num_classes}; give `num_classes`")
    result = input.new_zeros((*input.shape, num_classes))
    picked = indexed.along(result, input.ndim, input.unsqueeze(-1), "the result")
    picked.write(result.new_ones(()), "one_hot", distinct=True)
    return result
