"""Source for the loop of a line job. `i` counts along a line, and `j` across lines."""

from functools import reduce
from itertools import accumulate
from typing import Literal, NamedTuple

from opscope.engine.backends.cpu import emit
from opscope.engine.backends.cpu.reduction import folding
from opscope.engine.backends.cpu.reduction.folding import Names, Writer, applied, loop, names
from opscope.engine.backends.cpu.reduction.layout import MAX_WIDTH, Steps
from opscope.engine.backends.jobs import LineJob
from opscope.engine.core.dtypes import float64
from opscope.engine.scalar import maths
from opscope.engine.scalar.expression import argument, flatten
from opscope.engine.scalar.value import Value, constant, where

_OUT, _IN = 0, 1
_BLOCK = 256  # exponentials that are added in the accumulator's dtype before they join a float64 total
_SET_UP = [
    "start0, along0, across0 = data[0], strides[0], strides[2]",
    "start1, along1, across1 = data[1], strides[1], strides[3]",
]


class Variant(NamedTuple):
    order: Literal["along", "across", "unrolled"]
    along: Steps = (None, None)
    across: Steps = (None, None)
    length: int = 0  # of an unrolled line


def loop_source(job: LineJob, variant: Variant) -> str:
    kernel = _Kernel(job, variant)
    if variant.order == "unrolled":
        body = kernel.unrolled()
    elif job.kind == "cumsum":
        body = kernel.scan_along() if variant.order == "along" else kernel.scan_across()
    else:
        body = kernel.softmax_along() if variant.order == "along" else kernel.softmax_across()
    return "\n".join([f"def {job.kind}(data, strides, length, width):", *emit.indented(_SET_UP + body), ""])


def _larger(a: Value, b: Value) -> Value:
    """NaN may be missed: it spoils its line anyway, through the sum."""
    return where(a > b, a, b)


class _Kernel:
    def __init__(self, job: LineJob, variant: Variant) -> None:
        self.job = job
        self.variant = variant
        self.writer = Writer()
        self.dtypes = [operand.dtype for operand in job.nest.operands]
        self.x = self.loaded(0)
        # Where the output can hold an exponential exactly, it need not be computed twice.
        self.keeps_exponentials = job.kind == "softmax" and self.dtypes[_OUT] is job.accumulator
        steps = variant.along if variant.order == "along" else variant.across
        self.hint = (
            []
            if steps == (None, None)
            else ["vectorise()" if variant.order == "unrolled" else "vectorise(4)"]
        )

    def loaded(self, position: int) -> Value:
        return applied(self.job.load, argument(position, self.dtypes[_IN]))[0]

    def place(self, k: int, i: str) -> tuple[str, str]:
        steps = self.variant.along[k], self.variant.across[k]
        return folding.place(self.dtypes[k], k, i, *steps)

    def element(self, k: int = _IN, i: str = "i") -> tuple[str, ...]:
        return emit.loads(self.dtypes[k], *self.place(k, i))

    def set(self, target: tuple[str, ...], value: Value, *arguments: tuple[str, ...]) -> list[str]:
        return self.writer.set([target], flatten(self.job.kind, [value]), arguments)

    def store(self, values: dict[str, Value], arguments: Names) -> list[str]:
        """Convert values for the output, and write each at its position along the line."""
        converted = [applied(self.job.store, value)[0] for value in values.values()]
        lines, results = self.writer.evaluate(flatten(self.job.kind, converted), arguments)
        for i, parts in zip(values, results, strict=True):
            lines += emit.stores(self.dtypes[_OUT], *self.place(_OUT, i), parts)
        return lines

    def unrolled(self) -> list[str]:
        line = [self.loaded(i) for i in range(self.variant.length)]
        if self.job.kind == "cumsum":
            results = list(accumulate(line, initial=line[0].like(0)))[1:]
        else:
            top = reduce(_larger, line)
            terms = [maths.exp(x - top) for x in line]
            norm = self.norm(reduce(Value.__add__, terms))
            results = (
                [e * norm for e in terms] if self.job.kind == "softmax" else [x - top - norm for x in line]
            )
        positions = list(map(str, range(len(line))))
        elements = [self.element(_IN, i) for i in positions]
        return loop(
            "j", "width", self.store(dict(zip(positions, results, strict=True)), elements) + self.hint
        )

    def scan_step(self, total: tuple[str, ...]) -> list[str]:
        dtype = self.job.accumulator
        lines = self.set(total, argument(1, dtype) + self.x, self.element(), total)
        return lines + self.store({"i": argument(0, dtype)}, [total])

    def scan_along(self) -> list[str]:
        (total,) = names("total", [self.job.accumulator])
        start = self.set(total, constant(0, self.job.accumulator))
        return loop("j", "width", start + loop("i", "length", self.scan_step(total)))

    def scan_across(self) -> list[str]:
        dtype = self.job.accumulator
        total = emit.loads(dtype, "totals", "j")
        lines = [f"totals = stack({emit.type_name(dtype)}, {len(total) * MAX_WIDTH})"]
        lines += loop("j", "width", self.set(total, constant(0, dtype)))
        return lines + loop("i", "length", loop("j", "width", self.scan_step(total) + self.hint))

    def norm(self, total: Value) -> Value:
        """What the last sweep multiplies by, or subtracts."""
        total = total.to(self.job.accumulator)
        return 1 / total if self.job.kind == "softmax" else maths.log(total)

    def exponential(self, top: str) -> list[str]:
        dtype = self.job.accumulator
        lines = self.set(("term",), maths.exp(self.x - argument(1, dtype)), self.element(), (top,))
        return lines + (self.store({"i": argument(0, dtype)}, [("term",)]) if self.keeps_exponentials else [])

    def normalise(self, top: str, norm: str) -> list[str]:
        dtype = self.job.accumulator
        shifted, factor = self.x - argument(1, dtype), argument(2, dtype)
        term = argument(3, dtype) if self.keeps_exponentials else maths.exp(shifted)
        result = term * factor if self.job.kind == "softmax" else shifted - factor
        return self.store({"i": result}, [self.element(), (top,), (norm,), self.element(_OUT)]) + self.hint

    def softmax_along(self) -> list[str]:
        dtype = self.job.accumulator
        lines = [*self.writer.extreme(self.job.load, [self.element()], "max", "length"), "total = 0.0"]
        if self.hint:
            terms = [*self.exponential("best"), "partial = reassoc_add(partial, term)", *self.hint]
            block = [f"partial = {dtype}(0)"]
            block += loop("i", f"first, min(first + {_BLOCK}, length)", terms)
            lines += loop("first", f"0, length, {_BLOCK}", [*block, "total += float64(partial)"])
        else:
            lines += loop("i", "length", [*self.exponential("best"), "total += float64(term)"])
        lines += self.set(("norm",), self.norm(argument(0, float64)), ("total",))
        return loop("j", "width", lines + loop("i", "length", self.normalise("best", "norm")))

    def softmax_across(self) -> list[str]:
        dtype, top = self.job.accumulator, ("tops[j]",)
        lines = [f"{name} = stack({kind}, {MAX_WIDTH})" for name, kind in (("tops", dtype), ("norms", dtype))]
        lines += [f"totals = stack(float64, {MAX_WIDTH})"]
        lines += loop("j", "width", [f"tops[j], totals[j] = {dtype}(-inf), 0.0"])
        larger, values = self.writer.evaluate(self.job.load, [self.element()])
        larger += self.writer.merge([top], values, "max", dtype)
        terms = [*self.exponential("tops[j]"), "totals[j] += float64(term)"]
        for sweep in (larger, terms):
            lines += loop("i", "length", loop("j", "width", sweep + self.hint))
        lines += loop("j", "width", self.set(("norms[j]",), self.norm(argument(0, float64)), ("totals[j]",)))
        return lines + loop("i", "length", loop("j", "width", self.normalise("tops[j]", "norms[j]")))
