"""The one kernel that walks every reduction's tasks. It calls two small generated ones.

Both take `(operands, context, rows, width)`. `operands` holds three words for each operand: its
address, and its strides along the first reduced and the first kept dim. `context` holds the address
of the launch's scalars, then those of two arrays of running totals, one for each value of the state.
"""

import struct
from collections.abc import Sequence

from opscope.engine.backends.cpu.reduction.layout import MAX_WIDTH, Layout
from opscope.engine.core.dtypes import DType
from opscope.engine.scalar.expression import Expression

MAX_OPERANDS = 32

SOURCE = f"""\
def reduce(args, plan, first, last):
    accumulate, finish, outputs, count = plan[0], plan[1], plan[2], plan[3]
    tile_width, tiles, tasks_per_part, run = plan[4], plan[5], plan[6], plan[7]
    length, part_length, kept_dims, reduced_dims = plan[8], plan[9], plan[10], plan[11]
    total_bytes = plan[12]
    part_strides = ptr(address_of(plan) + 8 * 17, int64)
    kept = ptr(address_of(part_strides) + 8 * count, int64)
    reduced = ptr(address_of(kept) + 8 * (count + 1) * kept_dims, int64)
    totals = stack(int64, {4 * MAX_WIDTH})
    operands = stack(int64, {3 * MAX_OPERANDS})
    context = stack(int64, 3)
    context[0] = address_of(args) + 8 * count
    context[1] = address_of(totals)
    context[2] = address_of(totals) + {16 * MAX_WIDTH}
    inputs = ptr(address_of(operands) + 24 * outputs, int64)
    for task in range(first, last):
        part, line = quotient(task, tasks_per_part), quotient(modulo(task, tasks_per_part), tiles)
        column = modulo(task, tiles) * tile_width
        width = min(tile_width, kept[0] - column)
        for word in range((width * total_bytes + 7) >> 3):
            totals[word] = plan[13 + (word & 1)]
            totals[word + {2 * MAX_WIDTH}] = plan[15 + (word & 1)]
        at = part * part_length
        end = min(at + part_length, length)
        while at < end:
            row, plane = modulo(at, reduced[0]), quotient(at, reduced[0])
            for k in range(count):
                along, across = reduced[k + 1], kept[k + 1]
                operands[3 * k] = args[k] + part * part_strides[k] + row * along + column * across
                operands[3 * k + 1], operands[3 * k + 2] = along, across
            rest = line
            for d in range(1, kept_dims + reduced_dims):
                if d == kept_dims:
                    rest = plane
                    continue
                dim = d * (count + 1)
                index, rest = modulo(rest, kept[dim]), quotient(rest, kept[dim])
                for k in range(count):
                    operands[3 * k] += index * kept[dim + 1 + k]
            rows = min(min(reduced[0] - row, end - at), run)
            call(accumulate, inputs, context, rows, width)
            at += rows
        call(finish, operands, context, 0, width)
"""

_STRUCT_CODES = {
    "bool": "?", "uint8": "B", "int8": "b", "int16": "h", "int32": "i", "int64": "q",
    "float32": "f", "float64": "d",
}  # fmt: skip


def plan_words(
    layout: Layout, kernels: tuple[int, int], outputs: int, identity: Expression, part_strides: Sequence[int]
) -> list[int]:
    """What `reduce` reads as `plan`."""
    assert len(part_strides) <= MAX_OPERANDS
    patterns = [_packed(identity, parts) for parts in identity.results]
    fill = [word for pattern in (patterns * 2)[:2] for word in struct.unpack("2q", (pattern * 16)[:16])]
    dims = [word for dim in layout.kept + layout.reduced for word in (dim.size, *dim.stride_bytes)]
    return [
        *kernels, outputs, len(part_strides),
        layout.width, layout.tiles, layout.tasks // layout.parts, layout.run,
        layout.length, layout.part_length, len(layout.kept), len(layout.reduced),
        max(map(len, patterns)), *fill, *part_strides, *dims,
    ]  # fmt: skip


def _packed(constants: Expression, parts: Sequence[int]) -> bytes:
    nodes = [constants.nodes[position] for position in parts]
    return b"".join(_bytes_of(node.payload, node.dtype) for node in nodes)


def _bytes_of(number: float, dtype: DType) -> bytes:
    return struct.pack(_STRUCT_CODES[dtype.name], number)
