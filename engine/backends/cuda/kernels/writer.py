"""Builds a kernel's source and its arguments together, so that the two cannot disagree."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from textwrap import wrap
from typing import Any

from opscope.engine.backends.cuda.kernels import emit
from opscope.engine.backends.cuda.program import ENTRY, Kernel, Place, Step
from opscope.engine.core import dtypes
from opscope.engine.core.dtypes import DType
from opscope.engine.scalar.expression import Expression

MAX_THREADS = 256  # in a block, for every kernel


def divider(divisor: int) -> tuple[int, int]:
    """`(multiplier, shift)` with `n // divisor == ((n * multiplier >> 32) + n) >> shift` below 2**31."""
    shift = (divisor - 1).bit_length()
    return (1 << (32 + shift)) // divisor + 1 - (1 << 32), shift


class Writer:
    """Sizes and strides become parameters, never text, so one compiled kernel serves every shape."""

    def __init__(self, scalars: Sequence[DType] = (), *, wide: bool = False) -> None:
        self.wide = wide  # 64-bit offsets
        self._scalars = tuple(scalars)
        self._places: dict[str, Place] = {}
        self._geometry: dict[str, tuple[DType, int]] = {}
        self._expressions: list[Expression] = []
        self._user_functions: dict[str, Callable[..., Any]] = {}
        self._functions: list[str] = []
        self._lines: list[str] = []
        self._depth = 1

    def line(self, text: str) -> None:
        self._lines.append("    " * self._depth + text)

    @contextmanager
    def block(self, header: str) -> Iterator[None]:
        self.line(f"{header}:")
        self._depth += 1
        yield
        self._depth -= 1

    def barrier(self) -> None:
        self.line("cuda.syncthreads()")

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
        return f"{'index64' if self.wide else 'index32'}({text})"

    def assign_index(self, name: str, text: str) -> str:
        self.line(f"{name} = {self.index(text)}")
        return name

    def coordinates(self, stem: str, linear: str, sizes: Sequence[int], tag: str = "") -> list[str]:
        """Split a linear index, fastest dim first. The sizes are shared by all tags of one stem."""
        names = [f"{stem}{dim}{tag}" for dim in range(len(sizes) - 1)]
        for dim, name in enumerate(names):
            size, rest = self.number(f"{stem}_size{dim}", sizes[dim]), f"{stem}_rest{dim}{tag}"
            if self.wide:
                self.line(f"{rest} = quotient({linear}, {size})")
            else:
                multiplier, shift = divider(sizes[dim])
                self.number(f"{stem}_multiplier{dim}", multiplier, dtypes.uint32)
                self.number(f"{stem}_shift{dim}", shift)
                self.line(f"{rest} = fast_quotient({linear}, {stem}_multiplier{dim}, {stem}_shift{dim})")
            self.assign_index(name, f"{linear} - {rest} * {size}")
            linear = rest
        return [*names, linear] if sizes else []

    def offset(self, base: str, stem: str, coordinates: Sequence[str], strides: Sequence[int]) -> str:
        """`base` moved along byte strides, which become the parameters `stem`0, `stem`1 and so on."""
        pairs = enumerate(zip(coordinates, strides, strict=True))
        terms = [
            f"{coordinate} * {self.number(f'{stem}{dim}', stride)}" for dim, (coordinate, stride) in pairs
        ]
        return f"{base} + {self.index(' + '.join(terms))}" if terms else base

    def function(
        self, name: str, expression: Expression, parameters: Sequence[emit.Parameter]
    ) -> Callable[..., str]:
        """Define a device function, and give a way to write calls of it."""
        self._expressions.append(expression)
        self._functions += [*emit.device_function(name, expression, parameters, self._user_functions), "", ""]
        scalars = emit.scalar_names(expression)
        return lambda *arguments: f"{name}({', '.join([*arguments, *scalars])})"

    def shared(self, name: str, values: Sequence[DType], count: int) -> Callable[[str], str]:
        """Declare shared memory for tuples of `values`, and give a way to write the one at an index."""
        parts = emit.part_dtypes(values)
        arrays = [f"{name}_{k}" for k in range(len(parts))] if len(parts) > 1 else [name]
        for array, dtype in zip(arrays, parts, strict=True):
            self.line(f"{array} = cuda.shared.array({count}, {emit.type_name(dtype)})")
        return lambda index: _pattern_at(values, arrays, index)

    def step(self, blocks: int, threads: int) -> Step:
        assert threads <= MAX_THREADS
        scalars = emit.scalar_dtypes(self._scalars, self._expressions)
        names = [*self._places, *(f"scalar{k}" for k in range(len(scalars))), *self._geometry]
        geometry = self._geometry.values()
        parameters = (*[dtypes.int64] * len(self._places), *scalars, *(dtype for dtype, _ in geometry))
        source = "\n".join([*self._functions, *_header(names), *self._lines, ""])
        kernel = Kernel(source, scalars, parameters, tuple(self._user_functions.items()))
        return Step(kernel, blocks, threads, tuple(self._places.values()), tuple(n for _, n in geometry))


def _pattern_at(values: Sequence[DType], arrays: Sequence[str], index: str) -> str:
    text = emit.pattern(values, (f"{array}[{index}]" for array in arrays))
    return f"({text})" if len(values) > 1 else text


def _header(parameters: Sequence[str]) -> list[str]:
    return wrap(f"def {ENTRY}({', '.join(parameters)}):", 100, subsequent_indent=" " * len(f"def {ENTRY}("))
