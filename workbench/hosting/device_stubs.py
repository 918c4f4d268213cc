"""What `torch.cuda`, `torch.mps` and `torch.xpu` answer when the CPU stands in for them."""

import os
from collections import defaultdict
from contextlib import nullcontext
from time import perf_counter
from types import SimpleNamespace
from typing import Any

_LEGACY_KINDS = ("Float", "Double", "Half", "BFloat16", "Long", "Int", "Short", "Char", "Byte", "Bool")
LEGACY_TENSORS = tuple(f"{kind}Tensor" for kind in _LEGACY_KINDS)
# A script that calls these has not asked for the device.
WORK_WITHOUT_CUDA = (
    "empty_cache", "memory_stats", "memory_allocated", "max_memory_allocated", "memory_reserved",
    "max_memory_reserved",
)  # fmt: skip
_NAME = "CPU (standing in)"
_WITHOUT_EFFECT = (
    "synchronize", "init", "set_device", "set_device_index", "set_stream", "set_sync_debug_mode",
    "empty_cache", "reset_peak_memory_stats", "reset_max_memory_allocated", "reset_max_memory_cached",
    "reset_accumulated_memory_stats", "set_per_process_memory_fraction",
)  # fmt: skip
_ZERO = (
    "current_device", "current_device_index", "memory_allocated", "max_memory_allocated", "memory_reserved",
    "max_memory_reserved", "memory_cached", "current_allocated_memory", "driver_allocated_memory",
)  # fmt: skip


def _giving(value: Any) -> Any:
    return lambda *args, **kwargs: value


class _Event:
    def __init__(self, *args: Any, **kwargs: Any) -> None:
        self._seconds = perf_counter()

    def record(self, stream: Any = None) -> None:
        self._seconds = perf_counter()

    def elapsed_time(self, end: "_Event") -> float:
        return 1000 * (end._seconds - self._seconds)

    synchronize = wait = _giving(None)
    query = _giving(True)


class _Stream(nullcontext[None]):
    cuda_stream = 0

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__()

    def record_event(self, event: _Event | None = None) -> _Event:
        (event := event or _Event()).record()
        return event

    synchronize = wait_stream = wait_event = _giving(None)
    query = _giving(True)


def stubs_of(torch: Any, device: SimpleNamespace) -> dict[str, Any]:
    memory = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
    properties = SimpleNamespace(name=_NAME, total_memory=memory, **vars(device))
    return {
        **dict.fromkeys(_WITHOUT_EFFECT, _giving(None)),
        **dict.fromkeys(_ZERO, _giving(0)),
        **dict.fromkeys(("Stream", "stream", "current_stream", "default_stream", "device"), _Stream),
        **{name: getattr(torch, name) for name in LEGACY_TENSORS},
        "Event": _Event,
        "get_device_name": _giving(_NAME),
        "get_device_properties": _giving(properties),
        "get_device_capability": _giving((device.major, device.minor)),
        "is_bf16_supported": _giving(True),
        "mem_get_info": _giving((memory, memory)),
        "memory_stats": _giving(defaultdict(int)),
        "memory_summary": _giving(""),
        "get_rng_state": lambda *args, **kwargs: torch.get_rng_state(),
        "set_rng_state": lambda state, *args, **kwargs: torch.set_rng_state(state),
    }
