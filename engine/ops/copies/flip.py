"""Reversing dims. No tensor has a negative stride, so this is a copy whose loop reads backwards."""

from functools import lru_cache

from opscope.engine.backends.jobs import ArrayRef, LoopNest, PointwiseJob
from opscope.engine.core.lazy import np
from opscope.engine.core.meta import TensorMeta
from opscope.engine.core.tensor import Tensor, view_of
from opscope.engine.dispatch.launch import computes, launch
from opscope.engine.dispatch.op import Like, Sample
from opscope.engine.dispatch.planning import plan_or_raise, real_loops, real_stride_bytes
from opscope.engine.dispatch.trace import Step, current_trace, label_of, record
from opscope.engine.iterator import config, plan
from opscope.engine.ops.copies.writes import copy_into
from opscope.engine.ops.declare import declare
from opscope.engine.ops.options import TensorOptions
from opscope.engine.ops.views.dims import distinct_positions, refuse_names
from opscope.engine.scalar.expression import copy_body


@lru_cache(maxsize=1024)
def _planned(
    target: TensorMeta, source: TensorMeta, flipped: tuple[int, ...], label: str
) -> tuple[tuple[plan.Stage, ...], PointwiseJob]:
    # ATen adds an operand with stride 0 along the flipped dims, which keeps them from merging with others.
    marker = source.replace(strides=tuple(0 if dim in flipped else s for dim, s in enumerate(source.strides)))
    operands = [plan.Operand("out", "write", target), plan.Operand(label, "read", source)]
    operands.append(plan.Operand("flipped dims", "read", marker))
    planning = plan_or_raise("flip", config.UNARY._replace(check_mem_overlap=False), operands)
    written, read = (real_stride_bytes(planning.plan, operand) for operand in operands[:2])
    loops = real_loops(planning.plan, [written, [-s if dim in flipped else s for dim, s in enumerate(read)]])
    rows = zip(*(loop.stride_bytes for loop in loops), strict=True)
    output, backwards = (ArrayRef(source.dtype, row) for row in rows)
    nest = LoopNest(tuple(loop.size for loop in loops), (output,), (backwards,))
    return planning.stages, PointwiseJob(nest, copy_body(source.dtype, source.dtype))


@declare(
    "copy",
    "flip(Tensor self, int[] dims) -> Tensor",
    reference=lambda input, dims: np.flip(input, dims) if input.ndim else input,
    samples=(Sample(Like(), (0,)), Sample(Like("b m n"), (-1, 0))),
    derivatives={"input": lambda grad, dims: grad.flip(dims)},
)
def flip(input: Tensor, dims: tuple[int, ...]) -> Tensor:
    """A copy with the order reversed along some dims."""
    refuse_names(input, "flip")
    meta, chosen = input.meta, distinct_positions(input.meta, dims, "flip")
    result = TensorOptions.like(input).empty(meta.shape)
    flipped = tuple(
        dim for dim in range(meta.ndim) if dim in chosen and meta.shape[dim] > 1 and meta.strides[dim]
    )
    if not (flipped and meta.numel):
        return copy_into(result, input)
    stages, job = _planned(result.meta, meta, flipped, label_of(input, "input"))
    if current_trace():
        detail = "the kernel reads the flipped dims from their ends, with negative strides"
        record(Step("flip", detail, stages=stages, job=job, device=input.device))
    if computes(result):
        last = sum((meta.shape[dim] - 1) * meta.strides[dim] for dim in flipped)
        launch(job, [result], [view_of(input, (), (), input.offset + last)])
    return result
