"""Source for a reduction's two kernels: one adds rows to the running totals, and one stores them.

`driver` describes their arguments. In both, `i` counts along the reduced dim and `j` across outputs.
"""

from collections.abc import Sequence
from enum import Enum, auto
from typing import NamedTuple

from opscope.engine.backends.combine import state_dtypes
from opscope.engine.backends.cpu.language import Generated
from opscope.engine.backends.cpu.reduction import folding
from opscope.engine.backends.cpu.reduction.layout import INTERLEAVED_RUN, MIN_VECTOR, Layout, Steps, steps_of
from opscope.engine.backends.cpu.tile import Tile
from opscope.engine.backends.cpu.vector_maths import expand
from opscope.engine.backends.jobs import ArrayRef, Combine, ReductionJob
from opscope.engine.backends.loops import Element, Integer, Variable, variables
from opscope.engine.scalar.value import Value

_LONG_BLOCK = 2048  # where nothing is rounded, a block need only stay in the first-level cache
_LANES = INTERLEAVED_RUN // 16  # for each interleaved output, so that a lane takes 16 additions
_ROWS_AT_ONCE = 8
_CHEAP_NODES = 12  # a costlier load is not worth repeating for each of those rows
_CACHED_BYTES = 32 << 20  # fixed, so that a sum's rounding does not depend on the machine's cache


class Order(Enum):
    SCALAR = auto()  # one element at a time, at any strides
    INNER = auto()  # vectors run along the reduced dim
    OUTER = auto()  # vectors run across outputs
    INTERLEAVED = auto()  # rows of a few outputs follow one another, and are read as one long row


class Variant(NamedTuple):
    """What is compiled into the accumulating kernel."""

    order: Order
    along: Steps
    across: Steps
    group: int = 1  # OUTER: rows that are combined in registers; INTERLEAVED: the outputs in a row
    has_spare_rows: bool = False  # the rows may not make whole groups


def variant_of(job: ReductionJob, layout: Layout) -> Variant:
    inputs, first = job.nest.inputs, len(job.nest.outputs)
    along, across = (steps_of(dims[0].stride_bytes[first:], inputs) for dims in (layout.reduced, layout.kept))
    unknown = (None,) * len(inputs)
    if layout.is_small:
        return Variant(Order.SCALAR, unknown, unknown)
    dense = layout.is_interleaved and set(zip(along, across, strict=True)) == {(layout.width, 1)}
    if dense and job.combine == "sum" and job.accumulator.is_inexact:
        return Variant(Order.INTERLEAVED, (1,) * len(inputs), (0,) * len(inputs), group=layout.width)
    if not layout.across:
        return Variant(Order.INNER, along, unknown)
    if (rows := layout.reduced[0].size) < MIN_VECTOR:
        return Variant(Order.OUTER, along, across, group=rows)
    if len(expand(job.load).nodes) > _CHEAP_NODES:
        return Variant(Order.OUTER, unknown, across)
    return Variant(Order.OUTER, unknown, across, group=_ROWS_AT_ONCE, has_spare_rows=True)


def is_packed(steps: Steps, operands: Sequence[ArrayRef]) -> bool:
    """Whether every load can be a vector load."""
    return all(step is not None or operand.is_index for step, operand in zip(steps, operands, strict=True))


def _adds_line_by_line(job: ReductionJob, variant: Variant) -> bool:
    """Whether a sum only waits for memory. AMD's prefetcher then falls behind a step of four cache lines."""
    from opscope.engine.backends.cpu.machine import processor  # loads LLVM, which a plan does not need

    is_plain = job.combine == "sum" and variant.along == (1,) and len(job.load.nodes) == 1
    is_uncached = job.nest.numel * job.accumulator.itemsize > _CACHED_BYTES
    return is_plain and is_uncached and processor().has("avx512f")  # whose vector is one cache line


def accumulate_source(job: ReductionJob, layout: Layout) -> Generated:
    variant = variant_of(job, layout)
    kernel = _Accumulator(job, variant)
    {Order.INTERLEAVED: kernel.interleaved, Order.OUTER: kernel.outer}.get(variant.order, kernel.inner)()
    return kernel.source("accumulate")


def finish_source(job: ReductionJob, layout: Layout) -> Generated:
    outputs = job.nest.outputs
    steps = steps_of(layout.kept[0].stride_bytes[: len(outputs)], outputs)
    if not layout.across or set(steps) != {1}:  # storing is then too small a share of the work to vectorise
        steps = (None,) * len(outputs)
    kernel = _Kernel(job)
    targets = [kernel.element(k, output.dtype, across=steps[k], i="0") for k, output in enumerate(outputs)]
    with kernel.loop("j", "n1", vectors=int(None not in steps)):
        kernel.assign(targets, job.finish, *kernel.totals, *targets)
    return kernel.source("finish")


class _Kernel(Tile):
    parameters = "cursors, context"

    def __init__(self, job: ReductionJob) -> None:
        super().__init__(len(job.nest.operands), job.scalars)
        self.job = job
        self.state = state_dtypes(job.combine, folding.total_dtype(job.combine, job.accumulator))
        self.totals = [
            Element(dtype, self.once(f"totals{k}", f"context[{k + 1}]"), "j")
            for k, dtype in enumerate(self.state)
        ]

    def words(self, k: int) -> tuple[str, str, str]:
        return f"cursors[{3 * k}]", f"cursors[{3 * k + 1}]", f"cursors[{3 * k + 2}]"

    def scalar_word(self, k: int) -> str:
        return f"ptr(context[0], int64)[{k}]"


class _Accumulator(_Kernel):
    def __init__(self, job: ReductionJob, variant: Variant) -> None:
        super().__init__(job)
        self.variant = variant

    def elements(self, i: str) -> list[Element | Integer]:
        found: list[Element | Integer] = []
        for k, operand in enumerate(self.job.nest.inputs):
            element = self.element(k, operand.dtype, self.variant.along[k], self.variant.across[k], i)
            found.append(Integer(element.address) if operand.is_index else element)
        return found

    def terms(self, i: str) -> list[Variable]:
        return self.compute(self.job.load, *self.elements(i))

    def outer(self) -> None:
        group = self.variant.group
        if self.variant.has_spare_rows:
            self._row_groups("0", self.let("grouped", f"n0 - n0 % {group}"), group)
            self._row_groups("grouped", "n0", 1)
        else:
            self._row_groups("0", "n0", group)

    def _row_groups(self, first: str, last: str, group: int) -> None:
        with self.loop("i", first, last, group), self.loop("j", "n1", vectors=4):
            partial = self.terms("i")
            if group > 1:
                with self.loop("u", 1, group):
                    self.accumulate(partial, self.job.combine, self.terms("(i + u)"))
            self.accumulate(self.totals, self.job.combine, partial)

    def interleaved(self) -> None:
        """Add long rows into lanes, which is quicker than shuffling the outputs' elements apart."""
        columns, partial = self.variant.group, variables("partial", self.state)
        count = _LANES * columns
        lane = [self.array("lanes", self.job.accumulator, count)("k")]
        with self.loop("k", count):
            self.start(lane, "sum")
        with (
            self.loop("first", 0, f"n0 * {columns}", count),
            self.loop("k", f"min({count}, n0 * {columns} - first)", vectors=4),
        ):
            self.accumulate(lane, "sum", self.terms("(first + k)"))
        with self.loop("j", "n1"):
            self.start(partial, "sum")
            with self.loop("k", "j", count, columns):
                self.accumulate(partial, "sum", lane, any_order=True)
            self.accumulate(self.totals, "sum", partial)

    def inner(self) -> None:
        job = self.job
        packed = self.variant.order is Order.INNER and is_packed(self.variant.along, job.nest.inputs)
        is_extreme = job.combine in ("max", "min")
        searches = packed and (is_extreme or (job.combine in ("argmax", "argmin") and _positions_rise(job)))
        # More lanes mean less waiting, and less rounding in each.
        block, vectors = folding.BLOCK, 4 if packed and job.combine == "sum" else 0
        if searches:
            block = _LONG_BLOCK
        elif _adds_line_by_line(job, self.variant):
            vectors = 1
            if self.state[0] is not job.accumulator:  # only a wider total takes more blocks at no loss
                block //= 2
        with self.loop("j", "n1"), self.loop("first", 0, "n0", block):
            self.let("last", f"min(first + {block}, n0)")
            if searches:
                side: Combine = "max" if job.combine.endswith("max") else "min"
                best = folding.extreme(self, side, job.load, self.elements("i"), "first", "last")
                partial = [best] if is_extreme else self._first_equal_to(best)
            else:
                partial = self._fold(vectors, packed=packed)
            self.accumulate(self.totals, job.combine, partial)

    def _fold(self, vectors: int, *, packed: bool) -> list[Variable]:
        job = self.job
        # Without vector lanes to spread it over, a block is too long to add in float32.
        partial = variables("partial", state_dtypes(job.combine, job.accumulator) if packed else self.state)
        self.start(partial, job.combine)
        with self.loop("i", "first", "last", vectors=vectors):
            self.accumulate(
                partial, job.combine, self.terms("i"), any_order=self.variant.order is Order.INNER
            )
        return partial

    def _first_equal_to(self, best: Variable) -> list[Variable]:
        """Look through the block again for where `best` first occurs, which also vectorises."""
        none = f"int32({_LONG_BLOCK})"
        self.let("offset, found", f"int32(0), {none}")
        with self.loop("i", "first", "last"):
            matches = self.value(_matches, self.terms("i")[0], best)
            self.let("found", f"min(found, where({matches.name}, offset, {none}))")
            self.let("offset", "offset + int32(1)")
        return self.terms("(first + found)")


def _matches(x: Value, best: Value) -> Value:
    return (x == best) | (x != x) if x.dtype.is_inexact else x == best


def _positions_rise(job: ReductionJob) -> bool:
    """Whether the first of equal elements along any dim has the lowest position."""
    node = job.load.nodes[job.load.results[1][0]]
    if node.primitive != "input":
        return False
    operand = job.nest.inputs[node.payload[0]]
    return operand.is_index and min(operand.stride_bytes) >= 0
