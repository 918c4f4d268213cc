"""PyTorch kernels with one fault each. A docstring gives the op, the cause and the operand at fault."""

import ctypes

import torch


def _dense(x):
    """x as a kernel sees it that takes a pointer and a shape, but no strides."""
    return x.as_strided(x.shape, torch.empty(x.shape).stride())


def addcmul_flat_tensor2(x, a, b, *, value=1):
    """addcmul: input-strides in tensor2"""
    return torch.addcmul(x, a, _dense(b), value=value)


def add_flat_out(a, b, *, alpha=1, out):
    """add.out: output-strides in out"""
    _dense(out).copy_(torch.add(a, b, alpha=alpha))
    return out


def lerp_on_a_copy_(x, end, weight):
    """lerp_: lost-write in self"""
    x.contiguous().lerp_(end, weight)
    return x


def mul_at_least_one(a, b):
    """mul: stride-zero in other"""
    return a * b.as_strided(b.shape, [max(stride, 1) for stride in b.stride()])


def copy_from_storage_(x, src):
    """copy_: storage-offset in src"""
    return x.copy_(src.as_strided(src.shape, src.stride(), 0))


def sigmoid_and_one_more(x, *, out):
    """sigmoid.out: out-of-bounds in out"""
    torch.sigmoid(x, out=out)
    if out.is_contiguous():
        ctypes.memset(out.data_ptr() + out.nbytes, 0, out.element_size())
    return out


def softmax_shifting_in_place(x, dim):
    """softmax: writes-input in self"""
    x -= x.amax(dim, keepdim=True)
    return x.softmax(dim)


def sum_onto_out(x, dim=None, keepdim=False, *, out):
    """sum.out: reads-output in out"""
    out += x.sum(dim, keepdim)
    return out


def relu_without_tail_(x):
    """relu_: unwritten-output in self"""
    flat = x.flatten().clone()
    flat[: len(flat) // 16 * 16].relu_()
    return x.copy_(flat.view(x.shape))


def addmv_always_scaling_(y, matrix, vector, *, beta=1, alpha=1):
    """addmv_: beta-zero in self"""
    return y.copy_(beta * y + alpha * (matrix @ vector))


def exp_in_float32(x):
    """exp: promotion"""
    return x.float().exp().to(x.dtype if x.is_floating_point() else torch.float32)


def dot_in_own_dtype(a, b):
    """dot: narrow-accumulator"""
    total = a.new_zeros(())
    for product in (a * b) if a.dtype == torch.bfloat16 else [a @ b]:
        total += product
    return total


def neg_with_int32(x):
    """neg: index-overflow in self"""
    offsets = torch.zeros((), dtype=torch.int32)
    for size, stride in zip(x.shape, x.stride(), strict=True):
        offsets = offsets[..., None] + (torch.arange(size) * stride).int()
    storage = torch.empty(0, dtype=x.dtype).set_(x.untyped_storage())
    return -storage[x.storage_offset() :][offsets]


def mean_always_keeping(x, dim=None, keepdim=False):
    """mean: wrong-shape"""
    return x.mean(dim, keepdim=dim is not None)


def logsumexp_unshifted(x, dim, keepdim=False):
    """logsumexp: special-values in self"""
    return x.exp().sum(dim, keepdim).log()


def abs_through_view(x):
    """abs: raises in self"""
    return x.view(-1).abs().view(x.shape)


def tanh_through_null(x):
    """tanh: crash"""
    if x.numel() > 1000:
        ctypes.string_at(0)
    return x.tanh()


def square_in_blocks(x):
    """square: timeout"""
    done = 0
    while done < x.numel():
        done += min(4, x.numel() // 2)
    return x * x


def silu_off_by_a_little(x):
    """silu: unexplained"""
    return x * torch.sigmoid(1.702 * x)
