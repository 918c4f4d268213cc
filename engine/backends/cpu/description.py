"""A pointwise tiling in words."""

from functools import partial

from opscope.engine.backends import settings
from opscope.engine.backends.cpu import sharing, walk
from opscope.engine.backends.cpu.tiling import SMALL, Tiling
from opscope.engine.backends.jobs import LoopNest, Schedule
from opscope.engine.core.words import counted

_STAGED = {
    "strided": "is copied element by element {way} a dense buffer",
    "stepped": "has step {number}, and is packed into a dense buffer",
    "transposed": "is transposed in registers into a dense buffer",
    "narrow": "has its short rows copied {way} a dense buffer",
    "pack": "has its small blocks copied into a dense buffer",
    "unpack": "has its small blocks copied out of a dense buffer",
    "interleaved": "is spread across the short rows of a dense buffer",
    "split": "is dealt out into the {number} rows of a dense buffer",
}
_DIRECT = {
    -1: "is read where it lies, backwards",
    0: "is constant along a row, and stays in a register",
    2: "is read where it lies, with step 2",
}


def describe(nest: LoopNest, tiling: Tiling, cost: float) -> Schedule:
    worker_of = partial(
        walk.worker_of, nest, [dim.origins for dim in tiling.dims], tiling.tile, tiling.chunks
    )
    facts = [("loop", _loop(nest, tiling)), *_tiles(nest, tiling), *_operands(nest, tiling)]
    facts.append(("threads", _threads(nest, tiling, cost)))
    return Schedule(_variant(tiling), tuple(facts), sharing.thread_count(tiling.chunks), worker_of)


def _variant(tiling: Tiling) -> str:
    if tiling.flat:
        return "short rows"
    if tiling.crossed:
        return "tiled transpose"
    if any(tiling.movers):
        return "buffered"
    if 2 in tiling.steps:
        return "step 2"
    if -1 in tiling.steps:
        return "reversed"
    if 0 in tiling.steps or 0 in tiling.dims[1].stride_bytes:
        return "broadcast"
    return "contiguous" if tiling.dims[1].size == 1 else "contiguous rows"


def _loop(nest: LoopNest, tiling: Tiling) -> str:
    width = tiling.dims[0].size
    if width == nest.numel:
        return f"one run of {counted(width, 'element')}"
    rows = f"{nest.numel // width:,} rows of {width:,} elements"
    return f"{rows}, too short for a vector, so they are joined end to end" if tiling.flat else rows


def _tiles(nest: LoopNest, tiling: Tiling) -> list[tuple[str, str]]:
    size = f"{tiling.tile[0]:,} × {tiling.tile[1]:,}"
    if tiling.crossed and not tiling.flat:
        dims = " and ".join(str(dim.origins[0]) for dim in tiling.dims[:2])
        who = " and ".join(_name(nest, k) for k in tiling.crossed)
        verb = "runs" if len(tiling.crossed) == 1 else "run"
        return [("tiles", f"{size} over dims {dims}, since {who} {verb} across the output's rows")]
    if any(tiling.movers) and tiling.tasks > 1:
        return [("tiles", f"{size}, so that the buffers stay in the fastest cache")]
    return []


def _operands(nest: LoopNest, tiling: Tiling) -> list[tuple[str, str]]:
    facts = [("output", "is written past the cache, which the operands would overflow")] * tiling.streams
    for k, (mover, step) in enumerate(zip(tiling.movers, tiling.steps, strict=True)):
        if mover:
            way = "out of" if k < len(nest.outputs) else "into"
            text = _STAGED[mover.kind].format(way=way, number=mover.number)
            small = f"; under {SMALL:,} elements, nothing else is worth compiling" * (nest.numel < SMALL)
            facts.append((_name(nest, k), text + small))
        elif step in _DIRECT:
            facts.append((_name(nest, k), _DIRECT[step]))
    if len({operand.dtype for operand in nest.operands if not operand.is_index}) > 1:
        facts.append(("casts", "done in registers, with no temporary tensor"))
    return facts


def _threads(nest: LoopNest, tiling: Tiling, cost: float) -> str:
    threads = sharing.thread_count(tiling.chunks)
    if threads > 1:
        return f"{threads}, which share {nest.numel:,} elements in {tiling.chunks} chunks"
    if settings.get_num_threads() == 1:
        return "1, which is all that the thread setting allows"
    enough = round(2 * sharing.LEAST_PER_THREAD / cost, -2)
    return f"1, since a second pays only from about {enough:,.0f} elements"


def _name(nest: LoopNest, operand: int) -> str:
    outputs = len(nest.outputs)
    if operand >= outputs:
        return f"input {operand - outputs}"
    return "output" if outputs == 1 else f"output {operand}"
