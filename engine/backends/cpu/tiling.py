"""How a pointwise loop nest is cut into tiles, and how the loop reaches each operand of a tile.

The generated loop only ever sees rows that it can vectorise. An operand whose rows are anything else
is staged through a dense buffer, so a body needs one kernel for nearly all layouts.
"""

from dataclasses import dataclass
from typing import NamedTuple

from engine.backends.cpu import movers, sharing, walk
from engine.backends.cpu.movers import Mover
from engine.backends.jobs import LoopNest, Operand
from engine.core.host import last_cache_bytes

SMALL = 4096  # elements; below this no kernel variant is worth its compile time
_SHORT_ROW = 16  # elements; shorter rows are joined end to end
_STAGED_RUN = 1024  # elements of a tile that is staged row by row: it stays in the first-level cache
_CROSSED_TILE = (128, 128)


class Dim(NamedTuple):
    size: int
    stride_bytes: tuple[int, ...]  # for each operand
    origins: tuple[int, ...]  # the nest's dims that it is made of, fastest first


@dataclass(frozen=True)
class Tiling:
    dims: tuple[Dim, ...]  # at least two; a tile spans the first two
    tile: tuple[int, int]
    steps: tuple[int, ...]  # for each operand, the elements that the loop moves by: 0, 1 or 2
    movers: tuple[Mover | None, ...]  # for each operand that is staged
    flat: bool  # the rows of a tile are run as one
    crossed: tuple[int, ...]  # the operands that are dense along dim 1, not dim 0
    chunks: int

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(dim.size for dim in self.dims)

    @property
    def tasks(self) -> int:
        return walk.task_count(self.shape, self.tile)


def tile_nest(nest: LoopNest, cost: float) -> Tiling:
    """`cost` is the work for one element, in additions."""
    operands, small = nest.operands, nest.numel < SMALL
    dims = _merged_dims(nest)
    crossed = () if small else _bring_crossed_dim_forward(dims, operands)
    inner, outer = dims[:2]
    flat = inner.size < _SHORT_ROW and outer.size > 1 and not any(operand.is_index for operand in operands)
    sizes = (inner.size, outer.size)
    steps: list[int] = []
    chosen: list[Mover | None] = []
    for k, operand in enumerate(operands):
        is_output, itemsize = k < len(nest.outputs), operand.dtype.itemsize
        along, between = inner.stride_bytes[k], outer.stride_bytes[k]
        step = _direct_step(operand, along, special=not (small or is_output))
        mover = None
        if step is None or (flat and between != along * inner.size):
            if small:
                mover = Mover("strided", itemsize)
            elif is_output:
                mover = movers.scatter(itemsize, sizes, flat=flat)
            else:
                mover = movers.gather(itemsize, sizes, (along, between), flat=flat)
        elif is_output and 2 * nest.numel * itemsize >= last_cache_bytes() and not flat and not crossed:
            mover = Mover("streamed", itemsize)
        steps.append(1 if mover or step is None else step)
        chosen.append(mover)
    staged = [mover.itemsize for mover in chosen if mover]
    chunks = sharing.chunk_count(nest.numel, cost + len(staged))
    tile = _tile(
        inner.size, outer.size, staged, crossed=bool(crossed) and not flat, share=-(-nest.numel // chunks)
    )
    chunks = min(chunks, walk.task_count([dim.size for dim in dims], tile))
    return Tiling(tuple(dims), tile, tuple(steps), tuple(chosen), flat, crossed, chunks)


def _merged_dims(nest: LoopNest) -> list[Dim]:
    dims: list[Dim] = []
    for number, size in enumerate(nest.shape):
        if size == 1:
            continue
        strides = tuple(operand.stride_bytes[number] for operand in nest.operands)
        if dims and strides == tuple(stride * dims[-1].size for stride in dims[-1].stride_bytes):
            dims[-1] = Dim(dims[-1].size * size, dims[-1].stride_bytes, (*dims[-1].origins, number))
        else:
            dims.append(Dim(size, strides, (number,)))
    single = Dim(1, tuple(operand.dtype.itemsize for operand in nest.operands), ())
    return dims + [single] * (2 - len(dims))


def _bring_crossed_dim_forward(dims: list[Dim], operands: tuple[Operand, ...]) -> tuple[int, ...]:
    """Make dim 1 the one along which most operands that are scattered along dim 0 lie close together."""
    wishes: dict[int, list[int]] = {}
    for k, operand in enumerate(operands):
        strides = [abs(dim.stride_bytes[k]) if dim.size > 1 else 0 for dim in dims]
        closest = min(filter(None, strides), default=0)
        if not operand.is_index and closest < strides[0]:
            wishes.setdefault(strides.index(closest), []).append(k)
    if not wishes:
        return ()
    chosen = max(wishes, key=lambda dim: len(wishes[dim]))
    dims.insert(1, dims.pop(chosen))
    return tuple(wishes[chosen])


def _direct_step(operand: Operand, stride_bytes: int, *, special: bool) -> int | None:
    """The step with which the loop can use the operand where it lies, if any."""
    if operand.is_index:
        return 1
    step, rest = divmod(stride_bytes, operand.dtype.itemsize)
    return step if not rest and (step == 1 or (special and step in (0, 2))) else None


def _tile(size0: int, size1: int, staged: list[int], *, crossed: bool, share: int) -> tuple[int, int]:
    elements = share
    if staged:
        room = (walk.STAGING_BYTES - 64 * len(staged)) // sum(staged)
        elements = min(share, room, _CROSSED_TILE[0] * _CROSSED_TILE[1] if crossed else _STAGED_RUN)
    width = min(size0, elements)
    if crossed:
        width = min(width, max(_CROSSED_TILE[0], elements // size1 // 64 * 64))
    return width, max(1, min(size1, elements // width))
