"""Where the spy cannot be had, PyTorch's profiler still shows a call's inner calls, but not its iterators."""

import threading
from collections import Counter
from math import prod
from typing import Any

from opscope.workbench.trace.journal import Entry
from opscope.workbench.trace.observations import HiddenCopy
from opscope.workbench.trace.spy_reports import aten_ops

_MOST_KEPT = 256
_MAKE_TEMPORARIES = frozenset({"contiguous", "_to_copy"})

OpPath = tuple[str, ...]


class _LastCall(threading.local):
    def __init__(self) -> None:
        self.is_profiled = False
        self.inner_calls: dict[OpPath, None] = {}
        self.copies: Counter[tuple[OpPath, tuple[int, ...]]] = Counter()


class Profiler:
    """It uses the profiler of one thread, which starts in microseconds, and not `torch.profiler`."""

    is_cheap = False  # so a repeat is profiled only if there are copies to time

    def __init__(self, torch: Any) -> None:
        self._autograd, kinds = torch.autograd, torch._C._profiler
        with_shapes, with_others = True, [False] * 4
        self._config = kinds.ProfilerConfig(
            kinds.ProfilerState.CPU, with_shapes, *with_others, kinds._ExperimentalConfig()
        )
        self._last = _LastCall()

    def attach(self) -> None:
        """It sees every library as it is."""

    def begin_call(self) -> None:
        self._last.is_profiled = not self._autograd._profiler_enabled()  # the script may profile itself
        if self._last.is_profiled:
            self._autograd._enable_profiler_legacy(self._config)

    def end_call(self) -> float:
        """The seconds of the hidden copies."""
        last, running, microseconds = self._last, [], 0.0
        last.inner_calls, last.copies = {}, Counter()
        threads = self._autograd._disable_profiler_legacy() if last.is_profiled else []
        for event in next((events for events in threads if events and events[0].kind() == "mark"), ()):
            if event.kind() == "push":
                running.append(event)
                last.inner_calls[_path(running)] = None
            elif event.kind() == "pop" and running:
                path, start = _path(running), running.pop()
                shape = tuple(start.shapes()[0]) if start.name() == "aten::copy_" else ()
                if prod(shape) > 1 and _MAKE_TEMPORARIES.intersection(path):
                    last.copies[path, shape] += 1
                    microseconds += start.cpu_elapsed_us(event)
        return microseconds / 1e6

    def complete(self, entry: Entry) -> Entry:
        copies = [HiddenCopy(path, count, shape) for (path, shape), count in self._last.copies.items()]
        entry.traced.copies = tuple(copies[:_MOST_KEPT])
        entry.traced.inner_calls = tuple(filter(None, self._last.inner_calls))[:_MOST_KEPT]
        return entry


def _path(running: list[Any]) -> OpPath:
    return aten_ops(tuple(event.name() for event in running[1:]))  # the first is the call itself
