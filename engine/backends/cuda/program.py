"""A job as a list of kernel launches. The GPU and the simulator both run exactly this."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from opscope.engine.backends.printer import UserFunctions
from opscope.engine.core.dtypes import DType
from opscope.engine.core.strides import ceil_div

# One step, ready to run: it takes the address of each buffer, and the job's scalars.
BoundStep = Callable[[Sequence[int], Sequence[Any]], None]

ENTRY = "kernel"  # the name of the function that is launched
MAX_BLOCKS = 2**31 - 1  # in one launch


class Access(NamedTuple):
    """A function that moves one element, or with a width a tuple of them in one aligned access."""

    verb: str  # "load" or "store"
    dtype: DType
    width: int | None

    @property
    def name(self) -> str:
        return f"{self.verb}_{self.dtype}{f'_x{self.width}' if self.width else ''}"


class Kernel(NamedTuple):
    """Numba CUDA source. Its entry takes int64 addresses, then the job's scalars, then the geometry."""

    source: str
    scalars: tuple[DType, ...]
    parameters: tuple[DType, ...]  # all of them, in order
    accesses: frozenset[Access]
    user_functions: UserFunctions


class Place(NamedTuple):
    """A byte offset into a buffer. The job's operands are numbered first, and then the workspaces."""

    buffer: int
    offset_bytes: int = 0


class Span(NamedTuple):
    """The bytes of a buffer that a job may touch, counted from the buffer's address."""

    dtype: DType
    start: int
    stop: int
    writable: bool = True


@dataclass(frozen=True)
class Step:
    """One launch, on a one-dimensional grid."""

    kernel: Kernel
    blocks: int
    threads: int
    places: tuple[Place, ...]
    geometry: tuple[int, ...]

    def addresses(self, buffers: Sequence[int]) -> list[int]:
        return [buffers[buffer] + offset for buffer, offset in self.places]


@dataclass(frozen=True)
class GemmStep:
    """One call of cuBLAS: `c = alpha * op(a) @ op(b) + beta * c`, with column-major matrices."""

    class Matrix(NamedTuple):
        buffer: int
        transposed: bool
        leading: int
        batch_stride: int

    dtype: DType
    batch: int
    m: int
    n: int
    k: int
    a: Matrix
    b: Matrix
    c: Matrix


@dataclass(frozen=True)
class Program:
    """The launches of a job, and the words that describe them."""

    name: str
    steps: Callable[[], Iterable[Step | GemmStep]]  # lazy, as a plan may have millions of pieces
    facts: tuple[tuple[str, str], ...]
    threads: int = 1  # that share the first pass
    workspaces: tuple[Span, ...] = ()
    alignment_bytes: Mapping[int, int] = field(default_factory=dict)  # by buffer; checked at each launch
    worker_of: Callable[[tuple[int, ...]], int] | None = None


def launch_fact(blocks: int, threads: int) -> tuple[str, str]:
    split = f", in {ceil_div(blocks, MAX_BLOCKS):,} grids" if blocks > MAX_BLOCKS else ""
    return "launch", f"{blocks:,} block{'s' * (blocks > 1)} of {threads} thread{'s' * (threads > 1)}{split}"


def workspace(dtype: DType, count: int) -> Span:
    return Span(dtype, 0, count * dtype.itemsize)


def power_of_two_from(n: int) -> int:
    """The least power of two that is `n` or more."""
    return 1 << max(n - 1, 0).bit_length()
