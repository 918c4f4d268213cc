"""Reduction kernels: a value from each element, combined over some dims, then finished."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import lru_cache
from math import prod
from typing import Any, NamedTuple

from opscope.engine.backends import combine
from opscope.engine.backends.jobs import Combine, Job, LoopNest, PointwiseJob, ReductionJob
from opscope.engine.core import dtypes
from opscope.engine.core.device import CPU
from opscope.engine.core.dtypes import DType
from opscope.engine.core.errors import OpError
from opscope.engine.core.meta import TensorMeta, tensor_meta
from opscope.engine.core.names import dim_of_name
from opscope.engine.core.strides import contiguous_strides, wrap_dim
from opscope.engine.core.tensor import Tensor
from opscope.engine.dispatch.launch import Kernel, perform
from opscope.engine.dispatch.lines import cast_first, plan_lines
from opscope.engine.dispatch.planning import loop_nest, operand_of, plan_or_raise, remembered
from opscope.engine.dispatch.results import Result, placement, plan_result
from opscope.engine.dispatch.trace import Step, record
from opscope.engine.iterator import config
from opscope.engine.iterator.coalescing import Loop, coalesce
from opscope.engine.iterator.plan import Operand, Plan
from opscope.engine.scalar.expression import Expression, argument, flatten, launch_scalar
from opscope.engine.scalar.value import Value

Dims = int | str | tuple[int | str, ...] | None  # None is every dim


class Types(NamedTuple):
    """The dtypes of one reduction, from input to output."""

    read: DType  # each element is converted to this first
    accumulator: DType
    result: DType


class Bodies(NamedTuple):
    load: Expression
    finish: Expression
    of_nothing: Expression  # what an empty dim reduces to


class _Prepared(NamedTuple):
    results: tuple[Result, ...]
    step: Step
    trailing: tuple[float, ...]  # the launch's arguments between the inputs' addresses and `option`
    reads_inputs: bool
    kernel: Kernel


@dataclass(frozen=True, eq=False)
class Reduction:
    """`finish(combine(load(x, *others)))` over some dims.

    `load` gets `x` in the dtype that it is read as (float32 for a half type), and its value is converted
    to the accumulator's. Both bodies also get two float64 keywords:
    `count`, the number of elements behind each result, and `option`, a number of the caller's.
    """

    name: str
    combine: Combine
    types: Callable[[DType, DType | None], Types]  # from the input's dtype and the one asked for; may refuse
    load: Callable[..., Value] = lambda x, **_: x
    finish: Callable[..., Value | tuple[Value, Value]] = lambda total, **_: total
    outputs: tuple[str, ...] = ("out",)  # a second one holds int64 positions
    needs_elements: bool = False  # it has no identity, so an empty dim is an error
    gpu_casts: bool = False  # ATen's GPU kernel reads any dtype, not only half types into float32
    cpu_widens_half: bool = False  # for a half result, ATen's CPU kernel works on float32 copies
    is_main: bool = True  # False for a step that prepares another
    detail: str = ""

    def __call__(
        self,
        input: Tensor,
        dim: Dims = None,
        keepdim: bool = False,
        dtype: DType | None = None,
        out: Tensor | tuple[Tensor, ...] | None = None,
        others: tuple[Tensor, ...] = (),
        option: float = 0.0,
    ) -> Any:
        """`others` are further arguments of `load`, shaped like the input or like the result."""
        inputs = [input, *others]
        outs = () if out is None else out if isinstance(out, tuple) else (out,)
        key = (self, dim, keepdim, dtype, outs and placement(outs, inputs), *[x.meta for x in inputs])
        prepared = remembered(key, self._prepare, inputs, dim, keepdim, dtype, outs)
        result, *positions = prepared.results
        values = result.claim(outs[0] if outs else None, inputs)
        indices = positions[0].claim(outs[1] if outs else None, inputs) if positions else None
        record(prepared.step)
        if prepared.kernel.acts_on(values):
            read, scalars = inputs if prepared.reads_inputs else (), (*prepared.trailing, option)
            if indices is None:
                prepared.kernel.run(values, read, scalars)
            else:
                perform(prepared.kernel.launch_on(values.device), [values, indices], read, scalars)
        return values if indices is None else (values, indices)

    @property
    def finds_position(self) -> bool:
        return self.combine in ("argmax", "argmin")

    def _prepare(
        self, inputs: Sequence[Tensor], dim: Dims, keepdim: bool, dtype: DType | None, outs: Sequence[Tensor]
    ) -> _Prepared:
        meta = inputs[0].meta
        dims, types = reduced_dims(meta, dim), self.types(meta.dtype, dtype)
        count = prod(meta.shape[d] for d in dims)
        if self.needs_elements and not count:
            empty = next(d for d in dims if not meta.shape[d])
            raise OpError("shape", f"{self.name} of no elements has no value, and dim {empty} has size 0")
        labelled = {"input": inputs[0], **{f"other {k}": x for k, x in enumerate(inputs[1:], 1)}}
        results, operands = [], []
        for position, label in enumerate(self.outputs):
            out = outs[position] if outs else None
            wanted = reduced_meta(meta, dims, keepdim, dtypes.int64 if position else types.result)
            results.append(plan_result(wanted, out, labelled, label))
            viewed = at_full_rank(results[-1].meta, meta.ndim, dims)
            operands.append(operand_of(out, "write", label)._replace(meta=viewed, tensor_id=None))
        operands.append(self._as_aten_reads(inputs[0], types, flattened=dim is None))
        if self.cpu_widens_half and types.result.is_half and meta.device is CPU:
            operands = [cast_first(operand._replace(temporary=None), dtypes.float32) for operand in operands]
        planning = plan_or_raise(self.name, config.REDUCE, operands)
        job = self._job(planning.plan, inputs[1:], dims, types) if results[0].meta.numel else None
        if len(results) == 2 and meta.device is CPU:
            # ATen's CPU kernel iterates over the results only, and scans the reduced dim by itself.
            planning = plan_lines(self.name, operands, dims[0] if dims else 0)
        detail = (
            self.detail if count else "a reduced dim is empty, so the result is filled and nothing is read"
        )
        step = Step(
            self.name, detail, stages=planning.stages, job=job, device=meta.device, is_main=self.is_main
        )
        first_position = (0,) if self.finds_position else ()
        return _Prepared(tuple(results), step, (*first_position, float(count)), count > 0, Kernel(job))

    def _as_aten_reads(self, input: Tensor, types: Types, flattened: bool) -> Operand:
        """The input, with the copy that ATen makes before it plans. The job reads the real tensor."""
        operand, meta = operand_of(input, "read", "input"), input.meta
        if self.finds_position and flattened and not _has_flat_view(meta):
            return operand._replace(temporary=meta.replace(strides=None))
        widens_half = meta.dtype.is_half and types.read is dtypes.float32
        if meta.device is not CPU and (self.gpu_casts or widens_half):
            return operand
        return cast_first(operand, types.read)

    def _job(self, plan: Plan, others: Sequence[Tensor], dims: tuple[int, ...], types: Types) -> Job:
        source, shape = plan.inputs[0], plan.broadcast_shape
        assert shape is not None
        extra = [Operand("", "read", at_full_rank(other.meta, len(shape), dims)) for other in others]
        steps = dict(zip(dims, contiguous_strides([shape[d] for d in dims]), strict=True))
        positions = [steps.get(d, 0) for d in range(len(shape))] if self.finds_position else None
        nest = loop_nest(plan, [source, *extra], positions)
        bodies = _trace_bodies(self, tuple(operand.dtype for operand in nest.inputs), types)
        reduced = tuple(
            size != 1 and not any(output.stride_bytes[loop] for output in nest.outputs)
            for loop, size in enumerate(nest.shape)
        )
        if nest.numel:
            return ReductionJob(nest, reduced, self.combine, types.accumulator, *bodies[:2], _SCALARS)
        kept = tuple(size if size and not gone else 1 for size, gone in zip(nest.shape, reduced, strict=True))
        return PointwiseJob(LoopNest(kept, nest.outputs, ()), bodies.of_nothing, _SCALARS)


_SCALARS = (dtypes.float64, dtypes.float64)


@lru_cache(maxsize=2048)
def _trace_bodies(kernel: Reduction, sources: tuple[DType, ...], types: Types) -> Bodies:
    keywords = {"count": launch_scalar(0, dtypes.float64), "option": launch_scalar(1, dtypes.float64)}
    first, *others = (argument(position, dtype) for position, dtype in enumerate(sources))
    position = [others.pop()] if kernel.finds_position else []
    loaded = kernel.load(first.to(types.read).to(types.read.opmath), *others, **keywords)

    def finished(state: Sequence[Value]) -> Expression:
        values = kernel.finish(*state, **keywords)
        result, *rest = values if isinstance(values, tuple) else (values,)
        return flatten(kernel.name, [result.to(types.result), *rest])

    state_dtypes = combine.state_dtypes(kernel.combine, types.accumulator)
    return Bodies(
        flatten(kernel.name, [loaded.to(types.accumulator), *position]),
        finished([argument(position, dtype) for position, dtype in enumerate(state_dtypes)]),
        finished(combine.identity(kernel.combine, types.accumulator).replay()),
    )


def reduced_dims(meta: TensorMeta, dim: Dims) -> tuple[int, ...]:
    """The positions of dims that are given by name or number, in order. A 0-dim tensor has none."""
    if dim is None:
        return tuple(range(meta.ndim))
    positions = [
        dim_of_name(d, meta.all_names) if isinstance(d, str) else wrap_dim(d, meta.ndim)
        for d in (dim if isinstance(dim, tuple) else (dim,))
    ]
    for position in positions:
        if positions.count(position) > 1:
            raise OpError("argument", f"dim {position} appears more than once in {dim}")
    return tuple(sorted(positions)) if meta.ndim else ()


def reduced_meta(meta: TensorMeta, dims: tuple[int, ...], keepdim: bool, dtype: DType) -> TensorMeta:
    kept = [d for d in range(meta.ndim) if keepdim or d not in dims]
    shape = tuple(1 if d in dims else meta.shape[d] for d in kept)
    return tensor_meta(shape, None, dtype, meta.device, tuple(meta.all_names[d] for d in kept))


def at_full_rank(meta: TensorMeta, ndim: int, dims: tuple[int, ...]) -> TensorMeta:
    """A result as the iterator sees it: each dim that was dropped is back, with size 1 and stride 0."""
    shape, strides = list(meta.shape), list(meta.strides)
    for dim in dims if meta.ndim < ndim else ():
        shape.insert(dim, 1)
        strides.insert(dim, 0)
    return tensor_meta(tuple(shape), tuple(strides), meta.dtype, meta.device)


def _has_flat_view(meta: TensorMeta) -> bool:
    loops = [Loop(size, (stride,)) for size, stride in zip(meta.shape, meta.strides, strict=True)]
    return len(coalesce(loops[::-1])) < 2
