"""Element types."""

from enum import IntEnum
from typing import Any, NamedTuple

from opscope.engine.core.errors import OpError
from opscope.engine.core.lazy import np

Number = bool | int | float | complex


class Kind(IntEnum):
    """Dtype categories, in the order in which they promote."""

    BOOL = 0
    INT = 1
    FLOAT = 2
    COMPLEX = 3


class DType:
    """An element type. There is one instance of each, so compare with `is`."""

    def __init__(self, name: str, kind: Kind, itemsize: int) -> None:
        self.name = name
        self.kind = kind
        self.itemsize = itemsize
        self.is_floating_point = kind is Kind.FLOAT
        self.is_complex = kind is Kind.COMPLEX
        self.is_integer = kind is Kind.INT
        self.is_inexact = kind >= Kind.FLOAT
        self.is_half = kind is Kind.FLOAT and itemsize == 2
        self.is_float8 = kind is Kind.FLOAT and itemsize == 1
        self.is_narrow = self.is_half or self.is_float8  # arithmetic widens it to float32
        self.is_signed = kind is not Kind.BOOL and not (name.startswith("u") or name.endswith("fnu"))
        self.is_storage_only = self.is_float8 or (kind is Kind.INT and itemsize > 1 and not self.is_signed)

    def __repr__(self) -> str:
        return self.name

    def __reduce__(self) -> str:
        return "bool_" if self.kind is Kind.BOOL else self.name

    @property
    def real(self) -> "DType":
        """The dtype of one part of a complex number; any other dtype is its own."""
        return {complex32: float16, complex64: float32, complex128: float64}.get(self, self)

    @property
    def opmath(self) -> "DType":
        """The dtype that arithmetic runs in: float32 for the half types."""
        return float32 if self.is_narrow else complex64 if self is complex32 else self

    @property
    def bounds(self) -> tuple[int, int] | tuple[float, float]:
        """The lowest and highest finite values (of one part, if complex)."""
        if self.is_inexact:
            return -_LARGEST[self.real], _LARGEST[self.real]
        if self.kind is Kind.BOOL:
            return 0, 1
        count = 1 << (8 * self.itemsize)
        return (-count // 2, count // 2 - 1) if self.is_signed else (0, count - 1)

    @property
    def numpy(self) -> "np.dtype[Any]":
        if self is bfloat16 or self.is_float8:
            import ml_dtypes

            return np.dtype(getattr(ml_dtypes, self.name))
        return np.dtype(self.name)


bool_ = DType("bool", Kind.BOOL, 1)
uint8 = DType("uint8", Kind.INT, 1)
int8 = DType("int8", Kind.INT, 1)
int16 = DType("int16", Kind.INT, 2)
int32 = DType("int32", Kind.INT, 4)
int64 = DType("int64", Kind.INT, 8)
float16 = DType("float16", Kind.FLOAT, 2)
bfloat16 = DType("bfloat16", Kind.FLOAT, 2)
float32 = DType("float32", Kind.FLOAT, 4)
float64 = DType("float64", Kind.FLOAT, 8)
complex64 = DType("complex64", Kind.COMPLEX, 8)
complex128 = DType("complex128", Kind.COMPLEX, 16)

# Tensors of these can be made, viewed, copied and cast. Only kernels compute with the integers.
uint16 = DType("uint16", Kind.INT, 2)
uint32 = DType("uint32", Kind.INT, 4)
uint64 = DType("uint64", Kind.INT, 8)
float8_e4m3fn = DType("float8_e4m3fn", Kind.FLOAT, 1)
float8_e4m3fnuz = DType("float8_e4m3fnuz", Kind.FLOAT, 1)
float8_e5m2 = DType("float8_e5m2", Kind.FLOAT, 1)
float8_e5m2fnuz = DType("float8_e5m2fnuz", Kind.FLOAT, 1)
float8_e8m0fnu = DType("float8_e8m0fnu", Kind.FLOAT, 1)


class Float8Format(NamedTuple):
    fraction_bits: int
    bias: int
    largest: int  # the code of the largest finite value
    overflow: int  # the code that anything larger becomes
    nan: int


FLOAT8_FORMATS = {  # in the order of DLPack's codes
    float8_e4m3fn: Float8Format(3, 7, 0x7E, overflow=0x7E, nan=0x7F),
    float8_e4m3fnuz: Float8Format(3, 8, 0x7F, overflow=0x80, nan=0x80),
    float8_e5m2: Float8Format(2, 15, 0x7B, overflow=0x7C, nan=0x7F),
    float8_e5m2fnuz: Float8Format(2, 16, 0x7F, overflow=0x80, nan=0x80),
    float8_e8m0fnu: Float8Format(0, 127, 0xFE, overflow=0xFF, nan=0xFF),
}

_FRACTION_BITS_AND_BIAS = {float16: (10, 15), bfloat16: (7, 127), float32: (23, 127), float64: (52, 1023)}
_FRACTION_BITS_AND_BIAS |= {dtype: format_[:2] for dtype, format_ in FLOAT8_FORMATS.items()}

# float16 promotes to this beside a complex scalar. Ops can compute in it, but no tensor has it.
complex32 = DType("complex32", Kind.COMPLEX, 4)

INTEGERS = (uint8, int8, int16, int32, int64)
FLOATS = (float16, bfloat16, float32, float64)
COMPLEXES = (complex64, complex128)
REALS = (bool_, *INTEGERS, *FLOATS)
ALL = (*REALS, *COMPLEXES)  # that ops compute with
FLOAT8S = tuple(FLOAT8_FORMATS)
STORED = (*ALL, uint16, uint32, uint64, *FLOAT8S)

ALIASES = {
    "half": float16, "float": float32, "double": float64, "short": int16, "int": int32,
    "long": int64, "cfloat": complex64, "cdouble": complex128,
}  # fmt: skip
BY_NAME = {dtype.name: dtype for dtype in STORED} | ALIASES

# What a Python number stands for: in promotion, and at full precision.
DEFAULT_OF_KIND = {Kind.BOOL: bool_, Kind.INT: int64, Kind.FLOAT: float32, Kind.COMPLEX: complex64}
NUMBER_DTYPES: dict[type, DType] = {bool: bool_, int: int64, float: float64, complex: complex128}

_LARGEST = {
    **dict(zip(FLOAT8S, (448.0, 240.0, 57344.0, 57344.0, 2.0**127), strict=True)),
    float16: 65504.0,
    bfloat16: 3.3895313892515355e38,
    float32: 3.4028234663852886e38,
    float64: 1.7976931348623157e308,
}


def from_numpy_dtype(dtype: "np.dtype[Any]") -> DType:
    if dtype.name not in BY_NAME:
        raise OpError("dtype", f"NumPy dtype {dtype} has no tensor dtype; convert the array with astype()")
    return BY_NAME[dtype.name]


def epsilon(dtype: DType) -> float:
    """The gap between 1 and the next value of a floating-point or complex dtype."""
    return 2.0 ** -_FRACTION_BITS_AND_BIAS[dtype.real][0]


def smallest_normal(dtype: DType) -> float:
    fraction_bits, bias = _FRACTION_BITS_AND_BIAS[dtype.real]
    return 2.0 ** (bool(fraction_bits) - bias)  # with no fraction, there is no exponent for subnormals
