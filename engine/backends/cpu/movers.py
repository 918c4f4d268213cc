"""Loops that copy a tile between an operand and its dense buffer. They depend on sizes, never on dtypes."""

from typing import NamedTuple


class Mover(NamedTuple):
    kind: str
    itemsize: int


def choose_mover(
    itemsize: int, sizes: tuple[int, int], stride_bytes: tuple[int, int], *, is_output: bool, plain: bool
) -> Mover:
    return Mover("strided", itemsize)


def source(mover: Mover) -> str:
    element, parts = f"uint{8 * min(mover.itemsize, 8)}", range(-(-mover.itemsize // 8))
    lines = [
        "def move(data, strides, n0, n1):",
        "    target, source = data[0], data[1]",
        "    s0, s1, t0, t1 = strides[0], strides[1], strides[2], strides[3]",
        "    for j in range(n1):",
        "        for i in range(n0):",
        *(
            f"            ptr(target + j * t0 + i * s0, {element})[{k}] = ptr(source + j * t1 + i * s1, {element})[{k}]"
            for k in parts
        ),
    ]
    return "\n".join(lines) + "\n"
