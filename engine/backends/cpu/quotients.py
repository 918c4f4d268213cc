"""LLVM code for exact integer division by way of floats, since no vector instruction divides integers."""

from typing import Any

from llvmlite import ir

from opscope.engine.backends.cpu.machine import processor

I32, F32, F64 = ir.IntType(32), ir.FloatType(), ir.DoubleType()

_JUST_UNDER_ONE = 1 - 2.0**-50  # by more than the four roundings of an estimate can make up


def truncated(b: Any, x: Any, y: Any, *, signed: bool) -> Any:
    """x / y towards zero. The divisor is never 0 or -1."""
    if x.type.width < 64:
        return _by_one_division(b, x, y, signed=signed)
    if not processor().converts_int64_vectors:
        return b.sdiv(x, y) if signed else b.udiv(x, y)
    if not signed:
        return _by_two_estimates(b, x, y)
    size = _by_two_estimates(b, *(_negated_where(b, value, value) for value in (x, y)))
    return _negated_where(b, b.xor(x, y), size)


def _by_one_division(b: Any, x: Any, y: Any, *, signed: bool) -> Any:
    """The float has bits to spare, so a quotient that falls short of a whole number never rounds up to it."""
    real, to_real = F32 if x.type.width < 32 else F64, b.sitofp if signed else b.uitofp
    ratio = b.fdiv(to_real(x, real), to_real(y, real))
    return b.trunc((b.fptosi if signed or real is F32 else b.fptoui)(ratio, I32), x.type)


def _by_two_estimates(b: Any, x: Any, y: Any) -> Any:
    """Neither is ever too high. The first falls short by less than 2^15, and the second by 1 at most."""
    reciprocal, total = b.fdiv(F64(_JUST_UNDER_ONE), b.uitofp(y, F64)), x.type(0)
    for _ in range(2):
        estimate = b.fptoui(b.fmul(b.uitofp(x, F64), reciprocal), x.type)
        total, x = b.add(total, estimate), b.sub(x, b.mul(estimate, y))
    return b.add(total, b.zext(b.icmp_unsigned(">=", x, y), x.type))


def _negated_where(b: Any, sign: Any, x: Any) -> Any:
    return b.select(b.icmp_signed("<", sign, sign.type(0)), b.neg(x), x)
