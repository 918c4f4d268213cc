"""Runs a kernel's source as plain Python, and reports the faults that a GPU would hide.

A thread is a generator that yields at each barrier, so a run is repeatable and `pdb` can step through it.
numba's own simulator starts a system thread for each CUDA thread and polls at barriers: far slower.
"""

import linecache
import sys
from collections.abc import Callable, Sequence
from functools import lru_cache
from inspect import isgeneratorfunction
from types import CodeType, SimpleNamespace
from typing import Any

import numpy as np

from opscope.engine.backends.cuda.program import ENTRY, BoundStep, Span, Step
from opscope.engine.backends.cuda.simulator import builtins
from opscope.engine.backends.cuda.simulator.memory import Clock, GlobalMemory, KernelFault, SharedArray
from opscope.engine.core.errors import OpError


class _Block:
    """The `cuda` module, as the threads of one block see it."""

    def __init__(self, index: int, threads: int) -> None:
        self.blockIdx = SimpleNamespace(x=index)
        self.threadIdx = Clock()
        self.shared = self
        self._threads = threads
        self._arrays: dict[int, SharedArray] = {}

    def array(self, count: int, kind: Any) -> SharedArray:
        line = sys._getframe(1).f_lineno  # each declaration is one array, however many threads reach it
        if line not in self._arrays:
            self._arrays[line] = SharedArray(count, kind, self.threadIdx)
        return self._arrays[line]

    def run(self, kernel: Callable[..., Any], arguments: Sequence[object]) -> None:
        clock = self.threadIdx
        if not isgeneratorfunction(kernel):
            for clock.x in range(self._threads):
                kernel(*arguments)
            return
        threads = [kernel(*arguments) for _ in range(self._threads)]
        while True:
            barriers = set()
            for clock.x, thread in enumerate(threads):
                barriers.add(next(thread, None))
            if len(barriers) > 1:
                raise KernelFault("the threads do not all reach the same barrier")
            if barriers == {None}:
                return
            clock.barriers += 1


def bind(step: Step, spans: Sequence[Span | None]) -> BoundStep:
    """A launch of `step`, which may touch each buffer only within its span."""
    code = _compiled(step.kernel.source)
    users = builtins.user_functions(step.kernel)

    def launch(addresses: Sequence[int], scalars: Sequence[Any]) -> None:
        names = builtins.namespace(step.kernel, GlobalMemory(addresses, spans)) | users
        exec(code, names)
        with np.errstate(all="ignore"):
            arguments = builtins.arguments(step, addresses, scalars)
            for index in range(step.blocks):
                names["cuda"] = block = _Block(index, step.threads)
                try:
                    block.run(names[ENTRY], arguments)
                except KernelFault as fault:
                    where = f"block {index}, thread {block.threadIdx.x}"
                    raise OpError("internal", f"a simulated kernel failed in {where}: {fault}") from fault

    return launch


@lru_cache(maxsize=512)
def _compiled(source: str) -> CodeType:
    name, lines = f"<cuda kernel {hash(source) & 0xFFFFFFFF:08x}>", source.splitlines(keepends=True)
    linecache.cache[name] = (len(source), None, lines, name)
    paused = (line.replace("cuda.syncthreads()", f"yield {number}") for number, line in enumerate(lines))
    return compile("".join(paused), name, "exec")
