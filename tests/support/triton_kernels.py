"""Triton kernels as people write them. Each `Pair` is correct, and uses some part of the language."""

import math
from collections.abc import Callable
from typing import NamedTuple

import torch
import torch.nn.functional as F
import triton
import triton.language as tl
from triton.language import exp as imported_exp
from triton.language.extra import libdevice
from triton.tools.tensor_descriptor import TensorDescriptor

DEVICE = triton.runtime.driver.active.get_active_torch_device()
PROCESSORS = torch.cuda.get_device_properties(DEVICE).multi_processor_count
LOG2_E = tl.constexpr(math.log2(math.e))
aliased_log = tl.log


class Pair(NamedTuple):
    kernel: Callable
    reference: Callable
    shapes: tuple
    dtype: torch.dtype = torch.float32
    error: float = 1e-5


PAIRS = {}


def pair(reference, *shapes, **options):
    def register(kernel):
        PAIRS[kernel.__name__] = Pair(kernel, reference, shapes, **options)
        return kernel

    return register


@triton.jit
def _each(x_ptr, y_ptr, n, scale, BODY: tl.constexpr, BLOCK: tl.constexpr):
    at = tl.arange(0, BLOCK)
    tl.store(y_ptr + at, BODY(tl.load(x_ptr + at, at < n), at, scale), at < n)


def one_block(reference, size=16, **options):
    """A pair from the body of a kernel, which takes a block, its positions and the float 0.5."""

    def register(body):
        def kernel(x):
            y = torch.empty_like(x)
            _each[(1,)](x, y, x.numel(), 0.5, body, triton.next_power_of_2(size))
            return y

        PAIRS[body.fn.__name__] = Pair(kernel, reference, ((size,),), **options)

    return register


@one_block(lambda x: x.tanh() + x.abs().add(1).rsqrt() + x.erfc() + x.abs() ** 0.5 + x.mul(4).round())
@triton.jit
def libdevice_functions(x, at, half):
    size = libdevice.abs(x)
    rounded = libdevice.float2int_rn(4 * x)
    return (
        libdevice.tanh(x)
        + libdevice.rsqrt(size + 1)
        + libdevice.erfc(x)
        + libdevice.pow(size, half)
        + rounded
    )


@one_block(torch.tanh)
@triton.jit
def one_instruction(x, at, half):
    return tl.inline_asm_elementwise("tanh.approx.f32 $0, $1;", "=r,r", [x], tl.float32, True, 1)


@one_block(lambda x: x * 0.5)
@triton.jit
def float_argument(x, at, half):
    tl.static_assert(half.dtype == tl.float32)
    return x * half.to(tl.float64)


@one_block(lambda x: torch.where((x > 0) & (x < 1) | (x < -1), x, 0))
@triton.jit
def logic_on_blocks(x, at, half):
    return tl.where((x > 0 and not x >= 1) or x < -1, x, 0)


@one_block(lambda x: x + x.exp())
@triton.jit
def aliases_and_constants(x, at, half):
    return aliased_log(imported_exp(x)) + (LOG2_E * x).to(tl.float32).exp2() + ((1 << x.shape[0]) - 2**16)


@one_block(lambda x: x.clamp(-0.5, 0.5) + 3)
@triton.jit
def builtins_and_loops(x, at, half):
    total = 0
    for k in range(3):
        total += k.to(tl.int32)
    return min(max(x, -half), half) + total


@one_block(lambda x: x * 0 + 1)
@triton.jit
def maximum_drops_nan(x, at, half):
    return tl.maximum(x * float("nan"), 1.0)


@one_block(lambda x: (x.bfloat16() * 3 + x.bfloat16()).double(), dtype=torch.bfloat16, error=0)
@triton.jit
def bfloat16_arithmetic(x, at, half):
    return x * 3 + x


@one_block(lambda x: x.float().bfloat16().double(), size=256, error=0)
@triton.jit
def bfloat16_rounding(x, at, half):
    return x.to(tl.bfloat16)


@one_block(lambda x: x * 0 + 1024, size=1024, dtype=torch.bfloat16, error=0)
@triton.jit
def bfloat16_sum(x, at, half):
    return x * 0 + tl.sum(x * 0 + 1)


@one_block(lambda x: (x.float() * 512).clamp(-448, 448).to(torch.float8_e4m3fn).double(), error=0)
@triton.jit
def float8_saturates(x, at, half):
    return (x * 512).to(tl.float8e4nv).to(tl.float32)


@one_block(lambda x: x.sort().values + x.flip(0) + x.argmax() + x.softmax(0))
@triton.jit
def standard_library(x, at, half):
    return tl.sort(x) + tl.flip(x, 0) + x.argmax(0) + tl.softmax(x)


@triton.jit
def _affine(scale, shift, next_scale, next_shift):
    return scale * next_scale, shift * next_scale + next_shift


def _recurrence(x):
    return sum(F.pad(x[: len(x) - k], (k, 0)) * 0.5**k for k in range(len(x)))


@one_block(lambda x: _recurrence(x) + x.flip(0).cumsum(0).flip(0))
@triton.jit
def scans(x, at, half):
    return tl.associative_scan((x * 0 + half, x), 0, _affine)[1] + tl.cumsum(x, 0, reverse=True)


@triton.jit
def _larger(a, b):
    if a > b:
        return a
    return b


@one_block(lambda x: x.max() + x.clamp(min=0))
@triton.jit
def functions_that_branch(x, at, half):
    return tl.reduce(x, 0, _larger) + tl.map_elementwise(_larger, x, tl.zeros_like(x))


@one_block(lambda x: x * 0 + 1, size=1024, error=0.2)
@triton.jit
def hashes_may_wrap(x, at, half):
    return x * 0 + tl.sum(tl.rand(7, at * 1_103_515_245)) / 512


@triton.autotune([triton.Config({"BM": m, "BK": 16}, num_warps=w) for m in (16, 32) for w in (2, 4)], ["M"])
@triton.heuristics({"EVEN": lambda args: args["K"] % args["BK"] == 0})
@triton.jit
def _matmul(a, b, c, M, N, K, am, ak, bk, bn, BM: tl.constexpr, BK: tl.constexpr, EVEN: tl.constexpr):
    rows, cols = tl.program_id(0) * BM + tl.arange(0, BM), tl.program_id(1) * BM + tl.arange(0, BM)
    inner = tl.arange(0, BK)
    a += (rows % M)[:, None].to(tl.int64) * am + inner[None, :].to(tl.int64) * ak
    b += inner[:, None].to(tl.int64) * bk + (cols % N)[None, :].to(tl.int64) * bn
    total = tl.zeros((BM, BM), tl.float32)
    for k in tl.range(0, K, BK, num_stages=2):
        if EVEN:
            x, y = tl.load(a), tl.load(b)
        else:
            x, y = tl.load(a, inner[None, :] < K - k, 0.0), tl.load(b, inner[:, None] < K - k, 0.0)
        total = tl.dot(x, y, total)
        a += BK * ak.to(tl.int64)
        b += BK * bk.to(tl.int64)
    tl.store(c + rows[:, None].to(tl.int64) * N + cols, total, (rows[:, None] < M) & (cols < N))


@pair(torch.matmul, (20, 40), (40, 33), dtype=torch.bfloat16, error=2e-2)
def matmul(a, b):
    assert a.is_cuda and a.device == DEVICE
    (M, K), N = a.shape, b.shape[1]
    c = torch.empty(M, N, device="cuda", dtype=a.dtype)
    grid = lambda meta: (triton.cdiv(M, meta["BM"]), triton.cdiv(N, meta["BM"]))  # noqa: E731
    with torch.cuda.device(a.device.index):
        _matmul[grid](a, b, c, M, N, K, *a.stride(), *b.stride())
    return c


@triton.jit
def _attention(q, k, v, out, T, scale, D: tl.constexpr, B: tl.constexpr):
    start, head = tl.program_id(0) * B, tl.program_id(1).to(tl.int64) * T * D
    queries = tl.load(
        tl.make_block_ptr(q + head, (T, D), (D, 1), (start, 0), (B, D), (1, 0)), boundary_check=(0,)
    )
    keys = tl.make_block_ptr(k + head, (D, T), (1, D), (0, 0), (D, B), (0, 1))
    values = tl.make_block_ptr(v + head, (T, D), (D, 1), (0, 0), (B, D), (1, 0))
    peak, weight, total = (
        tl.full([B], -float("inf"), tl.float32),
        tl.zeros([B], tl.float32),
        tl.zeros([B, D], tl.float32),
    )
    for first in range(0, start + B, B):
        first = tl.multiple_of(first, B)
        scores = tl.dot(queries, tl.load(keys, boundary_check=(1,))) * scale * LOG2_E
        scores = tl.where(start + tl.arange(0, B)[:, None] >= first + tl.arange(0, B), scores, -float("inf"))
        higher = tl.maximum(peak, tl.max(scores, 1))
        shares, decay = tl.math.exp2(scores - higher[:, None]), tl.math.exp2(peak - higher)
        total = total * decay[:, None] + tl.dot(
            shares.to(v.dtype.element_ty), tl.load(values, boundary_check=(0,))
        )
        peak, weight = higher, weight * decay + tl.sum(shares, 1)
        keys, values = tl.advance(keys, (0, B)), values.advance((B, 0))
    target = tl.make_block_ptr(out + head, (T, D), (D, 1), (start, 0), (B, D), (1, 0))
    tl.store(target, (total / weight[:, None]).to(out.type.element_ty), boundary_check=(0,))


def causal(q, k, v):
    return F.scaled_dot_product_attention(q, k, v, is_causal=True)


@pair(causal, *[(2, 37, 16)] * 3, dtype=torch.float16, error=3e-3)
def attention(q, k, v):
    q, k, v = q.contiguous(), k.contiguous(), v.contiguous()
    out, (heads, T, D) = torch.empty_like(q), q.shape
    _attention[(triton.cdiv(T, 16), heads)](q, k, v, out, T, D**-0.5, D, 16)
    return out


@triton.jit
def _persistent(x, y, rows, n, BLOCK: tl.constexpr):
    at = tl.arange(0, BLOCK)
    for row in tl.range(tl.program_id(0), rows, tl.num_programs(0)):
        tl.store(y + row * n + at, tl.load(x + row * n + at, at < n, -float("inf")).softmax(), at < n)


@pair(lambda x: x.softmax(-1), (11, 20))
def warmed_up(x):
    y = x.new_empty(x.shape, device=x.device)
    compiled = _persistent.warmup(x, y, *x.shape, BLOCK=32, num_warps=8, grid=(1,))
    compiled._init_handles()
    limits = triton.runtime.driver.active.utils.get_device_properties(DEVICE.index)
    compiled[(min(PROCESSORS, limits["max_num_regs"] // compiled.n_regs), 1, 1)](x, y, *x.shape, 32)
    return y


@triton.jit
def _atomics(x, total, peak, locked, lock, N: tl.constexpr):
    at = tl.arange(0, N)
    row = tl.load(x + tl.program_id(0) * N + at)
    tl.atomic_add(total + at % 2, row, sem="relaxed")
    tl.atomic_max(peak + at, row)
    while tl.atomic_cas(lock, 0, 1) == 1:
        pass
    tl.store(locked + at, tl.load(locked + at) + row)
    tl.atomic_xchg(lock, 0)


@pair(lambda x: torch.cat([x.view(-1, 2).sum(0), x.amax(0), x.sum(0)]), (3, 8))
def atomics_and_locks(x):
    results = x.new_zeros(2), x.new_full((8,), -math.inf), x.new_zeros(8)
    _atomics[(len(x),)](x, *results, torch.zeros(1, dtype=torch.int32).cuda(), 8)
    return torch.cat(results)


@triton.jit
def _described(source, y, M, N):
    target = tl.make_tensor_descriptor(y, [M, N], [N, 1], [4, 8])
    target.store([tl.program_id(0) * 4, 0], source.load([tl.program_id(0) * 4, 0]).T.T * 2)


@pair(lambda x: x * 2, (6, 8))
def descriptors(x):
    _described[(2,)](TensorDescriptor.from_tensor(x, [4, 8]), y := torch.empty_like(x), *x.shape)
    return y


@triton.jit
def _through_table(table, pair, flag, nothing):
    x = tl.load(table).to(tl.pointer_type(tl.float32))
    if flag and nothing is None:
        tl.store(pair[0] + tl.arange(0, 4), tl.load(x + tl.arange(0, 4)) * pair[1])


@pair(lambda x: x * 3, (4,))
def odd_arguments(x):
    _through_table[(1,)](
        torch.tensor([x.data_ptr()], device=DEVICE), (y := torch.empty_like(x), 3), True, None
    )
    return y


@triton.jit
def _doubled(x, y, N: tl.constexpr):
    tl.store(y + tl.arange(0, N), tl.load(x + tl.arange(0, N)) * 2)


@torch.library.custom_op("opscope_tests::doubled", mutates_args=(), device_types="cuda")
def _doubled_op(x: torch.Tensor) -> torch.Tensor:
    assert x.is_cuda
    _doubled[(1,)](x, y := torch.empty(x.shape, device="cuda"), len(x))
    return y


@pair(lambda x: x * 2, (4,))
def op_for_cuda_only(x):
    return torch.ops.opscope_tests.doubled(x)


@torch.library.triton_op("opscope_tests::wrapped", mutates_args=())
def _wrapped_op(x: torch.Tensor) -> torch.Tensor:
    torch.library.wrap_triton(_doubled)[(1,)](x, y := torch.empty_like(x), len(x))
    return y


@pair(lambda x: x * 2, (4,))
def triton_op(x):
    return _wrapped_op(x)
