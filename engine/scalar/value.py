"""Symbolic scalars and their operators."""

from __future__ import annotations

from opscope.engine.core import dtypes
from opscope.engine.core.dtypes import DType, Number
from opscope.engine.scalar import float8


class Value:
    """One node of a scalar body. Operands of an operator must have the same dtype, or be literals.

    A complex value is the pseudo-primitive "complex" over two real ones, so back ends never see it.
    """

    __slots__ = ("args", "dtype", "payload", "primitive")

    def __init__(self, primitive: str, dtype: DType, *args: Value, payload: object = None) -> None:
        self.primitive = primitive
        self.dtype = dtype
        self.args = args
        self.payload = payload

    def __bool__(self) -> bool:
        raise TypeError("a scalar body cannot branch on a value; use where()")

    @property
    def parts(self) -> tuple[Value, ...]:
        return self.args if self.dtype.is_complex else (self,)

    @property
    def real(self) -> Value:
        return self.parts[0]

    @property
    def imag(self) -> Value:
        return self.args[1] if self.dtype.is_complex else self.like(0)

    def like(self, other: Value | Number) -> Value:
        """`other` as an operand beside this value."""
        if not isinstance(other, Value):
            return constant(other, self.dtype)
        if other.dtype is self.dtype:
            return other
        if other.dtype is self.dtype.real:
            return other.to(self.dtype)
        raise TypeError(f"a scalar body mixes {self.dtype} and {other.dtype}; convert one with to()")

    def to(self, dtype: DType) -> Value:
        """Convert as a C++ cast does. The half types are reached through float32 only."""
        if dtype is self.dtype:
            return self
        if self.dtype.is_float8:
            return float8.decoded(self, where).to(dtype)
        if dtype.is_float8:
            return float8.encoded(self.to(dtypes.float32), dtype, where)
        if dtype is dtypes.bool_:
            wide = self.to(self.dtype.opmath)
            return wide != 0
        if dtype is dtypes.complex32:  # held as complex64, with parts rounded to half
            return make_complex(*(part.to(dtype.real).to(dtypes.float32) for part in (self.real, self.imag)))
        if dtype.is_complex:
            imag = self.imag.to(dtype.real) if self.dtype.is_complex else constant(0, dtype.real)
            return make_complex(self.real.to(dtype.real), imag)
        if self.dtype.is_complex:
            return self.real.to(dtype)
        if (dtype.is_half or self.dtype.is_half) and dtypes.float32 not in (dtype, self.dtype):
            return self.to(dtypes.float32).to(dtype)
        if self.dtype.is_floating_point and dtype.is_integer and dtype.itemsize < 4:
            # Out-of-range values wrap, as they do in PyTorch.
            return self.to(dtypes.int32).to(dtype)
        if self.dtype.is_floating_point and dtype is dtypes.uint32:
            return self.to(dtypes.int64).to(dtype)
        if self.dtype.is_floating_point and dtype is dtypes.uint64:
            is_high = self >= 2.0**63
            low = where(is_high, self - 2.0**63, self).to(dtypes.int64).to(dtype)
            return low | (is_high.to(dtype) << 63)
        return Value("cast", dtype, self)

    def view(self, dtype: DType) -> Value:
        """The same bits as another real dtype of the same size."""
        return Value("bitcast", dtype, self)

    def _binary(self, primitive: str, other: Value | Number) -> Value:
        return Value(primitive, self.dtype, self, self.like(other))

    def _compare(self, primitive: str, other: Value | Number) -> Value:
        return Value(primitive, dtypes.bool_, self, self.like(other))

    def __add__(self, other: Value | Number) -> Value:
        if self.dtype.is_complex:
            other = self.like(other)
            return make_complex(self.real + other.real, self.imag + other.imag)
        return self._binary("or" if self.dtype is dtypes.bool_ else "add", other)

    def __sub__(self, other: Value | Number) -> Value:
        if self.dtype.is_complex:
            other = self.like(other)
            return make_complex(self.real - other.real, self.imag - other.imag)
        return self._binary("sub", other)

    def __mul__(self, other: Value | Number) -> Value:
        if not self.dtype.is_complex:
            return self._binary("and" if self.dtype is dtypes.bool_ else "mul", other)
        if _is_real(other):
            return make_complex(self.real * other, self.imag * other)
        (a, b), (c, d) = self.parts, self.like(other).parts
        return make_complex(a * c - b * d, a * d + b * c)

    def __truediv__(self, other: Value | Number) -> Value:
        if not self.dtype.is_complex:
            return self._binary("div", other)
        if _is_real(other):
            return make_complex(self.real / other, self.imag / other)
        return _complex_quotient(self, self.like(other))

    def __neg__(self) -> Value:
        if self.dtype.is_complex:
            return make_complex(-self.real, -self.imag)
        return Value("neg", self.dtype, self)

    def __abs__(self) -> Value:
        if self.dtype.is_complex:
            return self.real._binary("hypot", self.imag)
        if self.dtype.is_floating_point:
            return Value("abs", self.dtype, self)
        return where(self < 0, -self, self) if self.dtype.is_signed else self

    def __eq__(self, other: Value | Number) -> Value:  # type: ignore[override]
        if self.dtype.is_complex:
            other = self.like(other)
            return (self.real == other.real) & (self.imag == other.imag)
        return self._compare("eq", other)

    def __ne__(self, other: Value | Number) -> Value:  # type: ignore[override]
        return ~(self == other) if self.dtype.is_complex else self._compare("ne", other)

    def __lt__(self, other: Value | Number) -> Value:
        return self._compare("lt", other)

    def __le__(self, other: Value | Number) -> Value:
        return self._compare("le", other)

    def __gt__(self, other: Value | Number) -> Value:
        return self.like(other) < self

    def __ge__(self, other: Value | Number) -> Value:
        return self.like(other) <= self

    def __and__(self, other: Value | Number) -> Value:
        return self._binary("and", other)

    def __or__(self, other: Value | Number) -> Value:
        return self._binary("or", other)

    def __xor__(self, other: Value | Number) -> Value:
        return self._binary("xor", other)

    def __lshift__(self, count: Value | int) -> Value:
        return self._binary("shl", count)

    def __rshift__(self, count: Value | int) -> Value:
        return self._binary("shr", count)

    def __invert__(self) -> Value:
        return Value("not", self.dtype, self)

    def __radd__(self, other: Number) -> Value:
        return self.like(other) + self

    def __rsub__(self, other: Number) -> Value:
        return self.like(other) - self

    def __rmul__(self, other: Number) -> Value:
        return self * other

    def __rtruediv__(self, other: Number) -> Value:
        return self.like(other) / self


def constant(number: Number, dtype: DType) -> Value:
    if dtype.is_complex:
        return make_complex(constant(number.real, dtype.real), constant(number.imag, dtype.real))
    if dtype.is_narrow:
        return constant(number, dtypes.float32).to(dtype)
    convert = float if dtype.is_floating_point else int if dtype.is_integer else bool
    return Value("constant", dtype, payload=convert(number.real))


def make_complex(real: Value, imag: Value) -> Value:
    dtype = dtypes.complex64 if real.dtype is dtypes.float32 else dtypes.complex128
    return Value("complex", dtype, real, real.like(imag))


def where(condition: Value, if_true: Value | Number, if_false: Value | Number) -> Value:
    """Choose between two values, at least one of which is not a literal. Both are evaluated."""
    model = if_true if isinstance(if_true, Value) else if_false
    assert isinstance(model, Value) and condition.dtype is dtypes.bool_
    a, b = model.like(if_true), model.like(if_false)
    if model.dtype.is_complex:
        return make_complex(where(condition, a.real, b.real), where(condition, a.imag, b.imag))
    return Value("where", model.dtype, condition, a, b)


def _is_real(operand: Value | Number) -> bool:
    return not (operand.dtype.is_complex if isinstance(operand, Value) else isinstance(operand, complex))


def _complex_quotient(dividend: Value, divisor: Value) -> Value:
    """Smith's method, which scales by the divisor's larger part so that its square cannot overflow."""
    (a, b), (c, d) = dividend.parts, divisor.parts
    real_larger = abs(c) >= abs(d)
    large, small = where(real_larger, c, d), where(real_larger, d, c)
    ratio = small / large
    scale = 1 / (large + small * ratio)
    scaled = where(
        real_larger, make_complex(a + b * ratio, b - a * ratio), make_complex(a * ratio + b, b * ratio - a)
    )
    return where(divisor == 0, make_complex(a / abs(c), b / abs(d)), scaled * scale)
