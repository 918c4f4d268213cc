"""A traced scalar body, as the list of primitives that a back end must implement.

| Primitives | Meaning |
|---|---|
| input | Part `payload[1]` (0 real, 1 imaginary) of argument `payload[0]`. |
| scalar | Launch scalar number `payload`: an int64 or a float64. |
| constant | The Python number `payload`. |
| cast | Numeric conversion, never to bool. A half type converts to or from float32 only, rounding to |
| | nearest even. A float goes to int32 or int64 only; out of range, the result is any value. |
| bitcast | The same bits as another dtype of that size. |
| add sub mul neg | Integers wrap. No operand is bool, or of a half type, here or below. |
| div abs fma | Floats. `fma(a, b, c)` is `a * b + c`, rounded once where the hardware can. |
| quotient modulo | Integer division towards zero and its remainder. The divisor is never 0 or -1. |
| and or xor not | Bitwise, and logical on bool (bool is allowed here, in comparisons and in where). |
| shl shr | The count is within the width. `shr` keeps the sign of a signed dtype. |
| eq ne lt le, where | Comparisons give bool; `where(condition, a, b)` selects, for any dtype. |
| MATHS, below | C's functions of those names, on float32 or float64, special values included. |
| call | `payload(*args)`: a user's Python function for numba to compile, cast to the node's dtype. |
| reduce | In a row job only: its argument, combined along the line in the way that `payload` names. |
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any, NamedTuple

from opscope.engine.core import dtypes
from opscope.engine.core.dtypes import DType
from opscope.engine.scalar.value import Value, make_complex

MATHS = frozenset({
    "floor", "ceil", "trunc", "rint", "sqrt", "copysign", "fmod", "hypot", "pow", "exp", "exp2", "expm1",
    "log", "log2", "log10", "log1p", "sin", "cos", "tan", "asin", "acos", "atan", "atan2", "sinh", "cosh",
    "tanh", "erf", "erfc",
})  # fmt: skip
# Each of these takes tens of instructions.
COSTLY = (MATHS - {"floor", "ceil", "trunc", "rint", "sqrt", "copysign"}) | {"quotient", "modulo", "call"}


class Node(NamedTuple):
    primitive: str
    dtype: DType
    args: tuple[int, ...]  # positions of earlier nodes
    payload: Any


@dataclass(frozen=True, eq=False)
class Expression:
    """Nodes in evaluation order, with no repeats and none unused."""

    name: str  # for listings only; may be a user's text
    nodes: tuple[Node, ...]
    results: tuple[tuple[int, ...], ...]  # for each result, the node of each part

    def replay(
        self, rewrite: Callable[[Node, Sequence[Value]], Value | None] = lambda node, args: None
    ) -> list[Value]:
        """The results as values again. `rewrite` may replace a node: a leaf, or a function to expand."""
        values: list[Value] = []
        for node in self.nodes:
            args = [values[position] for position in node.args]
            value = rewrite(node, args)
            values.append(
                Value(node.primitive, node.dtype, *args, payload=node.payload) if value is None else value
            )
        return [_joined([values[position] for position in parts]) for parts in self.results]


def argument(position: int, dtype: DType) -> Value:
    """An argument of the expression, in the dtype that it has in memory."""
    parts = range(2 if dtype.is_complex else 1)
    return _joined([Value("input", dtype.real, payload=(position, part)) for part in parts])


def launch_scalar(position: int, dtype: DType) -> Value:
    assert dtype in (dtypes.int64, dtypes.float64)
    return Value("scalar", dtype, payload=position)


def flatten(name: str, results: Sequence[Value]) -> Expression:
    nodes: list[Node] = []
    by_content: dict[tuple[object, ...], int] = {}
    by_identity: dict[int, int] = {}
    pending = [part for result in reversed(results) for part in reversed(result.parts)]
    while pending:
        value = pending[-1]
        if missing := [arg for arg in value.args if id(arg) not in by_identity]:
            pending.extend(reversed(missing))
            continue
        pending.pop()
        args = tuple(by_identity[id(arg)] for arg in value.args)
        # repr tells -0.0 from 0.0, and lets NaN equal itself.
        content = (value.primitive, value.dtype, args, repr(value.payload))
        if content not in by_content:
            by_content[content] = len(nodes)
            nodes.append(Node(value.primitive, value.dtype, args, value.payload))
        by_identity[id(value)] = by_content[content]
    positions = tuple(tuple(by_identity[id(part)] for part in result.parts) for result in results)
    return Expression(name, tuple(nodes), positions)


@cache
def copy_body(source: DType, target: DType) -> Expression:
    return flatten("copy", [argument(0, source).to(target)])


def _joined(parts: Sequence[Value]) -> Value:
    return make_complex(*parts) if len(parts) == 2 else parts[0]
