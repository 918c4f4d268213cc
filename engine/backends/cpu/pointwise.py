"""Pointwise jobs: one generated loop for each body, which `walk` calls on each tile."""

from functools import lru_cache

from opscope.engine.backends.cpu import kernels, movers, walk
from opscope.engine.backends.cpu.description import describe
from opscope.engine.backends.cpu.language import Generated
from opscope.engine.backends.cpu.tile import Step, Tile
from opscope.engine.backends.cpu.tiling import Tiling, tile_nest
from opscope.engine.backends.cpu.vector_maths import expand
from opscope.engine.backends.jobs import Launch, PointwiseJob, Schedule
from opscope.engine.backends.loops import Element, Integer, Source
from opscope.engine.core.dtypes import DType
from opscope.engine.scalar.expression import COSTLY, Expression

# Rough times, in float32 additions from memory to memory.
_BYTE_COST, _PRIMITIVE_COST, _CALL_COST = 1 / 12, 1 / 5, 30
# Lengths of a body, in steps. A shorter one waits for memory; a longer one would compile too slowly.
_LATENCY_BOUND = range(12, 200)
_POSITIONS = {-1: "-i", 0: "0", 1: "i", 2: "2 * i"}  # by step


def schedule(job: PointwiseJob) -> Schedule:
    return describe(job.nest, _tiling(job), _cost(job))


def prepare(job: PointwiseJob) -> Launch:
    tiling = _tiling(job)
    loop = _source(job, tiling)
    outputs, jumps = len(job.nest.outputs), tiling.dims[0].jumps
    stages = [
        walk.Stage(
            k, kernels.load(movers.source(mover)), mover.itemsize, k < outputs, jumps[k] if jumps else 0
        )
        for k, mover in enumerate(tiling.movers)
        if mover
    ]
    strides = list(zip(*(dim.stride_bytes for dim in tiling.dims), strict=True))
    launch = walk.launcher(
        kernels.load(loop),
        tiling.shape,
        strides,
        job.scalars,
        tiling.tile,
        tiling.chunks,
        stages,
        flat=tiling.flat,
        streams=tiling.streams,
    )
    if not loop.user_functions:
        return launch
    from opscope.engine.backends.cpu.user_code import checked

    return checked(launch, loop.user_functions)


def code(job: PointwiseJob, form: str) -> str:
    return kernels.listing(_source(job, _tiling(job)), form)


def _tiling(job: PointwiseJob) -> Tiling:
    return tile_nest(job.nest, _cost(job))


def _cost(job: PointwiseJob) -> float:
    moved = sum(operand.dtype.itemsize for operand in job.nest.operands if not operand.is_index)
    return max(moved * _BYTE_COST, _arithmetic_cost(job.body))


@lru_cache(maxsize=1024)
def _arithmetic_cost(body: Expression) -> float:
    primitives = [node.primitive for node in expand(body).nodes if node.args]
    return sum(_CALL_COST if primitive in COSTLY else _PRIMITIVE_COST for primitive in primitives)


def _source(job: PointwiseJob, tiling: Tiling) -> Generated:
    pairs = zip(job.nest.operands, tiling.steps, strict=True)
    operands = tuple((operand.dtype, None if operand.is_index else step) for operand, step in pairs)
    return _loop(job.body, operands, job.scalars)


@lru_cache(maxsize=1024)
def _loop(
    body: Expression, operands: tuple[tuple[DType, Step], ...], scalars: tuple[DType, ...]
) -> Generated:
    """Each operand has a step of -1 to 2 elements, or None if it is an index."""
    tile, outputs = Tile(len(operands), scalars), len(body.results)
    steps = sum(node.primitive not in ("constant", "scalar") for node in expand(body).nodes)
    is_latency_bound = steps + sum(map(len, body.results)) in _LATENCY_BOUND
    targets: list[Element] = []
    inputs: list[Source] = []
    with tile.loop("j", "n1"):
        for k, (dtype, step) in enumerate(operands):
            start, along, across = tile.words(k)
            row = tile.let(f"out{k}" if k < outputs else f"x{k - outputs}", f"{start} + j * {across}")
            if step is None:
                inputs.append(Integer(f"{row} + i * {tile.let(f'{row}_step', along)}"))
            elif k < outputs:
                targets.append(Element(dtype, row, "i"))
            else:
                element = Element(dtype, row, _POSITIONS[step])
                inputs.append(element if step else tile.load(element))
        with tile.loop("i", "n0", vectors=4 if is_latency_bound else 1):
            tile.assign(targets, body, *inputs)
    return tile.source("loop")
