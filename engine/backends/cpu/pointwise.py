"""Pointwise jobs: one generated loop for each body, called on tiles by the walk."""

from functools import lru_cache

from engine.backends.cpu import emit, kernels, movers, sharing, walk
from engine.backends.cpu.tiling import Tiling, tile_nest
from engine.backends.jobs import Launch, PointwiseJob, Schedule
from engine.core.dtypes import DType
from engine.scalar.expression import Expression

_INDEX = -1  # in place of a step: the operand is an index


def schedule(job: PointwiseJob) -> Schedule:
    tiling = _tiling(job)
    return Schedule("contiguous", (), sharing.thread_count(tiling.chunks))


def prepare(job: PointwiseJob) -> Launch:
    tiling = _tiling(job)
    stages = [
        walk.Stage(k, kernels.load(movers.source(mover)), mover.itemsize, k < len(job.nest.outputs))
        for k, mover in enumerate(tiling.movers)
        if mover
    ]
    loop = kernels.load(_source(job, tiling), emit.user_functions(job.body))
    strides = list(zip(*(dim.stride_bytes for dim in tiling.dims), strict=True))
    return walk.launcher(
        loop, tiling.shape, strides, job.scalars, tiling.tile, tiling.chunks, stages, tiling.flat
    )


def code(job: PointwiseJob, form: str) -> str:
    return kernels.listing(_source(job, _tiling(job)), form, emit.user_functions(job.body))


def _tiling(job: PointwiseJob) -> Tiling:
    return tile_nest(job.nest, 1)


def _source(job: PointwiseJob, tiling: Tiling) -> str:
    operands = tuple(
        (operand.dtype, _INDEX if operand.is_index else step)
        for operand, step in zip(job.nest.operands, tiling.steps, strict=True)
    )
    return _loop_source(job.body, operands, len(job.nest.outputs), job.scalars)


@lru_cache(maxsize=1024)
def _loop_source(
    body: Expression, operands: tuple[tuple[DType, int], ...], outputs: int, scalars: tuple[DType, ...]
) -> str:
    count = len(operands)
    names = [f"out{k}" for k in range(outputs)] + [f"in{k}" for k in range(count - outputs)]
    setup = [f"scalar{k} = {emit.scalar(dtype, 'data', count + k)}" for k, dtype in enumerate(scalars)]
    row: list[str] = []
    values: list[emit.Parts] = []
    for k, (name, (dtype, step)) in enumerate(zip(names, operands, strict=True)):
        start = f"data[{k}] + j * strides[{count + k}]"
        if step == _INDEX:
            row += [f"{name} = {start}", f"{name}_step = strides[{k}]"]
            values.append((f"{name} + i * {name}_step",))
            continue
        row.append(f"{name} = {emit.pointer(dtype, start)}")
        parts = emit.loads(dtype, name, ("0", "i", "2 * i")[step])
        if step == 0:
            row += [f"{name}_{part} = {text}" for part, text in enumerate(parts)]
            parts = tuple(f"{name}_{part}" for part in range(len(parts)))
        values.append(parts)
    lines, results = emit.statements(body, values[outputs:], [f"scalar{k}" for k in range(len(scalars))])
    for name, (dtype, _), parts in zip(names, operands, results, strict=False):
        lines += emit.stores(dtype, name, "i", parts)
    row += ["for i in range(n0):", *emit.indented([*lines, "vectorise()"])]
    function = ["def loop(data, strides, n0, n1):", *emit.indented([*setup, "for j in range(n1):"])]
    return "\n".join([*function, *emit.indented(row, 2), ""])
