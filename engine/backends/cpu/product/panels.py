"""The engine's own matrix product, for what BLAS lacks or is slow at.

A task packs a panel of b, a few vectors wide, and runs down a slab of a's rows. It finds a's elements by two
tables of offsets, so they may be the windows of an image. `blocks` has the loops that it calls.
"""

from collections.abc import Sequence

from opscope.engine.backends.cpu import kernels, threads

from opscope.engine.backends.cpu.language import (  # isort: skip
    Record, Words, address_of, c_call, call, int32, int64, modulo, quotient, stack, uint8,
)  # fmt: skip
from opscope.engine.backends.cpu.product import blocks
from opscope.engine.backends.cpu.product.panel_plan import MOST_ROWS, ROW_BYTES, STEPS, PanelPlan
from opscope.engine.backends.jobs import Launch, WindowsJob
from opscope.engine.core import dtypes

_PANEL_BYTES, _SUMS_BYTES = STEPS * ROW_BYTES, MOST_ROWS * ROW_BYTES
_MOST_DIMS = 8


class _Matrix(Record):
    batch_bytes: int
    row_bytes: int
    column_bytes: int  # from one column of out to the next


class _Dims(Record):
    rank: int
    sizes: Sequence[int]  # fastest first
    stride_bytes: Sequence[int]


class _Plan(Record):
    m: int
    n: int
    k: int
    matrices: Sequence[_Matrix]  # out, a, b and the addend
    rows: Sequence[_Dims]  # one, of a
    steps: Sequence[_Dims]  # likewise
    height: int
    width: int
    width_bytes: int  # of a row of the panel, or of the sums
    thickness: int
    takes_pairs: bool
    list_offsets: int
    pack: int
    pack_odd: int  # for a last term that has no partner
    pack_strides: Sequence[int]
    block: int
    last_block: int  # for the last panel, which may be narrower
    finish: int
    finish_strides: Sequence[int]


def _list_offsets(table: Words, dims: _Dims, first: int, count: int) -> None:
    index, offset = stack(int64, _MOST_DIMS), 0
    for dim in range(dims.rank):
        index[dim], first = modulo(first, dims.sizes[dim]), quotient(first, dims.sizes[dim])
        offset += index[dim] * dims.stride_bytes[dim]
    size, stride, along = dims.sizes[0], dims.stride_bytes[0], index[0]
    for entry in range(count):
        table[entry] = offset
        offset, along = offset + stride, along + 1
        if along == size:
            offset, along = offset - size * stride, 0
            for dim in range(1, dims.rank):
                index[dim] += 1
                offset += dims.stride_bytes[dim]
                if index[dim] < dims.sizes[dim]:
                    break
                offset -= index[dim] * dims.stride_bytes[dim]
                index[dim] = 0


def _multiply(args: Words, plan: _Plan, first: int, last: int) -> None:
    """`args` has an address for each of the plan's matrices, then the two parts of alpha and of beta."""
    panel, sums = address_of(stack(uint8, _PANEL_BYTES)), address_of(stack(uint8, _SUMS_BYTES))
    row_offsets, step_offsets = stack(int64, MOST_ROWS), stack(int64, STEPS)
    data, finishing, at = stack(int64, 4), stack(int64, 7), stack(int64, 4)
    for part in range(4):
        finishing[3 + part] = args[4 + part]
    out, b, addend = plan.matrices[0], plan.matrices[2], plan.matrices[3]
    panels = quotient(plan.n + plan.width - 1, plan.width)
    slabs = quotient(plan.m + plan.thickness - 1, plan.thickness)
    depth, listed_top, listed_term = STEPS << plan.takes_pairs, -1, -1
    if modulo(plan.n, plan.width) != 0:  # stray subnormals in the unused lanes would be slow
        c_call(int64, "memset", panel, int32(0), min(plan.k, STEPS) * plan.width_bytes)
    for task in range(first, last):
        column, rest = modulo(task, panels) * plan.width, quotient(task, panels)
        top, number = modulo(rest, slabs) * plan.thickness, quotient(rest, slabs)
        columns, rows = min(plan.width, plan.n - column), min(plan.thickness, plan.m - top)
        block = plan.block if column + plan.width < plan.n else plan.last_block
        for i in range(4):
            at[i] = args[i] + number * plan.matrices[i].batch_bytes + column * plan.matrices[i].column_bytes
        if top != listed_top:
            call(plan.list_offsets, row_offsets, plan.rows, top, rows)
            for row in range(rows, plan.thickness):  # spare rows repeat the last, and are not stored
                row_offsets[row] = row_offsets[rows - 1]
            listed_top = top
        for term in range(0, plan.k, depth):
            terms = min(depth, plan.k - term)
            steps, odd = terms >> plan.takes_pairs, terms & plan.takes_pairs
            if term != listed_term:
                call(plan.list_offsets, step_offsets, plan.steps, term >> plan.takes_pairs, steps + odd)
                listed_term = term
            data[0], data[1] = panel, at[2] + term * b.row_bytes
            call(plan.pack, data, plan.pack_strides, columns, steps)
            if odd:
                data[0], data[1] = panel + steps * plan.width_bytes, data[1] + (terms - 1) * b.row_bytes
                call(plan.pack_odd, data, plan.pack_strides, columns, 1)
            data[1], data[2], data[3] = panel, at[1], address_of(step_offsets)
            for row in range(0, rows, plan.height):
                data[0] = sums + row * plan.width_bytes if plan.k > depth else sums
                call(block, data, address_of(row_offsets) + 8 * row, terms, term)
                if term + terms == plan.k:
                    finishing[0], finishing[1] = at[0] + (top + row) * out.row_bytes, data[0]
                    finishing[2] = at[3] + (top + row) * addend.row_bytes
                    call(plan.finish, finishing, plan.finish_strides, columns, min(plan.height, rows - row))


def launcher(plan: PanelPlan) -> Launch:
    """It takes out, a, b and an addend: out itself, or the bias of a `WindowsJob`. Then the four scalars."""
    job, shape, size, word = plan.job, plan.shape, plan.job.dtype.itemsize, plan.job.dtype.opmath.itemsize
    if isinstance(job, WindowsJob):
        groups, addend_strides = (job.rows, job.terms), (job.n, 0, 1)
    else:
        terms = ((job.k, job.a_strides[2] << shape.takes_pairs),)
        groups, addend_strides = (((job.m, job.a_strides[1]),), terms), job.out_strides
    rows, steps = (
        _Dims(rank=len(dims), sizes=[n for n, _ in dims], stride_bytes=[stride * size for _, stride in dims])
        for dims in groups
    )
    out, a, b, addend = (
        _Matrix(batch_bytes=batch * size, row_bytes=row * size, column_bytes=column * size)
        for batch, row, column in (
            job.out_strides, (job.a_strides[0], 0, int(plan.per_column)), job.b_strides, addend_strides
        )
    )  # fmt: skip
    width_bytes, along = shape.width * word, (out.column_bytes, word, addend.column_bytes)
    record = _Plan(
        m=job.m, n=job.n, k=job.k, matrices=[out, a, b, addend], rows=[rows], steps=[steps],
        height=shape.height, width=shape.width, width_bytes=width_bytes, thickness=plan.thickness,
        takes_pairs=shape.takes_pairs, list_offsets=kernels.load(_list_offsets),
        pack=kernels.load(blocks.packer(plan)),
        pack_odd=kernels.load(blocks.odd_packer()) if plan.has_odd_term else 0,
        pack_strides=(word, b.column_bytes, width_bytes, b.row_bytes << shape.takes_pairs, b.row_bytes),
        block=kernels.load(blocks.block(plan, min(shape.width, job.n))),
        last_block=kernels.load(blocks.block(plan, (job.n - 1) % shape.width + 1)),
        finish=kernels.load(blocks.finisher(job)),
        finish_strides=(*along, out.row_bytes, width_bytes, addend.row_bytes),
    )  # fmt: skip
    arguments = [dtypes.int64] * 4 + [dtypes.float64] * 4
    return threads.launcher(_multiply, record, arguments, plan.tasks, plan.chunks)
