"""Builds a kernel and its arguments together, so that the two cannot disagree."""

from collections.abc import Iterator, Sequence
from textwrap import wrap

from opscope.engine.backends.cuda import program
from opscope.engine.backends.cuda.kernels.printer import CudaPrinter
from opscope.engine.backends.cuda.program import ENTRY, Kernel, Place, Step
from opscope.engine.backends.loops import Function
from opscope.engine.core import dtypes
from opscope.engine.core.dtypes import DType

MAX_THREADS = 256  # in a block, for every kernel


def divider(divisor: int) -> tuple[int, int]:
    """`(multiplier, shift)` with `n // divisor == ((n * multiplier >> 32) + n) >> shift` below 2**31."""
    shift = (divisor - 1).bit_length()
    return (1 << (32 + shift)) // divisor + 1 - (1 << 32), shift


class Grid(Function):
    """What each thread of a grid does. Sizes and strides are parameters: one kernel serves all shapes."""

    def __init__(
        self, blocks: int, threads: int, scalars: Sequence[DType] = (), *, wide: bool = False
    ) -> None:
        super().__init__()
        assert threads <= MAX_THREADS
        self.wide = wide  # 64-bit offsets
        self._blocks, self._threads, self._scalars = blocks, threads, scalars
        self._index_type = "index64" if wide else "index32"
        self._places: dict[str, Place] = {}
        self._geometry: dict[str, tuple[DType, int]] = {}
        self.let_index("thread", "cuda.threadIdx.x")
        first = f" + {self.number('first_block', 0)}" if blocks > program.MAX_BLOCKS else ""
        self.let_index("block", f"cuda.blockIdx.x{first}")

    def widen(self) -> None:
        """Use 64 bits from here on, and in every range."""
        self.wide, self._index_type = True, "index64"

    def barrier(self) -> None:
        self.add("cuda.syncthreads()")

    def address(self, name: str, place: Place) -> str:
        self._places[name] = place
        return name

    def number(self, name: str, value: int, dtype: DType | None = None) -> str:
        """A parameter with this value; of the index type, unless `dtype` says otherwise."""
        entry = (dtype or (dtypes.int64 if self.wide else dtypes.int32), value)
        assert (
            self._geometry.setdefault(name, entry) == entry
            and entry[0].bounds[0] <= value <= entry[0].bounds[1]
        )
        return name

    def index(self, text: str) -> str:
        """`text` in the index type. Without the cast, numba would compute it in 64 bits."""
        return f"{self._index_type}({text})"

    def let_index(self, name: str, text: str) -> str:
        return self.let(name, self.index(text))

    def coordinates(self, stem: str, linear: str, sizes: Sequence[int], tag: str = "") -> list[str]:
        """Split a linear index, fastest dim first. The sizes are shared by all tags of one stem."""
        names = [f"{stem}{dim}{tag}" for dim in range(len(sizes) - 1)]
        for dim, name in enumerate(names):
            size, rest = self.number(f"{stem}_size{dim}", sizes[dim]), f"{stem}_rest{dim}{tag}"
            if self.wide:
                self.let(rest, f"quotient({linear}, {size})")
            else:
                multiplier, shift = divider(sizes[dim])
                self.number(f"{stem}_multiplier{dim}", multiplier, dtypes.uint32)
                self.number(f"{stem}_shift{dim}", shift)
                self.let(rest, f"fast_quotient({linear}, {stem}_multiplier{dim}, {stem}_shift{dim})")
            self.let_index(name, f"{linear} - {rest} * {size}")
            linear = rest
        return [*names, linear] if sizes else []

    def offset(self, base: str, stem: str, coordinates: Sequence[str], strides: Sequence[int]) -> str:
        """`base` moved along byte strides, which become the parameters `stem`0, `stem`1 and so on."""
        pairs = enumerate(zip(coordinates, strides, strict=True))
        terms = [
            f"{coordinate} * {self.number(f'{stem}{dim}', stride)}" for dim, (coordinate, stride) in pairs
        ]
        return f"{base} + {self.index(' + '.join(terms))}" if terms else base

    def steps(self) -> Iterator[Step]:
        """One launch, or several if no grid is large enough. Blocks never wait for each other."""
        printer = CudaPrinter(self._index_type)
        printer.print(self.body)
        scalars, geometry = printer.scalar_dtypes(self._scalars), self._geometry.values()
        names = [*self._places, *(f"scalar{k}" for k in range(len(scalars))), *self._geometry]
        parameters = (*[dtypes.int64] * len(self._places), *scalars, *(dtype for dtype, _ in geometry))
        header = wrap(f"def {ENTRY}({', '.join(names)}):", 100, subsequent_indent=" " * len(f"def {ENTRY}("))
        source = "\n".join([*printer.device_functions, *header, *printer.lines, ""])
        kernel = Kernel(source, scalars, parameters, frozenset(printer.accesses), printer.user_functions)
        for first in range(0, self._blocks, program.MAX_BLOCKS):
            numbers = tuple(first if name == "first_block" else n for name, (_, n) in self._geometry.items())
            blocks = min(self._blocks - first, program.MAX_BLOCKS)
            yield Step(kernel, blocks, self._threads, tuple(self._places.values()), numbers)
