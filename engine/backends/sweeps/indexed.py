"""Moving elements by index, and listing the positions of a mask."""

from contextlib import ExitStack
from dataclasses import dataclass
from math import prod
from typing import Literal

from opscope.engine.backends.jobs import Combine
from opscope.engine.backends.loops import Element, Integer, conversion
from opscope.engine.backends.sweeps.form import Points, Sweep, Sweeps, moved
from opscope.engine.backends.swept_jobs import GroupedJob, IndexedJob, ListingJob
from opscope.engine.core.dtypes import DType, bool_, int32, int64, uint8
from opscope.engine.core.words import counted

_TARGET, _FLAG, _SOURCE, _FIRST_INDEX = range(4)

# Where the loop along a row goes: inside the check of the indices, outside it, or outside the turns too.
Nesting = Literal["rows", "elements", "lines"]


@dataclass(frozen=True)
class _Move:
    dtype: DType
    indices: tuple[tuple[DType, bool], ...]  # the dtype of each, and whether it wraps
    table: int  # the operand that the indices move
    combine: Combine | None
    depth: int  # of the loops that are taken in turn
    nesting: Nesting
    steps: tuple[int | None, ...]  # of the target, the source and each index

    def write(self, points: Points) -> None:
        with points.rows(), ExitStack() as inside:
            if self.nesting == "lines":
                inside.enter_context(points.along())
            for dim in reversed(range(self.depth)):
                inside.enter_context(points.loop(f"turn{dim}", f"turns{dim}"))
            if self.nesting == "elements":
                inside.enter_context(points.along())
            lookups = range(len(self.indices))
            in_range = " and ".join([self._look_up(points, k) for k in lookups])
            inside.enter_context(points.guard(in_range, points.at(_FLAG, int32, 0)))
            points.let("picked", " + ".join(f"index{k} * stride{k}" for k in lookups))
            if self.nesting == "rows":
                inside.enter_context(points.along(vectors=0 if None in self.steps else 4))
            self._move(points)

    def _look_up(self, points: Points, k: int) -> str:
        """Load an index. Gives the condition that it is in range."""
        dtype, wraps = self.indices[k]
        raw = points.load(self._place(points, _FIRST_INDEX + k, dtype, self.steps[2 + k]))
        points.let(f"index{k}", f"int64({raw.name})")
        if wraps:
            points.let(f"index{k}", f"index{k} + (size{k} & (index{k} >> 63))")
        return f"uint64(index{k}) < uint64(size{k})"  # a negative one is then huge

    def _move(self, points: Points) -> None:
        target, source = (
            self._place(points, operand, self.dtype, step)
            for operand, step in zip((_TARGET, _SOURCE), self.steps[:2], strict=True)
        )
        _write(points, target, source, self.combine)

    def _place(self, points: Points, operand: int, dtype: DType, step: int | None) -> Element:
        turns = [f"turn{dim} * turn{dim}_stride{operand}" for dim in range(self.depth) if operand != _TARGET]
        return moved(points.at(operand, dtype, step), *turns, *["picked"] * (operand == self.table))


def _write(points: Points, target: Element, source: Element, combine: Combine | None) -> None:
    if combine is None:
        points.copy(target, source)
        return
    orders_bools = target.dtype is bool_ and combine in ("max", "min")
    total = points.value(conversion(uint8 if orders_bools else target.dtype.opmath), target)
    points.accumulate([total], combine, [source])
    points.copy(target, total)


def moves(job: IndexedJob) -> Sweeps:
    nest, table = job.nest, _TARGET if job.scatters else _SOURCE
    turns = nest.with_dims([dim for dim, flag in enumerate(job.in_turn) if flag])
    free = nest.with_dims([dim for dim, flag in enumerate(job.in_turn) if not flag])
    target, _, source, *indices = free.operands
    by_rows = not any(index.stride_bytes[0] for index in indices)
    nesting: Nesting = "lines" if job.in_turn[0] else "rows" if by_rows else "elements"
    along = [x.stride_bytes[0] // x.dtype.itemsize for x in (target, source, *indices)]
    is_dense = nesting != "lines" and set(along) <= {0, 1} and bool(along[0])
    body = _Move(
        target.dtype,
        tuple((index.dtype, lookup.wraps) for index, lookup in zip(indices, job.lookups, strict=True)),
        table,
        job.combine,
        len(turns.shape),
        nesting,
        tuple(along) if is_dense else (None, None, *[0 if nesting == "rows" else None] * len(indices)),
    )
    numbers: dict[str, int] = {}
    for k, lookup in enumerate(job.lookups):
        numbers |= {f"size{k}": lookup.size, f"stride{k}": lookup.stride_bytes}
    for dim, count in enumerate(turns.shape):
        numbers[f"turns{dim}"] = count
        for k, operand in enumerate(turns.inputs, _SOURCE):
            numbers[f"turn{dim}_stride{k}"] = operand.stride_bytes[dim]
    length = prod(turns.shape)
    sweep = Sweep(free, body, numbers, length, shares_rows=length > 1 and nesting != "lines")
    facts = [("bounds", f"checked once for each {'row' if nesting == 'rows' else 'element'}")]
    if length > 1:
        facts.append(("order", f"one thread makes the {length:,} writes that may collide, first to last"))
    reach = sum((lookup.size - 1) * lookup.stride_bytes for lookup in job.lookups)
    kernel = f"{'scatter' if job.scatters else 'gather'} of {'rows' if nesting == 'rows' else 'elements'}"
    return Sweeps(kernel, (sweep,), tuple(facts), {table: reach})


@dataclass(frozen=True)
class _Group:
    dtype: DType
    combine: Combine | None

    def write(self, points: Points) -> None:
        with points.rows(), points.along():
            target, source, before, rank = map(points.at, range(4), (self.dtype, self.dtype, int64, int64))
            points.let("offset", points.load(before._replace(at="1")).name)
            points.let("turn, is_ours", f"int64(0), {points.load(before).name} != offset")
            with points.block("while is_ours"):
                position = points.load(rank._replace(at="turn")).name
                _write(points, moved(target, "offset"), moved(source, f"{position} * stride"), self.combine)
                points.let("turn", "turn + 1")
                points.let("is_ours", f"{points.load(before._replace(at='turn + 1')).name} == offset")


def groups(job: GroupedJob) -> Sweeps:
    sweep = Sweep(job.nest, _Group(job.nest.outputs[0].dtype, job.combine), {"stride": job.stride_bytes})
    facts = (
        ("order", "the writes are sorted by place, and one thread makes those of a place, first to last"),
    )
    beyond = {0: job.reach_bytes, 1: (job.length - 1) * job.stride_bytes, 2: 2 * int64.itemsize}
    return Sweeps("scatter by groups", (sweep,), facts, beyond)


@dataclass(frozen=True)
class _List:
    def write(self, points: Points) -> None:
        with points.rows(), points.along():
            positions, mask, before = (points.at(k, dtype) for k, dtype in enumerate((int64, uint8, int64)))
            points.let("at", points.load(before).name)
            points.let("end", points.load(before._replace(at="1")).name)
            points.let("first", f"{points.column()} * run")
            points.let("step", "int64(0)")
            # Every position is written, and the next overwrites it unless it counted. So nothing is guessed.
            with points.block("while at < end and step < run"):
                points.copy(positions._replace(at="at"), Integer("first + step"))
                points.let("at", f"at + int64({points.load(mask._replace(at='step')).name})")
                points.let("step", "step + 1")


def listing(job: ListingJob) -> Sweeps:
    facts = (("runs", f"{job.nest.numel:,}, of {counted(job.run, 'element')}, each counted beforehand"),)
    beyond = {0: (job.count - 1) * int64.itemsize, 1: job.run - 1, 2: int64.itemsize}
    return Sweeps("list of positions", (Sweep(job.nest, _List(), {"run": job.run}, job.run),), facts, beyond)
