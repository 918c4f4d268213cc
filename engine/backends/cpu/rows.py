"""Row jobs: one thread makes all the sweeps of a line, while that is in its cache."""

from functools import lru_cache, partial
from math import prod

from opscope.engine.backends.cpu import kernels, sharing, walk
from opscope.engine.backends.cpu.language import Generated
from opscope.engine.backends.cpu.reduction import folding
from opscope.engine.backends.cpu.tile import Tile
from opscope.engine.backends.cpu.vector_maths import expand
from opscope.engine.backends.jobs import LONGEST_ROW, Combine, Launch, RowJob, Schedule
from opscope.engine.backends.loops import Element, Source, Variable, conversion, result_dtypes
from opscope.engine.backends.rows import Stage, stages_of, sweeps_in_words
from opscope.engine.core.dtypes import DType
from opscope.engine.scalar.expression import Expression

_MOST_KEPT = 2  # lines of costly values, on the stack
_TILE_ELEMENTS = 8192
_STEPS_PER_ADDITION = 5  # of a body, in the time that an addition takes from memory to memory


def schedule(job: RowJob) -> Schedule:
    shape, tile, chunks = _cut(job)
    workers = sharing.thread_count(chunks)
    facts = (
        ("lines", f"{prod(shape[1:]):,}, of length {shape[0]:,}"),
        ("sweeps", sweeps_in_words(stages_of(job, _MOST_KEPT))),
        ("threads", f"{workers}, each with whole lines"),
    )
    origins = [[dim] if dim < len(job.nest.shape) else [] for dim in range(len(shape))]
    return Schedule("fused rows", facts, workers, partial(walk.worker_of, job.nest, origins, tile, chunks))


def prepare(job: RowJob) -> Launch:
    _, tile, chunks = _cut(job)
    strides = [operand.stride_bytes for operand in job.nest.operands]
    return walk.launcher(kernels.load(_source(job)), job.nest.shape, strides, job.scalars, tile, chunks)


def code(job: RowJob, form: str) -> str:
    return kernels.listing(_source(job), form)


def _cut(job: RowJob) -> tuple[tuple[int, ...], tuple[int, int], int]:
    """The shape with at least two dims, a tile of it, and the count of chunks."""
    shape = (*job.nest.shape, 1)[: max(2, len(job.nest.shape))]
    steps = sum(len(expand(stage.expression).nodes) for stage in stages_of(job, _MOST_KEPT))
    chunks = sharing.chunk_count(job.nest.numel, 1 + steps / _STEPS_PER_ADDITION)
    tile = shape[0], max(1, min(shape[1], _TILE_ELEMENTS // shape[0]))
    return shape, tile, min(chunks, walk.task_count(shape, tile))


def _source(job: RowJob) -> Generated:
    operands = tuple((operand.dtype, bool(operand.stride_bytes[0])) for operand in job.nest.operands)
    return _loop(stages_of(job, _MOST_KEPT), operands, len(job.nest.outputs), job.scalars)


@lru_cache(maxsize=256)
def _loop(
    stages: tuple[Stage, ...],
    operands: tuple[tuple[DType, bool], ...],
    outputs: int,
    scalars: tuple[DType, ...],
) -> Generated:
    """`i` counts along a line, and `j` across lines. Each operand says whether it moves along the line."""
    tile = Tile(len(operands), scalars)
    kept = [
        tile.array(f"kept{k}", result_dtypes(stage.expression)[0], LONGEST_ROW)("i")
        for k, stage in enumerate(stages)
        if stage.kind == "keep"
    ]
    with tile.loop("j", "n1"):
        elements = []
        for k, (dtype, moves) in enumerate(operands):
            start, _, across = tile.words(k)
            elements.append(
                Element(dtype, tile.let(f"line{k}", f"{start} + j * {across}"), "i" if moves else "0")
            )
        sources: list[Source] = [x if x.at == "i" else tile.load(x) for x in elements[outputs:]]
        for kind, expression in stages:
            if kind == "once":
                sources += tile.compute(expression, *sources)
            elif kind == "store once":
                tile.assign([x for x in elements[:outputs] if x.at == "0"], expression, *sources)
            elif kind == "store":
                with tile.loop("i", "n0", vectors=_vectors(expression)):
                    tile.assign([x for x in elements[:outputs] if x.at == "i"], expression, *sources)
            elif kind == "keep":
                with tile.loop("i", "n0", vectors=_vectors(expression)):
                    tile.assign(kept[:1], expression, *sources)
                sources.append(kept.pop(0))
            else:
                sources.append(_fold(tile, kind, expression, sources))
    return tile.source("rows")


def _vectors(expression: Expression) -> int:
    return 4 if 12 <= len(expand(expression).nodes) < 200 else 1


def _fold(tile: Tile, kind: Combine, load: Expression, sources: list[Source]) -> Variable:
    (dtype,) = result_dtypes(load)
    if kind in ("max", "min"):
        return tile.value(conversion(dtype), folding.extreme(tile, kind, load, sources, "n0"))
    name = f"{len(sources)}"
    total, part = Variable(f"total{name}", folding.total_dtype(kind, dtype)), Variable(f"part{name}", dtype)
    tile.start([total], kind)
    with tile.loop("first", 0, "n0", folding.BLOCK):
        tile.start([part], kind)
        with tile.loop("i", "first", f"min(first + {folding.BLOCK}, n0)", vectors=4):
            tile.accumulate([part], kind, [tile.value(load, *sources)], any_order=True)
        tile.accumulate([total], kind, [part])
    return tile.value(conversion(dtype), total)
