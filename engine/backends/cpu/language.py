"""What the fixed kernels are written in: Python for ruff and mypy to read, and for numba to compile.

The functions here are only declared, so that no compiler is imported. `intrinsics` gives each name its code.
"""

# mypy: disable-error-code=empty-body

from collections.abc import Callable, Sequence
from typing import Any, ClassVar, NamedTuple, Protocol, TypeVar, dataclass_transform

from opscope.engine.backends.printer import UserFunctions

T = TypeVar("T")

int64 = int32 = uint8 = int
float64 = float32 = float

_LINE_BYTES = 128  # processors fetch cache lines in pairs


class Generated(NamedTuple):
    text: str
    user_functions: UserFunctions = ()


Kernel = Generated | Callable[..., object]


class Pointer(Protocol[T]):
    def __getitem__(self, index: int) -> T: ...
    def __setitem__(self, index: int, value: T) -> None: ...


Words = Pointer[int]


class Atomic:
    """A record's word that threads contend for, and that therefore starts a cache line."""


@dataclass_transform(kw_only_default=True)
class Record:
    """Named words in memory. A field is an int, a bool, an `Atomic`, or a `Sequence` of ints or records."""

    offsets: ClassVar[dict[str, int]]
    size_bytes: ClassVar[int] = 0

    def __init_subclass__(cls) -> None:
        cls.offsets, end, alignment = {}, 0, 8
        for name, kind in cls.__annotations__.items():
            if kind is Atomic:
                end, alignment = end + -end % _LINE_BYTES, _LINE_BYTES
            cls.offsets[name], end = end, end + 8
        cls.size_bytes = end + -end % alignment

    def __init__(self, **fields: object) -> None:
        vars(self).update(fields)


def packed(items: Sequence[Any]) -> list[int]:
    """Ints or records as words. A sequence follows them all, and its field counts the words to it."""
    if not (items and isinstance(items[0], Record)):
        return list(items)
    words = [getattr(record, name) for record in items for name in record.offsets]
    for position, field in enumerate(words[:]):
        if not isinstance(field, int):
            words[position] = len(words) - position
            words += packed(field)
    return words


def ptr(address: int, element: type[T]) -> Pointer[T]: ...
def address_of(pointer: object) -> int: ...
def stack(element: type[T], count: int) -> Pointer[T]: ...
def by_reference(value: int) -> Words: ...
def bits_as_int64(x: float) -> int: ...
def bits_as_float64(bits: int) -> float: ...
def quotient(a: int, b: int) -> int: ...
def modulo(a: int, b: int) -> int: ...
def atomic_load(word: Atomic) -> int: ...
def atomic_swap(word: Atomic, value: int) -> int: ...
def atomic_add(word: Atomic, value: int) -> int: ...
def pause() -> None: ...
def prefetch(address: int) -> None: ...
def stream_line(target: int, source: int) -> None: ...
def stream_fence() -> None: ...
def call(kernel: int, *args: object) -> None: ...
def c_call(result: type[T], name: str, *args: object) -> T: ...
