"""The one kernel that walks a loop nest of any rank, tile by tile, and calls a 2-d loop on each.

A loop is `loop(data, strides, n0, n1)`. `data` holds each operand's address and then the scalars;
of `n` operands, operand `k` moves `strides[k]` bytes along dim 0 and `strides[n + k]` along dim 1.

An operand may be staged: the loop then sees a dense copy of its tile, which a mover (itself a loop,
from operand 1 to operand 0) fills beforehand or writes back afterwards.
"""

from collections.abc import Sequence
from math import prod
from typing import NamedTuple

from opscope.engine.backends.cpu import kernels, sharing, streaming, threads
from opscope.engine.backends.jobs import Launch
from opscope.engine.core import dtypes
from opscope.engine.core.dtypes import DType

STAGING_BYTES = 160 * 1024  # on each thread's stack, for all staged operands together

_LOOP, _OPERANDS, _WORDS, _RANK, _TILE0, _TILE1, _FLAT, _STAGES, _STREAMS, _SHAPE = range(10)
# For each staged operand. `_MOVES` starts what its mover gets as strides: the usual four, then `jump`.
_OPERAND, _MOVER, _OFFSET, _IS_OUTPUT, _MOVES = range(5)
_STAGE_WORDS = _MOVES + 5

_SOURCE = f"""
def walk(args, plan, first, last):
    n, rank, tile0, tile1 = plan[{_OPERANDS}], plan[{_RANK}], plan[{_TILE0}], plan[{_TILE1}]
    size0, size1 = plan[{_SHAPE}], plan[{_SHAPE + 1}]
    strides = ptr(address_of(plan) + 8 * ({_SHAPE} + rank), int64)
    stages = address_of(strides) + 8 * rank * n
    loop_strides = stages + plan[{_STAGES}] * {8 * _STAGE_WORDS}
    data, real = stack(int64, {threads.MAX_ARGUMENTS}), stack(int64, {threads.MAX_ARGUMENTS})
    held, ends = stack(int64, {threads.MAX_ARGUMENTS}), stack(int64, 2)
    room = address_of(stack(uint8, {STAGING_BYTES}))
    for k in range(plan[{_WORDS}]):
        data[k] = args[k]
    across, down = quotient(size0 + tile0 - 1, tile0), quotient(size1 + tile1 - 1, tile1)
    held0, held1 = 0, 0
    for task in range(first, last):
        i, rest = modulo(task, across) * tile0, quotient(task, across)
        j, rest = modulo(rest, down) * tile1, quotient(rest, down)
        n0, n1 = min(tile0, size0 - i), min(tile1, size1 - j)
        for k in range(n):
            data[k] = args[k] + i * strides[k] + j * strides[n + k]
        for dim in range(2, rank):
            index, rest = modulo(rest, plan[{_SHAPE} + dim]), quotient(rest, plan[{_SHAPE} + dim])
            for k in range(n):
                data[k] += index * strides[dim * n + k]
        for s in range(plan[{_STAGES}]):
            stage = ptr(stages + s * {8 * _STAGE_WORDS}, int64)
            k = stage[{_OPERAND}]
            ends[0], ends[1] = room + stage[{_OFFSET}], data[k]
            data[k], real[s] = ends[0], ends[1]
            # A broadcast input's tile is often the one that is staged already.
            if stage[{_IS_OUTPUT}] == 0 and (n0 > held0 or n1 > held1 or held[s] != real[s]):
                call(stage[{_MOVER}], ends, address_of(stage) + {8 * _MOVES}, n0, n1)
                held[s] = real[s]
        held0, held1 = n0, n1
        if plan[{_FLAT}] != 0:
            call(plan[{_LOOP}], data, loop_strides, n0 * n1, 1)
        else:
            call(plan[{_LOOP}], data, loop_strides, n0, n1)
        for s in range(plan[{_STAGES}]):
            stage = ptr(stages + s * {8 * _STAGE_WORDS}, int64)
            if stage[{_IS_OUTPUT}] != 0:
                ends[0], ends[1] = real[s], room + stage[{_OFFSET}]
                call(stage[{_MOVER}], ends, address_of(stage) + {8 * _MOVES}, n0, n1)
    if plan[{_STREAMS}] != 0:
        stream_fence()
"""


class Stage(NamedTuple):
    operand: int
    mover: int  # its address
    itemsize: int
    is_output: bool
    jump: int = 0  # one more stride, for a mover of rows that are small blocks


def buffer_bytes(itemsize: int, tile: tuple[int, int], *, flat: bool) -> int:
    return _row_bytes(itemsize, prod(tile)) if flat else _row_bytes(itemsize, tile[0]) * tile[1]


def _row_bytes(itemsize: int, width: int) -> int:
    """An odd count of cache lines, so that a column of a buffer spreads over the whole cache."""
    return (-(-itemsize * width // 64) | 1) * 64


def task_count(shape: Sequence[int], tile: tuple[int, int]) -> int:
    return -(-shape[0] // tile[0]) * -(-shape[1] // tile[1]) * prod(shape[2:])


def task_of(point: Sequence[int], shape: Sequence[int], tile: tuple[int, int]) -> int:
    """The number of the tile that holds a point."""
    task = 0
    for index, size, step in reversed(list(zip(point, shape, (*tile, *[1] * len(shape)), strict=False))):
        task = task * -(-size // step) + index // step
    return task


def launcher(
    loop: int,
    shape: Sequence[int],
    stride_bytes: Sequence[Sequence[int]],
    scalars: Sequence[DType],
    tile: tuple[int, int],
    chunks: int = 1,
    stages: Sequence[Stage] = (),
    *,
    flat: bool = False,
    streams: bool = False,
) -> Launch:
    """A launch that takes each operand's address, then the scalars.

    With `flat`, each tile's rows follow one another in every operand, and the loop gets them as one.
    With `streams`, operand 0 is a dense output to write past the caches.
    """
    if len(shape) == 1:
        shape, stride_bytes = (*shape, 1), [(*strides, 0) for strides in stride_bytes]
    seen = [tuple(strides[:2]) for strides in stride_bytes]
    stage_words: list[int] = []
    offset = 0
    for operand, mover, itemsize, is_output, jump in stages:
        dense = (itemsize, itemsize * tile[0] if flat else _row_bytes(itemsize, tile[0]))
        target, source = (seen[operand], dense) if is_output else (dense, seen[operand])
        stage_words += (operand, mover, offset, is_output, target[0], source[0], target[1], source[1], jump)
        seen[operand] = dense
        offset += buffer_bytes(itemsize, tile, flat=flat)
    assert offset <= STAGING_BYTES
    count = len(stride_bytes)
    setup = [strides[dim] for dim in range(2) for strides in seen]
    if streams:
        loop, setup = kernels.load(streaming.SOURCE), [loop, count, count + len(scalars), *setup]
    plan = (
        *(loop, count, count + len(scalars), len(shape), *tile, flat, len(stages), streams, *shape),
        *(strides[dim] for dim in range(len(shape)) for strides in stride_bytes),
        *stage_words,
        *setup,
    )
    arguments = "i" * count + "".join("f" if dtype is dtypes.float64 else "i" for dtype in scalars)
    brief = chunks == 1 and prod(shape) < sharing.LEAST_PER_THREAD
    return threads.launcher(
        kernels.load(_SOURCE), plan, arguments, task_count(shape, tile), chunks, brief=brief
    )
