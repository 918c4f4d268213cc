"""Conversions between float32 and the 8-bit float formats, which kernels hold as their bits."""

from math import inf, nan
from typing import Any

from opscope.engine.core.dtypes import FLOAT8_FORMATS, DType, float32, int32, uint8

Value = Any  # `value.py` imports this module

_SIGN = 0x80


def decoded(x: Value, where: Any) -> Value:
    fraction_bits, bias, largest, overflow, nan_code = FLOAT8_FORMATS[x.dtype]
    code = x.view(uint8).to(int32)
    if not fraction_bits:  # an exponent alone, with no sign and no zero
        return where(code == nan_code, nan, where(code == 0, 1 << 22, code << 23).view(float32))
    size = code & 0x7F
    normal = ((size << (23 - fraction_bits)) + ((127 - bias) << 23)).view(float32)
    value = where(size < 1 << fraction_bits, size.to(float32) * 2.0 ** (1 - bias - fraction_bits), normal)
    if overflow not in (largest, nan_code):  # it has infinities
        value = where(size == overflow, inf, where(size > largest, nan, value))
    is_nan = code == nan_code if nan_code == _SIGN else size == nan_code
    return where(is_nan, nan, where(code >= _SIGN, -value, value))


def encoded(x: Value, dtype: DType, where: Any) -> Value:
    """To nearest, and ties to even."""
    fraction_bits, bias, largest, overflow, nan_code = FLOAT8_FORMATS[dtype]
    bits, dropped = x.view(int32), 23 - fraction_bits
    size = bits & 0x7FFFFFFF
    if not fraction_bits:  # the implied leading bit counts as the odd one
        nearest = (size + where(size >> 23 == 0, size.like((1 << 22) - 1), 1 << 22)) >> 23
        return where(size >= 0x7F800000, nan_code, nearest).to(uint8).view(dtype)
    normal = ((size + ((size >> dropped) & 1) + ((1 << (dropped - 1)) - 1)) >> dropped) - (
        (127 - bias) << fraction_bits
    )
    # Adding a number whose last place is the smallest step leaves the count of steps in the low bits.
    magic = x.like(2.0 ** (24 - bias - fraction_bits))
    code = where(abs(x) < 2.0 ** (1 - bias), (abs(x) + magic).view(int32) - magic.view(int32), normal)
    code = where(x != x, nan_code, where(code > largest, overflow, code))
    has_sign = bits < 0 if nan_code != _SIGN else (bits < 0) & (code != 0)
    return where(has_sign, code | _SIGN, code).to(uint8).view(dtype)
