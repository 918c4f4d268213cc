"""Writing an output past the caches, which saves reading the lines that it replaces.

The kernel wraps any loop of `walk` whose operand 0 is a dense output: it has the loop fill a small buffer,
piece by piece, and streams each piece out. So no body needs a second kernel for this.
"""

from collections.abc import Sequence

from opscope.engine.backends.cpu.language import (  # isort: skip
    Record, Words, address_of, c_call, call, int64, prefetch, quotient, stack, stream_line, uint8,
)  # fmt: skip
from opscope.engine.backends.cpu.threads import MAX_ARGUMENTS

PIECE_BYTES = 1024  # short enough that reads and writes overlap in time
_LONG_ROW = 1024  # elements; the processor's own prefetcher gets going too late on a shorter one


class Wrapped(Record):
    loop: int
    strides: Sequence[int]
    operands: int
    arguments: int


def stream(data: Words, wrapped: Wrapped, n0: int, n1: int) -> None:
    n, strides = wrapped.operands, wrapped.strides
    size, at = strides[0], address_of(stack(uint8, PIECE_BYTES))
    piece = stack(int64, MAX_ARGUMENTS)
    for k in range(wrapped.arguments):
        piece[k] = data[k]
    piece[0], most = at, quotient(PIECE_BYTES, size)
    for j in range(n1):
        i = 0
        while i < n0:
            to = data[0] + j * strides[n] + i * size
            count = min(n0 - i, most - quotient(to & 63, size))  # so that the next piece starts a line
            for k in range(1, n):
                piece[k] = data[k] + j * strides[n + k] + i * strides[k]
                if j + 1 < n1 and n0 <= _LONG_ROW:
                    for offset in range(0, count * strides[k], 64):
                        prefetch(piece[k] + strides[n + k] + offset)
            call(wrapped.loop, piece, strides, count, 1)
            length = count * size
            head = min(-to & 63, length)
            tail = length - (length - head & 63)
            if head > 0:
                c_call(int64, "memcpy", to, at, head)
            for k in range(head, tail, 64):
                stream_line(to + k, at + k)
            if tail < length:
                c_call(int64, "memcpy", to + tail, at + tail, length - tail)
            i += count
