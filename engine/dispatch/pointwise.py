"""Pointwise kernels: a scalar body, run over operands that the iterator plans."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any, NamedTuple

from opscope.engine.backends.jobs import LoopNest, PointwiseJob
from opscope.engine.core import dtypes
from opscope.engine.core.arrays import read_array
from opscope.engine.core.dtypes import NUMBER_DTYPES, DType, Number
from opscope.engine.core.errors import OpError
from opscope.engine.core.modes import modes
from opscope.engine.core.numbers import check_fits
from opscope.engine.core.overlap import byte_distance, overlaps_itself, views_overlap
from opscope.engine.core.tensor import Tensor
from opscope.engine.dispatch.launch import Kernel, LaunchScalars
from opscope.engine.dispatch.planning import (
    Input,
    loop_nest,
    operand_of,
    plan_or_raise,
    real_stride_bytes,
    remembered,
)
from opscope.engine.dispatch.results import Result, placement
from opscope.engine.dispatch.trace import Step, current_trace, record
from opscope.engine.iterator.config import Config
from opscope.engine.iterator.plan import Operand, Plan, Stage
from opscope.engine.scalar.expression import Expression, argument, flatten
from opscope.engine.scalar.value import Value


class Prepared(NamedTuple):
    """All that follows from the operands' metadata. Calls with the same metadata share it."""

    stages: tuple[Stage, ...]
    plan: Plan
    result: Result
    compute_dtype: DType
    kernel: Kernel
    by_value: tuple[bool, ...]  # for each input: it is a number, or a CPU scalar beside device tensors


@dataclass(frozen=True, eq=False)
class Pointwise:
    """Call it with its inputs (tensors or Python numbers), `out`, and the body's keyword options.

    The body gets each input converted to the common dtype (float32 for the half types). An option that
    is a number reaches it as a value of that dtype too, so the kernel serves every such number; any other
    option (None, a string) reaches it as it is. The body's result is converted to the output's dtype.
    """

    name: str
    body: Callable[..., Value]
    inputs: tuple[str, ...]  # what to call them if the program has no name for them
    config: Config | Callable[[Sequence[Input], Tensor | None], Config]
    dtypes: tuple[DType, ...] = dtypes.ALL  # the common dtypes that it has a kernel for
    masks: tuple[str, ...] = ()  # inputs that stay out of promotion and reach the body as they are
    exact_numbers: bool = False  # beside half types, a scalar last input is not rounded to half first
    converts: bool = True  # False: the body works in the output's dtype, half types included
    check: Callable[[Plan], None] | None = None  # further rules on metadata; runs once for each plan
    guard: Callable[..., None] | None = None  # (plan, *inputs): rules on values; runs on every call

    def __call__(self, *inputs: Input, out: Tensor | None = None, **options: Any) -> Tensor:
        kinds = tuple([(name, NUMBER_DTYPES.get(type(value), value)) for name, value in options.items()])
        metas = [x.meta if isinstance(x, Tensor) else type(x) for x in inputs]
        key = (self, kinds, out is None or placement([out], inputs), *metas)
        prepared = remembered(key, self._prepare, inputs, out, kinds)
        numbers = {label: value for label, value in options.items() if type(value) in NUMBER_DTYPES}
        for label, number in numbers.items():
            check_fits(number, prepared.compute_dtype, label)
        if self.guard:
            self.guard(prepared.plan, *inputs)
        sources = list(inputs)
        out = prepared.result.claim(out, sources)
        if current_trace():
            job = prepared.kernel.job if out.meta.numel else None
            record(Step(self.name, stages=prepared.stages, job=job, device=out.device))
        if prepared.kernel.acts_on(out):
            _launch(prepared, sources, out, numbers.values())
        return out

    def _prepare(
        self, inputs: Sequence[Input], out: Tensor | None, options: tuple[tuple[str, Any], ...]
    ) -> Prepared:
        operands = [operand_of(out, "write", "out")] + [
            operand_of(value, "read", label)._replace(is_mask=label in self.masks)
            for label, value in zip(self.inputs, inputs, strict=True)
        ]
        config = self.config if isinstance(self.config, Config) else self.config(inputs, out)
        planning = plan_or_raise(self.name, config, operands)
        plan, out_meta = planning.plan, planning.plan.outputs[0].meta
        assert out_meta
        common = (self.converts and plan.common_dtype) or out_meta.dtype
        try:
            if self.check:
                self.check(plan)
            if (common.opmath if common.is_complex else common) not in self.dtypes:
                raise OpError("dtype", f"{self.name} is not defined for {common} tensors")
        except OpError:
            record(Step(self.name, stages=planning.stages))
            raise
        sources = tuple(_source(plan, operand) for operand in plan.inputs)
        body, scalars = _trace_body(self, sources, options, common, out_meta.dtype)
        by_value = tuple(source.by_value for source in sources)
        collides = out is not None and bool(inputs) and overlaps_itself(out_meta)
        same, overlapping = _find_overlaps(plan, inputs, out, collides)
        walked = [k for k, is_scalar in enumerate(by_value) if not is_scalar]
        nest = loop_nest(plan, [plan.inputs[k] for k in walked])
        aliased = (
            replace(op, same_as=0) if k in same else op for k, op in zip(walked, nest.inputs, strict=True)
        )
        job = PointwiseJob(LoopNest(nest.shape, nest.outputs, tuple(aliased)), body, scalars)
        compute_dtype = common.opmath if self.converts else common
        result = Result(plan.outputs[0].label, out_meta, overlapping, collides)
        return Prepared(planning.stages, plan, result, compute_dtype, Kernel(job), by_value)


class _Source(NamedTuple):
    """What the generated code needs to know of an input."""

    dtype: DType
    by_value: bool
    is_mask: bool
    is_single: bool


def _source(plan: Plan, operand: Operand) -> _Source:
    assert operand.meta
    by_value = operand.is_number or operand.meta.device is not plan.device
    return _Source(operand.meta.dtype, by_value, operand.is_mask, operand.meta.numel == 1)


@lru_cache(maxsize=4096)
def _trace_body(
    kernel: Pointwise,
    sources: tuple[_Source, ...],
    options: tuple[tuple[str, Any], ...],
    common: DType,
    out_dtype: DType,
) -> tuple[Expression, tuple[DType, ...]]:
    """The body with every cast fused in, and the dtypes of its launch scalars."""
    compute = common.opmath if kernel.converts else common
    scalars, values, in_memory = LaunchScalars(), [], 0
    for position, source in enumerate(sources, 1):
        value = scalars.add(source.dtype) if source.by_value else argument(in_memory, source.dtype)
        in_memory += not source.by_value
        if source.is_mask:
            values.append(value.to(source.dtype))
        elif kernel.exact_numbers and source.is_single and position == len(sources):
            values.append(value.to(compute))
        else:
            values.append(value.to(common).to(compute))
    keywords = {
        name: scalars.add(kind).to(compute) if isinstance(kind, DType) else kind for name, kind in options
    }
    result = kernel.body(*values, **keywords)
    if result.dtype is compute:
        result = result.to(common)
    return flatten(kernel.name, [result.to(out_dtype)]), scalars.dtypes


def _launch(prepared: Prepared, inputs: Sequence[Input], out: Tensor, options: Iterable[Number]) -> None:
    walked, by_value = [], []
    for source, is_scalar in zip(inputs, prepared.by_value, strict=True):
        if not isinstance(source, Tensor):
            by_value.append(source)
        elif is_scalar:
            by_value.append(0 if modes.plan_only else read_array(source).item())
        else:
            walked.append(source)
    prepared.kernel.run(out, walked, tuple(LaunchScalars.values([*by_value, *options])))


def _find_overlaps(
    plan: Plan, inputs: Sequence[Input], out: Tensor | None, writes_collide: bool
) -> tuple[tuple[int, ...], tuple[tuple[int, str], ...]]:
    """The inputs that are the output element for element, and those that overlap it in any other way."""
    output, same, overlapping = plan.outputs[0], [], []
    for position, (source, operand) in enumerate(zip(inputs, plan.inputs, strict=True)):
        if out is None or not isinstance(source, Tensor) or (distance := byte_distance(out, source)) is None:
            continue
        assert output.meta and plan.broadcast_shape is not None
        strides = real_stride_bytes(plan, output), real_stride_bytes(plan, operand)
        in_step = all(size == 1 or a == b for size, a, b in zip(plan.broadcast_shape, *strides, strict=True))
        if distance == 0 and in_step and source.dtype is out.dtype and not writes_collide:
            same.append(position)
        elif views_overlap(output.meta, source.meta, distance):
            overlapping.append((position, operand.label))
    return tuple(same), tuple(overlapping)
