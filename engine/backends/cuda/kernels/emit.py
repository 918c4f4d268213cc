"""Expressions as device functions."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any

from opscope.engine.core import dtypes
from opscope.engine.core.dtypes import DType
from opscope.engine.scalar.expression import MATHS, Expression, Node

Parameter = Sequence[DType]  # one or more arguments of an expression, passed together as a tuple

TYPE_NAMES = (
    "boolean", "int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64", "float32", "float64",
)  # fmt: skip

_OPERATORS = {
    "add": "+", "sub": "-", "mul": "*", "div": "/", "and": "&", "or": "|", "xor": "^",
    "shl": "<<", "shr": ">>", "eq": "==", "ne": "!=", "lt": "<", "le": "<=",
}  # fmt: skip
_FUNCTIONS = {name: name for name in (*MATHS, "fma", "quotient", "modulo", "where")} | {"abs": "fabs"}


def type_name(dtype: DType) -> str:
    """What holds one part of `dtype` in a register or in shared memory."""
    return "uint16" if dtype.is_half else "boolean" if dtype is dtypes.bool_ else dtype.real.name


def part_dtypes(values: Iterable[DType]) -> list[DType]:
    return [dtype.real for dtype in values for _ in range(1 + dtype.is_complex)]


def pattern(values: Sequence[DType], parts: Iterable[str]) -> str:
    """Texts of parts, grouped into values. It serves on either side of an assignment."""
    remaining = iter(parts)
    texts = [f"({next(remaining)}, {next(remaining)})" if d.is_complex else next(remaining) for d in values]
    return ", ".join(texts)


def scalar_dtypes(declared: Sequence[DType], expressions: Iterable[Expression]) -> tuple[DType, ...]:
    """The dtypes to pass scalars in. The host rounds a float64 that is only ever used as a float32."""
    needed = set()
    for expression in expressions:
        rounded = (
            node for node in expression.nodes if (node.primitive, node.dtype) != ("cast", dtypes.float32)
        )
        uses = [*(node.args for node in rounded), *expression.results]
        used = (expression.nodes[position] for positions in uses for position in positions)
        needed |= {node.payload for node in used if node.primitive == "scalar"}
    return tuple(
        dtypes.float32 if dtype is dtypes.float64 and k not in needed else dtype
        for k, dtype in enumerate(declared)
    )


def scalar_names(expression: Expression) -> list[str]:
    used = sorted(node.payload for node in expression.nodes if node.primitive == "scalar")
    return [f"scalar{k}" for k in used]


def device_function(
    name: str,
    expression: Expression,
    parameters: Sequence[Parameter],
    user_functions: dict[str, Callable[..., Any]],
) -> list[str]:
    """The lines of a function that takes `parameters`, then the scalars it uses. Fills `user_functions`."""
    names, unpacking, arguments = _bind(parameters)
    lines = list(unpacking)
    texts: list[str] = []
    for node in expression.nodes:
        if node.primitive == "input":
            texts.append(arguments[node.payload[0]][node.payload[1]])
        elif node.primitive == "scalar":
            texts.append(f"scalar{node.payload}")
        elif node.primitive == "constant":
            texts.append(_constant(node))
        else:
            args = [texts[position] for position in node.args]
            texts.append(f"v{len(lines) - len(unpacking)}")
            if node.primitive == "call":
                user_functions[callee := f"user{len(user_functions)}"] = node.payload
                value = f"{type_name(node.dtype)}({callee}({', '.join(args)}))"
            else:
                value = _computation(node, args, expression.nodes[node.args[0]].dtype)
            lines.append(f"{texts[-1]} = {value}")
    results = [", ".join(texts[position] for position in parts) for parts in expression.results]
    lines.append("return " + ", ".join(f"({text})" if ", " in text else text for text in results))
    header = f"def {name}({', '.join(names + scalar_names(expression))}):"
    return ["@device", header, *(f"    {line}" for line in lines)]


def _bind(parameters: Sequence[Parameter]) -> tuple[list[str], list[str], list[list[str]]]:
    """The parameters' names, the lines that unpack them, and the name of each part of each argument."""
    names, lines = [], []
    arguments: list[list[str]] = []
    for position, values in enumerate(parameters):
        parts = []
        for dtype in values:
            stem = f"x{len(arguments)}"
            arguments.append([f"{stem}_real", f"{stem}_imag"] if dtype.is_complex else [stem])
            parts += arguments[-1]
        names.append(parts[0] if len(parts) == 1 else f"tuple{position}")
        if len(parts) > 1:
            lines.append(f"{pattern(values, parts)} = {names[-1]}")
    return names, lines, arguments


def _constant(node: Node) -> str:
    number = node.payload
    if node.dtype is dtypes.bool_:
        return repr(number)
    if node.dtype.is_integer:
        lowest, highest = node.dtype.bounds
        number = (number - lowest) % (highest - lowest + 1) + lowest
    return f"{type_name(node.dtype)}({number!r})"


def _computation(node: Node, args: Sequence[str], operand: DType) -> str:
    primitive, result = node.primitive, type_name(node.dtype)
    if primitive == "cast":
        return _cast(args[0], operand, node.dtype)
    if primitive == "bitcast":
        return f"bits_as_{result}({args[0]})"
    if primitive in _FUNCTIONS:
        return f"{_FUNCTIONS[primitive]}({', '.join(args)})"
    if primitive == "not" and node.dtype is dtypes.bool_:
        return f"not {args[0]}"
    if primitive in _OPERATORS:
        text = f"{args[0]} {_OPERATORS[primitive]} {args[1]}"
    else:
        text = {"neg": "-", "not": "~"}[primitive] + args[0]
    # numba widens integer arithmetic to 64 bits; the cast back makes it wrap, and keeps it narrow.
    return f"{result}({text})" if node.dtype.is_integer else text


def _cast(value: str, source: DType, target: DType) -> str:
    if source.is_half:
        return f"from_{source}({value})"
    if target.is_half:
        return f"to_{target}({value})"
    if source.is_floating_point and target.is_integer:
        return f"truncate_to_{target}({value})"
    return f"{type_name(target)}({value})"
