"""Settings that prepared launches depend on."""

import os
from collections.abc import Callable
from pathlib import Path

from opscope.engine.core.errors import OpError
from opscope.engine.core.host import usable_cores

MAX_THREADS = 1024

# Holders of prepared launches add the function that forgets them.
on_change: list[Callable[[], object]] = []

_threads = min(usable_cores(), MAX_THREADS)


def get_num_threads() -> int:
    """How many threads a CPU kernel may use. It starts as the number of usable cores."""
    return _threads


def set_num_threads(count: int) -> None:
    global _threads
    if type(count) is not int or not 1 <= count <= MAX_THREADS:
        raise OpError("argument", f"the thread count must be an int from 1 to {MAX_THREADS}, not {count!r}")
    _threads = count
    forget_launches()


def forget_launches() -> None:
    for forget in on_change:
        forget()


def cache_folder() -> Path:
    """Where compiled kernels are kept. It may not exist, or be writable."""
    if chosen := os.environ.get("OPSCOPE_CACHE_DIR"):
        return Path(chosen)
    from platformdirs import user_cache_path

    return user_cache_path("opscope")
