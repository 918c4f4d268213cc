"""Softmax and cumulative-sum kernels. A team of threads works along each line."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from math import prod

from opscope.engine.backends import combine
from opscope.engine.backends.cuda.kernels import access
from opscope.engine.backends.cuda.kernels.emit import type_name
from opscope.engine.backends.cuda.kernels.teams import BUSY_THREADS, Teams, write_tree
from opscope.engine.backends.cuda.kernels.writer import MAX_THREADS, Writer
from opscope.engine.backends.cuda.program import Place, Span, Step, ceil_div, workspace
from opscope.engine.backends.jobs import LineJob

_RUN = 4  # the neighbouring elements that a lane scans by itself
_MOST_PARTS = 1024
_WORKSPACE = 2  # after the output and the input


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

    @property
    def is_scan(self) -> bool:
        return self.job.kind == "cumsum"

    @cached_property
    def width(self) -> int | None:
        operands = self.job.nest.operands
        if self.is_scan or not self.aligned or not all(map(access.in_vectors, operands)):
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
        return ceil_div(self.length, max(wanted, 1) * sweep) * sweep if self.is_scan else self.length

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
        lane = along // (_RUN if self.is_scan else self.width or 1) % self.teams.lanes
        return self.teams.thread_of(
            self.rows, access.linear_index(point[1:], self.job.nest.shape[1:]), part, lane
        )

    def steps(self) -> list[Step]:
        if not self.is_scan:
            return [_Softmax(self).step()]
        totals = [_Scan(self).totals_step()] if self.parts > 1 else []
        return [*totals, _Scan(self).step()]


class _LineKernel:
    """The start of every line kernel: it finds `out_line` and `in_line`, the addresses of its line."""

    def __init__(self, lines: Lines) -> None:
        self.lines, self.job = lines, lines.job
        self.accumulator, nest = lines.job.accumulator, lines.job.nest
        self.output, self.input = nest.operands
        self.writer = writer = Writer(wide=access.needs_wide_offsets(nest))
        self.load = writer.function("load", self.job.load, [[self.input.dtype]])
        self.store = writer.function("store", self.job.store, [[self.accumulator]])
        self.add = writer.function("add", combine.merge("sum", self.accumulator), [[self.accumulator]] * 2)
        self.zero = writer.function("zero", combine.identity("sum", self.accumulator), [])()
        lines.teams.write_position(writer, lines.rows, lines.parts if lines.is_scan else None)
        kept = writer.coordinates("kept", "row", nest.shape[1:])
        for buffer, (name, operand) in enumerate(zip(("out", "in"), nest.operands, strict=True)):
            base = writer.address(f"{name}0", Place(buffer))
            writer.line(
                f"{name}_line = {writer.offset(base, f'{name}_kept', kept, operand.stride_bytes[1:])}"
            )

    def address(self, name: str, item: str) -> str:
        stride = (self.output if name == "out" else self.input).stride_bytes[0] * (self.lines.width or 1)
        return self.writer.offset(f"{name}_line", f"{name}_stride", [item], [stride])


class _Softmax(_LineKernel):
    """Three sweeps, of which the later two find the line in the cache."""

    def step(self) -> Step:
        writer, accumulator = self.writer, self.accumulator
        larger = writer.function("larger", combine.merge("max", accumulator), [[accumulator]] * 2)
        # An idle team reads nothing, because the line that it repeats may be overwritten in place.
        items = writer.number("items", self.lines.length // (self.lines.width or 1))
        writer.line(f"end = where(active, {items}, {writer.index('0')})")
        writer.line(f"top = {type_name(accumulator)}(-inf)")
        with self._sweep() as values:
            for value in values:
                writer.line(f"top = {larger('top', value)}")
        write_tree(writer, "top", [accumulator], larger)
        writer.line(f"total = lost = {self.zero}")
        with self._sweep() as values:
            # Kahan's compensation keeps a long line's sum accurate.
            writer.line(f"term = {' + '.join(f'exp({value} - top)' for value in values)} - lost")
            writer.line("lost = ((total + term) - total) - term")
            writer.line("total = total + term")
        write_tree(writer, "total", [accumulator], self.add)
        self._write_results()
        return writer.step(*self.lines.geometry)

    def _write_results(self) -> None:
        writer, width = self.writer, self.lines.width
        is_log = self.job.kind == "log_softmax"
        writer.line(
            "log_total = log(total)" if is_log else f"scale = {type_name(self.accumulator)}(1) / total"
        )
        with self._sweep() as values:
            formula = "({} - top) - log_total" if is_log else "exp({} - top) * scale"
            results = [self.store(formula.format(value)) for value in values]
            value = f"({', '.join(results)},)" if width else results[0]
            writer.line(access.store(self.output.dtype, self.address("out", "item"), value, width))

    @contextmanager
    def _sweep(self) -> Iterator[list[str]]:
        writer, width = self.writer, self.lines.width
        writer.line("item = lane")
        with writer.block("while item < end"):
            lane = access.read_lanes(writer, "loaded", self.input, "in0", self.address("in", "item"), width)
            yield [self.load(lane(k)) for k in range(width or 1)]
            writer.assign_index("item", "item + lanes")


class _Scan(_LineKernel):
    def __init__(self, lines: Lines) -> None:
        super().__init__(lines)
        writer = self.writer
        writer.assign_index("start", f"part * {writer.number('part_length', lines.part_length)}")
        writer.number("length", lines.length)
        writer.line(
            f"end = where(length - start > part_length, {writer.index('start + part_length')}, length)"
        )

    def totals_step(self) -> Step:
        """The sum of each part, for the scan of the later parts to start from."""
        self._write_sum("start + lane", "end", self._element)
        with self.writer.block("if active and lane == 0"):
            self.writer.line(access.store(self.accumulator, self._total_address("part"), "carry"))
        return self.writer.step(*self.lines.geometry)

    def step(self) -> Step:
        writer = self.writer
        if self.lines.parts > 1:
            self._write_sum("lane", "part", lambda at: access.load(self.accumulator, self._total_address(at)))
        else:
            writer.line(f"carry = {self.zero}")
        shared = writer.shared("running", [self.accumulator], MAX_THREADS)
        with writer.block("while start < end"):
            self._write_own_run()
            self._write_team_scan(shared)
            for k in range(_RUN):
                with writer.block(f"if active and at{k} < end"):
                    result = self.store(self.add("before", f"sum{k}"))
                    writer.line(access.store(self.output.dtype, self.address("out", f"at{k}"), result))
            writer.assign_index("start", f"start + lanes * {_RUN}")
        return writer.step(*self.lines.geometry)

    def _element(self, at: str) -> str:
        return self.load(access.load(self.input.dtype, self.address("in", at)))

    def _total_address(self, part: str) -> str:
        base = self.writer.address("totals", Place(_WORKSPACE))
        return f"{base} + ({part} * rows + row) * {self.accumulator.itemsize}"

    def _write_sum(self, first: str, end: str, term: Callable[[str], str]) -> None:
        writer = self.writer
        writer.line(f"carry = {self.zero}")
        writer.assign_index("item", first)
        with writer.block(f"while item < {end}"):
            writer.line(f"carry = {self.add('carry', term('item'))}")
            writer.assign_index("item", "item + lanes")
        write_tree(writer, "carry", [self.accumulator], self.add)

    def _write_own_run(self) -> None:
        writer = self.writer
        for k in range(_RUN):
            writer.assign_index(f"at{k}", f"start + lane * {_RUN} + {k}")
            writer.line(f"sum{k} = {self.zero}")
            with writer.block(f"if active and at{k} < end"):
                writer.line(f"sum{k} = {self._element(f'at{k}')}")
        for k in range(1, _RUN):
            writer.line(f"sum{k} = {self.add(f'sum{k - 1}', f'sum{k}')}")

    def _write_team_scan(self, shared: Callable[[str], str]) -> None:
        """Set `before`, the sum of all that precedes this lane's run, and advance `carry`."""
        writer = self.writer
        writer.line(f"{shared('thread')} = upto = sum{_RUN - 1}")
        writer.barrier()
        writer.assign_index("gap", "1")
        with writer.block("while gap < lanes"):
            with writer.block("if lane >= gap"):
                writer.line(f"upto = {self.add(shared('thread - (gap << lane_shift)'), 'upto')}")
            writer.barrier()
            writer.line(f"{shared('thread')} = upto")
            writer.barrier()
            writer.assign_index("gap", "gap << 1")
        writer.line("before = carry")
        with writer.block("if lane > 0"):
            writer.line(f"before = {self.add('carry', shared('thread - (1 << lane_shift)'))}")
        writer.line(f"carry = {self.add('carry', shared('thread + ((lanes - 1 - lane) << lane_shift)'))}")
        writer.barrier()
