"""The stream that the engine works on, and timing by events.

All of the engine's GPU work is in one order, even across a change of stream. That is what lets the pool
reuse a block the moment that it is freed.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

from opscope.engine.backends.cuda.driver import gpu
from opscope.engine.core.errors import OpError
from opscope.engine.core.modes import modes

_LEGACY_DEFAULT = 1  # the driver's and DLPack's name for stream 0, which is also PyTorch's default
_NO_SYNCHRONISATION = -1  # in DLPack

current = 0  # a stream handle, for the whole process


def synchronize() -> None:
    """Wait until the GPU has done all that it was given, by the engine or by another library."""
    _launch_what_waits()
    gpu().call("cuCtxSynchronize")


def elapsed_seconds(run: Callable[[], object]) -> float:
    """The GPU time from the start of the work that `run` queues on the current stream to its end."""
    _launch_what_waits()
    with _event() as start, _event() as end:
        gpu().call("cuEventRecord", start, current)
        run()
        _launch_what_waits()
        gpu().call("cuEventRecord", end, current)
        gpu().call("cuEventSynchronize", end)
        return float(gpu().call("cuEventElapsedTime", start, end)) / 1000


@contextmanager
def stream(handle: int) -> Iterator[None]:
    """Queue the engine's work on another library's stream, such as `torch.cuda.Stream().cuda_stream`."""
    if type(handle) is not int or not 0 <= handle < 2**64:
        raise OpError("argument", f"a stream is given by its handle, an int, not by {handle!r}")
    before = current
    _switch(handle)
    try:
        yield
    finally:
        _switch(before)


def dlpack_stream() -> int:
    """The `stream` to ask a DLPack producer for."""
    return current or _LEGACY_DEFAULT


def hand_to(consumer: int | None) -> None:
    """Make a DLPack consumer's stream wait for the work queued so far."""
    if consumer != _NO_SYNCHRONISATION:
        _order(current, consumer or _LEGACY_DEFAULT)


def wait_for(producer: int) -> None:
    """Make the engine's work wait for what another library has queued so far."""
    _order(producer, dlpack_stream())


def drain() -> None:
    """Wait for the engine's queued work. For finalisers: after a fault or a fork, no kernel is running."""
    with suppress(OpError):
        gpu().call("cuStreamSynchronize", current)


def _launch_what_waits() -> None:
    """Inside a compiled function, kernels may be yet to reach the stream."""
    if modes.queue:
        modes.queue.run()


def _order(first: int, then: int) -> None:
    if (first or _LEGACY_DEFAULT) != then:
        with _event() as done:
            gpu().call("cuEventRecord", done, first)
            gpu().call("cuStreamWaitEvent", then, done, 0)


def _switch(handle: int) -> None:
    global current
    _launch_what_waits()
    hand_to(handle)
    current = handle


@contextmanager
def _event() -> Iterator[Any]:
    event = gpu().call("cuEventCreate", 0)
    try:
        yield event
    finally:
        gpu().call("cuEventDestroy", event)  # the driver keeps a pending event until it completes
