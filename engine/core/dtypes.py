"""Element types."""

from enum import IntEnum
from typing import Any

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
        self.is_signed = kind is not Kind.BOOL and not name.startswith("u")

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
        return float32 if self.is_half else complex64 if self is complex32 else self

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
        if self is bfloat16:
            import ml_dtypes

            return np.dtype(ml_dtypes.bfloat16)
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

# For bit manipulation inside kernels only; no tensor has these.
uint16 = DType("uint16", Kind.INT, 2)
uint32 = DType("uint32", Kind.INT, 4)
uint64 = DType("uint64", Kind.INT, 8)

# float16 promotes to this beside a complex scalar. Ops can compute in it, but no tensor has it.
complex32 = DType("complex32", Kind.COMPLEX, 4)

INTEGERS = (uint8, int8, int16, int32, int64)
FLOATS = (float16, bfloat16, float32, float64)
COMPLEXES = (complex64, complex128)
REALS = (bool_, *INTEGERS, *FLOATS)
ALL = (*REALS, *COMPLEXES)

ALIASES = {
    "half": float16, "float": float32, "double": float64, "short": int16, "int": int32,
    "long": int64, "cfloat": complex64, "cdouble": complex128,
}  # fmt: skip
BY_NAME = {dtype.name: dtype for dtype in ALL} | ALIASES

# What a Python number stands for: in promotion, and at full precision.
DEFAULT_OF_KIND = {Kind.BOOL: bool_, Kind.INT: int64, Kind.FLOAT: float32, Kind.COMPLEX: complex64}
NUMBER_DTYPES: dict[type, DType] = {bool: bool_, int: int64, float: float64, complex: complex128}

_LARGEST = {
    float16: 65504.0,
    bfloat16: 3.3895313892515355e38,
    float32: 3.4028234663852886e38,
    float64: 1.7976931348623157e308,
}


def from_numpy_dtype(dtype: "np.dtype[Any]") -> DType:
    if dtype.name not in BY_NAME:
        raise OpError("dtype", f"NumPy dtype {dtype} has no tensor dtype; convert the array with astype()")
    return BY_NAME[dtype.name]
