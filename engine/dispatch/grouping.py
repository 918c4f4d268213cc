"""A long scatter on a GPU. Its writes are sorted by their places, so that each place can have a thread."""

from collections.abc import Sequence
from math import prod

from opscope.engine.backends.jobs import Combine
from opscope.engine.backends.swept_jobs import GroupedJob
from opscope.engine.core.device import CPU
from opscope.engine.core.meta import TensorMeta
from opscope.engine.core.tensor import Tensor, view_of
from opscope.engine.dispatch.launch import launch
from opscope.engine.dispatch.nests import nest_over
from opscope.engine.dispatch.sorting import order
from opscope.engine.dispatch.trace import Step, record, untraced

_LEAST_TURNS = 256  # one thread makes fewer writes in less time than a sort takes
_ENOUGH_THREADS = 1 << 14


def pays(table: TensorMeta) -> bool:
    """Whether, taken in turn, the writes to this restrided tensor would be left to a few threads."""
    turns = prod(table.shape[dim] for dim in _colliding(table))
    return table.device is not CPU and _LEAST_TURNS <= turns <= table.numel < turns * _ENOUGH_THREADS


def _colliding(table: TensorMeta) -> list[int]:
    return [dim for dim, stride in enumerate(table.strides) if not stride]


def write(
    table: Tensor,
    source: Tensor,
    indices: Sequence[tuple[Tensor, int, int]],
    combine: Combine | None,
    step: Step,
) -> None:
    """Each index comes with the size and the stride of its dim, and is known to be in range."""
    turns = _colliding(table.meta)
    others = [dim for dim in range(table.ndim) if dim not in turns]

    def as_lines(x: Tensor) -> Tensor:
        """With the writes that may collide along one last dim, and size 1 in each dim where it repeats."""
        x = x.expand(table.shape)
        shape = tuple(1 if dim in others and not x.stride(dim) else size for dim, size in enumerate(x.shape))
        return view_of(x, shape, x.meta.strides).permute(*others, *turns).flatten(len(others))

    with untraced():
        first, *rest = (as_lines(index).long().remainder(size) * stride for index, size, stride in indices)
        offsets, lines = sum(rest, first) * table.dtype.itemsize, as_lines(source)
    ranks = order(offsets, offsets.ndim - 1)
    with untraced():
        # No offset is -1, so one at each end of a line starts its first group and ends its last.
        ends = offsets.new_full((*offsets.shape[:-1], offsets.shape[-1] + 2), -1)
        ends[..., 1:-1].copy_(offsets.gather(-1, ranks))
        ranks, starts, before = ranks.contiguous(), lines[..., :1], ends[..., :-2]
    shape, strides = (tuple(items[dim] for dim in others) for items in (table.shape, table.meta.strides))
    target = view_of(table, (*shape, ranks.shape[-1]), (*strides, 0))
    reach = sum((size - 1) * stride for _, size, stride in indices) * table.dtype.itemsize
    nest = nest_over(target.meta, starts.meta, before.meta, ranks.meta)
    job = GroupedJob(nest, ranks.shape[-1], lines.stride(-1) * table.dtype.itemsize, reach, combine)
    record(step._replace(job=job))
    launch(job, [target], [starts, before, ranks])
