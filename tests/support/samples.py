"""Concrete arguments from the sample calls of an op's record."""

from collections.abc import Mapping
from math import ceil, floor, inf, nan
from typing import Any

from opscope.engine.core import dtypes
from opscope.engine.core.dtypes import DType
from opscope.engine.core.lazy import np
from opscope.engine.core.strides import Shape
from opscope.engine.dispatch.op import Like, Sample
from opscope.workbench.accuracy.floats import Array, rounded
from opscope.workbench.compare.samples import likes_of, map_likes

__all__ = ["draw", "letters_of", "likes_of", "map_likes", "shape_of"]

SPECIAL_FLOATS = (0.0, -0.0, 1.0, -1.0, 0.5, -2.5, inf, -inf, nan)


def letters_of(sample: Sample) -> list[str]:
    """The dims whose sizes are free, in order of appearance."""
    words = (word for like in likes_of(sample) for word in like.dims.split())
    return list(dict.fromkeys(word for word in words if not word.isdigit()))


def shape_of(like: Like, sizes: Mapping[str, int]) -> Shape:
    return tuple(int(word) if word.isdigit() else sizes[word] for word in like.dims.split())


def draw(like: Like, dtype: DType, sizes: Mapping[str, int], random: Any, special: float = 0) -> Array:
    """Values within the bounds of `like`, from the NumPy generator `random`.

    In a real floating-point array, the fraction `special` of them are zeros, infinities, NaN and the like.
    """
    dtype, shape = like.dtype or dtype, shape_of(like, sizes)
    if dtype is dtypes.bool_:
        return np.asarray(random.random(shape) < (0.5 if like.low <= 0 <= like.high else 1))
    if dtype.is_integer:
        low, high = ceil(like.low), floor(like.high)
        if not dtype.is_signed and low < 0:
            low, high = (0, high) if high > 0 else (-high, -low)
        return np.asarray(random.integers(low, max(low, high), shape, endpoint=True), dtype.numpy)
    values = random.uniform(like.low, like.high, shape)
    if dtype.is_complex:
        values = values + 1j * random.uniform(like.low, like.high, shape)
    elif special:
        values = np.where(random.random(shape) < special, random.choice(SPECIAL_FLOATS, shape), values)
    return rounded(values, dtype)
