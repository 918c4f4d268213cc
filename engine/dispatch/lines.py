"""Kernels that turn each line along one dim into another line: the scans and the softmaxes."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache

from opscope.engine.backends import jobs
from opscope.engine.backends.jobs import LineJob, LoopNest
from opscope.engine.core.device import CPU
from opscope.engine.core.dtypes import DType
from opscope.engine.core.errors import OpError
from opscope.engine.core.meta import TensorMeta
from opscope.engine.core.overlap import overlaps_itself
from opscope.engine.core.tensor import Tensor, dim_index
from opscope.engine.dispatch.launch import Kernel
from opscope.engine.dispatch.planning import loop_nest, operand_of, plan_or_raise, remembered
from opscope.engine.dispatch.results import Result, is_same_view, placement, plan_result
from opscope.engine.dispatch.trace import Step, record
from opscope.engine.iterator.build import Planning
from opscope.engine.iterator.config import Config
from opscope.engine.iterator.operands import refuse_repeated_writes
from opscope.engine.iterator.ordering import preserved_strides
from opscope.engine.iterator.plan import Operand, Plan
from opscope.engine.scalar.expression import Expression, argument, flatten


@dataclass(frozen=True, eq=False)
class Lines:
    """Call it with a tensor, the dim, and the result's dtype, to which each element is converted first."""

    kind: jobs.LineKind
    dtypes: tuple[DType, ...]  # the result dtypes that it has a kernel for
    accumulator: Callable[[DType], DType]
    has_iterator: bool  # whether ATen's CPU kernel plans one

    def __call__(self, input: Tensor, dim: int | str, dtype: DType, out: Tensor | None) -> Tensor:
        key = (self, input.meta, dim, dtype, out is None or placement([out], [input]))
        result, step, kernel = remembered(key, self._prepare, input, dim, dtype, out)
        inputs = [input]
        out = result.claim(out, inputs)
        record(step)
        if kernel.acts_on(out):
            kernel.run(out, inputs)
        return out

    def _prepare(
        self, input: Tensor, dim: int | str, dtype: DType, out: Tensor | None
    ) -> tuple[Result, Step, Kernel]:
        meta, along = input.meta, dim_index(input, dim)
        if dtype not in self.dtypes and meta.numel:
            raise OpError("dtype", f"{self.kind} is not defined for {dtype} tensors")
        in_place = out is not None and is_same_view(out, input) and not overlaps_itself(meta)
        result = plan_result(
            meta.replace(dtype=dtype, strides=None), out, {} if in_place else {"input": input}
        )
        refuse_repeated_writes(result.meta, f"`{result.label}`")
        if not meta.numel:
            return result, Step(self.kind, "the input has no elements", skipped=True), Kernel(None)
        shown = self.has_iterator and meta.device is CPU
        output = operand_of(out, "write", "out")._replace(meta=result.meta)
        source = cast_first(operand_of(input, "read", "input"), dtype)
        planning = plan_lines(self.kind, [output, source], along, check_overlap=shown)
        job = self._job(planning.plan, along, in_place)
        length = meta.shape[along] if meta.ndim else 1
        detail = f"runs along dim {planning.plan.dim_label([along]) if meta.ndim else 0}, of size {length:,}"
        step = Step(
            self.kind,
            detail,
            stages=planning.stages if shown else (),
            job=job,
            device=meta.device,
            is_main=True,
        )
        return result, step, Kernel(job)

    def _job(self, plan: Plan, along: int, in_place: bool) -> LineJob:
        across = loop_nest(plan)
        written, read = (operand.meta for operand in plan.operands)
        assert written and read
        output = _with_line(across.outputs[0], written, along)
        source = replace(_with_line(across.inputs[0], read, along), same_as=0 if in_place else None)
        nest = LoopNest((read.shape[along] if read.ndim else 1, *across.shape), (output,), (source,))
        accumulator = self.accumulator(written.dtype)
        return LineJob(nest, self.kind, accumulator, *_conversions(read.dtype, accumulator, written.dtype))


def plan_lines(title: str, operands: Sequence[Operand], along: int, check_overlap: bool = True) -> Planning:
    """ATen's iterator over the starts of lines: the declared shape has size 1 in the dim `along`."""
    meta = operands[-1].meta
    assert meta
    starts = tuple(1 if dim == along else size for dim, size in enumerate(meta.shape))
    config = Config(check_overlap, check_all_same_dtype=False, resize_outputs=False, static_shape=starts)
    return plan_or_raise(title, config, operands)


def cast_first(operand: Operand, dtype: DType) -> Operand:
    """An operand with the converted copy that ATen makes before planning, if it is not of `dtype`."""
    meta = operand.meta
    if meta is None or meta.dtype is dtype:
        return operand
    return operand._replace(temporary=meta.replace(dtype=dtype, strides=preserved_strides(meta)))


def _with_line(operand: jobs.ArrayRef, meta: TensorMeta, along: int) -> jobs.ArrayRef:
    step = meta.strides[along] if meta.ndim else 1
    return replace(operand, stride_bytes=(step * meta.dtype.itemsize, *operand.stride_bytes))


@lru_cache(maxsize=512)
def _conversions(source: DType, accumulator: DType, result: DType) -> tuple[Expression, Expression]:
    load = argument(0, source).to(result).to(accumulator)
    return flatten("load", [load]), flatten("store", [argument(0, accumulator).to(result)])
