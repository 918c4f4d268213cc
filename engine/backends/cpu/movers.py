"""Loops that copy a tile between an operand and its dense buffer. They know element sizes, not dtypes,
so all ops share them.

A mover is a loop of `walk` from operand 1 to operand 0.
"""

from functools import cache, partial
from typing import Literal, NamedTuple

from opscope.engine.backends.cpu.language import Generated
from opscope.engine.backends.cpu.tile import Tile
from opscope.engine.backends.loops import Element
from opscope.engine.core import dtypes

Kind = Literal["strided", "stepped", "transposed", "narrow", "interleaved", "split", "pack", "unpack"]

_FEW = 8  # a dim up to this size is unrolled
_FIXED_STEPS = (-1, 2, 3, 4)
_SQUARE_BYTES = 16  # of a row of the squares that `transpose` takes, two at a time
_WORDS = {
    d.itemsize: d for d in (dtypes.uint8, dtypes.uint16, dtypes.uint32, dtypes.uint64, dtypes.complex128)
}


class Mover(NamedTuple):
    kind: Kind
    itemsize: int
    number: int = 0  # the step of "stepped", or the size of the unrolled dim
    height: int = 0  # of the blocks of "pack" and "unpack", whose width is `number`


def gather(itemsize: int, sizes: tuple[int, int], stride_bytes: tuple[int, int], *, flat: bool) -> Mover:
    """The quickest mover from an input into a buffer. With `flat`, a tile spans all of dim 0."""
    along, between = stride_bytes
    if flat:
        return Mover(
            "interleaved" if between == itemsize and sizes[0] <= _FEW else "narrow", itemsize, sizes[0]
        )
    if between == itemsize and sizes[1] > 1:
        if sizes[1] <= _FEW and along == sizes[1] * itemsize:
            return Mover("split", itemsize, sizes[1])
        if itemsize < _SQUARE_BYTES <= min(sizes[0] // 2, sizes[1]) * itemsize:
            return Mover("transposed", itemsize)
    if along % itemsize == 0 and along // itemsize in _FIXED_STEPS:
        return Mover("stepped", itemsize, along // itemsize)
    return Mover("strided", itemsize)


def scatter(itemsize: int, sizes: tuple[int, int], *, flat: bool) -> Mover:
    """The quickest mover from a buffer into an output."""
    return Mover("narrow", itemsize, sizes[0]) if flat else Mover("strided", itemsize)


@cache
def source(mover: Mover) -> Generated:
    tile, word, number = Tile(operands=2), _WORDS[mover.itemsize], mover.number
    target, origin = partial(tile.element, 0, word), partial(tile.element, 1, word)

    def strided(columns: int | str = "n0") -> None:
        with tile.loop("j", "n1"), tile.loop("i", columns):
            tile.copy(target(), origin())

    def strided_unless(condition: str) -> None:
        with tile.block(f"if not ({condition})"):
            strided()
            tile.add("return")

    match mover.kind:
        case "strided":
            strided()
        case "narrow":  # short rows, at any strides
            strided(number)
        case "stepped":
            with tile.loop("j", "n1"), tile.loop("i", "n0", vectors=1):
                tile.copy(target(along=1), origin(along=number))
        case "interleaved":  # short rows, with one element from each of a few dense runs, perhaps the same
            with tile.loop("j", "n1", vectors=1):
                for i in map(str, range(number)):
                    tile.copy(target(along=1, across=number, i=i), origin(across=1, i=i))
        case "split":  # a few rows whose elements take turns in one dense run
            strided_unless(f"n1 == {number}")
            with tile.loop("i", "n0", vectors=1):
                for j in map(str, range(number)):
                    tile.copy(target(along=1, j=j), origin(along=number, across=1, j=j))
        case "pack" | "unpack":  # rows that are each a small block, whose lines are `jump` apart until packed
            operand, buffer = (origin, target) if mover.kind == "pack" else (target, origin)
            spread = Element(word, f"{operand().address} + line * {tile.once('jump', 'strides[4]')}")
            packed = buffer(along=1, i=f"line * {number} + i")
            with tile.loop("j", "n1"), tile.loop("line", mover.height), tile.loop("i", number):
                tile.copy(*((packed, spread) if mover.kind == "pack" else (spread, packed)))
        case "transposed":
            height = _SQUARE_BYTES // mover.itemsize
            strided_unless(f"n0 >= {2 * height} and n1 >= {height}")
            _transpose_blocks(tile, word, 2 * height, height)
    return tile.source(f"move_{mover.kind}")


def _transpose_blocks(tile: Tile, word: dtypes.DType, width: int, height: int) -> None:
    """Blocks through registers. At a ragged edge, the last block overlaps the one before.

    The strided loop before it has named the addresses and strides.
    """
    quarter = width // 4  # four blocks share each source line, so each prefetches a quarter of those to come
    with tile.loop("column", 0, "n0", width):
        tile.let("i", f"min(column, n0 - {width})")
        with tile.loop("row", 0, "n1", height):
            tile.let("j", f"min(row, n1 - {height})")
            tile.let("to", f"start0 + j * across0 + i * {word.itemsize}")
            tile.let("at", f"start1 + i * along1 + j * {word.itemsize}")
            tile.let("soon", f"at + ({max(width, 16)} + (quotient(row, {height}) & 3) * {quarter}) * along1")
            for k in range(quarter):
                tile.add(f"prefetch(soon + {k} * along1)")
            tile.add(f"transpose(ptr(to, {word}), across0, ptr(at, {word}), along1)")
