"""Scalar bodies as lines of kernel source. `intrinsics` defines the names that the lines use.

A value is given as one source text for each of its parts. A half type is held as its uint16 bits,
and a bool is a `boolean` in a variable but a byte in memory.
"""

from collections import Counter
from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Any

from opscope.engine.backends.cpu.vector_maths import expand
from opscope.engine.core import dtypes
from opscope.engine.core.dtypes import DType
from opscope.engine.scalar.expression import Expression, Node

Parts = tuple[str, ...]

_OPERATORS = {
    "add": "+", "sub": "-", "mul": "*", "div": "/", "and": "&", "or": "|", "xor": "^",
    "shl": "<<", "shr": ">>", "eq": "==", "ne": "!=", "lt": "<", "le": "<=",
}  # fmt: skip

expanded = lru_cache(maxsize=256)(expand)


def type_name(dtype: DType) -> str:
    """The type of a variable that holds one part of a value."""
    return "boolean" if dtype is dtypes.bool_ else "uint16" if dtype.is_half else dtype.real.name


def pointer(dtype: DType, address: str) -> str:
    return f"ptr({address}, {'uint8' if dtype is dtypes.bool_ else type_name(dtype)})"


def loads(dtype: DType, base: str, index: str) -> Parts:
    """Element `index` from `base`, which is a `pointer`."""
    places = _places(dtype, base, index)
    return (f"boolean({places[0]})",) if dtype is dtypes.bool_ else places


def stores(dtype: DType, base: str, index: str, parts: Sequence[str]) -> list[str]:
    values = [f"uint8({parts[0]})"] if dtype is dtypes.bool_ else parts
    return [f"{place} = {value}" for place, value in zip(_places(dtype, base, index), values, strict=True)]


def scalar(dtype: DType, words: str, position: int) -> str:
    """A launch scalar, from the int64 words that hold the launch's arguments."""
    word = f"{words}[{position}]"
    return word if dtype is dtypes.int64 else f"bitcast({word}, float64)"


def statements(
    expression: Expression,
    arguments: Sequence[Sequence[str]],
    scalars: Sequence[str] = (),
    prefix: str = "v",
) -> tuple[list[str], list[Parts]]:
    """Lines that compute the expression, and the text of each result. The lines do all the loading."""
    expression = expanded(expression)
    lines: list[str] = []
    texts: list[str] = []
    uses = Counter(position for node in expression.nodes for position in node.args)
    for number, node in enumerate(expression.nodes):
        if node.primitive == "input":
            text = arguments[node.payload[0]][node.payload[1]]
        elif node.primitive == "scalar":
            text = scalars[node.payload]
        else:
            sources = [expression.nodes[position].dtype for position in node.args]
            text = _operation(node, [texts[position] for position in node.args], sources)
        # A constant reads best in place, but numba would type it again at each use.
        in_place = node.primitive == "constant" and uses[number] <= 2
        if not (in_place or text.isidentifier()):
            name = f"{prefix}{len(lines)}"
            lines.append(f"{name} = {text}")
            text = name
        texts.append(text)
    return lines, [tuple(texts[position] for position in parts) for parts in expression.results]


def user_functions(*expressions: Expression) -> dict[str, Callable[..., Any]]:
    """The Python functions that the expressions call, by their names in the source."""
    calls = (node for expression in expressions for node in expression.nodes if node.primitive == "call")
    return {_function_name(node.payload): node.payload for node in calls}


def indented(lines: Sequence[str], levels: int = 1) -> list[str]:
    return ["    " * levels + line for line in lines]


def _places(dtype: DType, base: str, index: str) -> Parts:
    if not dtype.is_complex:
        return (f"{base}[{index}]",)
    first = f"2 * {index}" if index.isalnum() else f"2 * ({index})"
    return f"{base}[{first}]", f"{base}[{first} + 1]"


def _function_name(function: object) -> str:
    return f"user_function_{id(function):x}"


def _operation(node: Node, args: Sequence[str], sources: Sequence[DType]) -> str:
    target, listed = type_name(node.dtype), ", ".join(args)
    match node.primitive:
        case "constant":
            return _constant(node)
        case "cast" if node.dtype.is_half:
            return f"to_{node.dtype}({listed})"
        case "cast":
            return f"from_{sources[0]}({listed})" if sources[0].is_half else f"{target}({listed})"
        case "bitcast":
            return f"bitcast({listed}, {target})"
        case "neg":
            return f"-{listed}"
        case "not":
            return f"not {listed}" if node.dtype is dtypes.bool_ else f"~{listed}"
        case "call":
            return f"{target}({_function_name(node.payload)}({listed}))"
        case primitive if primitive in _OPERATORS:
            return f" {_OPERATORS[primitive]} ".join(args)
    return f"{node.primitive}({listed})"


def _constant(node: Node) -> str:
    number = node.payload
    if node.dtype.is_integer:
        lowest = node.dtype.bounds[0]
        number = (number - lowest) % (1 << 8 * node.dtype.itemsize) + lowest
    return f"{type_name(node.dtype)}({number!r})"
