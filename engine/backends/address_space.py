"""Room for native libraries under a limit such as `ulimit -v`.

OpenBLAS cannot report that it has none: it tries again for ever, or ends the process. So we look first.
"""

import mmap
import os
import resource
import sys
from contextlib import ExitStack
from importlib import import_module
from types import ModuleType

from opscope.engine.backends import settings
from opscope.engine.core.errors import OpError
from opscope.engine.core.words import byte_size

_MIB = 1 << 20
BLAS_BUFFER_BYTES = 33 * _MIB  # for each thread that is in OpenBLAS
ARENA_BYTES = 64 * _MIB  # malloc's, for each thread that can get one

# What each maps, without what it imports. NumPy and SciPy also start an OpenBLAS each.
_LIBRARY_MIB = {"llvmlite.binding": 180, "numba": 50, "numpy": 60, "scipy.linalg.cython_blas": 70}
_STARTS_BLAS = ("numpy", "scipy.linalg.cython_blas")


def is_limited() -> bool:
    limits = (resource.getrlimit(kind)[0] for kind in (resource.RLIMIT_AS, resource.RLIMIT_DATA))
    return any(limit != resource.RLIM_INFINITY for limit in limits)


def has_room(nbytes: int) -> bool:
    """Asked in pieces, since the system may refuse one large block for other reasons."""
    with ExitStack() as pieces:
        try:
            for start in range(0, nbytes, BLAS_BUFFER_BYTES):
                pieces.enter_context(mmap.mmap(-1, min(BLAS_BUFFER_BYTES, nbytes - start), mmap.MAP_PRIVATE))
        except OSError:
            return False
    return True


def require(nbytes: int, purpose: str) -> None:
    if not has_room(nbytes):
        raise OpError(
            "limit",
            f"out of memory: {purpose} needs {byte_size(nbytes)}, which is more than the limit leaves; "
            "raise `ulimit -v` or `ulimit -d`, or lower OMP_NUM_THREADS",
        )


def stack_bytes() -> int:
    """Of a new thread."""
    limit = resource.getrlimit(resource.RLIMIT_STACK)[0]
    return 8 * _MIB if limit == resource.RLIM_INFINITY else limit


def load(name: str) -> ModuleType:
    """Import one of the large libraries, if it fits."""
    if name not in sys.modules and is_limited():
        cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
        asked = settings.threads_asked("OPENBLAS_NUM_THREADS", "GOTO_NUM_THREADS", "OMP_NUM_THREADS")
        threads = min(asked or cores, cores, settings.MAX_BLAS_THREADS) * (name in _STARTS_BLAS)
        nbytes = _LIBRARY_MIB[name] * _MIB + threads * (BLAS_BUFFER_BYTES + stack_bytes())
        require(nbytes, f"loading {name.partition('.')[0]}")
    return import_module(name)
