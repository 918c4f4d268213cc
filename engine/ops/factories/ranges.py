"""Evenly spaced values, which kernels compute from each element's index."""

from collections.abc import Callable, Sequence
from functools import cache, lru_cache
from math import ceil, isfinite
from typing import Any

from opscope.engine.backends.jobs import PointwiseJob
from opscope.engine.core import dtypes
from opscope.engine.core.dtypes import NUMBER_DTYPES, DType, Number
from opscope.engine.core.errors import OpError
from opscope.engine.core.lazy import np
from opscope.engine.core.meta import TensorMeta
from opscope.engine.core.numbers import check_fits
from opscope.engine.core.strides import contiguous_strides
from opscope.engine.core.tensor import Tensor
from opscope.engine.dispatch.launch import LaunchScalars, launch
from opscope.engine.dispatch.op import Sample
from opscope.engine.dispatch.planning import loop_nest, plan_or_raise
from opscope.engine.dispatch.trace import Step, current_trace, record
from opscope.engine.iterator.config import NULLARY
from opscope.engine.iterator.plan import Operand, Stage
from opscope.engine.ops.factories.constants import default_dtype, factory
from opscope.engine.ops.options import OPTIONS, TensorOptions
from opscope.engine.scalar.expression import Expression, argument, flatten
from opscope.engine.scalar.value import Value, constant, where

Body = Callable[..., Value]  # (index, *numbers), with each number at full width


@cache
def _traced(
    name: str, body: Body, kinds: tuple[DType, ...], dtype: DType
) -> tuple[Expression, tuple[DType, ...]]:
    scalars = LaunchScalars()
    value = body(argument(0, dtypes.int64), *map(scalars.add, kinds))
    return flatten(name, [value.to(dtype)]), scalars.dtypes


@lru_cache(maxsize=1024)
def _planned(
    name: str, body: Body, kinds: tuple[DType, ...], meta: TensorMeta
) -> tuple[tuple[Stage, ...], PointwiseJob]:
    planning = plan_or_raise(name, NULLARY, [Operand("out", "write", meta)])
    nest = loop_nest(planning.plan, index_strides=contiguous_strides(meta.shape))
    return planning.stages, PointwiseJob(nest, *_traced(name, body, kinds, meta.dtype))


def _generate(name: str, body: Body, numbers: Sequence[Number], out: Tensor) -> Tensor:
    stages, job = _planned(name, body, tuple(NUMBER_DTYPES[type(number)] for number in numbers), out.meta)
    if current_trace():
        record(Step(name, stages=stages, job=job if out.meta.numel else None, device=out.device))
    launch(job, [out], [0], LaunchScalars.values(numbers))
    return out


def _range_tensor(options: TensorOptions, count: int) -> Tensor:
    """As in PyTorch, an `out` with the right number of elements keeps its shape."""
    out = options.out
    return options.empty(out.shape if out is not None and out.meta.numel == count else (count,))


def _check_bounds(start: Any, end: Any, step: Any) -> None:
    if any(isinstance(number, complex) or not isfinite(number) for number in (start, end)):
        problem = "needs real, finite bounds"
    elif isinstance(step, complex) or not abs(step) > 0:
        problem = "needs a real step that is not zero"
    elif end < start if step > 0 else end > start:
        problem = "steps away from its end"
    else:
        return
    raise OpError("argument", f"arange({start}, {end}, {step}) {problem}")


def _arange_count(start: Any, end: Any, step: Any, dtype: DType) -> int:
    """As in PyTorch, int64 alone counts in integers, and so drops the arguments' fractions first."""
    _check_bounds(start, end, step)
    if dtype.is_integer:
        for label, number in (("start", start), ("end", end), ("step", step)):
            check_fits(number, dtypes.int64, label)
    if dtype is dtypes.int64:
        if not int(step):
            raise OpError("argument", f"arange() cannot step by {step} in int64, where that is zero")
        return -((int(start) - int(end)) // int(step))
    count = (float(end) - float(start)) / step
    if not isfinite(count):
        raise OpError("limit", f"arange({start}, {end}, {step}) has too many elements to index with 64 bits")
    return ceil(count)


def _as_float(index: Value) -> Value:
    """Exact from 0 to 2**52. AVX2 cannot convert int64, so the index is laid into a float's mantissa."""
    magic = constant(2.0**52, dtypes.float64)
    return (index | magic.view(dtypes.int64)).view(dtypes.float64) - magic


def _arange_body(index: Value, start: Value, step: Value) -> Value:
    return start + step * (index if step.dtype.is_integer else _as_float(index))


def _arange_reference(
    end: Any, start: Any = 0, step: Any = 1, dtype: DType | None = None, **_: object
) -> Any:
    if dtype is dtypes.int64:
        return np.arange(int(start), int(end), int(step))
    index = np.arange(len(np.arange(start, end, step)))
    return int(start) + int(step) * index if dtype and dtype.is_integer else start + step * index


@factory(
    f"arange(Scalar end, *, Scalar step=1, {OPTIONS})",
    f"arange.start(Scalar start, Scalar end, Scalar step=1, *, {OPTIONS})",
    dtypes=(*dtypes.INTEGERS, *dtypes.FLOATS),
    reference=_arange_reference,
    samples=(Sample(37), Sample(70, 1, -3), Sample(1, 9.5, 2)),
)
def arange(end: Any, step: Any, start: Any = 0, **keywords: Any) -> Tensor:
    """The values from `start` up to, but without, `end`, that lie `step` apart."""
    whole = all(isinstance(number, int) for number in (start, end, step))
    options = TensorOptions.default(dtypes.int64 if whole else dtypes.float32).given(**keywords)
    if not (options.dtype.is_integer or options.dtype.is_floating_point):
        raise OpError("dtype", f"arange is not defined for {options.dtype} tensors")
    count = _arange_count(start, end, step, options.dtype)
    convert = int if options.dtype.is_integer else float
    return _generate("arange", _arange_body, (convert(start), convert(step)), _range_tensor(options, count))


def _linspace_body(index: Value, start: Value, end: Value, step: Value, last: Value) -> Value:
    """Each half counts from its own end, so that both ends are exact."""
    forwards = _as_float(index)
    backwards = last.to(dtypes.float64) - forwards
    return where(forwards < backwards, start + step * forwards, end - step * backwards)


def _linspace_reference(start: Any, end: Any, steps: int, dtype: DType | None, **_: object) -> Any:
    if dtype and dtype.is_integer:
        return np.trunc(np.linspace(int(start), int(end), steps))
    return np.linspace(start, end, steps)


@factory(
    f"linspace(Scalar start, Scalar end, int steps, *, {OPTIONS})",
    dtypes=(*dtypes.INTEGERS, *dtypes.FLOATS, *dtypes.COMPLEXES),
    reference=_linspace_reference,
    samples=(Sample(1, 9, 33), Sample(5, 2, 1)),
    tolerance_ulp=2,
)
def linspace(start: Any, end: Any, steps: int, **keywords: Any) -> Tensor:
    """`steps` evenly spaced values from `start` to `end`, both included."""
    options = TensorOptions.default(default_dtype(0.0 + start + end)).given(**keywords)
    dtype = options.dtype
    if steps < 0:
        raise OpError("argument", f"linspace() needs a number of steps that is not negative, not {steps}")
    if (dtype is dtypes.bool_ and steps > 1) or (isinstance(start + end, complex) and not dtype.is_complex):
        raise OpError("dtype", f"linspace({start}, {end}) cannot give {dtype} values")
    check_fits(start, dtype, "start")
    check_fits(end, dtype, "end")
    widen = complex if dtype.is_complex else float
    start, end = (widen(int(bound) if dtype.is_integer else bound) for bound in (start, end))
    numbers = (
        (start, end, (end - start) / (steps - 1), steps - 1) if steps > 1 else (start, start, widen(), 0)
    )
    return _generate("linspace", _linspace_body, numbers, _range_tensor(options, steps))
