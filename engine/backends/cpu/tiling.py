"""How a pointwise loop nest is cut into tiles, and how the loop reaches each operand of a tile.

The generated loop only ever sees rows that it can vectorise. An operand whose rows are anything else
is staged through a dense buffer, so a body needs one kernel for nearly all layouts.
"""

from dataclasses import dataclass
from math import prod
from typing import NamedTuple

from opscope.engine.backends.cpu import movers, sharing, streaming, walk
from opscope.engine.backends.cpu.movers import Mover
from opscope.engine.backends.jobs import ArrayRef, LoopNest
from opscope.engine.core.host import last_cache_bytes
from opscope.engine.iterator.coalescing import coalesce

SMALL = 4096  # elements; below this no kernel variant is worth its compile time
_SHORT_ROW, _SHORT_ROW_BYTES = 16, 32  # rows that fall short of either are joined end to end
_SMALL_BLOCK = 64  # elements; if two dims hold no more, they make one row together
_RUN_BYTES = 16 * 1024  # of buffers that are filled row by row: they stay in the first-level cache
_BEST_WIDTH, _LEAST_HEIGHT = 512, 64  # of a transposed tile; most operands run along its width
_VECTOR_ROWS = 32  # a tile of a multiple of this many short rows ends on a whole vector
_CROSSED_CACHE = 2 / 3  # of the last level: tiles get less out of it than one sweep through memory does


class Dim(NamedTuple):
    size: int
    stride_bytes: tuple[int, ...]  # for each operand
    origins: tuple[int, ...]  # the nest's dims that it is made of, fastest first
    # If it is a block of two dims that do not merge: the size of the first, and the strides of the second.
    width: int = 0
    jumps: tuple[int, ...] = ()


@dataclass(frozen=True)
class Tiling:
    dims: tuple[Dim, ...]  # at least two; a tile spans the first two
    tile: tuple[int, int]
    steps: tuple[int, ...]  # for each operand, the elements that the loop moves by: -1 to 2
    movers: tuple[Mover | None, ...]  # for each operand that is staged
    flat: bool  # the rows of a tile are run as one
    crossed: tuple[int, ...]  # the operands that are dense along dim 1, not dim 0
    streams: bool  # the output is written past the caches
    chunks: int

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(dim.size for dim in self.dims)

    @property
    def tasks(self) -> int:
        return walk.task_count(self.shape, self.tile)


def tile_nest(nest: LoopNest, cost: float) -> Tiling:
    """`cost` is the work for one element, in additions."""
    dims = _merged_dims(nest)
    crossed = () if nest.numel < SMALL else _bring_crossed_dim_forward(dims, nest.operands)
    flat = _has_short_rows(nest, (dims[0].size, dims[1].size))
    if flat and nest.numel >= SMALL and _is_small_block(nest, dims):
        dims[:2] = [_block(*dims[:2])]
    sizes = (dims[0].size, dims[1].size)
    steps, chosen = zip(*(_access(nest, k, dims, flat=flat) for k in range(len(nest.operands))), strict=True)
    staged = [mover.itemsize for mover in chosen if mover]
    chunks = sharing.chunk_count(nest.numel, cost + len(staged))
    share = -(-nest.numel // chunks)
    if crossed and staged and not flat and sizes[1] >= _SHORT_ROW:
        tile = _crossed_tile(sizes, staged, share)
    else:
        tile = _row_tile(sizes, staged, share, flat=flat)
    chunks = min(chunks, walk.task_count([dim.size for dim in dims], tile))
    streams = chosen[0] is None and _overflows_cache(nest, prod(tile) if flat else tile[0], bool(crossed))
    return Tiling(tuple(dims), tile, steps, chosen, flat, crossed, streams, chunks)


def _merged_dims(nest: LoopNest) -> list[Dim]:
    dims = [Dim(*loop) for loop in coalesce(nest.loops(range(len(nest.shape))))]
    single = Dim(1, tuple(operand.dtype.itemsize for operand in nest.operands), ())
    return dims + [single] * (2 - len(dims))


def _bring_crossed_dim_forward(dims: list[Dim], operands: tuple[ArrayRef, ...]) -> tuple[int, ...]:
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


def _is_small_block(nest: LoopNest, dims: list[Dim]) -> bool:
    size = dims[0].size * dims[1].size
    return size <= _SMALL_BLOCK and _fits((size, 1), [operand.dtype.itemsize for operand in nest.operands])


def _block(first: Dim, second: Dim) -> Dim:
    origins = first.origins + second.origins
    return Dim(first.size * second.size, first.stride_bytes, origins, first.size, second.stride_bytes)


def _has_short_rows(nest: LoopNest, sizes: tuple[int, int]) -> bool:
    if sizes[1] == 1 or any(operand.is_index for operand in nest.operands):
        return False
    narrowest = min(operand.dtype.itemsize for operand in nest.operands)
    return sizes[0] < _SHORT_ROW or sizes[0] * narrowest < _SHORT_ROW_BYTES


def _access(nest: LoopNest, k: int, dims: list[Dim], *, flat: bool) -> tuple[int, Mover | None]:
    """The loop's step through operand `k`, and its mover if the loop cannot use it where it lies."""
    operand, is_output, small = nest.operands[k], k < len(nest.outputs), nest.numel < SMALL
    if operand.is_index:
        return 1, None
    itemsize, sizes = operand.dtype.itemsize, (dims[0].size, dims[1].size)
    along, between = dims[0].stride_bytes[k], dims[1].stride_bytes[k]
    if (width := dims[0].width) and dims[0].jumps[k] != along * width:
        return 1, Mover("unpack" if is_output else "pack", itemsize, width, sizes[0] // width)
    step, rest = divmod(along, itemsize)
    has_variant = not rest and step in ((1,) if small or is_output else (-1, 0, 1, 2))
    if has_variant and (not flat or between == along * sizes[0]):
        return step, None
    if small:
        return 1, Mover("strided", itemsize)
    if is_output:
        return 1, movers.scatter(itemsize, sizes, flat=flat)
    return 1, movers.gather(itemsize, sizes, (along, between), flat=flat)


def _fits(tile: tuple[int, int], staged: list[int], *, flat: bool = False) -> bool:
    return sum(walk.buffer_bytes(itemsize, tile, flat=flat) for itemsize in staged) <= walk.STAGING_BYTES


def _row_tile(sizes: tuple[int, int], staged: list[int], share: int, *, flat: bool) -> tuple[int, int]:
    """As many whole rows as a chunk's `share` of elements and the buffers allow, or else part of one."""
    elements = min(share, max(_RUN_BYTES // sum(staged) // 64 * 64, 32)) if staged else share
    if staged and not flat and sizes[1] < _SHORT_ROW:  # a few rows, perhaps interleaved: take them together
        tile = min(sizes[0], max(elements // sizes[1] // 32 * 32, 32)), sizes[1]
    else:
        width = sizes[0] if flat else min(sizes[0], elements)
        height = max(1, min(sizes[1], elements // width))
        if flat and _VECTOR_ROWS < height < sizes[1]:
            height -= height % _VECTOR_ROWS
        tile = width, height
    while not _fits(tile, staged, flat=flat):
        tile = _halved(tile, 1 if tile[1] > 1 else 0)
    return tile


def _crossed_tile(sizes: tuple[int, int], staged: list[int], share: int) -> tuple[int, int]:
    """The largest tile that the buffers hold, since every operand is then read in long runs."""
    tile = sizes
    while prod(tile) > share or not _fits(tile, staged):
        width, height = tile
        tile = _halved(tile, 0 if width > _BEST_WIDTH or height <= min(width, _LEAST_HEIGHT) else 1)
    return tile


def _halved(tile: tuple[int, int], dim: int) -> tuple[int, int]:
    """The tile with one side cut to the next lower power of two."""
    side = 1 << max(tile[dim] - 1, 1).bit_length() - 1
    return (side, tile[1]) if dim == 0 else (tile[0], side)


def _overflows_cache(nest: LoopNest, run: int, crossed: bool) -> bool:
    """Whether streaming pays, for a dense output that is written `run` elements at a time."""
    if len(nest.outputs) > 1 or any(operand.same_as is not None for operand in nest.inputs):
        return False
    if run * nest.outputs[0].dtype.itemsize < streaming.PIECE_BYTES:
        return False
    sizes = [
        operand.dtype.itemsize
        * prod(n for n, stride in zip(nest.shape, operand.stride_bytes, strict=True) if stride)
        for operand in nest.operands
        if not operand.is_index
    ]
    return sum(sizes) > (_CROSSED_CACHE if crossed else 1) * last_cache_bytes()
