"""Ways to combine values that LLVM can vectorise, and that keep a float32 sum accurate."""

from collections.abc import Sequence
from functools import cache

from engine.backends import combine
from engine.backends.cpu import emit
from engine.backends.cpu.vector_maths.floats import FORMATS, bits_of
from engine.backends.jobs import Combine
from engine.core import dtypes
from engine.core.dtypes import DType
from engine.scalar.expression import Expression, Node, argument, flatten
from engine.scalar.maths import isnan
from engine.scalar.value import Value, where

Names = Sequence[Sequence[str]]  # source text for each part of each value

# Spread over a loop's vector lanes, a block of this many leaves about 16 additions in each.
BLOCK = 512

_WIDER = {dtypes.float32: dtypes.float64, dtypes.complex64: dtypes.complex128}


def total_dtype(kind: Combine, accumulator: DType) -> DType:
    """What running totals are kept in. Only short blocks of a sum are added in float32."""
    return _WIDER.get(accumulator, accumulator) if kind == "sum" else accumulator


def names(stem: str, state: Sequence[DType]) -> list[tuple[str, ...]]:
    return [
        tuple(f"{stem}{k}{part}" for part in (("r", "i") if dtype.is_complex else ("",)))
        for k, dtype in enumerate(state)
    ]


def assign(targets: Names, values: Names) -> list[str]:
    pairs = zip(targets, values, strict=True)
    return [f"{name} = {text}" for target, value in pairs for name, text in zip(target, value, strict=True)]


def loop(variable: str, bounds: str, body: Sequence[str]) -> list[str]:
    return [f"for {variable} in range({bounds}):", *emit.indented(body)]


def address(k: int, row: str, along: int | None = None, across: int | None = None) -> str:
    """Operand k's address at `row` and column `j`, less the moves whose steps are compiled in."""
    moves = [f"{row} * along{k}"] * (along is None and row != "0") + [f"j * across{k}"] * (across is None)
    return " + ".join([f"start{k}", *moves])


def place(dtype: DType, k: int, row: str, along: int | None, across: int | None) -> tuple[str, str]:
    """A pointer and an index for operand k's element at `row` and column `j`."""
    moves = [
        name if step == 1 else f"{name} * {step}" for name, step in ((row, along), ("j", across)) if step
    ]
    return emit.pointer(dtype, address(k, row, along, across)), " + ".join(moves) or "0"


def applied(expression: Expression, first: Value) -> list[Value]:
    """The expression's results, with a value in place of its first argument."""

    def substitute(node: Node, _: object) -> Value | None:
        return first.parts[node.payload[1]] if node.primitive == "input" and node.payload[0] == 0 else None

    return expression.replay(substitute)


@cache
def conversion(source: DType, target: DType) -> Expression:
    return flatten("convert", [argument(0, source).to(target)])


def ordered_key(x: Value, *, nan_is: int = 0) -> Value:
    """An integer that sorts as x does, since LLVM vectorises a maximum of integers but not of floats.

    `nan_is` 1 puts every NaN above all numbers, -1 below them, and 0 leaves it at either end.
    """
    if not x.dtype.is_floating_point:
        return x.to(dtypes.uint8) if x.dtype is dtypes.bool_ else x
    key = _flip_negatives(bits_of(x))
    return where(isnan(x), key.dtype.bounds[nan_is > 0], key) if nan_is else key


def key_dtype(dtype: DType) -> DType:
    return ordered_key(argument(0, dtype)).dtype


@cache
def value_of_key(dtype: DType) -> Expression:
    if not dtype.is_floating_point:
        return conversion(key_dtype(dtype), dtype)
    return flatten("value of key", [_flip_negatives(argument(0, FORMATS[dtype].bits)).view(dtype)])


def _flip_negatives(bits: Value) -> Value:
    return bits ^ ((bits >> (8 * bits.dtype.itemsize - 1)) & bits.dtype.bounds[1])


class Writer:
    """Writes expressions as statements of one function, so that no two share a variable."""

    def __init__(self, scalars: Sequence[str] = ()) -> None:
        self._scalars = scalars
        self._count = 0

    def evaluate(self, expression: Expression, arguments: Names = ()) -> tuple[list[str], Names]:
        self._count += 1
        return emit.statements(expression, arguments, self._scalars, prefix=f"e{self._count}_")

    def set(self, targets: Names, expression: Expression, arguments: Names = ()) -> list[str]:
        lines, results = self.evaluate(expression, arguments)
        return lines + assign(targets, results)

    def start(self, state: Names, kind: Combine, dtype: DType) -> list[str]:
        return self.set(state, combine.identity(kind, dtype))

    def merge(self, state: Names, values: Names, kind: Combine, dtype: DType) -> list[str]:
        return self.set(state, combine.merge(kind, dtype), [*state, *values])

    def merge_in_any_order(self, state: Names, values: Names, kind: Combine, dtype: DType) -> list[str]:
        """As `merge`, but LLVM may keep a partial result in each vector lane."""
        if not (dtype.is_inexact if kind == "sum" else dtype.is_floating_point and kind == "prod"):
            return self.merge(state, values, kind, dtype)
        function = "reassoc_add" if kind == "sum" else "reassoc_mul"
        return [
            f"{name} = {function}({name}, {text})" for name, text in zip(state[0], values[0], strict=True)
        ]
