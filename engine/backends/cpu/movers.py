"""Loops that copy a tile between an operand and its dense buffer. They know element sizes, not dtypes,
so all ops share them.

A mover is a loop of `walk` from operand 1 to operand 0.
"""

from functools import cache
from typing import Literal, NamedTuple

from opscope.engine.backends.cpu.emit import indented

Kind = Literal["strided", "stepped", "transposed", "narrow", "interleaved", "split", "pack", "unpack"]

_FEW = 8  # a dim up to this size is unrolled
_FIXED_STEPS = (-1, 2, 3, 4)
_SQUARE_BYTES = 16  # of a row of the squares that `transpose` takes, two at a time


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
def source(mover: Mover) -> str:
    lines = [
        "target, source = data[0], data[1]",
        "target_step, source_step, target_row, source_row = strides[0], strides[1], strides[2], strides[3]",
        *_BODIES[mover.kind](mover),
    ]
    return "\n".join([f"def move_{mover.kind}(data, strides, n0, n1):", *indented(lines), ""])


def _word(itemsize: int) -> str:
    return f"uint{8 * min(itemsize, 8)}"


def _copy(itemsize: int, target: str, source: str, to: str = "0", at: str = "0") -> list[str]:
    """Copy element `at` from the address `source` to element `to` from the address `target`."""
    word = _word(itemsize)
    places = [(to, at)] if itemsize <= 8 else [(f"2 * ({to}) + {k}", f"2 * ({at}) + {k}") for k in range(2)]
    return [f"ptr({target}, {word})[{to}] = ptr({source}, {word})[{at}]" for to, at in places]


def _strided(mover: Mover, columns: str = "n0") -> list[str]:
    ends = (f"{end} + j * {end}_row + i * {end}_step" for end in ("target", "source"))
    copy = _copy(mover.itemsize, *ends)
    return ["for j in range(n1):", f"    for i in range({columns}):", *indented(copy, 2)]


def _unless(condition: str, mover: Mover) -> list[str]:
    """Lines that deal with a tile for which the mover's own method does not hold."""
    return [f"if not ({condition}):", *indented([*_strided(mover), "return"])]


def _stepped(mover: Mover) -> list[str]:
    copy = _copy(
        mover.itemsize, "target + j * target_row", "source + j * source_row", "i", f"{mover.number} * i"
    )
    return ["for j in range(n1):", "    for i in range(n0):", *indented([*copy, "vectorise()"], 2)]


def _narrow(mover: Mover) -> list[str]:
    """Short rows, at any strides."""
    return _strided(mover, str(mover.number))


def _interleaved(mover: Mover) -> list[str]:
    """Short rows, each with one element from each of a few dense runs (which may be the same run)."""
    lines = []
    for i in range(mover.number):
        lines += _copy(
            mover.itemsize, "target", f"source + {i} * source_step", f"{mover.number} * j + {i}", "j"
        )
    return ["for j in range(n1):", *indented([*lines, "vectorise()"])]


def _split(mover: Mover) -> list[str]:
    """A few rows whose elements take turns in one dense run."""
    lines = []
    for j in range(mover.number):
        lines += _copy(
            mover.itemsize, f"target + {j} * target_row", "source", "i", f"{mover.number} * i + {j}"
        )
    whole = ["for i in range(n0):", *indented([*lines, "vectorise()"])]
    return [*_unless(f"n1 == {mover.number}", mover), *whole]


def _blocks(mover: Mover) -> list[str]:
    """Rows that are each a small block, dense in the buffer. In the operand, its lines are `jump` apart."""
    operand, buffer = ("source", "target") if mover.kind == "pack" else ("target", "source")
    ends = {
        operand: f"{operand} + j * {operand}_row + line * jump + i * {operand}_step",
        buffer: f"{buffer} + j * {buffer}_row + (line * {mover.number} + i) * {mover.itemsize}",
    }
    return [
        "jump = strides[4]",
        "for j in range(n1):",
        f"    for line in range({mover.height}):",
        f"        for i in range({mover.number}):",
        *indented(_copy(mover.itemsize, ends["target"], ends["source"]), 3),
    ]


def _transposed(mover: Mover) -> list[str]:
    """Blocks through registers. At a ragged edge, the last block overlaps the one before."""
    size, word = mover.itemsize, _word(mover.itemsize)
    height = _SQUARE_BYTES // size
    width = 2 * height
    # Four blocks share each source line, so each of them prefetches a quarter of the lines to come.
    quarter = width // 4
    return [
        *_unless(f"n0 >= {width} and n1 >= {height}", mover),
        f"for column in range(0, n0, {width}):",
        f"    i = min(column, n0 - {width})",
        f"    for row in range(0, n1, {height}):",
        f"        j = min(row, n1 - {height})",
        f"        to, at = target + j * target_row + i * {size}, source + i * source_step + j * {size}",
        f"        soon = at + ({max(width, 16)} + (quotient(row, {height}) & 3) * {quarter}) * source_step",
        *(f"        prefetch(soon + {k} * source_step)" for k in range(quarter)),
        f"        transpose(ptr(to, {word}), target_row, ptr(at, {word}), source_step)",
    ]


_BODIES = {
    "strided": _strided, "stepped": _stepped, "narrow": _narrow, "interleaved": _interleaved,
    "split": _split, "transposed": _transposed, "pack": _blocks, "unpack": _blocks,
}  # fmt: skip
