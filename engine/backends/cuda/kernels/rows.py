"""Row jobs. A team of threads makes every sweep of a line, and the later ones find it in the cache."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from math import prod

from opscope.engine.backends.cuda.kernels import access
from opscope.engine.backends.cuda.kernels.grid import Grid
from opscope.engine.backends.cuda.kernels.teams import Teams, merge_over_team
from opscope.engine.backends.cuda.program import Step
from opscope.engine.backends.jobs import Combine, RowJob, linear_index
from opscope.engine.backends.loops import Element, Variable, result_dtypes
from opscope.engine.backends.rows import stages_of
from opscope.engine.scalar.expression import Expression

_ITEMS_PER_LANE = 4
_ITEMS_PER_PART = 8  # a lane adds these up by themselves, which bounds the error of a sum


@dataclass(frozen=True)
class Rows:
    job: RowJob
    aligned: bool

    @property
    def rows(self) -> int:
        return prod(self.job.nest.shape[1:])

    @cached_property
    def width(self) -> int | None:
        width = access.vector_width(self.job.nest.operands) if self.aligned else None
        return width if width and self.job.nest.shape[0] % width == 0 else None

    @property
    def items(self) -> int:
        return self.job.nest.shape[0] // (self.width or 1)

    @cached_property
    def teams(self) -> Teams:
        return Teams.for_rows(self.rows, self.items, _ITEMS_PER_LANE, inner=True)

    @property
    def geometry(self) -> tuple[int, int]:
        return self.teams.blocks(self.rows), self.teams.threads

    def thread_of(self, point: tuple[int, ...]) -> int:
        lane = point[0] // (self.width or 1) % self.teams.lanes
        return self.teams.thread_of(self.rows, linear_index(point[1:], self.job.nest.shape[1:]), 0, lane)

    def steps(self) -> Iterator[Step]:
        return _Kernel(self).steps()


class _Kernel(Grid):
    def __init__(self, rows: Rows) -> None:
        job, nest = rows.job, rows.job.nest
        super().__init__(*rows.geometry, job.scalars, wide=access.needs_wide_offsets(nest))
        self._operands, self._width = nest.operands, rows.width
        rows.teams.write_lines(self, nest)
        # An idle team sweeps nothing, because the line that it repeats may be overwritten in place.
        self.let("end", f"where(active, {self.number('items', rows.items)}, {self.index('0')})")
        outputs, inputs = range(len(nest.outputs)), range(len(nest.outputs), len(nest.operands))
        # What is known for the whole line, or else the number of the operand to load.
        self._sources: list[Variable | int] = [
            k if self._moves(k) else self.load(self._at(k)) for k in inputs
        ]
        for kind, expression in stages_of(job):
            if kind == "once":
                self._sources += self._once(expression)
            elif kind == "store once":
                with self.block("if active and lane == 0"):
                    fixed = [k for k in outputs if not self._moves(k)]
                    for k, value in zip(fixed, self._once(expression), strict=True):
                        self.copy(self._at(k), value)
            elif kind == "store":
                with self.loop("item", "lane", "end", "lanes"):
                    for k, *values in zip(
                        filter(self._moves, outputs), *self._lanes(expression), strict=True
                    ):
                        self.copy(self._at(k), *values)
            else:
                assert kind != "keep"
                self._sources.append(self._fold(kind, expression))

    def _moves(self, k: int) -> bool:
        return access.in_vectors(self._operands[k])

    def _at(self, k: int) -> Element:
        dtype, line = self._operands[k].dtype, f"line{k}"
        if not self._moves(k):
            return Element(dtype, line)
        step_bytes = dtype.itemsize * (self._width or 1)
        return Element(dtype, f"{line} + {self.index(f'item * {step_bytes}')}", width=self._width)

    def _once(self, expression: Expression) -> list[Variable]:
        return self.compute(expression, *(self._at(x) if isinstance(x, int) else x for x in self._sources))

    def _lanes(self, expression: Expression) -> list[list[Variable]]:
        """Its results for each element of this item."""
        read = {node.payload[0] for node in expression.nodes if node.primitive == "input"}
        count = self._width or 1
        columns = [
            [x] * count
            if not isinstance(x, int)
            else self.load_lanes(self._at(x))
            if k in read
            else [self._at(x)] * count
            for k, x in enumerate(self._sources)
        ]
        return [self.compute(expression, *(column[lane] for column in columns)) for lane in range(count)]

    def _fold(self, kind: Combine, load: Expression) -> Variable:
        total, part = (
            Variable(f"{name}{len(self._sources)}", *result_dtypes(load)) for name in ("total", "part")
        )
        self.start([total], kind)
        with self.loop("first", "lane", "end", block := f"lanes * {_ITEMS_PER_PART}"):
            self.start([part], kind)
            self.let("last", f"where(end - first > {block}, {self.index(f'first + {block}')}, end)")
            with self.loop("item", "first", "last", "lanes"):
                for values in self._lanes(load):
                    self.accumulate([part], kind, values)
            self.accumulate([total], kind, [part])
        merge_over_team(self, [total], kind)
        return total
