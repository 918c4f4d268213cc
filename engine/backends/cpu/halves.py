"""LLVM code for conversions between float32 and the bits of a float16. All of it vectorises."""

from typing import Any

from llvmlite import ir

from opscope.engine.backends.bfloat16 import F32, I16, I32, shift_to_nearest_even
from opscope.engine.backends.cpu.machine import processor

_REBIAS = (127 - 15) << 23  # between the exponent fields of float32 and float16
_FLOAT16_SMALLEST_NORMAL = 113 << 23
_FLOAT16_OVERFLOW = 143 << 23
_FLOAT32_INFINITY = 0x7F800000


def from_float16(b: Any, bits: Any) -> Any:
    if processor().converts_float16:
        return b.fpext(b.bitcast(bits, ir.HalfType()), F32)
    wide = b.zext(bits, I32)
    size = b.and_(wide, I32(0x7FFF))
    shifted = b.shl(size, I32(13))
    subnormal = b.bitcast(b.fmul(b.sitofp(size, F32), F32(2.0**-24)), I32)
    finite = b.select(b.icmp_signed("<", size, I32(0x400)), subnormal, b.add(shifted, I32(_REBIAS)))
    result = b.select(b.icmp_signed("<", size, I32(0x7C00)), finite, b.or_(shifted, I32(_FLOAT32_INFINITY)))
    return b.bitcast(b.or_(result, b.shl(b.and_(wide, I32(0x8000)), I32(16))), F32)


def to_float16(b: Any, x: Any) -> Any:
    if processor().converts_float16:
        return b.bitcast(b.fptrunc(x, ir.HalfType()), I16)
    bits = b.bitcast(x, I32)
    size = b.and_(bits, I32(0x7FFFFFFF))
    # Beside 0.5, float32's last place is float16's smallest step, so the addition does the rounding.
    subnormal = b.sub(b.bitcast(b.fadd(b.bitcast(size, F32), F32(0.5)), I32), b.bitcast(F32(0.5), I32))
    result = I32(0x7E00)
    for limit, value in (
        (_FLOAT32_INFINITY + 1, I32(0x7C00)),
        (_FLOAT16_OVERFLOW, shift_to_nearest_even(b, b.sub(size, I32(_REBIAS)), 13)),
        (_FLOAT16_SMALLEST_NORMAL, subnormal),
    ):
        result = b.select(b.icmp_signed("<", size, I32(limit)), value, result)
    return b.trunc(b.or_(result, b.and_(b.lshr(bits, I32(16)), I32(0x8000))), I16)
