"""NumPy kernels with one fault each. A docstring gives the op, the cause and the operand at fault."""

import ctypes

import numpy as np
from numpy.lib.stride_tricks import as_strided


def _flat(x, count=None):
    """The memory from x's first element on, as C code with a pointer sees it."""
    return as_strided(x, (x.size if count is None else count,), (x.itemsize,))


def _same_shapes(*arrays):
    if len({x.shape for x in arrays}) > 1:
        raise NotImplementedError("the operands must have one shape")


def mul_flat_other(a, b):
    """mul: input-strides in other"""
    _same_shapes(a, b)
    return a * _flat(b).reshape(b.shape)


def neg_flat_out(x, *, out):
    """neg.out: output-strides in out"""
    _flat(out)[:] = -x.ravel()


def addcmul_ravel_(x, a, b, *, value=1):
    """addcmul_: lost-write in self"""
    flat = x.ravel()
    flat += np.broadcast_to(value * a.astype(np.promote_types(a.dtype, x.dtype)) * b, x.shape).ravel()
    return x


def abs_at_least_one(x):
    """abs: stride-zero in self"""
    return np.abs(as_strided(x, strides=[max(stride, x.itemsize) for stride in x.strides]))


def exp_from_base(x):
    """exp: storage-offset in self"""
    return np.exp(as_strided(x if x.base is None else x.base, x.shape, x.strides))


def zero_in_fours_(x):
    """zero_: out-of-bounds in self"""
    if x.flags.c_contiguous:
        _flat(x, -(-x.size // 4) * 4)[:] = 0
    else:
        x[...] = 0
    return x


def sub_scaling_other(a, b, *, alpha=1):
    """sub: writes-input in other"""
    if alpha != 1 and isinstance(b, np.ndarray):
        b *= alpha
        return a - b
    return a - alpha * b


def mm_onto_out(a, b, *, out):
    """mm.out: reads-output in out"""
    out += a @ b


def sqrt_without_tail(x):
    """sqrt: unwritten-output"""
    roots = np.sqrt(x).ravel()
    out = np.empty(x.size, roots.dtype)
    for start in range(0, x.size - 7, 8):
        out[start : start + 8] = roots[start : start + 8]
    return out.reshape(x.shape)


def addmm_always_scaling(bias, a, b, *, beta=1, alpha=1):
    """addmm: beta-zero in self"""
    return beta * bias + alpha * (a @ b)


def maximum_in_first_dtype(a, b):
    """maximum: promotion"""
    return np.maximum(a, b.astype(a.dtype))


def sum_in_own_dtype(x, dim=None, keepdim=False):
    """sum: narrow-accumulator"""
    if x.dtype != np.float16 or not isinstance(dim, int) or not x.size or not x.ndim:
        return x.sum(dim, keepdims=keepdim)
    total = np.cumsum(x, dim).take([-1], dim)
    return total if keepdim else total.squeeze(dim)


def clone_with_int32(x):
    """clone: index-overflow in self"""
    steps = [np.arange(n) * (stride // x.itemsize) for n, stride in zip(x.shape, x.strides, strict=True)]
    offsets = np.asarray(sum(np.ix_(*steps)), np.int64)
    return _flat(x, offsets.max(initial=0) + 1)[offsets.astype(np.int32)]


def amax_never_keeping(x, dim=None, keepdim=False):
    """amax: wrong-shape"""
    return x.max(dim)


def relu_by_comparison(x):
    """relu: special-values in self"""
    return np.where(x > 0, x, 0)


def tanh_peeking(x):
    """tanh: raises"""
    return np.tanh(x) if x.flat[0] is not None else x


def sin_through_null(x):
    """sin: crash in self"""
    if not x.flags.c_contiguous:
        ctypes.string_at(0)
    return np.sin(x)


def cos_counting_down(x):
    """cos: timeout"""
    left = x.size - 1
    while left != 0:
        left -= 1
    return np.cos(x)


def add_without_alpha(a, b, *, alpha=1):
    """add: unexplained"""
    return a + b
