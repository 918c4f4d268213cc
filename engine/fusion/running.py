"""From the entries of a queue to launches. The same entries come again on every call, so plans are kept."""

from collections.abc import Sequence
from functools import lru_cache
from typing import Any, NamedTuple

from opscope.engine.backends import settings
from opscope.engine.backends.jobs import Job, LineJob
from opscope.engine.core.device import Device
from opscope.engine.core.dtypes import uint8
from opscope.engine.core.memory import memory_of
from opscope.engine.core.meta import tensor_meta
from opscope.engine.core.storage import Storage, accesses
from opscope.engine.core.strides import extent
from opscope.engine.core.tensor import Tensor
from opscope.engine.dispatch.interceptors import Launched, active
from opscope.engine.dispatch.launch import Kernel
from opscope.engine.dispatch.trace import OpCall, Step
from opscope.engine.fusion.addressing import NO_MEMORY, Place, Waiting
from opscope.engine.fusion.grouping import grouped

Entry = tuple[Kernel, tuple[int, ...], tuple[int, ...]]  # with each operand's buffer, and its offset in bytes
# Its device and bytes, and where the entries' offsets count from: one plan serves each slice of a tensor.
Buffer = tuple[Device, int, int]


class Fused(NamedTuple):
    """One launch of a plan."""

    kernel: Kernel
    members: tuple[Job, ...]  # what it stands for
    places: tuple[Place, ...]
    scalars: tuple[int, ...]
    last_uses: tuple[int, ...]  # buffers


@lru_cache(maxsize=512)
def planned(entries: tuple[Entry, ...], is_held: tuple[bool, ...]) -> list[Fused]:
    """The launches that fill each buffer which somebody still holds."""
    launches, writers, scalars = [], dict[int, int](), 0
    for number, (kernel, buffers, offsets) in enumerate(entries):
        job: Any = kernel.job
        indices = len(job.nest.operands) - len(buffers)  # each starts at 0, and is passed like a scalar
        places = (*map(Place, buffers, offsets), *[NO_MEMORY] * indices)
        read = tuple(writers.get(place.buffer) for place in places[1:])
        launches.append(Waiting(job, places, read, scalars + indices))
        writers[buffers[0]] = number
        scalars += indices + (0 if isinstance(job, LineJob) else len(job.scalars))
    groups = grouped(tuple(launches), frozenset(k for buffer, k in writers.items() if is_held[buffer]))
    plan: list[Fused] = []
    later: set[int] = set()
    for group in reversed(groups):
        places = tuple(walk.place for walk in group.outputs + group.inputs)
        used = {place.buffer for place in places if place != NO_MEMORY}
        members = tuple(launches[k].job for k in group.members)
        plan.append(Fused(Kernel(group.job), members, places, group.scalars, tuple(used - later)))
        later |= used
    return plan[::-1]


settings.on_change.append(planned.cache_clear)


def launch_all(
    plan: Sequence[Fused],
    buffers: Sequence[Buffer],
    storages: list[Storage | None],
    addresses: list[int | None],
    scalars: Sequence[object],
) -> None:
    """A buffer with no address is scratch. It gets memory for as long as the launches need it."""
    for fused in plan:
        kernel, _, places, chosen, last_uses = fused
        arguments: list[object] = []
        for number, offset in places:
            if number < 0:
                arguments.append(0)
                continue
            device, nbytes, origin = buffers[number]
            if (address := addresses[number]) is None:
                storages[number] = scratch = Storage(device, nbytes, *memory_of(device).allocate(nbytes))
                scratch.watch = accesses.watch
                addresses[number] = address = scratch.address
            arguments.append(address + origin + offset)
        arguments += [scalars[k] for k in chosen]
        kernel.launch_on(device)(*arguments)
        if active.interceptors:
            _announce(fused, buffers, storages, arguments)
        for number in last_uses:
            storages[number] = None


def _announce(
    fused: Fused, buffers: Sequence[Buffer], storages: Sequence[Any], arguments: Sequence[object]
) -> None:
    """Report a launch as a driver would, with each operand as the bytes that it spans."""
    nest = fused.kernel.job.nest  # type: ignore[union-attr]
    operands = []
    for place, operand in zip(fused.places, nest.operands, strict=True):
        if place != NO_MEMORY:
            device, _, origin = buffers[place.buffer]
            nbytes = extent(nest.shape, operand.stride_bytes) - 1 + operand.dtype.itemsize
            meta = tensor_meta((nbytes,), None, uint8, device)
            operands.append(Tensor(storages[place.buffer], meta, origin + place.offset_bytes))
    accesses.count += len(operands)
    outputs, launch = len(nest.outputs), fused.kernel.launch_on(device)
    for interceptor in active.interceptors:
        interceptor.launched(
            Launched(launch, operands[:outputs], operands[outputs:], arguments[len(operands) :])
        )


def merge_steps(call: OpCall, plan: Sequence[Fused]) -> None:
    """In a trace, the steps that were fused keep their plans, and one more step has their kernel."""
    steps = {id(step.job): (k, step) for k, step in enumerate(call.steps)}
    for fused in plan:
        if len(members := [steps[id(job)] for job in fused.members if id(job) in steps]) > 1:
            for k, step in members:
                call.steps[k] = step._replace(job=None)
            detail = f"one kernel does the work of {', '.join(step.title for _, step in members)}"
            call.steps.append(Step("fuse", detail, job=fused.kernel.job, device=step.device, source="engine"))
