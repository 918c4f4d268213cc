"""Ways to combine values that LLVM can vectorise, and that keep a float32 sum accurate."""

from collections.abc import Sequence
from functools import cache, reduce

from opscope.engine.backends import combine
from opscope.engine.backends.cpu import emit
from opscope.engine.backends.cpu.vector_maths.floats import bits_of
from opscope.engine.backends.jobs import Combine
from opscope.engine.core import dtypes
from opscope.engine.core.dtypes import DType
from opscope.engine.scalar.expression import Expression, Node, argument, flatten
from opscope.engine.scalar.maths import isnan, maximum, minimum
from opscope.engine.scalar.value import Value, where

Names = Sequence[Sequence[str]]  # source text for each part of each value

# Spread over a loop's vector lanes, a block of this many leaves 16 to 32 additions in each.
BLOCK = 512

_CANDIDATES: tuple[Combine, ...] = ("max", "max", "min")
_UNSIGNED = {dtypes.int32: dtypes.uint32, dtypes.int64: dtypes.uint64}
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


@cache
def _extreme_search(load: Expression, kind: Combine) -> tuple[Expression, Expression]:
    """Three views of a float's bits, and how their `_CANDIDATES` give the extreme of the floats.

    Those are the largest positive float, the largest negative one, and the one nearest to zero where all
    have one sign. A NaN has larger bits than any number of its sign, so it cannot be missed.
    """
    x = load.replay()[0]
    bits = bits_of(x)
    views = [bits, bits.view(_UNSIGNED[bits.dtype]), bits]
    floats = [argument(k, view.dtype).view(x.dtype) for k, view in enumerate(views)]
    return flatten("bits", views), flatten(kind, [reduce(maximum if kind == "max" else minimum, floats)])


@cache
def _float_extreme(kind: Combine, dtype: DType) -> Expression:
    """`combine.merge` with no blend, which would become a masked store: those are slow on AMD."""
    a, b = argument(0, dtype), argument(1, dtype)
    bits = bits_of(where(a > b if kind == "max" else a < b, a, b))
    return flatten(kind, [(bits | -isnan(a).to(bits.dtype)).view(dtype)])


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
        quicker = kind in ("max", "min") and dtype.is_floating_point
        return self.set(state, (_float_extreme if quicker else combine.merge)(kind, dtype), [*state, *values])

    def merge_in_any_order(self, state: Names, values: Names, kind: Combine, dtype: DType) -> list[str]:
        """As `merge`, but LLVM may keep a partial result in each vector lane."""
        if not (dtype.is_inexact if kind == "sum" else dtype.is_floating_point and kind == "prod"):
            return self.merge(state, values, kind, dtype)
        function = "reassoc_add" if kind == "sum" else "reassoc_mul"
        return [
            f"{name} = {function}({name}, {text})" for name, text in zip(state[0], values[0], strict=True)
        ]

    def extreme(self, load: Expression, elements: Names, kind: Combine, bounds: str) -> list[str]:
        """Set `best` to the "max" or "min" of `load` over `i`. LLVM vectorises this for integers only."""
        dtype = load.nodes[load.results[0][0]].dtype
        if not dtype.is_floating_point:
            lines, values = self.evaluate(load, elements)
            body = lines + self.merge([("best",)], values[:1], kind, dtype)
            return self.start([("best",)], kind, dtype) + loop("i", bounds, body)
        views, choose = _extreme_search(load, kind)
        state = [views.nodes[position].dtype for (position,) in views.results]
        candidates, start = names("bits", state), []
        body, values = self.evaluate(views, elements)
        for name, value, side, view_dtype in zip(candidates, values, _CANDIDATES, state, strict=True):
            start += self.start([name], side, view_dtype)
            body += self.merge([name], [value], side, view_dtype)
        return start + loop("i", bounds, body) + self.set([("best",)], choose, candidates)
