"""Softmax and scan kernels. A team of threads works along each line."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from math import prod

from opscope.engine.backends import softmax
from opscope.engine.backends.cuda.kernels import access
from opscope.engine.backends.cuda.kernels.grid import MAX_THREADS, Grid
from opscope.engine.backends.cuda.kernels.teams import BUSY_THREADS, Teams, merge_over_team
from opscope.engine.backends.cuda.program import Place, Span, Step, workspace
from opscope.engine.backends.jobs import LineJob, linear_index
from opscope.engine.backends.loops import Element, Slot, Source, Variable
from opscope.engine.core.strides import ceil_div
from opscope.engine.scalar.value import Value

_RUN = 4  # the neighbouring elements that a lane scans by itself
_MOST_PARTS = 1024
_OUT, _IN, _WORKSPACE = range(3)


@dataclass(frozen=True)
class Lines:
    job: LineJob
    aligned: bool

    @property
    def length(self) -> int:
        return self.job.nest.shape[0]

    @property
    def rows(self) -> int:
        return prod(self.job.nest.shape[1:])

    @cached_property
    def width(self) -> int | None:
        operands = self.job.nest.operands
        if self.job.is_scan or not self.aligned or not all(map(access.in_vectors, operands)):
            return None
        width = access.vector_width(operands)
        return width if width and self.length % width == 0 else None

    @cached_property
    def teams(self) -> Teams:
        along, *across = map(abs, self.job.nest.inputs[0].stride_bytes)
        inner = along <= min(filter(None, across), default=along)
        return Teams.for_rows(self.rows, self.length // (self.width or 1), _RUN, inner=inner)

    @cached_property
    def part_length(self) -> int:
        """A scan of few, long lines is cut into parts, so that it can fill the GPU."""
        sweep = self.teams.lanes * _RUN
        wanted = min(BUSY_THREADS // (self.rows * self.teams.lanes), self.length // (4 * sweep), _MOST_PARTS)
        return ceil_div(self.length, max(wanted, 1) * sweep) * sweep if self.job.is_scan else self.length

    @property
    def parts(self) -> int:
        return ceil_div(self.length, self.part_length)

    @property
    def geometry(self) -> tuple[int, int]:
        return self.teams.blocks(self.rows, self.parts), self.teams.threads

    @property
    def workspaces(self) -> tuple[Span, ...]:
        return (workspace(self.job.accumulator, self.rows * self.parts),) if self.parts > 1 else ()

    def thread_of(self, point: tuple[int, ...]) -> int:
        part, along = divmod(point[0], self.part_length)
        lane = along // (_RUN if self.job.is_scan else self.width or 1) % self.teams.lanes
        return self.teams.thread_of(self.rows, linear_index(point[1:], self.job.nest.shape[1:]), part, lane)

    def steps(self) -> Iterator[Step]:
        if self.parts > 1:
            yield from _PartTotals(self).steps()
        yield from (_Scan if self.job.is_scan else _Softmax)(self).steps()


class _LineKernel(Grid):
    """The start of every line kernel: it finds its line in the output and in the input."""

    def __init__(self, lines: Lines) -> None:
        nest = lines.job.nest
        super().__init__(*lines.geometry, wide=access.needs_wide_offsets(nest))
        self.lines, self.job = lines, lines.job
        lines.teams.write_lines(self, nest, lines.parts if lines.job.is_scan else None)

    def item(self, k: int, item: str) -> Element:
        operand, width = self.job.nest.operands[k], self.lines.width
        address = self.offset(f"line{k}", f"line{k}_stride", [item], [operand.stride_bytes[0] * (width or 1)])
        return Element(operand.dtype, address, width=width)

    def read(self, item: str) -> list[Variable]:
        return [self.value(self.job.load, lane) for lane in self.load_lanes(self.item(_IN, item))]

    def write(self, item: str, results: Sequence[Variable]) -> None:
        self.copy(self.item(_OUT, item), *(self.value(self.job.store, result) for result in results))

    def fresh(self, name: str) -> Variable:
        self.start([total := Variable(name, self.job.accumulator)], self.job.combine)
        return total


class _Softmax(_LineKernel):
    """Three sweeps, of which the later two find the line in the cache."""

    def __init__(self, lines: Lines) -> None:
        super().__init__(lines)
        rules, top = softmax.KINDS[self.job.kind], Variable("top", self.job.accumulator)
        # An idle team reads nothing, because the line that it repeats may be overwritten in place.
        items = self.number("items", lines.length // (lines.width or 1))
        self.let("end", f"where(active, {items}, {self.index('0')})")
        self.start([top], "max")
        with self.loop("item", "lane", "end", "lanes"):
            for x in self.read("item"):
                self.accumulate([top], "max", [x])
        merge_over_team(self, [top], "max")
        total, lost = self.fresh("total"), self.fresh("lost")
        with self.loop("item", "lane", "end", "lanes"):
            terms = [self.value(softmax.term, x, top) for x in self.read("item")]
            self.assign([total, lost], _compensated_sum, total, lost, *terms)
        merge_over_team(self, [total], self.job.combine)
        norm = self.value(rules.norm, total)
        with self.loop("item", "lane", "end", "lanes"):
            self.write("item", [self.value(rules.result, x, top, norm) for x in self.read("item")])


def _compensated_sum(total: Value, lost: Value, *terms: Value) -> list[Value]:
    """Kahan's method, which keeps a long line's sum accurate."""
    term = sum(terms[1:], terms[0]) - lost
    return [total + term, ((total + term) - total) - term]


class _Part(_LineKernel):
    """A team has the part of a line from `start` to `end`."""

    def __init__(self, lines: Lines) -> None:
        super().__init__(lines)
        self.let_index("start", f"part * {self.number('part_length', lines.part_length)}")
        self.number("length", lines.length)
        self.let("end", f"where(length - start > part_length, {self.index('start + part_length')}, length)")
        self.carry = self.fresh("carry")

    def part_total(self, part: str) -> Element:
        return Element(
            self.job.accumulator, self.address("totals", Place(_WORKSPACE)), f"{part} * rows + row"
        )

    def add_to_carry(self, first: str, end: str, term: Callable[[str], Sequence[Source]]) -> None:
        with self.loop("item", first, end, "lanes"):
            self.accumulate([self.carry], self.job.combine, term("item"))
        merge_over_team(self, [self.carry], self.job.combine)


class _PartTotals(_Part):
    """The sum of each part, for the scan of the later parts to start from."""

    def __init__(self, lines: Lines) -> None:
        super().__init__(lines)
        self.add_to_carry("start + lane", "end", self.read)
        with self.block("if active and lane == 0"):
            self.copy(self.part_total("part"), self.carry)


class _Scan(_Part):
    def __init__(self, lines: Lines) -> None:
        super().__init__(lines)
        if lines.parts > 1:
            self.add_to_carry("lane", "part", lambda at: [self.part_total(at)])
        shared = self.array("running", self.job.accumulator, MAX_THREADS)
        with self.loop("start", "start", "end", f"lanes * {_RUN}"):
            sums = self._scan_own_run()
            before = self._scan_team(shared, sums[-1])
            for k, total in enumerate(sums):
                with self.block(f"if active and at{k} < end"):
                    self.accumulate([total], self.job.combine, [before])
                    self.write(f"at{k}", [total])

    def _scan_own_run(self) -> list[Variable]:
        sums = [self.fresh(f"sum{k}") for k in range(_RUN)]
        for k, total in enumerate(sums):
            self.let_index(f"at{k}", f"start + lane * {_RUN} + {k}")
            with self.block(f"if active and at{k} < end"):
                self.copy(total, *self.read(f"at{k}"))
        for earlier, total in pairwise(sums):
            self.accumulate([total], self.job.combine, [earlier])
        return sums

    def _scan_team(self, shared: Callable[[str], Slot], own: Variable) -> Variable:
        """The sum of all that precedes this lane's run. Advances the carry."""
        upto, before = (Variable(name, own.dtype) for name in ("upto", "before"))
        self.copy(upto, own)
        self.copy(shared("thread"), upto)
        self.barrier()
        self.let_index("gap", "1")
        with self.block("while gap < lanes"):
            with self.block("if lane >= gap"):
                self.accumulate([upto], self.job.combine, [shared("thread - (gap << lane_shift)")])
            self.barrier()
            self.copy(shared("thread"), upto)
            self.barrier()
            self.let_index("gap", "gap << 1")
        self.copy(before, self.carry)
        with self.block("if lane > 0"):
            self.accumulate([before], self.job.combine, [shared("thread - (1 << lane_shift)")])
        self.accumulate(
            [self.carry], self.job.combine, [shared("thread + ((lanes - 1 - lane) << lane_shift)")]
        )
        self.barrier()
        return before
