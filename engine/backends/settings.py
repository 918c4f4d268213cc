"""Settings that prepared launches depend on."""

import os
import re
from collections.abc import Callable
from pathlib import Path

from opscope.engine.core.errors import OpError
from opscope.engine.core.host import usable_cores

MAX_THREADS = 1024
MAX_BLAS_THREADS = 64  # that SciPy's OpenBLAS is built for, whether its own or callers

# Holders of prepared launches add the function that forgets them.
on_change: list[Callable[[], object]] = []


def threads_asked(*variables: str) -> int | None:
    """The count in the first of these variables that holds one. OpenMP's may list one for each level."""
    texts = (os.environ.get(name, "").partition(",")[0].strip() for name in variables)
    return next((int(text) for text in texts if re.fullmatch(r"\+?0*[1-9][0-9]{0,8}", text)), None)


_threads = min(threads_asked("OMP_NUM_THREADS") or usable_cores(), MAX_THREADS)


def get_num_threads() -> int:
    """How many threads a CPU kernel may use. It starts as OMP_NUM_THREADS, or else the usable cores."""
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
