"""Which of the waiting launches share a kernel.

Each result that is wanted takes in all that leads to it. A launch that cannot be taken in is set `alone`: it
ends a group of its own, and the grouping starts again. With every launch alone, nothing is fused.
"""

from collections.abc import Sequence
from collections.abc import Set as AbstractSet
from functools import lru_cache

from opscope.engine.backends.jobs import PointwiseJob, ReductionJob, RowJob
from opscope.engine.fusion.addressing import Waiting
from opscope.engine.fusion.inlining import Group, inlined, is_costly
from opscope.engine.scalar.expression import COSTLY

# A kernel within these limits compiles in under a second.
_MOST_MEMBERS = 64
_MOST_OPERANDS = 16
_MOST_STEPS = 400
_STEPS_OF_A_FUNCTION = 30


@lru_cache(maxsize=256)
def grouped(launches: tuple[Waiting, ...], wanted: frozenset[int]) -> list[Group]:
    """Groups, in the order to run them, that leave the results of the `wanted` launches in memory."""
    alone: set[int] = set()
    while True:
        groups, refused = _attempt(launches, wanted, alone)
        if not (refused := (refused or _hazards(launches, groups)) - alone):
            return groups
        alone |= refused


def _attempt(
    launches: Sequence[Waiting], wanted: AbstractSet[int], alone: set[int]
) -> tuple[list[Group], set[int]]:
    groups: list[Group] = []
    needed, taken = set(wanted), set[int]()
    while needed:
        last, most = max(needed), _MOST_MEMBERS
        group, refused = inlined(launches, last, wanted, alone, most)
        while len(group.members) > 1 and _is_too_large(group):
            most = min(most, len(group.members)) * 3 // 4
            group, refused = inlined(launches, last, wanted, alone, most)
        twice = {k for k in taken.intersection(group.members) if k in wanted or is_costly(launches[k])}
        # The latest comes first, since those before it may do well in its group.
        if refused or twice:
            return [], {max(refused | twice)}
        taken.update(group.members)
        needed |= {walk.writer for walk in group.inputs if walk.writer is not None}
        needed -= {walk.writer for walk in group.outputs}
        groups.append(group)
    return groups[::-1], set()


def _is_too_large(group: Group) -> bool:
    job = group.job
    assert isinstance(job, PointwiseJob | ReductionJob | RowJob)
    nodes = (job.load if isinstance(job, ReductionJob) else job.body).nodes
    steps = sum(_STEPS_OF_A_FUNCTION if node.primitive in COSTLY else 1 for node in nodes)
    return steps > _MOST_STEPS or len(job.nest.operands) > _MOST_OPERANDS


def _hazards(launches: Sequence[Waiting], groups: Sequence[Group]) -> set[int]:
    """Taking a launch in delays its reads. If a write comes first, all that use the buffer stay alone."""
    holds: dict[int, int | None] = {}  # for each buffer, whose result is in it
    buffers = set()
    for group in groups:
        written = {walk.place.buffer: walk for walk in group.outputs}
        for walk in group.inputs:
            buffer = walk.place.buffer
            if holds.get(buffer) != walk.writer or written.get(buffer, walk)[:3] != walk[:3]:
                buffers.add(buffer)
        holds |= {buffer: walk.writer for buffer, walk in written.items()}
    return {k for k, launch in enumerate(launches) if any(place.buffer in buffers for place in launch.places)}
