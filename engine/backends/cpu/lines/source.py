"""The loop of a line job. `i` counts along a line, and `j` across lines."""

from contextlib import AbstractContextManager
from functools import reduce
from typing import Literal, NamedTuple

from opscope.engine.backends import softmax
from opscope.engine.backends.cpu.language import Generated
from opscope.engine.backends.cpu.reduction import folding
from opscope.engine.backends.cpu.reduction.layout import MAX_WIDTH, Steps
from opscope.engine.backends.cpu.tile import Tile
from opscope.engine.backends.jobs import LineJob
from opscope.engine.backends.loops import Element, Source, Target, Variable, conversion
from opscope.engine.core.dtypes import float64
from opscope.engine.scalar.value import Value, where

_OUT, _IN = 0, 1
_BLOCK = 256  # exponentials that are added in the accumulator's dtype before they join a float64 total


class Variant(NamedTuple):
    order: Literal["along", "across", "unrolled"]
    along: Steps = (None, None)
    across: Steps = (None, None)
    length: int = 0  # of an unrolled line


def loop_source(job: LineJob, variant: Variant) -> Generated:
    kernel = (_Scan if job.is_scan else _Softmax)(job, variant)
    {"along": kernel.along, "across": kernel.across, "unrolled": kernel.unrolled}[variant.order]()
    return kernel.source(job.kind)


class _Kernel(Tile):
    def __init__(self, job: LineJob, variant: Variant) -> None:
        super().__init__(operands=2)
        self.job, self.variant = job, variant
        self.positions = list(map(str, range(variant.length)))
        steps = variant.along if variant.order == "along" else variant.across
        self.vectors = 0 if steps == (None, None) else 1 if variant.order == "unrolled" else 4

    def at(self, k: int, i: str = "i") -> Element:
        return self.element(
            k, self.job.nest.operands[k].dtype, self.variant.along[k], self.variant.across[k], i
        )

    def read(self, i: str = "i") -> Variable:
        return self.value(self.job.load, self.at(_IN, i))

    def write(self, result: Source, i: str = "i") -> None:
        self.assign([self.at(_OUT, i)], self.job.store, result)

    def across_lines(self) -> AbstractContextManager[None]:
        return self.loop("j", "n1", vectors=self.vectors)


class _Scan(_Kernel):
    def along(self) -> None:
        total = Variable("total", self.job.accumulator)
        with self.loop("j", "n1"):
            self.start([total], self.job.combine)
            with self.loop("i", "n0"):
                self._step(total, self.read())

    def across(self) -> None:
        total = self.array("totals", self.job.accumulator, MAX_WIDTH)("j")
        with self.loop("j", "n1"):
            self.start([total], self.job.combine)
        with self.loop("i", "n0"), self.across_lines():
            self._step(total, self.read())

    def unrolled(self) -> None:
        total = Variable("total", self.job.accumulator)
        with self.across_lines():
            self.start([total], self.job.combine)
            for i, x in [(i, self.read(i)) for i in self.positions]:
                self._step(total, x, i)

    def _step(self, total: Target, x: Variable, i: str = "i") -> None:
        self.accumulate([total], self.job.combine, [x])
        self.write(total, i)


class _Softmax(_Kernel):
    def along(self) -> None:
        total, partial = Variable("total", float64), Variable("partial", self.job.accumulator)
        with self.loop("j", "n1"):
            top = folding.extreme(self, "max", self.job.load, [self.at(_IN)], "n0")
            self.start([total], "sum")
            if self.vectors:
                with self.loop("first", 0, "n0", _BLOCK):
                    self.start([partial], "sum")
                    with self.loop("i", "first", f"min(first + {_BLOCK}, n0)", vectors=self.vectors):
                        self.accumulate([partial], "sum", [self._term(top)], any_order=True)
                    self.accumulate([total], "sum", [partial])
            else:
                with self.loop("i", "n0"):
                    self.accumulate([total], "sum", [self._term(top)])
            norm = self._norm(total)
            with self.loop("i", "n0", vectors=self.vectors):
                self._normalise(top, norm)

    def across(self) -> None:
        top, norm = (self.array(name, self.job.accumulator, MAX_WIDTH)("j") for name in ("tops", "norms"))
        total = self.array("totals", float64, MAX_WIDTH)("j")
        with self.loop("j", "n1"):
            self.start([top], "max")
            self.start([total], "sum")
        with self.loop("i", "n0"), self.across_lines():
            self.accumulate([top], "max", [self.read()])
        with self.loop("i", "n0"), self.across_lines():
            self.accumulate([total], "sum", [self._term(top)])
        with self.loop("j", "n1"):
            self.copy(norm, self._norm(total))
        with self.loop("i", "n0"), self.across_lines():
            self._normalise(top, norm)

    def unrolled(self) -> None:
        with self.across_lines():
            line = list(map(self.read, self.positions))
            top = self.value(_largest, *line)
            terms = [self.value(softmax.term, x, top) for x in line]
            norm = self._norm(self.value(_sum, *terms))
            for i, x, term in zip(self.positions, line, terms, strict=True):
                if self.job.kind == "softmax":
                    self.write(self.value(softmax.scaled, term, norm), i)
                else:
                    self.write(self.value(softmax.KINDS[self.job.kind].result, x, top, norm), i)

    @property
    def _keeps_terms(self) -> bool:
        """Where the output can hold an exponential exactly, it need not be computed twice."""
        return self.job.kind == "softmax" and self.job.nest.outputs[0].dtype is self.job.accumulator

    def _term(self, top: Source) -> Variable:
        term = self.value(softmax.term, self.read(), top)
        if self._keeps_terms:
            self.write(term)
        return term

    def _norm(self, total: Source) -> Variable:
        return self.value(
            softmax.KINDS[self.job.kind].norm, self.value(conversion(self.job.accumulator), total)
        )

    def _normalise(self, top: Source, norm: Source) -> None:
        if self._keeps_terms:
            self.write(self.value(softmax.scaled, self.at(_OUT), norm))
        else:
            self.write(self.value(softmax.KINDS[self.job.kind].result, self.read(), top, norm))


def _largest(*line: Value) -> Value:
    """NaN may be missed: it spoils its line anyway, through the sum."""
    return reduce(lambda a, b: where(a > b, a, b), line)


def _sum(*terms: Value) -> Value:
    return reduce(Value.__add__, terms)
