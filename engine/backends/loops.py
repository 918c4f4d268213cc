"""The loop form: what every generated kernel is made of, on any device. `printer` turns it into source.

Data are typed. They move by `Load` and `Store`, and change by `Compute` and `Accumulate`. Addresses, indices
and conditions are integer arithmetic in Python's syntax. They may name a `Variable` that was loaded, and
that is how an address is computed from data.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from functools import cache, lru_cache
from itertools import count
from typing import NamedTuple

from opscope.engine.backends import combine
from opscope.engine.backends.jobs import Combine
from opscope.engine.core import dtypes
from opscope.engine.core.dtypes import DType
from opscope.engine.scalar.expression import Expression, argument, flatten
from opscope.engine.scalar.value import Value


class Variable(NamedTuple):
    name: str
    dtype: DType

    @property
    def parts(self) -> tuple[str, ...]:
        return (f"{self.name}_real", f"{self.name}_imag") if self.dtype.is_complex else (self.name,)


class Element(NamedTuple):
    """Element number `at` from a byte address. On CUDA, `width` of them may be one aligned access."""

    dtype: DType
    address: str
    at: str = "0"
    width: int | None = None


class Slot(NamedTuple):
    """An element of scratch memory: the stack on the CPU, and a block's shared memory on CUDA."""

    dtype: DType
    array: str
    at: str


class Integer(NamedTuple):
    """Index arithmetic, as data."""

    text: str
    dtype: DType = dtypes.int64


Target = Variable | Element | Slot
Source = Target | Integer
Rule = Expression | Callable[..., Value | list[Value]]  # a function is traced once for each list of dtypes


class Load(NamedTuple):
    lanes: Sequence[Variable]
    place: Element | Slot


class Store(NamedTuple):
    place: Element | Slot
    lanes: Sequence[Variable]


class Compute(NamedTuple):
    results: Sequence[Variable]
    expression: Expression
    arguments: dict[int, Variable]  # those that it reads, by position


class Accumulate(NamedTuple):
    state: Sequence[Variable]
    kind: Combine
    values: Sequence[Variable]
    any_order: bool  # the enclosing loop may keep a partial result in each vector lane


class Allocate(NamedTuple):
    array: str
    dtype: DType
    length: int


class Range(NamedTuple):
    name: str
    bounds: tuple[str, ...]  # as `range` takes them; a step that is negative starts with its sign
    vectors: int  # if not 0, the iterations are independent, and the CPU takes this many vectors in a trip
    body: list["Statement"]


class Block(NamedTuple):
    header: str  # "if ...", "else" or "while ..."
    body: list["Statement"]


# Text is a line that touches no data: index arithmetic, a barrier or a hint.
Statement = Load | Store | Compute | Accumulate | Allocate | Range | Block | str


class Function:
    """A kernel's statements, in the order that its schedule adds them."""

    def __init__(self) -> None:
        self.body: list[Statement] = []
        self._open = [self.body]
        self._numbers = count()

    def add(self, statement: Statement) -> None:
        self._open[-1].append(statement)

    def let(self, name: str, text: str) -> str:
        self.add(f"{name} = {text}")
        return name

    def array(self, name: str, dtype: DType, length: int) -> Callable[[str], Slot]:
        self.add(Allocate(name, dtype, length))
        return lambda at: Slot(dtype, name, at)

    def loop(self, name: str, *bounds: str | int, vectors: int = 0) -> AbstractContextManager[None]:
        return self._inside(Range(name, tuple(map(str, bounds)), vectors, []))

    def block(self, header: str) -> AbstractContextManager[None]:
        return self._inside(Block(header, []))

    @contextmanager
    def guard(self, condition: str, error_flag: Element) -> Iterator[None]:
        """A block that is skipped if the condition fails. The flag is then set, for the host to raise."""
        with self.block(f"if {condition}"):
            yield
        with self.block("else"):
            self.copy(error_flag, Integer("1", error_flag.dtype))

    def load(self, source: Source) -> Variable:
        return self.load_lanes(source)[0]

    def load_lanes(self, source: Source) -> list[Variable]:
        if isinstance(source, Variable):
            return [source]
        lanes = [self._temporary(source.dtype) for _ in range(getattr(source, "width", None) or 1)]
        if isinstance(source, Integer):
            self.let(lanes[0].name, f"{source.dtype}({source.text})")
        else:
            self.add(Load(lanes, source))
        return lanes

    def copy(self, target: Target, *lanes: Source) -> None:
        """Values are converted to the target's dtype, here and in `assign` and `accumulate`."""
        if isinstance(target, Variable):
            self.assign([target], conversion(target.dtype), *lanes)
        else:
            self.add(Store(target, [self._load_as(target.dtype, lane) for lane in lanes]))

    def compute(self, rule: Rule, *sources: Source) -> list[Variable]:
        expression = traced(rule, *(source.dtype for source in sources))
        results = list(map(self._temporary, result_dtypes(expression)))
        self.assign(results, expression, *sources)
        return results

    def value(self, rule: Rule, *sources: Source) -> Variable:
        return self.compute(rule, *sources)[0]

    def assign(self, targets: Sequence[Target], rule: Rule, *sources: Source) -> None:
        """Every source that the rule reads is loaded before any target is written."""
        expression = traced(rule, *(source.dtype for source in sources))
        read = sorted({node.payload[0] for node in expression.nodes if node.primitive == "input"})
        arguments = {position: self.load(sources[position]) for position in read}
        results = [
            target if isinstance(target, Variable) and target.dtype is dtype else self._temporary(dtype)
            for target, dtype in zip(targets, result_dtypes(expression), strict=True)
        ]
        self.add(Compute(results, expression, arguments))
        self._write_back(targets, results)

    def start(self, state: Sequence[Target], kind: Combine) -> None:
        self.assign(state, combine.identity(kind, state[0].dtype))

    def accumulate(
        self, state: Sequence[Target], kind: Combine, values: Sequence[Source], *, any_order: bool = False
    ) -> None:
        """Merge values into the state of a reduction."""
        converted = [self._load_as(total.dtype, value) for total, value in zip(state, values, strict=True)]
        totals = list(map(self.load, state))
        self.add(Accumulate(totals, kind, converted, any_order))
        self._write_back(state, totals)

    def _load_as(self, dtype: DType, source: Source) -> Variable:
        return self.load(source) if source.dtype is dtype else self.value(conversion(dtype), source)

    def _write_back(self, targets: Sequence[Target], values: Sequence[Variable]) -> None:
        for target, value in zip(targets, values, strict=True):
            if target is not value:
                self.copy(target, value)

    def _temporary(self, dtype: DType) -> Variable:
        return Variable(f"t{next(self._numbers)}", dtype)

    @contextmanager
    def _inside(self, statement: Range | Block) -> Iterator[None]:
        self.add(statement)
        self._open.append(statement.body)
        yield
        self._open.pop()


def variables(stem: str, state: Sequence[DType]) -> list[Variable]:
    return [Variable(f"{stem}{k}", dtype) for k, dtype in enumerate(state)]


def result_dtypes(expression: Expression) -> list[DType]:
    complex_of = {dtype.real: dtype for dtype in dtypes.COMPLEXES}
    parts = [[expression.nodes[position].dtype for position in result] for result in expression.results]
    return [complex_of[first] if second else first for first, *second in parts]


@cache
def conversion(dtype: DType) -> Rule:
    return lambda x: x.to(dtype)


@lru_cache(maxsize=1024)
def traced(rule: Rule, *arguments: DType) -> Expression:
    if isinstance(rule, Expression):
        return rule
    results = rule(*(argument(position, dtype) for position, dtype in enumerate(arguments)))
    return flatten(rule.__name__, results if isinstance(results, list) else [results])
