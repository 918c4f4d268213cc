"""Choosing between values: where, masked_fill and the clamps."""

from dataclasses import replace
from typing import Any

from opscope.engine.core import dtypes
from opscope.engine.core.arrays import read_array
from opscope.engine.core.dtypes import DType, Number
from opscope.engine.core.errors import OpError
from opscope.engine.core.lazy import np
from opscope.engine.core.numbers import check_fits
from opscope.engine.core.strides import contiguous_strides
from opscope.engine.core.tensor import Tensor, view_of
from opscope.engine.dispatch.op import Form, Like, Sample
from opscope.engine.dispatch.planning import Input
from opscope.engine.dispatch.pointwise import Pointwise
from opscope.engine.dispatch.trace import warn
from opscope.engine.dispatch.traits import Trait
from opscope.engine.iterator.config import BINARY, PROMOTING, UNARY, Config
from opscope.engine.iterator.plan import Operand, Plan
from opscope.engine.ops.elementwise import (
    NUMBER_SECOND,
    REAL_NUMBERS,
    binary_samples,
    binary_schemas,
    is_readable,
    ops,
    promoted,
    record,
    result_type,
    row_major,
)
from opscope.engine.scalar import maths
from opscope.engine.scalar.value import Value, where

_MASK = Like("m n", dtypes.bool_)


def _require_bool(mask: Operand, *also: DType) -> None:
    assert mask.meta
    if mask.meta.dtype not in (dtypes.bool_, *also):
        raise OpError("dtype", f"{mask} chooses elements, so it must be bool, not {mask.meta.dtype}")


def _check_where(plan: Plan) -> None:
    _require_bool(plan.inputs[0], dtypes.uint8)
    (output,) = plan.outputs
    if output.meta and output.meta.dtype is not plan.common_dtype:
        raise OpError(
            "dtype",
            f"{output} is {output.meta.dtype} but the result is {plan.common_dtype}; where does not cast",
        )


_WHERE = Pointwise(
    "where",
    lambda condition, a, b: where(condition.to(dtypes.bool_), a, b),
    ("condition", "input", "other"),
    Config(check_all_same_dtype=False, promote_inputs_to_common_dtype=True, allow_cpu_scalars=True),
    masks=("condition",),
    check=_check_where,
)


def _where(
    condition: Tensor, input: Input | None = None, other: Input | None = None, out: Tensor | None = None
) -> Any:
    if input is None or other is None:
        return ops.nonzero(condition, as_tuple=True, out=out)
    for choice in (input, other):
        if not isinstance(choice, Tensor):
            check_fits(choice, result_type(input, other).opmath)
    return _WHERE(condition, input, other, out=out)


record(
    _WHERE,
    "input where condition holds, and other elsewhere. Given only the condition: where that holds.",
    [
        "where.self(Tensor condition, Tensor self, Tensor other) -> Tensor",
        # In this order a 0-dim `self` is never read to see whether it could be a Scalar.
        "where.ScalarOther(Tensor condition, Tensor self, Scalar other) -> Tensor",
        "where.ScalarSelf(Tensor condition, Scalar self, Tensor other) -> Tensor",
        "where.Scalar(Tensor condition, Scalar self, Scalar other) -> Tensor",
        "where(Tensor condition) -> Tensor[]",
    ],
    run=_where,
    reference=lambda condition, input=None, other=None: (
        np.nonzero(np.atleast_1d(condition)) if input is None else np.where(condition, input, other)
    ),
    traits=Trait.SIZED_BY_DATA,
    derivatives={
        "input": lambda grad, condition: ops.where(condition, grad, 0),
        "other": lambda grad, condition: ops.where(condition, 0, grad),
    },
    samples=(
        Sample(_MASK, Like(), Like()),
        Sample(_MASK._replace(dims="m 1"), Like("n"), Like()),
        Sample(_MASK, Like(), 2),
        Sample(_MASK, 0.5, Like()),
    ),
    forms=Form.FUNCTIONAL | Form.OUT,
)


def _check_fill(plan: Plan) -> None:
    _, mask, *value = plan.inputs
    _require_bool(mask)
    if value and value[0].meta and value[0].meta.ndim:
        raise OpError("shape", f"{value[0]} must be a number or 0-dim, not of shape {value[0].meta.shape}")


def _check_fill_value(plan: Plan, input: Tensor, mask: Tensor, value: Tensor) -> None:
    if value.dtype is not input.dtype and is_readable(value):
        check_fits(read_array(value).item(), input.dtype, "value")


_FILL_NUMBER = Pointwise(
    "masked_fill",
    lambda x, mask, value: where(mask, value.to(x.dtype), x),
    ("input", "mask"),
    Config(check_all_same_dtype=False, allow_cpu_scalars=True),
    masks=("mask", "value"),
    converts=False,
    check=_check_fill,
)
_FILL_TENSOR = replace(_FILL_NUMBER, inputs=("input", "mask", "value"), guard=_check_fill_value)


def _expanded_dims(tensor: Tensor) -> tuple[int, ...]:
    return tuple(dim for dim, size in enumerate(tensor.shape) if size > 1 and not tensor.meta.strides[dim])


def _masked_fill(input: Tensor, mask: Tensor, value: Input, out: Tensor | None = None) -> Tensor:
    if out is None and any(x.meta.strides != contiguous_strides(x.shape) for x in (input, mask)):
        # Shapes that do not broadcast are left for the iterator to refuse.
        rank = max(input.ndim, mask.ndim)
        padded = ((1,) * (rank - tensor.ndim) + tensor.shape for tensor in (input, mask))
        shape = tuple(a if b == 1 else b for a, b in zip(*padded, strict=True))
        out = row_major(shape, input.dtype, input.device)
    elif out is input and (repeated := _expanded_dims(input)):
        # PyTorch allows this. An element is filled if the mask holds at any of its places.
        warn("masked_fill_ of an expanded tensor is deprecated in PyTorch; clone() it first", UserWarning)
        shape = tuple(1 if dim in repeated else size for dim, size in enumerate(input.shape))
        once = view_of(input, shape, input.meta.strides)
        is_mask = mask.dtype is dtypes.bool_  # any other is left for the kernel to refuse
        _masked_fill(once, mask.expand(input.shape).any(repeated, True) if is_mask else mask, value, once)
        return input
    if isinstance(value, Tensor):
        return _FILL_TENSOR(input, mask, value, out=out)
    return _FILL_NUMBER(input, mask, out=out, value=value)


record(
    _FILL_TENSOR,
    "input with value wherever mask holds. A new result is row-major.",
    [
        "masked_fill.Tensor(Tensor self, Tensor mask, Tensor value) -> Tensor",
        "masked_fill.Scalar(Tensor self, Tensor mask, Scalar value) -> Tensor",
    ],
    run=_masked_fill,
    reference=lambda input, mask, value: np.where(mask, np.asarray(value).astype(input.dtype), input),
    derivatives={
        "input": lambda grad, mask: grad.masked_fill(mask, 0),
        "value": lambda grad, mask: ops.where(mask, grad, 0),
    },
    samples=(Sample(Like(), _MASK, 2), Sample(Like(), _MASK._replace(dims="n"), Like(""))),
    forms=Form.FUNCTIONAL | Form.INPLACE,
)


def clamped(x: Value, min: Value | None = None, max: Value | None = None) -> Value:
    """`max` wins where the bounds cross, and NaN wins wherever it is."""
    x = x if min is None else maths.maximum(x, min)
    return x if max is None else maths.minimum(x, max)


class _Clamp:
    """The kernels of one clamping op. Numbers are no operands of the iterator, and tensors are."""

    def __init__(self, name: str) -> None:
        self.by_numbers = Pointwise(name, clamped, ("input",), UNARY, REAL_NUMBERS)
        self.between = Pointwise(name, clamped, ("input", "min", "max"), PROMOTING, REAL_NUMBERS)
        self.above = Pointwise(name, maths.maximum, ("input", "min"), BINARY, dtypes.REALS)
        self.below = Pointwise(name, maths.minimum, ("input", "max"), BINARY, dtypes.REALS)

    def run(self, input: Tensor, min: Any = None, max: Any = None, out: Tensor | None = None) -> Tensor:
        if isinstance(min, Tensor):
            return self.above(input, min, out=out) if max is None else self.between(input, min, max, out=out)
        if isinstance(max, Tensor):
            return self.below(input, max, out=out)
        bounds: dict[str, Number] = {name: n for name, n in (("min", min), ("max", max)) if n is not None}
        if not bounds:
            raise OpError("argument", "clamp needs `min`, `max` or both")
        input = promoted(input, *bounds.values())
        if input.dtype.is_half:  # the kernel itself checks against float32
            for name, bound in bounds.items():
                check_fits(bound, input.dtype, name)
        return self.by_numbers(input, out=out, **bounds)


def _reference_clamp(input: Any, min: Any = None, max: Any = None) -> Any:
    low, high = (None if bound is None else np.asarray(bound).astype(input.dtype) for bound in (min, max))
    raised = input if low is None else np.maximum(input, low)
    return raised if high is None else np.minimum(raised, high)


def _passed_gradient(grad: Tensor, input: Tensor, min: Any, max: Any) -> Tensor:
    """An input that lies on a bound keeps its gradient."""
    if min is None or max is None:
        return ops.where(input >= min if max is None else input <= max, grad, 0)
    above, below = input >= min, input <= max
    return ops.where(above.logical_and_(below) if above.shape == grad.shape else above & below, grad, 0)


def _min_gradient(grad: Tensor, input: Tensor, min: Tensor, max: Tensor | None) -> Tensor:
    return ops.where(input < min if max is None else (input < min) & (min < max), grad, 0)


def _max_gradient(grad: Tensor, input: Tensor, min: Tensor | None, max: Tensor) -> Tensor:
    return ops.where(input > max if min is None else (input > max) | (max < min), grad, 0)


_CLAMP = _Clamp("clamp")
record(
    _CLAMP.between,
    "input held between min and max, either of which may be left out.",
    [
        "clamp.Tensor(Tensor self, Tensor? min=None, Tensor? max=None) -> Tensor",
        "clamp(Tensor self, Scalar? min=None, Scalar? max=None) -> Tensor",
    ],
    run=_CLAMP.run,
    reference=_reference_clamp,
    derivatives={"input": _passed_gradient, "min": _min_gradient, "max": _max_gradient},
    samples=(
        Sample(Like(), Like(), Like("n")),
        Sample(Like(), max=Like()),
        Sample(Like(), 0, 2),
        Sample(Like(), min=-0.5),
    ),
    aliases=("clip",),
)

for _bound, _side, _gradient in (("min", "at least", _min_gradient), ("max", "at most", _max_gradient)):
    _kernels = _Clamp(f"clamp_{_bound}")
    record(
        _kernels.above if _bound == "min" else _kernels.below,
        f"input held to {_side} {_bound}.",
        binary_schemas(f"clamp_{_bound}", NUMBER_SECOND, other=_bound),
        run=_kernels.run,
        reference=_reference_clamp,
        derivatives={"input": _passed_gradient, _bound: _gradient},
        samples=binary_samples(NUMBER_SECOND),
        foreach_name="maximum" if _bound == "min" else "minimum",
    )
