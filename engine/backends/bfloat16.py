"""LLVM code for conversions between float32 and the bits of a bfloat16, on any device."""

from typing import Any

from llvmlite import ir

I16, I32, F32 = ir.IntType(16), ir.IntType(32), ir.FloatType()


def from_bfloat16(b: Any, bits: Any) -> Any:
    return b.bitcast(b.shl(b.zext(bits, I32), I32(16)), F32)


def to_bfloat16(b: Any, x: Any) -> Any:
    rounded = shift_to_nearest_even(b, b.bitcast(x, I32), 16)
    return b.trunc(b.select(b.fcmp_unordered("uno", x, x), I32(0x7FC0), rounded), I16)


def shift_to_nearest_even(b: Any, bits: Any, count: int) -> Any:
    odd = b.and_(b.lshr(bits, I32(count)), I32(1))
    return b.lshr(b.add(bits, b.add(odd, I32((1 << count - 1) - 1))), I32(count))
