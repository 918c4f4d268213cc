"""A call's iteration as a walk through memory: which cells of each storage it touches, and when.

Nothing here depends on a tensor's size, only on that of the window that is asked for.
"""

from bisect import bisect_left
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import lru_cache
from math import prod
from typing import NamedTuple

from opscope.engine.backends.jobs import ProductJob, Schedule
from opscope.engine.core.meta import TensorMeta
from opscope.engine.core.strides import Shape, extent
from opscope.engine.dispatch.trace import OpCall, Step, TensorInfo
from opscope.engine.dispatch.traits import Trait
from opscope.engine.iterator.dimensions import broadcast_stride_bytes
from opscope.engine.iterator.plan import Operand, Plan, Role
from opscope.workbench.explain.tensors import tensors_of

# A view that overlaps itself can reach a window in very many ways. Past this many, the nearest are kept.
_ROUTES = 8192


class Lane(NamedTuple):
    """One operand's way through its storage. Offsets and strides count its own elements."""

    label: str
    role: Role
    meta: TensorMeta
    offset: int
    storage_id: int | None
    storage_elements: int
    shape: Shape  # fastest first
    strides: tuple[int, ...]
    follows: bool = True  # False: the walk does not say when this operand is touched
    is_new: bool = False  # the call allocates it

    def cell_at(self, position: int) -> int:
        steps = zip(unravel(position, self.shape), self.strides, strict=True)
        return self.offset + sum(index * stride for index, stride in steps)


class Visit(NamedTuple):
    first: int  # the earliest position of the walk that touches the cell
    times: int


class Cell(NamedTuple):
    visit: Visit | None  # None for a gap
    contested: bool  # written more than once, or shared with another operand when one of them writes


@dataclass(frozen=True)
class Walk:
    lanes: tuple[Lane, ...]
    shape: Shape  # the original dims in loop order, fastest first
    dims: tuple[int, ...]  # which original dim each is
    loop_sizes: Shape  # after coalescing
    is_reduction: bool = False
    workers: int = 1
    worker_of: Callable[[int], int] | None = None  # by position

    @property
    def length(self) -> int:
        return prod(self.shape)

    @property
    def pass_length(self) -> int:
        """The positions in one pass of the inner loop or, if that is the only loop, along its fastest dim."""
        sizes = self.loop_sizes if len(self.loop_sizes) > 1 else self.shape
        return next((size for size in sizes if size > 1), 1)

    def next_share(self, position: int) -> int:
        """Where another thread takes over, or 0 if none does. A share is taken to be one stretch."""
        if not self.worker_of or self.workers < 2:
            return 0
        worker_of, owner, step = self.worker_of, self.worker_of(position), 1
        while worker_of(ahead := min(position + step, self.length - 1)) == owner:
            if ahead == self.length - 1:
                return 0
            step *= 2
        return bisect_left(range(ahead), True, position + step // 2, key=lambda k: worker_of(k) != owner)

    def index_at(self, position: int) -> tuple[int, ...]:
        """The tensor index, in the tensors' own dim order."""
        return tuple(index for _, index in sorted(zip(self.dims, unravel(position, self.shape), strict=True)))

    def cells(self, lane: Lane, start: int, stop: int) -> list[Cell]:
        """The cells `start` to `stop` of a lane's storage."""
        own = visits(lane, start, stop)
        contested = {cell for other in self._rivals(lane) for cell in _covered(other, lane, start, stop)}
        if lane.role != "read" and not self.is_reduction:
            contested |= {cell for cell, visit in own.items() if visit.times > 1}
        return [Cell(own.get(cell), cell in own and cell in contested) for cell in range(start, stop)]

    def _rivals(self, lane: Lane) -> list[Lane]:
        """The other lanes on this storage that write, or that read what this one writes, out of step."""
        return [
            other
            for other in self.lanes
            if lane.storage_id is not None
            and other.storage_id == lane.storage_id
            and {lane.role, other.role} != {"read"}
            and (other.offset, other.strides, other.meta.dtype)
            != (lane.offset, lane.strides, lane.meta.dtype)
        ]


def unravel(position: int, shape: Sequence[int]) -> tuple[int, ...]:
    """A position in a loop nest as one index for each dim, fastest first."""
    indices = []
    for size in shape:
        position, index = divmod(position, max(size, 1))
        indices.append(index)
    return tuple(indices)


@lru_cache(maxsize=64)
def visits(lane: Lane, start: int, stop: int) -> dict[int, Visit]:
    """The cells from `start` to `stop` that the lane touches.

    Dims are taken from the widest stride down, each with only those indices from which the finer dims
    can still reach the window.
    """
    if 0 in lane.shape:
        return {}
    weights = [prod(lane.shape[:dim]) for dim in range(len(lane.shape))]
    dims = sorted(zip(lane.strides, lane.shape, weights, strict=True), reverse=True)
    reach = extent(lane.shape, lane.strides) - 1
    routes = {lane.offset: Visit(0, prod(size for stride, size, _ in dims if not stride))}
    for stride, size, weight in dims:
        if not stride:
            break
        reach -= (size - 1) * stride
        further: dict[int, Visit] = {}
        budget = 4 * _ROUTES
        for base, visit in sorted(routes.items(), reverse=True):
            low, high = (
                max(0, -((base + reach - start) // stride)),
                min(size, (stop - 1 - base) // stride + 1),
            )
            indices = range(low, high)[-_ROUTES:]
            for index in indices:
                cell, first = base + index * stride, visit.first + index * weight
                known = further.get(cell, Visit(first, 0))
                further[cell] = Visit(min(first, known.first), known.times + visit.times)
            if (budget := budget - len(indices)) < 0:
                break
        routes = further
    return {cell: visit for cell, visit in routes.items() if start <= cell < stop}


def _covered(other: Lane, lane: Lane, start: int, stop: int) -> set[int]:
    """The cells of `lane` that `other` touches, which may have elements of another size."""
    own, theirs = lane.meta.dtype.itemsize, other.meta.dtype.itemsize
    touched = visits(other, start * own // theirs, -(-stop * own // theirs))
    return {mine for cell in touched for mine in range(cell * theirs // own, -(-(cell + 1) * theirs // own))}


def walk_of(call: OpCall, step: Step | None, schedule: Schedule | None) -> Walk | None:
    """The walk of a step's iterator. Without one, that of the call's result in row-major order."""
    if step and (plan := step.plan):
        return _walk_of_plan(call, plan, step, schedule)
    if not call.results:
        return None
    result = call.results[0]
    shape, order = result.meta.shape, tuple(reversed(range(result.meta.ndim)))
    given = dict.fromkeys(tensors_of(call).values())
    shares = any(info.storage_id == result.storage_id for info in given)
    role: Role = "read" if shares and call.op.has(Trait.VIEWS) else "write"
    lanes = [_lane_of(result, role, follows=True)._replace(is_new=not shares)]
    lanes += [_lane_of(info, "read", follows=False) for info in given]
    return Walk(tuple(lanes), shape[::-1], order, shape[::-1])


def _lane_of(info: TensorInfo, role: Role, *, follows: bool) -> Lane:
    meta = info.meta
    elements = info.storage_bytes // meta.dtype.itemsize
    return Lane(
        info.label,
        role,
        meta,
        info.offset,
        info.storage_id,
        elements,
        meta.shape[::-1],
        meta.strides[::-1],
        follows,
    )


def _walk_of_plan(call: OpCall, plan: Plan, step: Step, schedule: Schedule | None) -> Walk:
    full = plan.broadcast_shape or ()
    order = tuple(dim for dims in plan.dims for dim in dims)
    shape = tuple(full[dim] for dim in order)
    given: dict[int | None, int] = {info.storage_id: info.storage_bytes for info in tensors_of(call).values()}
    rewritten = {operand.tensor_id for operand in plan.operands if operand.role == "read-write"}

    def lane(operand: Operand, meta: TensorMeta) -> Lane:
        label, role, storage, itemsize = operand.label, operand.role, operand.storage_id, meta.dtype.itemsize
        by_dim = broadcast_stride_bytes(meta, full)
        elements = max(given.get(storage, 0) // itemsize, operand.offset + meta.extent_bytes // itemsize)
        strides = tuple(by_dim[dim] // itemsize for dim in order)
        is_new = role == "write" and storage not in given
        return Lane(label, role, meta, operand.offset, storage, elements, shape, strides, is_new=is_new)

    # One read-write lane stands for both uses of a tensor that is changed in place.
    walked = [
        op for op in plan.operands if not op.is_number and (op.is_output or op.tensor_id not in rewritten)
    ]
    lanes = tuple(lane(operand, operand.meta) for operand in walked if operand.meta)
    worker_of = _worker_by_position(step, schedule, prod(shape))
    workers = schedule.workers if schedule and worker_of else 1
    return Walk(lanes, shape, order, plan.shape, plan.config.is_reduction, workers, worker_of)


def _worker_by_position(step: Step, schedule: Schedule | None, length: int) -> Callable[[int], int] | None:
    job = step.job
    if (
        not (schedule and schedule.worker_of and job)
        or isinstance(job, ProductJob)
        or job.nest.numel != length
    ):
        return None
    worker_of, nest_shape = schedule.worker_of, job.nest.shape
    return lambda position: worker_of(unravel(position, nest_shape))
