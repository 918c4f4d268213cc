"""Reduction kernels. There are no atomics: a long row is cut into parts, and a later pass merges those."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from math import prod

from opscope.engine.backends import combine
from opscope.engine.backends.cuda.kernels import access
from opscope.engine.backends.cuda.kernels.grid import Grid
from opscope.engine.backends.cuda.kernels.teams import BUSY_THREADS, Teams, merge_over_team
from opscope.engine.backends.cuda.program import Place, Span, Step, workspace
from opscope.engine.backends.jobs import LoopNest, ReductionJob, linear_index
from opscope.engine.backends.loops import Element, Variable, variables
from opscope.engine.core.dtypes import DType
from opscope.engine.core.strides import ceil_div

# A lane adds at most this many terms one after another; the rest is trees. That bounds the error of a sum.
_LONGEST_CHAIN = 32


@dataclass(frozen=True)
class Pass:
    """One launch. A row is what one output element reduces, and an item is a vector or an element of it."""

    job: ReductionJob
    buffers: tuple[int, ...]  # of the job's operands
    aligned: bool

    @cached_property
    def kept_dims(self) -> list[int]:
        return self._dims(reduced=False)

    @cached_property
    def reduced_dims(self) -> list[int]:
        return self._dims(reduced=True)

    def _dims(self, *, reduced: bool) -> list[int]:
        """Fastest in memory first."""
        nest = self.job.nest
        dims = [d for d, size in enumerate(nest.shape) if size > 1 and self.job.reduced[d] == reduced]
        return sorted(dims, key=self._stride)

    def _stride(self, dim: int) -> float:
        """The stride of the first input that moves along `dim`."""
        strides = (op.stride_bytes[dim] for op in self.job.nest.inputs if not op.is_index)
        return next((abs(stride) for stride in strides if stride), float("inf"))

    @property
    def rows(self) -> int:
        return prod(self.job.nest.shape[dim] for dim in self.kept_dims)

    @property
    def is_inner(self) -> bool:
        if not self.kept_dims or not self.reduced_dims:
            return not self.kept_dims
        return self._stride(self.reduced_dims[0]) <= self._stride(self.kept_dims[0])

    @cached_property
    def ordered(self) -> LoopNest:
        return self.job.nest.with_dims(self.reduced_dims + self.kept_dims)

    @cached_property
    def width(self) -> int | None:
        if not (self.aligned and self.reduced_dims and self.is_inner):
            return None
        width = access.vector_width(self.ordered.inputs)
        return width if width and self.ordered.shape[0] % width == 0 else None

    @property
    def sizes(self) -> tuple[int, ...]:
        """The reduced dims, in items."""
        sizes = self.ordered.shape[: len(self.reduced_dims)]
        return (sizes[0] // self.width, *sizes[1:]) if self.width else sizes

    @property
    def unroll(self) -> int:
        return 8 if self.width is None else 4 if self.width <= 4 else 2 if self.width <= 8 else 1

    @cached_property
    def teams(self) -> Teams:
        return Teams.for_rows(self.rows, prod(self.sizes), 2 * self.unroll, inner=self.is_inner)

    @cached_property
    def parts(self) -> int:
        rounds = ceil_div(prod(self.sizes), self.teams.lanes * self.unroll)
        to_fill = min(BUSY_THREADS // (self.rows * self.teams.lanes), rounds // 4)
        return max(1, to_fill, ceil_div(rounds, _LONGEST_CHAIN))

    @property
    def geometry(self) -> tuple[int, int]:
        return self.teams.blocks(self.rows, self.parts), self.teams.threads

    @property
    def state(self) -> tuple[DType, ...]:
        return combine.state_dtypes(self.job.combine, self.job.accumulator)

    @property
    def workspaces(self) -> tuple[Span, ...]:
        return tuple(workspace(dtype, self.rows * self.parts) for dtype in self.state if self.parts > 1)

    def thread_of(self, point: Sequence[int]) -> int:
        along = [point[dim] for dim in self.reduced_dims]
        item = linear_index([along[0] // self.width, *along[1:]] if self.width else along, self.sizes)
        row = self.job.nest.position(point, self.kept_dims)
        part, lane = divmod(item % (self.parts * self.teams.lanes), self.teams.lanes)
        return self.teams.thread_of(self.rows, row, part, lane)

    def following(self, workspaces: Sequence[int]) -> "Pass":
        """The pass that merges the parts, which this one leaves in `workspaces` as (row, part) arrays."""
        job = combine.merging_parts(self.job, self.job.nest.loops(self.kept_dims), self.parts, self.state)
        return Pass(job, (*self.buffers[: len(job.nest.outputs)], *workspaces), aligned=True)

    def steps(self, workspaces: Sequence[int]) -> Iterator[Step]:
        job, depth = self.job, len(self.reduced_dims)
        grid = Grid(*self.geometry, job.scalars, wide=access.needs_wide_offsets(job.nest))
        self.teams.write_position(grid, self.rows, self.parts)
        kept = grid.coordinates("kept", "row", self.ordered.shape[depth:])

        def row_of(name: str, k: int) -> str:
            base = grid.address(name, Place(self.buffers[k]))
            return grid.offset(base, f"{base}_kept", kept, self.ordered.operands[k].stride_bytes[depth:])

        total, outputs = variables("total", self.state), self.ordered.outputs
        grid.start(total, job.combine)
        with grid.block("if active"):
            for k in range(len(job.nest.inputs)):
                grid.let(f"row{k}", row_of(f"in{k}", len(outputs) + k))
            self._write_loops(grid, total)
        merge_over_team(grid, total, job.combine)
        with grid.block("if active and lane == 0"):
            for k, buffer in enumerate(workspaces):
                parts = grid.address(f"parts{k}", Place(buffer))
                grid.copy(Element(total[k].dtype, parts, "part * rows + row"), total[k])
            if not workspaces:
                targets = [Element(output.dtype, row_of(f"out{k}", k)) for k, output in enumerate(outputs)]
                grid.assign(targets, job.finish, *total)
        return grid.steps()

    def _write_loops(self, grid: Grid, total: Sequence[Variable]) -> None:
        grid.number("items", prod(self.sizes))
        grid.number("step", self.parts * self.teams.lanes)
        grid.let_index("item", "part * lanes + lane")
        for unroll in dict.fromkeys((self.unroll, 1)):
            with grid.block(f"while item + {unroll - 1} * step < items"):
                loaded = [lane for k in range(unroll) for lane in self._write_loads(grid, k)]
                terms = [grid.compute(self.job.load, *lane) for lane in loaded]
                while len(terms) > 1:  # pairwise; their count is a power of two
                    for first, second in zip(terms[::2], terms[1::2], strict=True):
                        grid.accumulate(first, self.job.combine, second)
                    terms = terms[::2]
                grid.accumulate(total, self.job.combine, terms[0])
                grid.let_index("item", f"item + {unroll} * step")

    def _write_loads(self, grid: Grid, position: int) -> list[list[Variable]]:
        """Load an item of each input, and give the values of each of its lanes."""
        tag, width = f"_{position}", self.width or 1
        at = grid.coordinates(
            "at", grid.let_index(f"item{tag}", f"item + {position} * step"), self.sizes, tag
        )
        inputs = []
        for k, operand in enumerate(self.ordered.inputs):
            strides = [s * (1 if dim else width) for dim, s in enumerate(operand.stride_bytes[: len(at)])]
            address = grid.offset(f"row{k}", f"in{k}_stride", at, strides)
            inputs.append(access.read_lanes(grid, operand, f"in{k}", address, self.width))
        return [[lanes[lane] for lanes in inputs] for lane in range(width)]


def passes(job: ReductionJob, *, aligned: bool) -> list[tuple[Pass, range]]:
    """Each pass, with the workspaces that it fills. The last fills none, and writes the outputs."""
    count = len(job.nest.operands)
    current, found = Pass(job, tuple(range(count)), aligned), []
    while True:
        workspaces = range(count, count := count + len(current.workspaces))
        found.append((current, workspaces))
        if not workspaces:
            return found
        current = current.following(workspaces)
