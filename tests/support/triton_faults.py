"""Triton kernels with one fault each. A comment marks the line at which it shows."""

import torch
import triton
import triton.language as tl

BLOCK = tl.constexpr(8)


def example():
    return (torch.randn(4, 16),)


def doubled(x):
    return 2 * x


def column_sums(x):
    return x.sum(0)


def next_rows(x):
    return torch.cat([x[1:], x[-1:]])


def by_rows(kernel, result=torch.empty_like):
    def launch(x):
        assert x.is_cuda and x.ndim == 2
        x = x.contiguous()
        grid = lambda meta: (len(x), triton.cdiv(x.shape[1], meta.get("WIDTH", BLOCK.value)))  # noqa: E731
        kernel[grid](x, y := result(x), *x.shape)
        return y

    return launch


def zero_row(x):
    return x.new_zeros(x.shape[1])


@triton.jit
def place(n, WIDTH: tl.constexpr = BLOCK):
    column = tl.program_id(1) * WIDTH + tl.arange(0, WIDTH)
    return tl.program_id(0).to(tl.int64) * n + column, column, column < n


@by_rows
@triton.jit
def sound(x_ptr, y_ptr, m, n):
    at, _, inside = place(n)
    tl.store(y_ptr + at, 2 * tl.load(x_ptr + at, inside), inside)


@by_rows
@triton.jit
def unmasked_load(x_ptr, y_ptr, m, n):
    at, _, inside = place(n)
    x = tl.load(x_ptr + at)  # unmasked_load
    tl.store(y_ptr + at, 2 * x, inside)


@by_rows
@triton.jit
def unchecked_block(x_ptr, y_ptr, m, n):
    at, _, inside = place(n)
    start = tl.program_id(1) * BLOCK
    block = tl.make_block_ptr(y_ptr + tl.program_id(0).to(tl.int64) * n, (n,), (1,), (start,), (BLOCK,), (0,))
    tl.store(block, 2 * tl.load(x_ptr + at, inside))  # unchecked_block


@triton.jit
def _unmasked_atomic(x_ptr, y_ptr, m, n):
    at, column, inside = place(n)
    tl.atomic_add(y_ptr + column, tl.load(x_ptr + at, inside, 0.0))  # unmasked_atomic


@triton.jit
def _lost_update(x_ptr, y_ptr, m, n):
    at, column, inside = place(n)
    total = tl.load(y_ptr + column, inside) + tl.load(x_ptr + at, inside)
    tl.store(y_ptr + column, total, inside)  # lost_update


@triton.jit
def _shift_in_place(x_ptr, y_ptr, m, n):
    at, _, inside = place(n)
    inside &= tl.program_id(0) + 1 < m
    below = tl.load(y_ptr + at + n, inside)
    tl.store(y_ptr + at, below, inside)  # shift_in_place


@triton.autotune([triton.Config({}, num_warps=2), triton.Config({}, num_warps=4)], ["n"])
@triton.jit
def _never_reset(x_ptr, y_ptr, m, n):
    at, column, inside = place(n)
    tl.atomic_add(y_ptr + column, tl.load(x_ptr + at, inside), inside)


unmasked_atomic = by_rows(_unmasked_atomic, zero_row)
lost_update = by_rows(_lost_update, zero_row)
shift_in_place = by_rows(_shift_in_place, torch.clone)
never_reset = by_rows(_never_reset, zero_row)
reset = by_rows(
    triton.autotune(_never_reset.configs, ["n"], reset_to_zero=["y_ptr"])(_never_reset.fn), zero_row
)


@by_rows
@triton.autotune([triton.Config({"WIDTH": 8}), triton.Config({"WIDTH": 32})], ["n"])
@triton.jit
def one_bad_config(x_ptr, y_ptr, m, n, WIDTH: tl.constexpr):
    at, _, inside = place(n, 8)
    tl.store(y_ptr + at, 2 * tl.load(x_ptr + at, inside), inside)


@by_rows
@triton.jit
def narrow_offset(x_ptr, y_ptr, m, n):
    _, column, inside = place(n)
    row = tl.program_id(0) * n  # narrow_offset
    at = row.to(tl.int64) + column
    tl.store(y_ptr + at, 2 * tl.load(x_ptr + at, inside), inside)


@by_rows
@triton.jit
def overwrites(x_ptr, y_ptr, m, n):
    at, _, inside = place(n)
    y = 2 * tl.load(x_ptr + at, inside)
    tl.store(y_ptr + at, y, inside)
    tl.store(x_ptr + at, y, inside)  # overwrites


@by_rows
@triton.jit
def assembly(x_ptr, y_ptr, m, n):
    at, _, inside = place(n)
    x = tl.load(x_ptr + at, inside)
    y = tl.inline_asm_elementwise("mov.b32 $0, $1; add.f32 $0, $0, $1;", "=r,r", [x], tl.float32, True, 1)
    tl.store(y_ptr + at, y, inside)


def times_itself(x):
    triton.testing.do_bench(lambda: sound(x))
    return sound(x)


def needs_a_cuda_op(x):
    torch.ops.aten._thnn_fused_gru_cell(x, x, x)
    return sound(x)


@triton.jit
def _one_row_too_many(x_ptr, y_ptr, m, n, down, across, WIDTH: tl.constexpr):
    row, columns = tl.program_id(0).to(tl.int64), tl.arange(0, WIDTH)
    x = tl.load(x_ptr + row * down + columns * across, columns < n)
    x += tl.load(x_ptr + m * down + columns * across, columns < n)
    tl.store(y_ptr + row * n + columns, 2 * x, columns < n)


def one_row_too_many(x):
    y = x.new_empty(x.shape)
    _one_row_too_many[(len(x),)](x, y, *x.shape, *x.stride(), triton.next_power_of_2(x.shape[1]))
    return y


class NarrowModule(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.one = torch.nn.Parameter(torch.ones(1))

    def forward(self, x):
        return narrow_offset(x * self.one)


def asks_for_triton(x):
    from torch.utils._triton import has_triton

    return lost_update(x) if has_triton() else column_sums(x)


def falls_back(x):
    try:
        return assembly(x)
    except Exception:
        return 2 * x


@triton.jit
def _whole_row(x_ptr, y_ptr, N: tl.constexpr):
    at = tl.program_id(0).to(tl.int64) * N + tl.arange(0, N)
    tl.store(y_ptr + at, 2 * tl.load(x_ptr + at))


def powers_of_two(x):
    x = x.contiguous()
    _whole_row[(x.numel() // x.shape[-1],)](x, y := torch.empty_like(x), x.shape[-1])
    return y
