"""Running a job on tensors: write access, overlap, launch scalars and the cache of launches."""

from collections.abc import Iterable, Sequence
from functools import cached_property, lru_cache
from itertools import takewhile
from typing import Any

from opscope.engine.backends import backend_of, settings
from opscope.engine.backends.jobs import Job, Launch, LineJob, PointwiseJob, ProductJob, ReductionJob
from opscope.engine.core import dtypes
from opscope.engine.core.device import Device
from opscope.engine.core.dtypes import DType, Number
from opscope.engine.core.errors import OpError, OverlapWarning, ResizeWarning
from opscope.engine.core.memory import memory_of
from opscope.engine.core.meta import TensorMeta
from opscope.engine.core.modes import modes
from opscope.engine.core.tensor import Tensor, allocate, read_address, read_addresses, resize, write_address
from opscope.engine.dispatch.interceptors import Launched, active
from opscope.engine.dispatch.trace import label_of, note, warn
from opscope.engine.scalar.expression import launch_scalar
from opscope.engine.scalar.value import Value, make_complex

# Beyond what any machine's memory holds, so only expanded tensors reach these. They would run for days.
MAX_LOOP_ELEMENTS = 10**12
MAX_MULTIPLY_ADDS = 10**15


def steps_of(job: Job) -> int:
    """The multiply-adds of a product, or the elements of any other job."""
    return job.batch * job.m * job.n * job.k if isinstance(job, ProductJob) else job.nest.numel


@lru_cache(maxsize=4096)
def prepared_launch(job: Job, device: Device) -> Launch:
    if isinstance(job, ProductJob):
        most, unit = MAX_MULTIPLY_ADDS, "multiply-adds"
    else:
        most, unit = MAX_LOOP_ELEMENTS, "elements"
    if (steps := steps_of(job)) > most:
        raise OpError("limit", f"this call works through {steps:,} {unit}; the most is {most:,}")
    return backend_of(device).prepare(job, device)


settings.on_change.append(prepared_launch.cache_clear)


def computes(output: Tensor) -> bool:
    """Whether kernels run to fill this tensor: it is not empty, and the call is not only being planned."""
    return output.meta.numel > 0 and output.storage.owner is not None and not modes.plan_only


def launch(
    job: Job, outputs: Sequence[Tensor], inputs: Sequence[Tensor | int], scalars: Iterable[Number] = ()
) -> None:
    """Run a job, if there is anything to compute. Ints at the end of `inputs` are passed as addresses."""
    for output in outputs:
        begin_write(output)
    if computes(outputs[0]):
        tensors = [*takewhile(lambda source: isinstance(source, Tensor), inputs)]
        numbers = (*inputs[len(tensors) :], *scalars)
        perform(prepared_launch(job, outputs[0].device), outputs, tensors, numbers)  # type: ignore[arg-type]


def perform(
    launch: Launch, outputs: Sequence[Tensor], inputs: Sequence[Tensor], scalars: Sequence[object] = ()
) -> None:
    """Call any function of these addresses and scalars. A shortcut may call it again, on other memory."""
    launch(*map(write_address, outputs), *read_addresses(inputs), *scalars)
    for interceptor in active.interceptors:
        interceptor.launched(Launched(launch, outputs, inputs, scalars))


class Kernel:
    """A job, and its launch once that is needed."""

    def __init__(self, job: Job | None) -> None:
        self.job = job  # None where the output is empty
        self._launch: Launch | None = None

    def launch_on(self, device: Device) -> Launch:
        self._launch = self._launch or prepared_launch(self.job, device)
        return self._launch

    def run(self, out: Tensor, inputs: Sequence[Tensor], scalars: tuple[Any, ...] = ()) -> None:
        """Launch it, or leave it in the queue of a compiled function."""
        if not self.waits:
            perform(self._launch or self.launch_on(out.device), [out], inputs, scalars)
            return
        if not modes.plan_only and steps_of(self.job) > MAX_LOOP_ELEMENTS:  # type: ignore[arg-type]
            self.launch_on(out.device)  # which refuses it now, and not with all else that waits
        operands = [out, *inputs]
        offsets = [x.offset * x.meta.dtype.itemsize for x in operands]
        modes.queue.add(self, out.meta, [x.storage for x in operands], offsets, scalars)
        for interceptor in active.interceptors:
            interceptor.deferred(self, operands, scalars)

    def acts_on(self, out: Tensor) -> bool:
        """Whether to `run` it. A queue that only plans takes launches that have nothing to compute."""
        return computes(out) or (modes.plan_only and out.meta.numel > 0 and self.waits)

    @property
    def waits(self) -> bool:
        return modes.queue is not None and modes.queue.is_planning == modes.plan_only and self._is_fusible

    @cached_property
    def _is_fusible(self) -> bool:
        """A user's function may raise, which must happen at its own call."""
        job = self.job
        if isinstance(job, PointwiseJob):
            return len(job.nest.outputs) == 1 and all(node.primitive != "call" for node in job.body.nodes)
        if isinstance(job, ReductionJob):
            return len(job.nest.outputs) == 1
        return isinstance(job, LineJob) and not job.is_scan


def begin_write(tensor: Tensor) -> None:
    """End copy-on-write sharing, and say so in the trace."""
    if tensor.storage.is_shared:
        detail = f"`{label_of(tensor, 'out')}` shares memory with a lazy clone, so its first write copies"
        note("copy on write", f"{detail} {tensor.storage.nbytes:,} bytes", source="predicted")
    tensor.storage.prepare_write()


def resize_output(out: Tensor, meta: TensorMeta) -> None:
    """Give an `out=` tensor its final layout and names, with PyTorch's warning if it held elements."""
    if out.meta.shape == meta.shape:
        out.meta = meta
        return
    if out.meta.numel:
        label = label_of(out, "out")
        warn(f"`{label}` was resized from {out.shape} to {meta.shape}; pass an empty tensor", ResizeWarning)
    resize(out, meta)


def read_first(source: Tensor, source_label: str, output_label: str) -> Tensor:
    """A private copy, with the same strides, of an input that the call would overwrite while reading."""
    warn(
        f"`{source_label}` overlaps `{output_label}` in a way that ATen does not detect, so PyTorch's result "
        "is undefined; the engine computes as if the input were read first",
        OverlapWarning,
    )
    note("read first", f"`{source_label}` is copied before `{output_label}` is written", source="engine")
    copy = allocate(source.meta)
    if computes(copy):
        memory_of(source.device).copy(write_address(copy), read_address(source), source.meta.extent_bytes)
    return copy


class LaunchScalars:
    """Lays Python numbers out as launch scalars, which are int64 or float64; a complex takes two."""

    def __init__(self) -> None:
        self.dtypes: tuple[DType, ...] = ()

    def add(self, dtype: DType) -> Value:
        """The value, at full width, of the next number, whose kind is that of `dtype`."""
        if dtype.is_complex:
            return make_complex(self.add(dtypes.float64), self.add(dtypes.float64))
        self.dtypes += (dtypes.float64 if dtype.is_floating_point else dtypes.int64,)
        return launch_scalar(len(self.dtypes) - 1, self.dtypes[-1])

    @staticmethod
    def values(numbers: Iterable[Number]) -> list[int | float]:
        values: list[int | float] = []
        for number in numbers:
            if isinstance(number, complex):
                values += [number.real, number.imag]
            else:
                values.append(number if isinstance(number, float) else int(number))
        return values
