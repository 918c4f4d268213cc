"""The loop form on CUDA: where it differs from the one printer."""

from collections.abc import Iterable, Sequence

from opscope.engine.backends import loops
from opscope.engine.backends.cuda.program import Access
from opscope.engine.backends.printer import Printer, parts_of, type_name
from opscope.engine.core import dtypes
from opscope.engine.core.dtypes import DType
from opscope.engine.scalar.expression import Expression, Node

_LONGEST_IN_LINE = 4  # steps; a longer expression is a device function, which numba types only once
_WIDENED = frozenset({"add", "sub", "mul", "neg", "and", "or", "xor", "not", "shl", "shr"})


class CudaPrinter(Printer):
    def __init__(self, index_type: str) -> None:
        super().__init__()
        self.accesses: set[Access] = set()
        self.device_functions: list[str] = []
        self._index_type = index_type
        self._names: dict[Expression, str | None] = {}  # of each expression's device function, if it has one

    def load(self, statement: loops.Load) -> None:
        if isinstance(place := statement.place, loops.Slot):
            self.line(f"{_listed(parts_of(statement.lanes))} = {_shared(place)}")
        else:
            self.line(f"{_pattern(statement.lanes, place)} = {self._access('load', place)})")

    def store(self, statement: loops.Store) -> None:
        if isinstance(place := statement.place, loops.Slot):
            self.line(f"{_shared(place)} = {_listed(parts_of(statement.lanes))}")
        else:
            self.line(f"{self._access('store', place)}, {_pattern(statement.lanes, place)})")

    def _access(self, verb: str, element: loops.Element) -> str:
        self.accesses.add(access := Access(verb, element.dtype, element.width))
        offset = "" if element.at == "0" else f" + ({element.at}) * {element.dtype.itemsize}"
        return f"{access.name}({element.address}{offset}"

    def allocate(self, statement: loops.Allocate) -> None:
        for part in loops.Variable(statement.array, statement.dtype).parts:
            self.line(f"{part} = cuda.shared.array({statement.length}, {type_name(statement.dtype)})")

    def range(self, statement: loops.Range) -> None:
        """Python's own would count in 64 bits."""
        name, bounds = statement.name, statement.bounds
        start, stop, step = (*(("0", *bounds) if len(bounds) == 1 else bounds), "1")[:3]
        self.line(f"{name} = {self._index_type}({start})")
        with self.under(f"while {name} {'>' if step.startswith('-') else '<'} {stop}"):
            self.print(statement.body)
            self.line(f"{name} = {self._index_type}({name} + {step})")

    def compute(self, statement: loops.Compute) -> None:
        expression = statement.expression
        if sum(bool(node.args) for node in expression.nodes) <= _LONGEST_IN_LINE:
            self._names[expression] = None
            super().compute(statement)
            return
        name = self._names.get(expression) or self._define(statement)
        self.line(f"{_listed(parts_of(statement.results))} = {name}({self._leaves(statement)})")

    def _define(self, call: loops.Compute) -> str:
        name = self._names[call.expression] = f"function{len(self._names)}"
        arguments = {k: loops.Variable(f"x{k}", value.dtype) for k, value in call.arguments.items()}
        results = loops.variables("result", [value.dtype for value in call.results])
        statement = loops.Compute(results, call.expression, arguments)
        with self.apart(self.device_functions):
            self.line("@device")
            with self.under(f"def {name}({self._leaves(statement)})"):
                super().compute(statement)
                self.line(f"return {_listed(parts_of(results))}\n\n")
        return name

    def _leaves(self, statement: loops.Compute) -> str:
        leaves = (node for node in statement.expression.nodes if node.primitive in ("input", "scalar"))
        return _listed(self.leaf(node, statement) for node in leaves)

    def operation(self, node: Node, args: Sequence[str], source: DType) -> str:
        if node.primitive == "cast" and source.is_floating_point and node.dtype.is_integer:
            return f"truncate_to_{node.dtype}({args[0]})"
        text = super().operation(node, args, source)
        # numba widens integer arithmetic to 64 bits; the cast back makes it wrap, and keeps it narrow.
        return f"{node.dtype}({text})" if node.dtype.is_integer and node.primitive in _WIDENED else text

    def scalar_dtypes(self, declared: Sequence[DType]) -> tuple[DType, ...]:
        """The dtypes to pass scalars in. The host rounds a float64 that is only ever used as a float32."""
        needed = set()
        for expression in self._names:
            rounding = ("cast", dtypes.float32)
            uses = [node.args for node in expression.nodes if (node.primitive, node.dtype) != rounding]
            used = (expression.nodes[at] for positions in (*uses, *expression.results) for at in positions)
            needed |= {node.payload for node in used if node.primitive == "scalar"}
        return tuple(
            dtypes.float32 if dtype is dtypes.float64 and k not in needed else dtype
            for k, dtype in enumerate(declared)
        )


def _listed(texts: Iterable[str]) -> str:
    return ", ".join(texts)


def _shared(slot: loops.Slot) -> str:
    """Each part has an array of its own, so that neighbouring threads use neighbouring banks."""
    return _listed(f"{part}[{slot.at}]" for part in loops.Variable(slot.array, slot.dtype).parts)


def _pattern(lanes: Sequence[loops.Variable], element: loops.Element) -> str:
    """A complex value is a pair, and a vector a tuple. This serves on either side of an assignment."""
    values = [f"({_listed(lane.parts)})" if lane.dtype.is_complex else lane.name for lane in lanes]
    return f"({_listed(values)},)" if element.width else values[0]
