"""Turns a job into a `Launch`, for the GPU or for the simulator."""

from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

from opscope.engine.backends.cuda import products
from opscope.engine.backends.cuda.kernels import access
from opscope.engine.backends.cuda.planning import program_for
from opscope.engine.backends.cuda.program import BoundStep, GemmStep, Program, Span, Step
from opscope.engine.backends.jobs import Job, Launch, LineJob, PointwiseJob, ProductJob, RowJob, SweptJob
from opscope.engine.backends.sweeps import sweeps_of
from opscope.engine.core.device import CUDA, Device
from opscope.engine.core.errors import OpError
from opscope.engine.core.memory import memory_of

_SIMULATED_OPERATIONS = 25_000_000  # well under a minute
_ACCESS_COST = 6  # of a simulated load or store with its index arithmetic, in primitives


def prepare(job: Job, device: Device) -> Launch:
    memory = memory_of(device)  # says so first, if there is no GPU
    if device is not CUDA:
        _check_simulated_size(job)
    count = 3 if isinstance(job, ProductJob) else len(job.nest.operands)
    splits_scalars = isinstance(job, ProductJob) and job.dtype.is_complex

    @cache
    def variant(*, aligned: bool) -> tuple[Program, list[BoundStep]]:
        program = program_for(job, aligned=aligned, use_cublas=device is CUDA)
        bind = _bind_to_gpu if device is CUDA else _simulator_binding(job, program)
        return program, [bind(step) for step in program.steps()]

    alignments = tuple(variant(aligned=True)[0].alignment_bytes.items())

    def launch(*arguments: Any) -> None:
        addresses, scalars = arguments[:count], arguments[count:]
        program, steps = variant(aligned=not any(addresses[buffer] % size for buffer, size in alignments))
        if splits_scalars:
            scalars = tuple(part for number in scalars for part in (number.real, number.imag))
        if program.workspaces:
            # These are freed on return. Work runs in order, so their next user waits for these steps.
            workspaces = [memory.allocate(span.stop) for span in program.workspaces]
            addresses += tuple(address for address, _ in workspaces)
        for step in steps:
            step(addresses, scalars)

    return launch


def spans(job: Job) -> Sequence[Span | None]:
    """What each operand covers; None for an index."""
    if isinstance(job, ProductJob):
        return products.spans(job)
    found: list[Span | None] = []
    beyond_bytes = sweeps_of(job).beyond_bytes if isinstance(job, SweptJob) else {}
    for position, operand in enumerate(job.nest.operands):
        lowest, highest = access.reach_bytes(job.nest.shape, operand.stride_bytes)
        highest += beyond_bytes.get(position, 0)
        span = Span(operand.dtype, lowest, highest + operand.dtype.itemsize, position < len(job.nest.outputs))
        found.append(None if operand.is_index else span)
    return found


def _bind_to_gpu(step: Step | GemmStep) -> BoundStep:
    from opscope.engine.backends.cuda import cublas, gpu

    return cublas.bind(step) if isinstance(step, GemmStep) else gpu.bind(step)


def _simulator_binding(job: Job, program: Program) -> Callable[[Any], BoundStep]:
    from opscope.engine.backends.cuda import simulator

    return lambda step: simulator.bind(step, [*spans(job), *program.workspaces])


def _check_simulated_size(job: Job) -> None:
    if isinstance(job, ProductJob):
        size = job.batch * job.m * job.n * job.k
        cost = _ACCESS_COST + 8 * _ACCESS_COST // job.k  # the second term is each thread's set-up
    elif isinstance(job, SweptJob):
        size, cost = sum(sweep.work for sweep in sweeps_of(job).sweeps), 4 * _ACCESS_COST
    else:
        body = job.body if isinstance(job, PointwiseJob | RowJob) else job.load
        sweeps = 3 if isinstance(job, LineJob | RowJob) else 1
        size = job.nest.numel
        cost = sweeps * (len(body.nodes) + _ACCESS_COST * len(job.nest.operands))
    if size * cost > _SIMULATED_OPERATIONS:
        raise OpError(
            "limit",
            f"cuda-sim runs each thread in Python, and a loop of {size:,} steps would take too long; "
            f"its limit for this op is {_SIMULATED_OPERATIONS // cost:,}. "
            "Use smaller tensors, or the device cpu or cuda",
        )
