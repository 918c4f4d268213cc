"""Ops as a NumPy user would write them, under PyTorch's names and signatures.

They keep NumPy's own promotion and layout, and use `out=` wherever NumPy has it.
"""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from opscope.engine.core import dtypes
from opscope.engine.core.strides import CHANNEL_ORDERS, MemoryFormat
from opscope.engine.ops.elementwise import scipy_special

Array = Any
Function = Callable[..., Any]

OPS: dict[str, Function] = {}

_SAME_NAME = (
    "exp", "exp2", "expm1", "log", "log2", "log10", "log1p", "sqrt", "square", "sin", "cos", "tan", "sinh",
    "cosh", "tanh", "floor", "ceil", "trunc", "abs", "sign", "isnan", "isinf", "isfinite", "maximum",
    "minimum", "logical_and", "logical_or", "logical_xor", "logical_not", "bitwise_and", "bitwise_or",
    "bitwise_xor", "floor_divide", "remainder", "fmod", "copysign", "hypot", "conj", "positive", "matmul",
)  # fmt: skip
_RENAMED = {
    "mul": "multiply", "neg": "negative", "pow": "power", "asin": "arcsin", "acos": "arccos",
    "atan": "arctan", "atan2": "arctan2", "eq": "equal", "ne": "not_equal", "lt": "less", "le": "less_equal",
    "gt": "greater", "ge": "greater_equal", "bitwise_not": "invert", "bitwise_left_shift": "left_shift",
    "bitwise_right_shift": "right_shift", "mm": "matmul", "mv": "matmul", "bmm": "matmul", "dot": "matmul",
    "outer": "outer", "clamp_min": "maximum", "clamp_max": "minimum",
}  # fmt: skip
OPS |= {name: getattr(np, _RENAMED.get(name, name)) for name in (*_SAME_NAME, *_RENAMED)}

_random = np.random.default_rng(0)


def _op(function: Function) -> Function:
    OPS[function.__name__.lstrip("_")] = function
    return function


def _scaled(array: Array, factor: Any) -> Array:
    return array if factor == 1 else factor * array


def _sizes(sizes: tuple[Any, ...]) -> tuple[int, ...]:
    return tuple(sizes[0]) if sizes and isinstance(sizes[0], tuple | list) else sizes


def _axis(array: Array, dim: Any) -> Any:
    """No dims at all mean every dim, and a 0-dim tensor takes dim 0."""
    if not array.ndim or dim in (None, (), []):
        return None
    return tuple(dim) if isinstance(dim, list) else dim


@_op
def _add(input: Array, other: Array, *, alpha: Any = 1, out: Array = None) -> Array:
    return np.add(input, other if alpha == 1 else alpha * other, out=out)


@_op
def _sub(input: Array, other: Array, *, alpha: Any = 1, out: Array = None) -> Array:
    return np.subtract(input, _scaled(other, alpha), out=out)


@_op
def _div(input: Array, other: Array, *, rounding_mode: str | None = None, out: Array = None) -> Array:
    if rounding_mode == "trunc":
        return np.trunc(input / other, out=out)
    return (np.floor_divide if rounding_mode else np.true_divide)(input, other, out=out)


@_op
def _addcmul(input: Array, tensor1: Array, tensor2: Array, *, value: Any = 1, out: Array = None) -> Array:
    return np.add(input, _scaled(tensor1, value) * tensor2, out=out)


@_op
def _addcdiv(input: Array, tensor1: Array, tensor2: Array, *, value: Any = 1, out: Array = None) -> Array:
    return np.add(input, _scaled(tensor1, value) / tensor2, out=out)


@_op
def _lerp(input: Array, end: Array, weight: Array, *, out: Array = None) -> Array:
    return np.add(input, weight * (end - input), out=out)


@_op
def _clamp(input: Array, min: Array = None, max: Array = None, *, out: Array = None) -> Array:
    return np.clip(input, min, max, out=out)


@_op
def _relu(input: Array, *, out: Array = None) -> Array:
    return np.maximum(input, 0, out=out)


@_op
def _sigmoid(input: Array, *, out: Array = None) -> Array:
    return np.divide(1, 1 + np.exp(-input), out=out)


@_op
def _silu(input: Array, *, out: Array = None) -> Array:
    return np.divide(input, 1 + np.exp(-input), out=out)


@_op
def _erf(input: Array, *, out: Array = None) -> Array:
    return scipy_special().erf(input, out=out)


@_op
def _gelu(input: Array, *, approximate: str = "none", out: Array = None) -> Array:
    if approximate == "tanh":
        curve = np.tanh(math.sqrt(2 / math.pi) * (input + 0.044715 * input * input * input))
    else:
        curve = scipy_special().erf(input * math.sqrt(0.5))
    return np.multiply(0.5 * input, 1 + curve, out=out)


def _reduction(reduce: Function) -> Function:
    def reduced(input: Array, dim: Any = None, keepdim: bool = False, **options: Any) -> Array:
        return reduce(input, axis=_axis(input, dim), keepdims=keepdim, **options)

    return reduced


def _spread(reduce: Function) -> Function:
    def reduced(
        input: Array, dim: Any = None, unbiased: bool = True, keepdim: bool = False, **options: Any
    ) -> Array:
        if isinstance(dim, bool):
            dim, unbiased = None, dim
        correction = options.pop("correction", None)
        ddof = int(unbiased) if correction is None else correction
        return reduce(input, axis=_axis(input, dim), ddof=ddof, keepdims=keepdim, **options)

    return reduced


OPS |= {
    name: _reduction(getattr(np, name))
    for name in ("sum", "mean", "prod", "amax", "amin", "argmax", "argmin", "any", "all")
}
OPS |= {"var": _spread(np.var), "std": _spread(np.std)}


@_op
def _cumsum(input: Array, dim: int, *, dtype: Any = None, out: Array = None) -> Array:
    return np.cumsum(input, _axis(input, dim), dtype, out).reshape(input.shape)


@_op
def _softmax(input: Array, dim: int, dtype: Any = None, *, out: Array = None) -> Array:
    input, axis = input.astype(dtype or input.dtype, copy=False), _axis(input, dim)
    powers = np.exp(input - input.max(axis, keepdims=True))
    return np.divide(powers, powers.sum(axis, keepdims=True), out=out)


def _accumulated(
    input: Array, left: Array, right: Array, *, beta: Any = 1, alpha: Any = 1, out: Array = None
) -> Array:
    result = np.matmul(left, right, out=None if out is input else out)
    if alpha != 1:
        result *= alpha
    return np.add(result, _scaled(input, beta) if beta else 0, out=result if out is None else out)


OPS |= dict.fromkeys(("addmm", "addmv", "baddbmm"), _accumulated)


@_op
def _copy(input: Array, src: Array, non_blocking: bool = False, *, out: Array) -> Array:
    np.copyto(out, src, casting="unsafe")
    return out


@_op
def _fill(input: Array, value: Any = 0, *, out: Array) -> Array:
    out.fill(value)
    return out


OPS["zero"] = _fill


@_op
def _contiguous(input: Array, *, memory_format: MemoryFormat = MemoryFormat.CONTIGUOUS) -> Array:
    if memory_format not in CHANNEL_ORDERS:
        return np.asarray(input, order="C")
    order = CHANNEL_ORDERS[memory_format][::-1]
    return np.ascontiguousarray(input.transpose(order)).transpose(np.argsort(order))


@_op
def _clone(input: Array, *, memory_format: MemoryFormat = MemoryFormat.PRESERVE) -> Array:
    if memory_format is MemoryFormat.PRESERVE:
        return input.copy(order="K")
    packed = _contiguous(input, memory_format=memory_format)
    return packed.copy(order="K") if np.may_share_memory(packed, input) else packed


@_op
def _to(input: Array, *targets: Any, dtype: Any = None, copy: bool = False, **ignored: Any) -> Array:
    for target in targets:
        dtype = target if isinstance(target, np.dtype) else getattr(target, "dtype", dtype)
    return input.astype(dtype or input.dtype, copy=copy)


def _cast(dtype: dtypes.DType) -> Function:
    return lambda input: input.astype(dtype.numpy, copy=False)


OPS |= {name: _cast(dtype) for name, dtype in dtypes.BY_NAME.items()}
OPS |= {
    "byte": _cast(dtypes.uint8),
    "char": _cast(dtypes.int8),
    "type_as": _to,
    "item": lambda input: input.item(),
    "t": np.transpose,
    "T": np.transpose,
    "mT": np.matrix_transpose,
    "transpose": lambda input, dim0, dim1: input.swapaxes(dim0, dim1),
    "permute": lambda input, *dims: input.transpose(_sizes(dims)),
    "reshape": lambda input, *shape: input.reshape(_sizes(shape)),
    "unsqueeze": lambda input, dim: np.expand_dims(input, dim),
    "cat": lambda tensors, dim=0, out=None: np.concatenate(tensors, dim, out=out),
    "stack": lambda tensors, dim=0, out=None: np.stack(tensors, dim, out=out),
}


def _factory(make: Function) -> Function:
    def made(*sizes: Any, dtype: Any = np.float32, out: Array = None, **ignored: Any) -> Array:
        if out is None:
            return make(_sizes(sizes), dtype=dtype)
        return make(dtype=out.dtype, out=out)

    return made


OPS |= {name: _factory(getattr(np, name)) for name in ("empty", "zeros", "ones")}
OPS |= {"rand": _factory(_random.random), "randn": _factory(_random.standard_normal)}


@_op
def _uniform(input: Array, low: float = 0, high: float = 1, *, out: Array) -> Array:
    return _stretched(_random.random(dtype=out.dtype, out=out), high - low, low)


@_op
def _normal(input: Array, mean: float = 0, std: float = 1, *, out: Array) -> Array:
    return _stretched(_random.standard_normal(dtype=out.dtype, out=out), std, mean)


def _stretched(array: Array, scale: float, shift: float) -> Array:
    if (scale, shift) != (1, 0):
        array *= scale
        array += shift
    return array
