"""One group as one job: its last launch, with the bodies of earlier ones in place of loads.

A body keeps its casts, so every result is rounded just where it would have been in memory.
"""

from collections.abc import Callable, Sequence
from collections.abc import Set as AbstractSet
from dataclasses import replace
from math import prod
from typing import NamedTuple

from opscope.engine.backends import softmax
from opscope.engine.backends.jobs import (
    LONGEST_ROW,
    ArrayRef,
    Job,
    LineJob,
    LoopNest,
    PointwiseJob,
    ReductionJob,
    RowJob,
)
from opscope.engine.backends.rows import reduced
from opscope.engine.core.dtypes import DType
from opscope.engine.fusion.addressing import (
    NO_MEMORY,
    Cut,
    Waiting,
    Walk,
    covers,
    followed,
    operand_walks,
    repeats,
)
from opscope.engine.iterator.coalescing import Loop, coalesce
from opscope.engine.scalar.expression import COSTLY, Expression, Node, argument, flatten, launch_scalar
from opscope.engine.scalar.value import Value

_SMALL = 4096  # elements; below this a launch costs more than any work that is done twice
_SHORTEST_ROW = 16  # shorter lines are better served by vectors across them, which separate kernels have
_FEWEST_ROWS = 8  # with fewer, separate kernels keep more threads busy
_ROW_COMBINES = ("sum", "prod", "max", "min")


class Group(NamedTuple):
    job: Job
    outputs: tuple[Walk, ...]  # the writer of each is the launch that it is the result of
    inputs: tuple[Walk, ...]
    scalars: tuple[int, ...]  # positions among those of the queue
    members: tuple[int, ...]  # launches, in order


class _NeedsLine(Exception):
    """The group works on the results of a reduction, and must gain that one's loop."""

    def __init__(self, length: int) -> None:
        self.length = length


def is_costly(launch: Waiting) -> bool:
    """Whether computing it twice would take longer than storing it."""
    job = launch.job
    return not isinstance(job, PointwiseJob) or any(node.primitive in COSTLY for node in job.body.nodes)


def inlined(
    launches: Sequence[Waiting], last: int, wanted: AbstractSet[int], alone: AbstractSet[int], most: int
) -> tuple[Group, set[int]]:
    """The group of at most `most` launches that ends in `last`, and those that must not be part of any.

    Launches in `alone` are not taken in, and the results of those in `wanted` are stored.
    If the second result is not empty, the group is of no use.
    """
    job = launches[last].job
    loops = job.nest.loops(range(len(job.nest.shape))) or [Loop(1, (0,) * len(job.nest.operands))]
    if isinstance(job, ReductionJob):
        loops = coalesce(sorted(loops, key=lambda loop: bool(loop.stride_bytes[0])))
    while True:
        builder = _Builder(launches, last, loops, wanted, alone, most)
        try:
            return builder.group(), builder.refused
        except Cut as cut:
            size, strides, dims = loops[cut.dim]
            outer = Loop(size // cut.inner_size, tuple(step * cut.inner_size for step in strides), dims)
            loops[cut.dim : cut.dim + 1] = [Loop(cut.inner_size, strides, dims), outer]
        except _NeedsLine as line:
            loops.insert(0, Loop(line.length, (0,) * len(job.nest.operands)))


def _line_of(job: ReductionJob | LineJob) -> Loop | None:
    """The one loop that it reduces along, if a row job can do that."""
    if isinstance(job, LineJob):
        loops = job.nest.loops([0])
    elif job.combine in _ROW_COMBINES and (
        job.accumulator.is_floating_point or (job.accumulator.is_complex and job.combine == "sum")
    ):
        loops = coalesce(job.nest.loops([dim for dim, is_reduced in enumerate(job.reduced) if is_reduced]))
    else:
        return None
    if len(loops) != 1 or not _suits_rows(job.nest.operands, loops[0].stride_bytes):
        return None
    length, numel = loops[0].size, job.nest.numel
    pays = _SHORTEST_ROW <= length <= LONGEST_ROW and numel >= _FEWEST_ROWS * length
    return loops[0] if pays or numel < _SMALL else None


def _suits_rows(operands: Sequence[ArrayRef | Walk], stride_bytes: Sequence[int]) -> bool:
    return all(step in (0, x.dtype.itemsize) for x, step in zip(operands, stride_bytes, strict=True))


class _Builder:
    def __init__(
        self,
        launches: Sequence[Waiting],
        last: int,
        loops: Sequence[Loop],
        wanted: AbstractSet[int],
        alone: AbstractSet[int],
        most: int,
    ) -> None:
        self.refused: set[int] = set()
        self._launches, self._last, self._loops = launches, last, loops
        self._wanted, self._alone, self._room = wanted, alone, most - 1
        self._shape = tuple(loop.size for loop in loops)
        self._is_small = prod(self._shape) < _SMALL
        self._values: dict[Walk, Value] = {}
        self._inputs: list[Walk] = []
        self._stored: dict[int, tuple[Walk, Value]] = {}
        self._scalars: dict[int, DType] = {}
        self._members = {last}
        self._along_lines: set[int] = set()  # members that only a row job can hold
        self._has_sweeps = False
        job = launches[last].job
        line = None if isinstance(job, PointwiseJob) else _line_of(job)
        # Whether dim 0 may be a line of a row job.
        self._has_line = isinstance(job, PointwiseJob) or (line is not None and line.size == self._shape[0])

    def group(self) -> Group:
        launch = self._launches[self._last]
        job, (output, *walks) = launch.job, operand_walks(launch, self._loops)
        outputs = [output._replace(writer=self._last)]
        if isinstance(job, LineJob) and not self._has_line:
            self._room = 0
        arguments = list(map(self._read, walks))
        if len(self._members) == 1:
            scalars = tuple(range(launch.first_scalar, launch.first_scalar + len(_scalars_of(launch))))
            return Group(job, tuple(outputs), tuple(walks), scalars, (self._last,))
        is_rows = self._has_sweeps or isinstance(job, LineJob)
        if isinstance(job, ReductionJob) and not is_rows:
            self.refused |= self._along_lines | self._stored.keys()
            return self._reduction(job, outputs, arguments)
        results = [self._result(launch, arguments)]
        outputs += [walk for walk, _ in self._stored.values()]
        results += [value for _, value in self._stored.values()]
        operands = [*outputs, *self._inputs]
        if not is_rows:
            self.refused |= self._along_lines
        elif not _suits_rows(operands, [walk.stride_bytes[0] for walk in operands]):
            self.refused |= self._obstacles_to_rows()
        body = flatten("fused", results)
        kind = RowJob if is_rows else PointwiseJob
        return self._group(kind(self._nest(outputs), body, tuple(self._scalars.values())), outputs)

    def _obstacles_to_rows(self) -> set[int]:
        sweeping = {
            k for k in self._members - {self._last} if not isinstance(self._launches[k].job, PointwiseJob)
        }
        return sweeping or self._members - {self._last}

    def _reduction(self, job: ReductionJob, outputs: list[Walk], arguments: list[Value]) -> Group:
        launch = self._launches[self._last]
        load = flatten("fused", self._applied(job.load, launch, arguments))
        finish = flatten(job.finish.name, job.finish.replay(self._rewriter(launch, None)))
        reduced = tuple(
            size > 1 and not step for size, step in zip(self._shape, outputs[0].stride_bytes, strict=True)
        )
        scalars = tuple(self._scalars.values())
        fused = replace(
            job, nest=self._nest(outputs), reduced=reduced, load=load, finish=finish, scalars=scalars
        )
        return self._group(fused, outputs)

    def _group(self, job: Job, outputs: Sequence[Walk]) -> Group:
        return Group(
            job, tuple(outputs), tuple(self._inputs), tuple(self._scalars), tuple(sorted(self._members))
        )

    def _nest(self, outputs: Sequence[Walk]) -> LoopNest:
        written = [walk[:3] for walk in outputs]
        inputs = (
            ArrayRef(
                x.dtype,
                x.stride_bytes,
                written.index(x[:3]) if x[:3] in written else None,
                x.place == NO_MEMORY,
            )
            for x in self._inputs
        )
        return LoopNest(self._shape, tuple(ArrayRef(x.dtype, x.stride_bytes) for x in outputs), tuple(inputs))

    def _read(self, walk: Walk) -> Value:
        if walk not in self._values:
            value = None if walk.writer is None else self._computed(walk, walk.writer)
            if value is None:
                value = argument(len(self._inputs), walk.dtype)
                self._inputs.append(walk)
            self._values[walk] = value
        return self._values[walk]

    def _computed(self, walk: Walk, writer: int) -> Value | None:
        """What `walk` would read, worked out in place. None if it has to come from memory."""
        if writer in self._alone:
            return None
        walks = self._operands_of(walk, writer) if self._room else None
        if walks is None:
            self.refused.add(writer)
            return None
        self._room -= 1
        self._members.add(writer)
        launch = self._launches[writer]
        self._has_sweeps |= not isinstance(launch.job, PointwiseJob)
        value = self._result(launch, list(map(self._read, walks[1:])))
        if writer in self._wanted:
            self._stored.setdefault(writer, (walk, value))
        return value

    def _operands_of(self, walk: Walk, writer: int) -> list[Walk] | None:
        """None if it cannot be worked out in these loops, or would be too often."""
        launch = self._launches[writer]
        job, walks = launch.job, followed(walk, self._shape, launch)
        if walks is None:
            return None
        is_whole, repeated = covers(walk, self._shape, launch), repeats(walk, self._shape)
        if isinstance(job, PointwiseJob):
            must_be_whole = writer in self._wanted
            if not must_be_whole and (not repeated or self._is_small or not is_costly(launch)):
                return walks
            if repeated == [0] and self._has_line:
                self._along_lines.add(writer)
            elif repeated:
                return None
            return walks if is_whole or not must_be_whole else None
        line = _line_of(job)
        if line is None or not (is_whole and self._has_line):
            return None
        if isinstance(job, LineJob):
            is_along = self._shape[0] == line.size and walk.stride_bytes[0] == line.stride_bytes[0]
            return walks if is_along and not repeated else None
        if not repeated and not self._has_sweeps and isinstance(self._launches[self._last].job, PointwiseJob):
            raise _NeedsLine(line.size)
        if repeated != [0] or self._shape[0] != line.size:
            return None
        return [
            x._replace(stride_bytes=(step, *x.stride_bytes[1:]))
            for x, step in zip(walks, line.stride_bytes, strict=True)
        ]

    def _result(self, launch: Waiting, arguments: list[Value]) -> Value:
        job = launch.job
        if isinstance(job, PointwiseJob):
            return self._applied(job.body, launch, arguments)[0]
        x = self._applied(job.load, launch, arguments)[0]
        if isinstance(job, ReductionJob):
            return self._applied(job.finish, launch, [reduced(job.combine, x)])[0]
        rules, top = softmax.KINDS[job.kind], reduced("max", x)
        norm = rules.norm(reduced("sum", softmax.term(x, top)))
        return self._applied(job.store, launch, [rules.result(x, top, norm)])[0]

    def _applied(self, expression: Expression, launch: Waiting, arguments: list[Value]) -> list[Value]:
        return expression.replay(self._rewriter(launch, arguments))

    def _rewriter(
        self, launch: Waiting, arguments: list[Value] | None
    ) -> Callable[[Node, Sequence[Value]], Value | None]:
        def rewrite(node: Node, _: Sequence[Value]) -> Value | None:
            if node.primitive == "scalar":
                self._scalars.setdefault(position := launch.first_scalar + node.payload, node.dtype)
                return launch_scalar([*self._scalars].index(position), node.dtype)
            if node.primitive == "input" and arguments is not None:
                return arguments[node.payload[0]].parts[node.payload[1]]
            return None

        return rewrite


def _scalars_of(launch: Waiting) -> tuple[DType, ...]:
    return () if isinstance(launch.job, LineJob) else launch.job.scalars
