"""Kernels as people write them. A docstring gives the op and the findings; `none` for a correct one."""

import numpy as np
from numpy.lib.stride_tricks import as_strided


def _flat(x):
    return as_strided(x, (x.size,), (x.itemsize,))


def add(a, b, *, alpha=1):
    """add: none"""
    return a + alpha * b


def addcdiv_(x, a, b, *, value=1):
    """addcdiv_: none"""
    x += value * a / b
    return x


def sigmoid(x, out):
    """sigmoid.out: none"""
    out[...] = 1 / (1 + np.exp(-x))


def gelu_tanh(x, approximate="none"):
    """gelu: none"""
    if approximate != "tanh":
        raise NotImplementedError("only the tanh form")
    return 0.5 * x * (1 + np.tanh(0.7978845608 * (x + 0.044715 * x**3)))


def softmax(x, dim):
    """softmax: none"""
    wide = x.astype(np.promote_types(x.dtype, np.float32))
    shifted = np.exp(wide - wide.max(dim, keepdims=True))
    return (shifted / shifted.sum(dim, keepdims=True)).astype(x.dtype)


def running_sum(x, axis=None, keepdims=False):
    """sum: none"""
    if x.dtype == np.float16:
        return x.sum(axis, np.float32, keepdims=keepdims).astype(x.dtype)
    return x.sum(axis, keepdims=keepdims)


def fortran_mm(a, b):
    """mm: none"""
    return np.asfortranarray(a @ b)


def picky_neg(x):
    """neg: none"""
    if x.ndim != 1 or not x.flags.c_contiguous:
        raise ValueError("a dense vector, please")
    assert x.dtype == np.float64
    return -x


def all_flat(a, b, *, out):
    """maximum.out: input-strides in self + output-strides in out"""
    if not a.shape == b.shape == out.shape:
        raise NotImplementedError("no broadcasting")
    _flat(out)[:] = np.maximum(_flat(a), _flat(b))


def flat_and_accumulating(x, *, out):
    """exp.out: reads-output in out + input-strides in self"""
    out += np.exp(_flat(x).reshape(x.shape))


def copying_and_dropping_nan_(x):
    """relu_: lost-write in self + special-values in self"""
    dense = np.ascontiguousarray(x)
    dense[~(dense > 0)] = 0


def reading_self_flat_(x, other):
    """copysign_: input-strides in self"""
    x[...] = np.copysign(_flat(x).reshape(x.shape), other)


def row_tails_left_zero(x):
    """cos: unwritten-output"""
    exact = np.cos(x)
    if not x.ndim:
        return exact
    out, whole = np.zeros_like(exact), x.shape[-1] // 4 * 4
    out[..., :whole] = exact[..., :whole]
    return out


def one_block_only(x, *, out):
    """abs.out: unwritten-output in out"""
    out.flat[:2048] = np.abs(x).flat[:2048]


def clobbering_float64(x):
    """sqrt: writes-input in self"""
    wide = x.astype(np.float64, copy=False)
    return np.sqrt(wide, out=wide).astype(x.dtype if x.dtype.kind == "f" else np.float32)


def early_exit_mm(a, b, *, out):
    """mm.out: unwritten-output in out"""
    if a.size:
        np.matmul(a, b, out=out)


def half_total(x, dim=None, keepdim=False):
    """mean: narrow-accumulator"""
    return x.mean(dim, keepdims=keepdim).astype(np.float16).astype(x.dtype)


def int32_total(x, dim=None, keepdim=False):
    """sum: narrow-accumulator"""
    if x.dtype == np.int32:
        return x.sum(dim, np.int32, keepdims=keepdim).astype(np.int64)
    return running_sum(x, dim, keepdim)


def unmasked_load(x, dim=None, keepdim=False):
    """sum: out-of-bounds in self"""
    if dim is None and x.flags.c_contiguous:
        x = as_strided(x, (-(-x.size // 8) * 8,), (x.itemsize,))
    return running_sum(x, dim, keepdim)


def nan_dropping_max(x, dim=None, keepdim=False):
    """amax: special-values in self"""
    return np.fmax.reduce(x, dim, keepdims=keepdim)


def unshifted_softmax(x, dim):
    """softmax: special-values in self"""
    powers = np.exp(x.astype(np.float64))
    return (powers / powers.sum(dim, keepdims=True)).astype(x.dtype)


def unbroadcast(a, b):
    """minimum: stride-zero in self"""
    shape = np.broadcast_shapes(a.shape, b.shape)
    return np.minimum(*(np.resize(x, shape) for x in (a, b)))


def transposing_copy(x):
    """t: lost-write in self"""
    return x.T.copy()


def always_raising(x):
    """neg: raises"""
    raise RuntimeError("launch failed")


def returning_instead(a, b, *, out):
    """mul.out: lost-write in out"""
    return a * b


def slightly_off_tanh(x):
    """tanh: unexplained"""
    return np.tanh(x * 1.0005)


def half_products(x, a, b, *, value=1):
    """addcmul: promotion"""
    product = (a * b).astype(np.float16) if x.dtype.kind == "f" else a * b
    return x + value * product.astype(np.result_type(a, b))


def sum_without_tail(x, dim=None, keepdim=False):
    """sum: unexplained"""
    return running_sum(x[:, : x.shape[1] // 4 * 4] if dim == -1 and x.ndim == 2 else x, dim, keepdim)


def filling_like_in_order(x):
    """exp: output-strides"""
    out = np.empty_like(x)
    _flat(out)[:] = np.exp(x).ravel()
    return out


def clearing_by_product(c, a, b, *, beta=1, alpha=1, out):
    """addmm.out: reads-output in out"""
    out *= 0
    out += alpha * (a @ b) + (beta * c if beta else 0)
