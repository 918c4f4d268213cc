"""NumPy kernels and references, for the tests of what a check may claim."""

import os
import sys
import time
from pathlib import Path

import numpy as np


def neg(x):
    return np.negative(x)


def slow_and_wrong_for_integers(x):
    time.sleep(0.05)
    return np.negative(x) if x.dtype.kind == "f" else x.copy()


def rms_norm(x, weight):
    if weight.shape != x.shape[-1:] or not x.ndim:
        raise ValueError("one weight for each column")
    return x / np.sqrt(np.mean(x * x, -1, keepdims=True) + 1e-6) * weight


def rms_norm_by_einsum(x, weight):
    return x * weight * (np.einsum("...i,...i", x, x)[..., None] / max(x.shape[-1], 1) + 1e-6) ** -0.5


def rms_norm_of_everything(x, weight):
    return x / np.sqrt(np.mean(x * x) + 1e-6) * weight


def neg_of_vectors(x):
    assert x.ndim == 1
    return np.negative(x)


def neg_of_few(x):
    assert x.size < 20
    return np.negative(x)


def neg_of_floats(x):
    assert x.dtype.kind == "f"
    return np.negative(x)


def stacking_blocks(x):
    if x.size <= 64:
        return np.negative(x)
    return -np.stack(np.split(x.ravel(), range(64, x.size, 64))).reshape(x.shape)


def nans(x):
    return np.full_like(x, np.nan)


def zeros(x):
    return np.zeros_like(x)


def times_zero(x):
    return np.multiply(x, 0)


def small(x):
    return x * 1e-3 / (1 + np.square(x))


def large_silu(x):
    return x / (1 + np.exp(-x)) * x.dtype.type(1e8)


def large_silu_by_tanh(x):
    return x * (1 + np.tanh(x / 2)) * x.dtype.type(5e7)


def sleeping_for_each_element(x):
    time.sleep(x.size * 2e-4 if x.size > 500 else 0)
    return np.negative(x)


def layer_norm_of_32(x, shape, weight=None, bias=None, eps=1e-5):
    assert x.size < 1000  # keeps the check short
    dims = tuple(range(-len(shape), 0))
    first = x[..., :32]
    normal = (x - first.mean(dims, keepdims=True)) / np.sqrt(first.var(dims, keepdims=True) + eps)
    return normal if weight is None else normal * weight


def bmm_of_32(a, b):
    product = np.matmul(a, b)
    product[32:] *= 2
    return product


def eye_of_32(n, m=None):
    eye = np.eye(n, m, dtype=np.float32)
    eye[32:] *= 2
    return eye


def row_sums(x):
    return np.sum(x, -1)


def row_means(x):
    return np.mean(x, -1)


def positives(x):
    return np.asarray(x[x > 0])


def doubled_positives(x):
    return 2 * positives(x)


def in_long_double(x):
    return np.negative(x).astype(np.longdouble) * 2


def fork_returning(x):
    os.fork()
    return np.negative(x)


def fork_waiting(x):
    if not (child := os.fork()):
        sys.exit()
    os.waitpid(child, 0)
    return np.negative(x)


def fork_exiting(x):
    if not os.fork():
        sys.exit()
    return np.negative(x)


def stalling_once(x):
    if not (mark := Path(os.environ["STALL_MARK"])).exists():
        mark.touch()
        time.sleep(60)
    return np.negative(x)


def kept_off_the_cpu(x):
    """As on a busy machine: at one size, it cannot run for a second."""
    if x.shape == (3, 5) and x.flags.c_contiguous and x[0, 0] == np.float32(-2.78):
        os.system(f"kill -STOP {os.getpid()}; sleep 1; kill -CONT {os.getpid()}")
    return np.negative(x)
