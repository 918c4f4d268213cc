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

from opscope.engine.backends.cpu.language import (  # isort: skip
    Record, Words, address_of, call, int64, modulo, packed, quotient, stack, stream_fence, uint8,
)  # fmt: skip
from opscope.engine.backends.cpu.threads import MAX_ARGUMENTS
from opscope.engine.backends.jobs import Launch, LoopNest, linear_index
from opscope.engine.core import dtypes
from opscope.engine.core.dtypes import DType

STAGING_BYTES = 160 * 1024  # on each thread's stack, for all staged operands together


class _Move(Record):
    """How an operand is staged."""

    operand: int
    mover: int
    offset_bytes: int  # of its buffer
    is_output: bool
    strides: Sequence[int]  # what the mover gets: the usual four, then `jump`


class _Plan(Record):
    loop: int
    loop_strides: Sequence[int]
    operands: int
    arguments: int
    rank: int
    shape: Sequence[int]
    strides: Sequence[int]  # of each operand along dim 0, then along dim 1, and so on
    tile0: int
    tile1: int
    stages: int
    moves: Sequence[_Move]
    is_flat: bool
    streams: bool


def _walk(args: Words, plan: _Plan, first: int, last: int) -> None:
    n, strides, tile0, tile1 = plan.operands, plan.strides, plan.tile0, plan.tile1
    size0, size1 = plan.shape[0], plan.shape[1]
    data, real = stack(int64, MAX_ARGUMENTS), stack(int64, MAX_ARGUMENTS)
    held, ends = stack(int64, MAX_ARGUMENTS), stack(int64, 2)
    room = address_of(stack(uint8, STAGING_BYTES))
    for k in range(plan.arguments):
        data[k] = args[k]
    across, down = quotient(size0 + tile0 - 1, tile0), quotient(size1 + tile1 - 1, tile1)
    held0, held1 = 0, 0
    for task in range(first, last):
        i, rest = modulo(task, across) * tile0, quotient(task, across)
        j, rest = modulo(rest, down) * tile1, quotient(rest, down)
        n0, n1 = min(tile0, size0 - i), min(tile1, size1 - j)
        for k in range(n):
            data[k] = args[k] + i * strides[k] + j * strides[n + k]
        for dim in range(2, plan.rank):
            index, rest = modulo(rest, plan.shape[dim]), quotient(rest, plan.shape[dim])
            for k in range(n):
                data[k] += index * strides[dim * n + k]
        for s in range(plan.stages):
            move = plan.moves[s]
            ends[0], ends[1] = room + move.offset_bytes, data[move.operand]
            data[move.operand], real[s] = ends[0], ends[1]
            # A broadcast input's tile is often the one that is staged already.
            if not move.is_output and (n0 > held0 or n1 > held1 or held[s] != real[s]):
                call(move.mover, ends, move.strides, n0, n1)
                held[s] = real[s]
        held0, held1 = n0, n1
        if plan.is_flat:
            call(plan.loop, data, plan.loop_strides, n0 * n1, 1)
        else:
            call(plan.loop, data, plan.loop_strides, n0, n1)
        for s in range(plan.stages):
            move = plan.moves[s]
            if move.is_output:
                ends[0], ends[1] = real[s], room + move.offset_bytes
                call(move.mover, ends, move.strides, n0, n1)
    if plan.streams:
        stream_fence()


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


def worker_of(
    nest: LoopNest, origins: Sequence[Sequence[int]], tile: tuple[int, int], chunks: int, point: Sequence[int]
) -> int:
    """The thread whose share a point is, in a walk whose dims are merged from these dims of the nest."""
    sides = (*tile, *[1] * (len(origins) - 2))
    at = [nest.position(point, dims) // side for dims, side in zip(origins, sides, strict=True)]
    tiles = [-(-prod(nest.shape[d] for d in dims) // side) for dims, side in zip(origins, sides, strict=True)]
    return sharing.thread_of(linear_index(at, tiles), prod(tiles), chunks)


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
    steps: int = 1,
) -> Launch:
    """A launch that takes each operand's address, then the scalars.

    With `flat`, each tile's rows follow one another in every operand, and the loop gets them as one.
    With `streams`, operand 0 is a dense output to write past the caches.
    `steps` is how many the loop takes for each point, where it has loops of its own.
    """
    if len(shape) == 1:
        shape, stride_bytes = (*shape, 1), [(*strides, 0) for strides in stride_bytes]
    seen = [tuple(strides[:2]) for strides in stride_bytes]
    moves, offset = [], 0
    for operand, mover, itemsize, is_output, jump in stages:
        dense = (itemsize, itemsize * tile[0] if flat else _row_bytes(itemsize, tile[0]))
        target, source = (seen[operand], dense) if is_output else (dense, seen[operand])
        both = (target[0], source[0], target[1], source[1], jump)
        moves.append(
            _Move(operand=operand, mover=mover, offset_bytes=offset, is_output=is_output, strides=both)
        )
        seen[operand] = dense
        offset += buffer_bytes(itemsize, tile, flat=flat)
    assert offset <= STAGING_BYTES
    operands, setup = len(stride_bytes), [strides[dim] for dim in range(2) for strides in seen]
    arguments = [dtypes.int64] * operands + list(scalars)
    if streams:
        wrapped = streaming.Wrapped(loop=loop, strides=setup, operands=operands, arguments=len(arguments))
        loop, setup = kernels.load(streaming.stream), packed([wrapped])
    plan = _Plan(
        loop=loop, loop_strides=setup, operands=operands, arguments=len(arguments), rank=len(shape),
        shape=shape, strides=[strides[dim] for dim in range(len(shape)) for strides in stride_bytes],
        tile0=tile[0], tile1=tile[1], stages=len(moves), moves=moves, is_flat=flat, streams=streams,
    )  # fmt: skip
    brief = chunks == 1 and prod(shape) * steps < sharing.LEAST_PER_THREAD
    return threads.launcher(_walk, plan, arguments, task_count(shape, tile), chunks, brief=brief)
