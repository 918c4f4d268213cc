"""The gradient of a bias: the sum of all rows. Its Triton kernel has two faults."""

import torch
import triton
import triton.language as tl


@triton.jit
def sum_rows_kernel(rows_ptr, total_ptr, n, BLOCK: tl.constexpr):
    columns = tl.arange(0, BLOCK)
    row = tl.load(rows_ptr + tl.program_id(0) * n + columns, columns < n)
    total = tl.load(total_ptr + columns, columns < n)
    tl.store(total_ptr + columns, total + row, columns < n)


def kernel(rows):
    assert rows.is_cuda and rows.ndim == 2
    count, n = rows.shape
    total = torch.zeros(n, dtype=rows.dtype, device="cuda")
    sum_rows_kernel[(count,)](rows.contiguous(), total, n, triton.next_power_of_2(n))
    return total


def reference(rows):
    return rows.sum(0)


def example():
    return (torch.randn(4, 64, device="cuda"),)
