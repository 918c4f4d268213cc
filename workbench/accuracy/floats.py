"""Floating-point formats, and the distance between two arrays."""

from math import inf
from typing import Any

from opscope.engine.core import dtypes
from opscope.engine.core.dtypes import DType
from opscope.engine.core.dtypes import epsilon as epsilon
from opscope.engine.core.dtypes import smallest_normal as smallest_normal
from opscope.engine.core.lazy import np

Array = Any


def ulp(values: Array, dtype: DType) -> Array:
    """The gap between neighbouring values of `dtype` at the magnitude of each of `values`."""
    size = np.clip(np.nan_to_num(np.abs(widened(values))), smallest_normal(dtype), None)
    return np.ldexp(epsilon(dtype), np.frexp(size)[1] - 1)


def widened(values: Array) -> Array:
    """A copy with floats at float64 and complex numbers at complex128."""
    array = np.asarray(values)
    if array.dtype.kind in "biu":
        return np.array(array)
    return array.astype(np.complex128 if array.dtype.kind == "c" else np.float64)


def widest(dtype: DType) -> DType:
    """The dtype that `widened` gives."""
    return dtypes.complex128 if dtype.is_complex else dtypes.float64 if dtype.is_inexact else dtype


def rounded(values: Array, dtype: DType) -> Array:
    """`values` converted as PyTorch converts them: halves by way of float32, and integers wrapping."""
    array = np.asarray(values)
    with np.errstate(all="ignore"):
        if array.dtype.kind == "c" and not dtype.is_complex and dtype is not dtypes.bool_:
            array = array.real
        if dtype.is_narrow or (dtype.is_integer and dtype is not dtypes.uint64):
            array = array.astype(np.float32 if dtype.is_narrow else np.int64)
        if dtype is dtypes.float8_e4m3fn:  # the one that saturates
            array = np.asarray(np.clip(array, *dtype.bounds))
        return array.astype(dtype.numpy)


def magnitude(values: Array) -> Array:
    """Absolute values as floats, with 0 for those that are not finite."""
    size = np.abs(widened(values) + 0.0)
    return np.where(np.isfinite(size), size, 0.0)


def typical(values: Array) -> float:
    sizes = magnitude(values)
    return float(np.median(sizes[sizes > 0])) if sizes.any() else 0.0


def distance(actual: Array, expected: Array) -> Array:
    """0 between equal values and between NaNs, and infinite if just one is not finite."""
    actual, expected = widened(actual), widened(expected)
    with np.errstate(all="ignore"):
        if actual.dtype.kind in "biu" and expected.dtype.kind in "biu":
            # Floats would lose the difference between two large integers.
            pair = actual.astype(np.int64), expected.astype(np.int64)
            high, low = np.maximum(*pair).astype(np.uint64), np.minimum(*pair).astype(np.uint64)
            return np.asarray(high - low, np.float64)
        if "c" in (actual.dtype.kind, expected.dtype.kind):  # by parts, since a NaN in one hides the other
            return np.hypot(distance(actual.real, expected.real), distance(actual.imag, expected.imag))
        same = (actual == expected) | (np.isnan(actual) & np.isnan(expected))
        gap = np.abs(actual - expected)
        return np.where(same, 0.0, np.where(np.isnan(gap), inf, gap))


def mismatches(actual: Array, expected: Array, allowed: Array = 0) -> Array:
    """A mask of the elements that are further than `allowed` from what is expected."""
    gap = distance(actual, expected)
    return np.asarray(np.isinf(gap) | ~(gap <= allowed) & (gap > 0))
