"""Pointwise jobs: one generated loop for each body, which `walk` calls on each tile."""

from functools import lru_cache

from opscope.engine.backends.cpu import emit, kernels, loops, movers, walk
from opscope.engine.backends.cpu.description import describe
from opscope.engine.backends.cpu.tiling import Tiling, tile_nest
from opscope.engine.backends.jobs import Launch, PointwiseJob, Schedule
from opscope.engine.scalar.expression import MATHS, Expression

# Rough times, in float32 additions from memory to memory.
_BYTE_COST, _PRIMITIVE_COST, _CALL_COST = 1 / 12, 1 / 5, 30
_CALLS = (MATHS - {"floor", "ceil", "trunc", "rint", "sqrt", "copysign"}) | {"quotient", "modulo", "call"}


def schedule(job: PointwiseJob) -> Schedule:
    return describe(job.nest, _tiling(job), _cost(job))


def prepare(job: PointwiseJob) -> Launch:
    tiling, functions = _tiling(job), emit.user_functions(job.body)
    outputs, jumps = len(job.nest.outputs), tiling.dims[0].jumps
    stages = [
        walk.Stage(
            k, kernels.load(movers.source(mover)), mover.itemsize, k < outputs, jumps[k] if jumps else 0
        )
        for k, mover in enumerate(tiling.movers)
        if mover
    ]
    loop = kernels.load(_source(job, tiling), functions)
    strides = list(zip(*(dim.stride_bytes for dim in tiling.dims), strict=True))
    launch = walk.launcher(
        loop,
        tiling.shape,
        strides,
        job.scalars,
        tiling.tile,
        tiling.chunks,
        stages,
        flat=tiling.flat,
        streams=tiling.streams,
    )
    if not functions:
        return launch
    from opscope.engine.backends.cpu.user_code import checked

    return checked(launch, functions.values())


def code(job: PointwiseJob, form: str) -> str:
    return kernels.listing(_source(job, _tiling(job)), form, emit.user_functions(job.body))


def _tiling(job: PointwiseJob) -> Tiling:
    return tile_nest(job.nest, _cost(job))


def _cost(job: PointwiseJob) -> float:
    moved = sum(operand.dtype.itemsize for operand in job.nest.operands if not operand.is_index)
    return max(moved * _BYTE_COST, _arithmetic_cost(job.body))


@lru_cache(maxsize=1024)
def _arithmetic_cost(body: Expression) -> float:
    primitives = [node.primitive for node in emit.expanded(body).nodes if node.args]
    return sum(_CALL_COST if primitive in _CALLS else _PRIMITIVE_COST for primitive in primitives)


def _source(job: PointwiseJob, tiling: Tiling) -> str:
    accesses = tuple(
        loops.Access(operand.dtype, None if operand.is_index else step)
        for operand, step in zip(job.nest.operands, tiling.steps, strict=True)
    )
    outputs = len(job.nest.outputs)
    return loops.source(job.body, accesses[:outputs], accesses[outputs:], job.scalars)
