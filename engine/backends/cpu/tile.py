"""The loop form on the CPU: a function over a 2-d tile, as `walk` and the reduction's driver call it."""

from collections.abc import Sequence
from functools import lru_cache

from opscope.engine.backends import loops
from opscope.engine.backends.cpu.language import Generated
from opscope.engine.backends.cpu.vector_maths import expand
from opscope.engine.backends.cpu.vector_maths.floats import bits_of
from opscope.engine.backends.jobs import Combine
from opscope.engine.backends.printer import Printer, parts_of, type_name
from opscope.engine.core import dtypes
from opscope.engine.core.dtypes import DType
from opscope.engine.scalar.expression import Expression, Node, flatten
from opscope.engine.scalar.maths import isnan
from opscope.engine.scalar.value import Value, where

Step = int | None  # a stride in elements that is compiled in, or None if it is left to run time


class Tile(loops.Function):
    """`def name(data, strides, n0, n1)`, in which `i` counts along dim 0, and `j` across it.

    The operands and scalars are found where `walk` puts them, and only those that are used.
    """

    parameters = "data, strides"

    def __init__(self, operands: int, scalars: Sequence[DType] = ()) -> None:
        super().__init__()
        self._operands, self._scalars = operands, scalars
        self._set_up: dict[str, str] = {}

    def words(self, k: int) -> tuple[str, str, str]:
        """Where operand k's address is, and its strides along and across."""
        return f"data[{k}]", f"strides[{k}]", f"strides[{self._operands + k}]"

    def scalar_word(self, k: int) -> str:
        return f"data[{self._operands + k}]"

    def once(self, name: str, text: str) -> str:
        """A name for something that is read before any loop."""
        self._set_up[name] = text
        return name

    def element(
        self, k: int, dtype: DType, along: Step = None, across: Step = None, i: str = "i", j: str = "j"
    ) -> loops.Element:
        start, along_word, across_word = self.words(k)
        address, at = [self.once(f"start{k}", start)], []
        for name, word, step, index in (("across", across_word, across, j), ("along", along_word, along, i)):
            if step is None and index != "0":
                address.append(f"{index} * {self.once(f'{name}{k}', word)}")
            elif step and index != "0":
                at.append(index if step == 1 else f"{index} * {step}")
        return loops.Element(dtype, " + ".join(address), " + ".join(at) or "0")

    def source(self, name: str) -> Generated:
        printer = _Printer()
        printer.print(self.body)
        for k in sorted(printer.scalars):
            word = self.scalar_word(k)
            self.once(f"scalar{k}", word if self._scalars[k] is dtypes.int64 else f"bits_as_float64({word})")
        set_up = [f"    {name} = {text}" for name, text in self._set_up.items()]
        text = "\n".join([f"def {name}({self.parameters}, n0, n1):", *set_up, *printer.lines, ""])
        return Generated(text, printer.user_functions)


class _Printer(Printer):
    """`intrinsics` defines the names that this prints. A bool is a byte in memory."""

    def load(self, statement: loops.Load) -> None:
        for name, place in zip(parts_of(statement.lanes), _places(statement.place), strict=True):
            self.line(f"{name} = {f'boolean({place})' if statement.place.dtype is dtypes.bool_ else place}")

    def store(self, statement: loops.Store) -> None:
        for name, place in zip(parts_of(statement.lanes), _places(statement.place), strict=True):
            self.line(f"{place} = {f'uint8({name})' if statement.place.dtype is dtypes.bool_ else name}")

    def allocate(self, statement: loops.Allocate) -> None:
        array, dtype, length = statement
        self.line(f"{array} = stack({_stored_as(dtype)}, {length * (1 + dtype.is_complex)})")

    def range(self, statement: loops.Range) -> None:
        with self.under(f"for {statement.name} in range({', '.join(statement.bounds)})"):
            self.print(statement.body)
            if statement.vectors:
                self.line(f"vectorise({statement.vectors})")

    def compute(self, statement: loops.Compute) -> None:
        super().compute(statement._replace(expression=_with_safe_halves(expand(statement.expression))))

    def operation(self, node: Node, args: Sequence[str], source: DType) -> str:
        if node.primitive not in ("quotient", "modulo"):
            return super().operation(node, args, source)
        a, b = args
        return (
            f"lane_quotient({a}, {b})"
            if node.primitive == "quotient"
            else f"{a} - {b} * lane_quotient({a}, {b})"
        )

    def accumulate(self, statement: loops.Accumulate) -> None:
        state, kind, values, any_order = statement
        dtype = state[0].dtype
        if any_order and (dtype.is_inexact if kind == "sum" else dtype.is_floating_point and kind == "prod"):
            for total, value in zip(parts_of(state), parts_of(values), strict=True):
                self.line(f"{total} = reassoc_{'add' if kind == 'sum' else 'mul'}({total}, {value})")
        else:
            super().accumulate(statement)

    def merge(self, kind: Combine, dtype: DType) -> Expression:
        if kind in ("max", "min") and dtype.is_floating_point:
            return loops.traced(_larger if kind == "max" else _smaller, dtype, dtype)
        return super().merge(kind, dtype)


@lru_cache(maxsize=256)
def _with_safe_halves(expression: Expression) -> Expression:
    """LLVM narrows `copysign` through casts, until it needs a cast from float64 to float16 that x86 lacks."""
    kinds = {dtypes.float64 if node.primitive == "call" else node.dtype for node in expression.nodes}
    if not kinds >= {dtypes.float16, dtypes.float64}:
        return expression

    def hide(node: Node, args: Sequence[Value]) -> Value | None:
        is_rounding = (node.primitive, node.dtype) == ("cast", dtypes.float16)
        return Value("opaque", dtypes.float32, *args).to(node.dtype) if is_rounding else None

    return flatten(expression.name, expression.replay(hide))


def _larger(a: Value, b: Value) -> Value:
    return _or_nan(where(a > b, a, b), a)


def _smaller(a: Value, b: Value) -> Value:
    return _or_nan(where(a < b, a, b), a)


def _or_nan(x: Value, other: Value) -> Value:
    """With no blend, which would become a masked store: those are slow on AMD."""
    bits = bits_of(x)
    return (bits | -isnan(other).to(bits.dtype)).view(x.dtype)


def _stored_as(dtype: DType) -> str:
    return "uint8" if dtype is dtypes.bool_ else type_name(dtype)


def _places(place: loops.Element | loops.Slot) -> list[str]:
    dtype, at = place.dtype, place.at
    base = place.array if isinstance(place, loops.Slot) else f"ptr({place.address}, {_stored_as(dtype)})"
    return [f"{base}[2 * ({at})]", f"{base}[2 * ({at}) + 1]"] if dtype.is_complex else [f"{base}[{at}]"]
