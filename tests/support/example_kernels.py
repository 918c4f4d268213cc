"""Kernels that are checked from an example. They use NumPy, so that no test waits for torch."""

from itertools import pairwise

import numpy as np
from numpy.lib.stride_tricks import as_strided

RANDOM = np.random.default_rng(0)


def randn(*shape):
    return RANDOM.standard_normal(shape).astype(np.float32)


def _in_a_block(x):
    """Rows padded with zeros to a power of two."""
    size = x.shape[-1]
    return np.pad(x, [(0, 0)] * (x.ndim - 1) + [(0, (1 << (size - 1).bit_length()) - size)])


def norm_example():
    return randn(4, 64), np.ones(64, np.float32), 1e-5


def norm(x, weight, eps):
    mean = x.mean(-1, keepdims=True)
    return (x - mean) / np.sqrt(x.var(-1, keepdims=True) + eps) * weight, mean


def norm_in_one_pass(x, weight, eps):
    mean = x.mean(-1, keepdims=True)
    return (x - mean) / np.sqrt(np.maximum((x * x).mean(-1, keepdims=True) - mean**2, 0) + eps) * weight, mean


def norm_unmasked(x, weight, eps):
    mean = x.mean(-1, keepdims=True)
    variance = np.square(_in_a_block(x) - mean).sum(-1, keepdims=True) / x.shape[-1]
    return (x - mean) / np.sqrt(variance + eps) * weight, mean


def norm_without_weight(x, weight, eps):
    return norm(x, 1, eps)


def norm_with_flat_weight(x, weight, eps):
    return norm(x, as_strided(weight, weight.shape, (weight.itemsize,)), eps)


def norm_with_default_eps(x, weight, eps):
    return norm(x, weight, eps if 0 < eps < 1 else 1e-5)


def norm_with_a_late_mean(x, weight, eps):
    return norm(x, weight, eps)[0], x[..., :128].mean(-1, keepdims=True)


def norm_centring_in_place(x, weight, eps):
    results = norm(x, weight, eps)
    x -= results[1]
    return results


def norm_in_half(x, weight, eps):
    return tuple(y.astype(np.float16).astype(x.dtype) for y in norm(x, weight, eps))


def norm_hiding_nan(x, weight, eps):
    return norm(np.nan_to_num(x, nan=0, posinf=np.inf, neginf=-np.inf), weight, eps)


def loss_example():
    return {"logits": randn(6, 50), "labels": np.array([3, 40, -100, 0, 7, 7]), "weight": None, "how": "sum"}


def loss(logits, labels, weight, how):
    rows, kept = np.arange(len(logits)), labels != -100
    assert weight is None and labels.shape == rows.shape
    top = logits.max(-1)
    losses = np.log(np.exp(logits - top[:, None]).sum(-1)) + top - logits[rows, labels * kept]
    return getattr(losses[kept], how)()


def loss_without_the_last_class(logits, labels, weight, how):
    return loss(logits, np.minimum(labels, max(logits.shape[1] - 2, 0)), weight, how)


def tally_example():
    return randn(4, 3), np.array([2, 0, 7, 5])


def tally(x, index):
    np.add.at(result := np.zeros((8, x.shape[1]), x.dtype), index, x)
    return result


def tally_by_storing(x, index):
    result = np.zeros((8, x.shape[1]), x.dtype)
    result[index] = x
    return result


def tally_backwards(x, index):
    return tally_by_storing(x[::-1], index[::-1])


def rope_example():
    angle = np.tile(randn(1, 5, 8), 2)
    return randn(2, 4, 5, 16), randn(2, 2, 5, 16), np.cos(angle), np.sin(angle)


def rope(q, k, cos, sin):
    halves = (np.split(x, 2, -1) for x in (q, k))
    turned = [np.concatenate([-high, low], -1) for low, high in halves]
    return [x * cos[:, None] + y * sin[:, None] for x, y in zip((q, k), turned, strict=True)]


def rope_by_half_tables(q, k, cos, sin):
    assert len(q) == len(k)
    return rope(q, k, *(np.tile(np.split(x, 2, -1)[0], 2) for x in (cos, sin)))


def gated_example():
    return randn(8, 8), randn(8, 24), randn(12)


def gated(x, weight, bias):
    gate, up = np.split(x @ weight, 2, -1)
    return np.tanh(gate) * up + bias


def segments_example():
    return randn(12, 4), np.array([0, 5, 7, 12]), 4


def segments(x, offsets, width):
    return np.stack([x[start:end].mean(0) for start, end in pairwise(offsets)])


def segments_by_reduceat(x, offsets, width):
    assert width == x.shape[1]
    return np.add.reduceat(x, offsets[:-1]) / np.diff(offsets)[:, None].astype(x.dtype)


def average_example():
    return randn(6, 40), 40


def average(x, width):
    return x.sum(-1) / width


def average_by_mean(x, width):
    return x.mean(-1)


def saved_example():
    x = randn(4, 16)
    return x, x.mean(-1, keepdims=True)


def centred(x, mean):
    return x - x.mean(-1, keepdims=True)


def centred_by_a_saved_mean(x, mean):
    return x - mean


def ramp_example():
    return (np.arange(32, dtype=np.float32).reshape(4, 8),)


def ramp(x):
    return x.max(-1)


def ramp_by_its_end(x):
    return x[..., -1].copy()


def masked_example():
    return randn(4, 8), np.ones((4, 8), bool), np.full(4, 2)


def masked(x, keep, counts):
    return np.where(keep, x, 0).sum(-1) / counts.astype(x.dtype)


def masked_not_at_all(x, keep, counts):
    return masked(x, True, counts)


def step_example():
    return randn(4, 16), randn(4, 16), np.full((4, 16), np.nan, np.float32)


def step(weight, gradient, out):
    weight -= gradient / 8
    out[...] = np.square(gradient)
    return weight.sum()


def step_on_a_copy(weight, gradient, out):
    return step(np.ascontiguousarray(weight), gradient, out)


def step_squaring_first(weight, gradient, out):
    out[...] = np.square(gradient)
    weight -= gradient / 8
    return weight.sum()


def noisy(x, weight, eps):
    return x + RANDOM.random()


def no_tensors():
    return 1, 2


def failing():
    raise KeyError("hidden_size")
