"""The one printer: the loop form as numba source. A device overrides how memory is reached, and little else.

A complex value is held as two variables, and a float of 8 or 16 bits as those bits.
"""

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from itertools import count
from typing import Any

from opscope.engine.backends import combine, loops
from opscope.engine.backends.jobs import Combine
from opscope.engine.core import dtypes
from opscope.engine.core.dtypes import DType
from opscope.engine.scalar.expression import Expression, Node

UserFunctions = tuple[tuple[str, Callable[..., Any]], ...]  # each with its name in the source

TYPE_NAMES = ("boolean", "float32", "float64", *(f"{u}int{n}" for u in ("", "u") for n in (8, 16, 32, 64)))

_OPERATORS = {
    "add": "+", "sub": "-", "mul": "*", "div": "/", "and": "&", "or": "|", "xor": "^",
    "shl": "<<", "shr": ">>", "eq": "==", "ne": "!=", "lt": "<", "le": "<=",
}  # fmt: skip


def type_name(dtype: DType) -> str:
    """The type of a variable that holds one part of a value."""
    if dtype.is_narrow:
        return f"uint{8 * dtype.itemsize}"
    return "boolean" if dtype is dtypes.bool_ else dtype.real.name


def parts_of(values: Sequence[loops.Variable]) -> list[str]:
    return [part for value in values for part in value.parts]


class Printer(ABC):
    def __init__(self) -> None:
        self.lines: list[str] = []
        self.scalars: set[int] = set()  # the launch's scalars that are read, as `scalar0` and so on
        self._callees: dict[Callable[..., Any], str] = {}
        self._depth = 1
        self._numbers = count()

    @property
    def user_functions(self) -> UserFunctions:
        return tuple((name, function) for function, name in self._callees.items())

    def print(self, body: Sequence[loops.Statement]) -> None:
        for statement in body:
            if isinstance(statement, str):
                self.line(statement)
            else:
                getattr(self, type(statement).__name__.lower())(statement)

    def line(self, text: str) -> None:
        self.lines.append("    " * self._depth + text)

    @contextmanager
    def under(self, header: str) -> Iterator[None]:
        self.line(f"{header}:")
        self._depth += 1
        yield
        self._depth -= 1

    @contextmanager
    def apart(self, lines: list[str]) -> Iterator[None]:
        """Print at the top level of another text."""
        saved, (self.lines, self._depth) = (self.lines, self._depth), (lines, 0)
        yield
        self.lines, self._depth = saved

    @abstractmethod
    def load(self, statement: loops.Load) -> None: ...

    @abstractmethod
    def store(self, statement: loops.Store) -> None: ...

    @abstractmethod
    def allocate(self, statement: loops.Allocate) -> None: ...

    @abstractmethod
    def range(self, statement: loops.Range) -> None: ...

    def block(self, statement: loops.Block) -> None:
        with self.under(statement.header):
            self.print(statement.body)

    def accumulate(self, statement: loops.Accumulate) -> None:
        state, kind, values, _ = statement
        self.compute(
            loops.Compute(state, self.merge(kind, state[0].dtype), dict(enumerate([*state, *values])))
        )

    def merge(self, kind: Combine, dtype: DType) -> Expression:
        return combine.merge(kind, dtype)

    def compute(self, statement: loops.Compute) -> None:
        expression, targets = statement.expression, parts_of(statement.results)
        results = [position for parts in expression.results for position in parts]
        # A result goes straight into its variable, unless another one may still need the old value.
        is_safe = len(targets) == 1 or not set(statement.results) & set(statement.arguments.values())
        names = dict(zip(results, targets, strict=True)) if is_safe else {}
        uses = Counter(position for node in expression.nodes for position in node.args)
        texts: list[str] = []
        for number, node in enumerate(expression.nodes):
            if node.primitive in ("input", "scalar"):
                texts.append(self.leaf(node, statement))
                continue
            source = expression.nodes[node.args[0]].dtype if node.args else node.dtype
            text = self.operation(node, [texts[position] for position in node.args], source)
            if node.args or uses[number] > 2:  # a constant reads best in place, but numba types each use
                name = names.get(number) or f"v{next(self._numbers)}"
                self.line(f"{name} = {text}")
                text = name
            texts.append(text)
        if rest := {to: texts[at] for to, at in zip(targets, results, strict=True) if to != texts[at]}:
            self.line(f"{', '.join(rest)} = {', '.join(rest.values())}")

    def leaf(self, node: Node, statement: loops.Compute) -> str:
        if node.primitive == "input":
            return statement.arguments[node.payload[0]].parts[node.payload[1]]
        self.scalars.add(node.payload)
        return f"scalar{node.payload}"

    def operation(self, node: Node, args: Sequence[str], source: DType) -> str:
        """`source` is the dtype of the first argument."""
        target, listed = type_name(node.dtype), ", ".join(args)
        match node.primitive:
            case "constant" if node.dtype.is_integer:
                lowest, highest = node.dtype.bounds
                return f"{target}({(node.payload - lowest) % (highest - lowest + 1) + lowest})"
            case "constant":
                return f"{target}({node.payload!r})"
            case "cast" if node.dtype.is_half:
                return f"to_{node.dtype}({listed})"
            case "cast":
                return f"from_{source}({listed})" if source.is_half else f"{target}({listed})"
            case "bitcast":
                return f"bits_as_{target}({listed})"
            case "neg":
                return f"-{listed}"
            case "not":
                return f"not {listed}" if node.dtype is dtypes.bool_ else f"~{listed}"
            case "call":
                callee = self._callees.setdefault(node.payload, f"user{len(self._callees)}")
                return f"{target}({callee}({listed}))"
            case primitive if primitive in _OPERATORS:
                return f" {_OPERATORS[primitive]} ".join(args)
        return f"{node.primitive}({listed})"
