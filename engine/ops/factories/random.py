"""Random tensors. The values follow from the seed and from how many draws came before, and nothing else."""

from collections.abc import Callable
from functools import cache, lru_cache, partial
from itertools import count
from math import isfinite, sqrt
from operator import index
from typing import Any

from opscope.engine.backends.jobs import ArrayRef, LoopNest, PointwiseJob
from opscope.engine.core import dtypes
from opscope.engine.core.dtypes import DType
from opscope.engine.core.errors import OpError
from opscope.engine.core.memory import memory_of
from opscope.engine.core.meta import tensor_meta
from opscope.engine.core.modes import modes
from opscope.engine.core.numbers import check_fits
from opscope.engine.core.strides import Shape
from opscope.engine.core.tensor import Tensor, allocate
from opscope.engine.dispatch import launch
from opscope.engine.dispatch.op import Form, Like, Sample
from opscope.engine.dispatch.planning import operand_of, plan_or_raise
from opscope.engine.dispatch.registry import FUNCTIONS
from opscope.engine.dispatch.trace import Step, current_trace, note, record
from opscope.engine.dispatch.traits import Trait
from opscope.engine.iterator.config import NULLARY
from opscope.engine.iterator.operands import refuse_repeated_writes
from opscope.engine.ops.copies.writes import copy_into
from opscope.engine.ops.declare import declare
from opscope.engine.ops.elementwise import INEXACT, no_slope
from opscope.engine.ops.factories import philox
from opscope.engine.ops.factories.constants import factory, float_options
from opscope.engine.ops.options import LIKE_OPTIONS, NAMED_OPTIONS, OPTIONS, TensorOptions
from opscope.engine.scalar.expression import Expression, argument, flatten, launch_scalar
from opscope.engine.scalar.value import Value

Distribution = Callable[..., list[Value]]  # (words, dtype, two parameters) -> what one counter gives


class _Generator:
    seed = 0
    streams = count()  # each draw takes the next


def _as_int64(number: int) -> int:
    return (number + (1 << 63)) % (1 << 64) - (1 << 63)


def manual_seed(seed: int) -> None:
    """Restart the random numbers of every device from `seed`."""
    if not hasattr(seed, "__index__") or not -(1 << 63) <= index(seed) < 1 << 64:
        raise OpError("argument", "manual_seed() needs an integer that fits in 64 bits")
    if not modes.plan_only:  # planning draws nothing, and must not disturb a run on another thread
        _Generator.seed, _Generator.streams = _as_int64(index(seed)), count()


FUNCTIONS["manual_seed"] = manual_seed


@cache
def _body(distribution: Distribution, dtype: DType) -> tuple[Expression, tuple[DType, ...]]:
    parameter = dtypes.int64 if distribution is philox.integers else dtypes.float64
    kinds = (dtypes.int64, dtypes.int64, parameter, parameter)
    stream, seed, *parameters = (launch_scalar(position, kind) for position, kind in enumerate(kinds))
    values = distribution(philox.philox(argument(0, dtypes.int64), stream, seed), dtype, *parameters)
    return flatten(distribution.__name__, [value.to(dtype) for value in values]), kinds


@lru_cache(maxsize=1024)
def _job(distribution: Distribution, dtype: DType, counters: int) -> PointwiseJob:
    body, scalars = _body(distribution, dtype)
    outputs = (ArrayRef(dtype, (dtype.itemsize,)),) * len(body.results)
    nest = LoopNest((counters,), outputs, (ArrayRef(dtypes.int64, (1,), is_index=True),))
    return PointwiseJob(nest, body, scalars)


def _draw_contiguous(distribution: Distribution, out: Tensor, first: float, second: float) -> None:
    """Counter `i` gives element `i` of each of several equal parts, so that every store is contiguous."""
    dtype, device = out.dtype.real, out.device
    parts = len(_body(distribution, dtype)[0].results)
    counters, left_over = divmod(out.meta.extent_bytes // dtype.itemsize, parts)
    if current_trace():
        stages = plan_or_raise("random", NULLARY, [operand_of(out, "write", "out")]).stages
        job = _job(distribution, dtype, counters or 1) if out.meta.numel else None
        detail = f"each Philox counter gives one value to each of {parts} equal parts of the result"
        record(Step(distribution.__name__, detail, stages=stages, job=job, device=device, is_main=True))
    launch.begin_write(out)
    if not launch.computes(out):
        return
    most, last = (
        launch.prepared_launch(_job(distribution, dtype, count), device) if count else None
        for count in (counters, min(left_over, 1))
    )
    size, allocate_bytes = dtype.itemsize, memory_of(device).allocate
    part_bytes = counters * size

    def draw(start: int) -> None:
        scalars = next(_Generator.streams), _Generator.seed, first, second
        end = start + parts * part_bytes
        if most:
            most(*range(start, end, part_bytes), 0, *scalars)
        if last:
            # One more counter gives the last few values, and those that it has to spare are thrown away.
            spare, _owner = allocate_bytes(parts * size)
            kept = range(end, end + left_over * size, size)
            last(*kept, *range(spare + left_over * size, spare + parts * size, size), counters, *scalars)

    launch.perform(draw, [out], [])


def _draw(distribution: Distribution, out: Tensor, first: float, second: float) -> Tensor:
    if out.meta.is_contiguous:
        _draw_contiguous(distribution, out, first, second)
        return out
    refuse_repeated_writes(out.meta, "the tensor")
    note("temporary", "values are drawn in row-major order, so that they do not depend on the layout")
    drawn = allocate(out.meta.replace(strides=None))
    _draw_contiguous(distribution, drawn, first, second)
    return copy_into(out, drawn)


def _require_inexact(out: Tensor, what: str) -> None:
    if not out.dtype.is_inexact:
        raise OpError("dtype", f"{what} random values are not defined for {out.dtype} tensors; use randint()")


def _uniform(out: Tensor, low: float = 0.0, high: float = 1.0) -> Tensor:
    _require_inexact(out, "uniform")
    return _draw(philox.uniform, out, low, high)


def _fractions(like: Tensor) -> Tensor:
    return _uniform(allocate(tensor_meta(like.shape, None, dtypes.float64, like.device)))


def _normal(out: Tensor, mean: float = 0.0, std: float = 1.0) -> Tensor:
    """The two parts of a complex number share its variance."""
    _require_inexact(out, "normal")
    return _draw(philox.normal, out, mean, std * sqrt(0.5) if out.dtype.is_complex else std)


def _integers(options: TensorOptions, shape: Shape, low: int, high: int) -> Tensor:
    if options.dtype.is_complex:
        raise OpError("dtype", f"randint is not defined for {options.dtype} tensors")
    if low >= high:
        raise OpError("argument", f"randint() needs low < high, not {low} and {high}")
    if low < options.dtype.bounds[0] or high - 1 > options.dtype.bounds[1]:
        raise OpError("argument", f"{options.dtype} cannot hold every integer from {low} to {high - 1}")
    return _draw(philox.integers, options.empty(shape), low, _as_int64(high - low))


_FIELDS: dict[str, Any] = {"dtypes": INEXACT, "traits": Trait.RANDOM}
_random = partial(factory, **_FIELDS)
_in_place = partial(declare, "factory", forms=Form.INPLACE, derivatives={"input": no_slope}, **_FIELDS)


def _declare_floats(name: str, distribution: Callable[[Tensor], Tensor], words: str) -> None:
    def plain(size: Shape, **keywords: Any) -> Tensor:
        return distribution(float_options(**keywords).empty(size))

    def like(input: Tensor, **keywords: Any) -> Tensor:
        return distribution(TensorOptions.like(input).given(**keywords).empty(input.shape))

    plain.__doc__ = f"Random values, {words}."
    like.__doc__ = f"`{name}`, with the shape, dtype, device, dim order and names of a tensor."
    _random(f"{name}(SymInt[] size, *, {NAMED_OPTIONS})", samples=(Sample((5, 7)),))(plain)
    _random(f"{name}_like(Tensor self, *, {LIKE_OPTIONS})")(like)


_declare_floats("rand", _uniform, "uniform in [0, 1)")
_declare_floats("randn", _normal, "normal with mean 0 and variance 1")


@_random(
    f"randint(SymInt high, SymInt[] size, *, {OPTIONS})",
    f"randint.low(SymInt low, SymInt high, SymInt[] size, *, {OPTIONS})",
    samples=(Sample(0, 2, (5, 7)),),
    dtypes=dtypes.REALS,
)
def randint(high: int, size: Shape, low: int = 0, **keywords: Any) -> Tensor:
    """Random integers, uniform from `low` up to, but without, `high`."""
    return _integers(TensorOptions.default(dtypes.int64).given(**keywords), size, low, high)


@_random(
    f"randint_like(Tensor self, SymInt high, *, {LIKE_OPTIONS})",
    f"randint_like.low(Tensor self, SymInt low, SymInt high, *, {LIKE_OPTIONS})",
    samples=(Sample(Like(), 2),),
    dtypes=dtypes.REALS,
)
def randint_like(input: Tensor, high: int, low: int = 0, **keywords: Any) -> Tensor:
    """`randint`, with the shape, dtype, device, dim order and names of a tensor."""
    return _integers(TensorOptions.like(input).given(**keywords), input.shape, low, high)


@_in_place(
    "uniform_(Tensor(a!) self, float from=0, float to=1) -> Tensor(a!)", samples=(Sample(Like(), -2, 2),)
)
def uniform_(input: Tensor, out: Tensor, **bounds: float) -> Tensor:
    """Overwrite the tensor with random values, uniform in [from, to)."""
    low, high = bounds["from"], bounds["to"]
    if not (low <= high and isfinite(high - low)):
        raise OpError("argument", f"uniform_() needs finite bounds with from <= to, not {low} and {high}")
    _require_inexact(out, "uniform")
    for label, number in (("from", low), ("to", high), ("the width", high - low)):
        check_fits(number, out.dtype, label)
    return _uniform(out, low, high)


@_in_place(
    "normal_(Tensor(a!) self, float mean=0, float std=1) -> Tensor(a!)", samples=(Sample(Like(), 1, 2),)
)
def normal_(input: Tensor, mean: float, std: float, out: Tensor) -> Tensor:
    """Overwrite the tensor with random values from a normal distribution."""
    if not std >= 0:
        raise OpError("argument", f"normal_() needs std to be 0 or more, not {std}")
    return _normal(out, mean, std)


@_in_place(
    "bernoulli_(Tensor(a!) self, float p=0.5) -> Tensor(a!)",
    dtypes=dtypes.REALS,
    samples=(Sample(Like()), Sample(Like("n"), 0.9)),
)
def bernoulli(input: Tensor, p: float, out: Tensor) -> Tensor:
    """Overwrite the tensor with random values: 1 with probability `p`, and otherwise 0."""
    if out.dtype.is_complex:
        raise OpError("dtype", f"bernoulli_ is not defined for {out.dtype} tensors")
    if not 0 <= p <= 1:
        raise OpError("argument", f"bernoulli_() needs a probability from 0 to 1, not {p}")
    return copy_into(out, _fractions(out) < p)


@_in_place(
    "exponential_(Tensor(a!) self, float lambd=1) -> Tensor(a!)",
    dtypes=dtypes.FLOATS,
    samples=(Sample(Like(), 2),),
)
def exponential(input: Tensor, lambd: float, out: Tensor) -> Tensor:
    """Overwrite the tensor with random values from the exponential distribution whose mean is 1 / lambd."""
    if not out.dtype.is_floating_point:
        raise OpError("dtype", f"exponential_ is not defined for {out.dtype} tensors")
    if not lambd > 0:
        raise OpError("argument", f"exponential_() needs lambd to be above 0, not {lambd}")
    return copy_into(out, _fractions(out).neg_().log1p_().div_(-lambd))
