"""Source for the loops that `panels` calls: those that pack a panel, add up a block, and store it."""

from itertools import product

from opscope.engine.backends.cpu import movers
from opscope.engine.backends.cpu.language import Generated
from opscope.engine.backends.cpu.product.generic import scaled
from opscope.engine.backends.cpu.product.panel_plan import PanelPlan
from opscope.engine.backends.cpu.tile import Tile
from opscope.engine.backends.jobs import ProductJob
from opscope.engine.core.dtypes import DType, float64, uint16, uint32
from opscope.engine.scalar.value import Value


def block(plan: PanelPlan, columns: int) -> Generated:
    """Add up `n0` terms for a few rows, and then the sums so far, unless `n1` says that no term came before.

    `data` has the addresses of the sums, the panel, a, and the offset of each step. `strides` has the rows'.
    """
    tile, shape, real, lanes = Tile(operands=4), plan.shape, plan.job.dtype.opmath, plan.shape.lanes
    word, multiply_add = (uint32, "dot_pairs") if shape.takes_pairs else (real, "fma")
    starts = range(0, columns, lanes)
    cells = {(i, j): f"sum{i}_{j}" for i, j in product(range(shape.height), starts)}
    tile.let("sums, panel, offsets", f"ptr(data[0], {real}), ptr(data[1], {word}), ptr(data[3], int64)")
    for i in range(shape.height):
        tile.let(f"row{i}", f"data[2] + strides[{i}]")
    tile.let(" = ".join(cells.values()), f"splat({real}(0), {lanes})")

    def add_step(stored: DType) -> None:
        tile.let("offset", "offsets[step]")
        for j in starts:
            tile.let(f"b{j}", f"load_vector(panel, step * {shape.width} + {j}, {lanes}, {lanes})")
        for (i, j), cell in cells.items():
            row = f"ptr(row{i} + offset, {stored})"
            if plan.per_column:
                tile.let("a", f"load_vector({row}, {j}, {lanes}, {min(lanes, columns - j)})")
            elif j == 0:
                tile.let("a", f"splat({word}({row}[0]), {lanes})")
            tile.let(cell, f"{multiply_add}(a, b{j}, {cell})")

    with tile.loop("step", "n0 >> 1" if shape.takes_pairs else "n0"):
        add_step(word)
    if plan.has_odd_term:
        with tile.block("if n0 & 1"):
            tile.let("step", "n0 >> 1")
            add_step(uint16)
    with tile.block("if n1"):
        for (i, j), cell in cells.items():
            tile.let(cell, f"reassoc_add({cell}, load_vector(sums, {i * shape.width + j}, {lanes}, {lanes}))")
    for (i, j), cell in cells.items():
        tile.add(f"store_vector(sums, {i * shape.width + j}, {cell})")
    return tile.source("block")


def packer(plan: PanelPlan) -> Generated:
    """A mover from b to a panel. With pairs, `strides[4]` leads from the first of each to the second."""
    _, down, along = plan.job.b_strides
    size = plan.job.dtype.opmath.itemsize
    if down == 1 != along:  # a pair moves as one word
        return movers.source(movers.Mover("transposed", size))
    if not plan.shape.takes_pairs:
        return movers.source(
            movers.Mover("stepped", size, 1) if along == 1 else movers.Mover("strided", size)
        )
    tile = Tile(operands=2)
    first = tile.element(1, uint16, along=1 if along == 1 else None)
    second = first._replace(address=f"{first.address} + {tile.once('down', 'strides[4]')}")
    with tile.loop("j", "n1"), tile.loop("i", "n0", vectors=int(along == 1)):
        tile.assign([tile.element(0, uint32, along=1)], _paired, first, second)
    return tile.source("pack_pairs")


def _paired(first: Value, second: Value) -> Value:
    return first.to(uint32) | second.to(uint32) << 16


def odd_packer() -> Generated:
    tile = Tile(operands=2)
    with tile.loop("i", "n0"):
        tile.copy(tile.element(0, uint32, along=1, j="0"), tile.element(1, uint16, j="0"))
    return tile.source("pack_odd")


def finisher(job: ProductJob) -> Generated:
    """From the sums and the addend to out. Its scalars are those of the product."""
    tile, is_dense = Tile(3, (float64,) * 4), job.out_strides[2] == 1
    out, addend = (tile.element(k, job.dtype, along=1 if is_dense else None) for k in (0, 2))
    with tile.loop("j", "n1"), tile.loop("i", "n0", vectors=int(is_dense)):
        tile.assign(
            [out], scaled(job.dtype, job.reads_out), tile.element(1, job.dtype.opmath, along=1), addend
        )
    return tile.source("finish")
