"""The machine that a benchmark runs on: its clocks, its load, its threads and its identity."""

import os
import resource
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from itertools import repeat
from pathlib import Path
from typing import Any

from opscope import engine
from opscope.engine.core.device import CUDA, Device
from opscope.workbench.processor import processor_name


class Clock:
    """Everything that a timing reads from the machine, so that a test can stand in for it."""

    def __init__(self) -> None:
        has_affinity = hasattr(os, "sched_getaffinity")
        self.cores = sorted(os.sched_getaffinity(0) if has_affinity else range(os.cpu_count() or 1))

    def now(self) -> float:
        return time.perf_counter()

    def sleep(self, seconds: float) -> None:
        time.sleep(seconds)

    def seconds_for(self, run: Callable[[], Any], calls: int, device: Device) -> float:
        def batch() -> None:
            for _ in repeat(None, calls):
                run()

        if device is CUDA:
            from opscope.engine.backends.cuda import elapsed_seconds

            return elapsed_seconds(batch)
        started = time.perf_counter()
        batch()
        return time.perf_counter() - started

    def own_cpu_seconds(self) -> float:
        return time.process_time()

    def all_cpu_seconds(self) -> float | None:
        """The time for which anyone has used our cores, a hypervisor included. None where it is unknown."""
        names = {f"cpu{core}" for core in self.cores}
        with suppress(OSError, ValueError):
            rows = [line.split() for line in Path("/proc/stat").read_text().splitlines()]
            ticks = sum(int(word) for row in rows if row and row[0] in names for word in row[1:4] + row[6:9])
            return ticks / os.sysconf("SC_CLK_TCK") or None
        return None

    def page_faults(self) -> int:
        return resource.getrusage(resource.RUSAGE_SELF).ru_minflt


def identity(device: Device, threads: int) -> dict[str, Any]:
    """What must be the same for two timings to be comparable."""
    facts = {
        "processor": processor_name(),
        "cores": len(Clock().cores),
        "threads": threads,
        "device": device.type,
    }
    if device is CUDA:
        from opscope.engine.backends.cuda import driver

        facts["gpu"] = driver.gpu().name
    return facts


@contextmanager
def using_threads(count: int) -> Iterator[None]:
    """The same count for the engine, for BLAS, and for torch if it is loaded."""
    from threadpoolctl import ThreadpoolController

    with ExitStack() as stack:
        for library in (engine, sys.modules.get("torch")):
            if library and (before := library.get_num_threads()) != count:
                library.set_num_threads(count)
                stack.callback(library.set_num_threads, before)
        # As in the engine's products, BLAS gets no more than its own settings allow.
        for blas in ThreadpoolController().select(user_api="blas").lib_controllers:
            stack.callback(blas.set_num_threads, blas.num_threads)
            blas.set_num_threads(min(count, blas.num_threads))
        yield
