"""The one kernel that walks every reduction's tasks. It calls two small generated ones.

Both take `(cursors, context, n0, n1)`, for `n0` rows of `n1` outputs, with a `_Cursor` for each operand.
`context` holds the address of the launch's scalars, then those of two arrays of running totals, one for each
value of the state.
"""

import struct
from collections.abc import Sequence

from opscope.engine.backends.cpu.language import (  # isort: skip
    Record, Words, address_of, call, int64, modulo, ptr, quotient, stack,
)  # fmt: skip
from opscope.engine.backends.cpu.reduction.layout import MAX_WIDTH, Layout
from opscope.engine.scalar.expression import Expression

MAX_OPERANDS = 32
_TOTAL_WORDS = 2 * MAX_WIDTH  # a total has up to 16 bytes


class _Cursor(Record):
    address: int
    along: int  # the stride of the first reduced dim
    across: int  # of the first kept dim


_CURSOR_WORDS = MAX_OPERANDS * len(_Cursor.offsets)


class _Dim(Record):
    size: int
    strides: Sequence[int]


class _Plan(Record):
    accumulate: int
    finish: int
    outputs: int
    operands: int
    tile_width: int
    tiles: int
    tasks_per_part: int
    run: int
    length: int
    part_length: int
    part_strides: Sequence[int]
    rank: int
    kept_rank: int
    dims: Sequence[_Dim]  # the kept ones first
    total_bytes: int
    identities: Sequence[int]  # for each array of totals, two words that fill it


def reduce(args: Words, plan: _Plan, first: int, last: int) -> None:
    count, kept, reduced = plan.operands, plan.dims[0], plan.dims[plan.kept_rank]
    values, positions, context = stack(int64, _TOTAL_WORDS), stack(int64, _TOTAL_WORDS), stack(int64, 3)
    context[0], context[1], context[2] = (
        address_of(args) + 8 * count,
        address_of(values),
        address_of(positions),
    )
    cursors = ptr(address_of(stack(int64, _CURSOR_WORDS)), _Cursor)
    identities, part_strides, kept_strides = plan.identities, plan.part_strides, kept.strides
    for k in range(count):
        cursors[k].along, cursors[k].across = reduced.strides[k], kept_strides[k]
    for task in range(first, last):
        part, rest = quotient(task, plan.tasks_per_part), modulo(task, plan.tasks_per_part)
        line, column = quotient(rest, plan.tiles), modulo(task, plan.tiles) * plan.tile_width
        width = min(plan.tile_width, kept.size - column)
        for word in range((width * plan.total_bytes + 7) >> 3):
            values[word], positions[word] = identities[word & 1], identities[2 + (word & 1)]
        at = part * plan.part_length
        end = min(at + plan.part_length, plan.length)
        while at < end:
            row, plane = modulo(at, reduced.size), quotient(at, reduced.size)
            for k in range(count):
                cursor = cursors[k]
                cursor.address = (
                    args[k] + part * part_strides[k] + row * cursor.along + column * cursor.across
                )
            rest = line
            for d in range(1, plan.rank):
                if d == plan.kept_rank:
                    rest = plane
                    continue
                size, strides = plan.dims[d].size, plan.dims[d].strides
                index, rest = modulo(rest, size), quotient(rest, size)
                for k in range(count):
                    cursors[k].address += index * strides[k]
            rows = min(min(reduced.size - row, end - at), plan.run)
            call(plan.accumulate, cursors[plan.outputs], context, rows, width)
            at += rows
        call(plan.finish, cursors, context, 0, width)


_STRUCT_CODES = {
    "bool": "?", "uint8": "B", "int8": "b", "int16": "h", "int32": "i", "int64": "q",
    "float32": "f", "float64": "d",
}  # fmt: skip


def plan_of(
    layout: Layout,
    accumulate: int,
    finish: int,
    outputs: int,
    identity: Expression,
    part_strides: Sequence[int],
) -> _Plan:
    assert len(part_strides) <= MAX_OPERANDS
    patterns = [_packed(identity, parts) for parts in identity.results]
    fill = [word for pattern in (patterns * 2)[:2] for word in struct.unpack("2q", (pattern * 16)[:16])]
    dims = [_Dim(size=dim.size, strides=dim.stride_bytes) for dim in layout.kept + layout.reduced]
    return _Plan(
        accumulate=accumulate, finish=finish, outputs=outputs, operands=len(part_strides),
        tile_width=layout.width, tiles=layout.tiles, tasks_per_part=layout.tasks // layout.parts,
        run=layout.run, length=layout.length, part_length=layout.part_length, part_strides=part_strides,
        rank=len(dims), kept_rank=len(layout.kept), dims=dims, total_bytes=max(map(len, patterns)),
        identities=fill,
    )  # fmt: skip


def _packed(constants: Expression, parts: Sequence[int]) -> bytes:
    nodes = [constants.nodes[position] for position in parts]
    return b"".join(struct.pack(_STRUCT_CODES[node.dtype.name], node.payload) for node in nodes)
