"""A residual add fused with a layer norm, in Triton. It has one fault."""

import torch
import triton
import triton.language as tl


@triton.jit
def add_norm_kernel(x_ptr, residual_ptr, weight_ptr, y_ptr, total_ptr, n, eps, BLOCK: tl.constexpr):
    columns = tl.arange(0, BLOCK)
    inside, cells = columns < n, tl.program_id(0).to(tl.int64) * n + columns
    total = tl.load(x_ptr + cells, inside, other=0) + tl.load(residual_ptr + cells, inside, other=0)
    centred = total - tl.sum(total) / n
    scale = 1 / tl.sqrt(tl.sum(centred * centred) / n + eps)
    tl.store(y_ptr + cells, centred * scale * tl.load(weight_ptr + columns, inside), inside)
    tl.store(total_ptr + cells, total, inside)


def add_norm(x, residual, weight, eps):
    x, residual, weight = x.contiguous(), residual.contiguous(), weight.contiguous()
    y, total, n = torch.empty_like(x), torch.empty_like(x), x.shape[-1]
    add_norm_kernel[(x.numel() // n,)](x, residual, weight, y, total, n, eps, triton.next_power_of_2(n))
    return y, total


def reference(x, residual, weight, eps):
    total = x + residual
    return torch.nn.functional.layer_norm(total, weight.shape, weight, eps=eps), total


def example():
    return torch.randn(4, 64), torch.randn(4, 64), torch.randn(64), 1e-5
