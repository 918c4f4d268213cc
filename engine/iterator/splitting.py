"""Narrowing a loop nest, and splitting it until 32-bit offsets reach every element."""

from collections import Counter
from collections.abc import Iterator, Sequence
from math import prod
from typing import NamedTuple

from opscope.engine.core.strides import Shape, extent

INT32_MAX = 2**31 - 1

StrideTable = Sequence[Sequence[int]]  # byte strides: for each operand, one for each dim


class Piece(NamedTuple):
    """A box within a loop nest."""

    start: tuple[int, ...]
    shape: Shape

    def offset_bytes(self, stride_bytes: Sequence[int]) -> int:
        """How far the box starts from an operand's first element."""
        return sum(index * stride for index, stride in zip(self.start, stride_bytes, strict=True))

    def narrow(self, dim: int, start: int, size: int) -> "Piece":
        return Piece(
            (*self.start[:dim], self.start[dim] + start, *self.start[dim + 1 :]),
            (*self.shape[:dim], size, *self.shape[dim + 1 :]),
        )


def can_use_32bit_indexing(shape: Shape, stride_bytes: StrideTable) -> bool:
    return prod(shape) <= INT32_MAX and all(extent(shape, row) <= INT32_MAX for row in stride_bytes)


def dim_to_split(shape: Shape, stride_bytes: StrideTable) -> int:
    """The dim that spans the most bytes in any operand; the outermost, on a tie."""
    splittable = [dim for dim in reversed(range(len(shape))) if shape[dim] > 1]
    return max(splittable, key=lambda dim: max((shape[dim] - 1) * abs(row[dim]) for row in stride_bytes))


def pieces_for_32bit(shape: Shape, stride_bytes: StrideTable) -> Iterator[Piece]:
    """ATen's split, in launch order: halve the widest dim, and take the lower half first."""
    pending = [Piece((0,) * len(shape), shape)]
    while pending:
        piece = pending.pop()
        if can_use_32bit_indexing(piece.shape, stride_bytes):
            yield piece
            continue
        pending += reversed(_halves(piece, stride_bytes))


def _halves(piece: Piece, stride_bytes: StrideTable) -> tuple[Piece, Piece]:
    dim = dim_to_split(piece.shape, stride_bytes)
    half = piece.shape[dim] // 2
    return piece.narrow(dim, 0, half), piece.narrow(dim, half, piece.shape[dim] - half)


class Split:
    """Facts about that split which take no walk through its pieces. There may be millions, of few shapes."""

    def __init__(self, shape: Shape, stride_bytes: StrideTable) -> None:
        self._whole, self._stride_bytes = Piece((0,) * len(shape), shape), stride_bytes
        self._known: dict[Shape, Counter[Shape]] = {}

    def shapes(self, piece: Piece | None = None) -> Counter[Shape]:
        """How many pieces there are of each shape."""
        piece = piece or self._whole
        if piece.shape not in self._known:
            if can_use_32bit_indexing(piece.shape, self._stride_bytes):
                self._known[piece.shape] = Counter([piece.shape])
            else:
                lower, upper = _halves(piece, self._stride_bytes)
                self._known[piece.shape] = self.shapes(lower) + self.shapes(upper)
        return self._known[piece.shape]

    def locate(self, point: Sequence[int]) -> tuple[Piece, Counter[Shape]]:
        """The piece that holds a point, and the shapes of those that run before it."""
        piece, earlier = self._whole, Counter[Shape]()
        while piece.shape not in self.shapes(piece):
            piece, upper = _halves(piece, self._stride_bytes)
            if all(index >= start for index, start in zip(point, upper.start, strict=True)):
                earlier.update(self.shapes(piece))
                piece = upper
        return piece, earlier
