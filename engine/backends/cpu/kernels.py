"""From kernel source to the address of machine code: from memory, else from disk, else through numba.

A source is one function, `def name(a, b, m, n)`, of two pointers to int64 and two int64s. It may use
the names of `intrinsics.NAMESPACE`, and nothing that allocates.
"""

import os
import sys
import threading
from collections.abc import Callable, Mapping
from functools import cache
from hashlib import sha256
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from opscope.engine.backends import cache as disk

UserFunctions = Mapping[str, Callable[..., Any]]

# The files that decide what machine code a source becomes.
_TOOLCHAIN = ("compiler.py", "intrinsics.py", "halves.py", "machine.py", "../bfloat16.py")

_addresses: dict[str, int] = {}
_user_functions: list[UserFunctions] = []  # sources name them by id(), which must not be reused
_lock = threading.RLock()
os.register_at_fork(before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_lock._at_fork_reinit)  # type: ignore[attr-defined]


def load(source: str, functions: UserFunctions | None = None) -> int:
    """The kernel's address. One that calls a user's `functions` is never kept on disk."""
    with _lock:
        if source not in _addresses:
            _addresses[source] = _build(source, functions or {})
        return _addresses[source]


def listing(source: str, form: str, functions: UserFunctions | None = None) -> str:
    """The kernel as "source", as optimised "llvm" or as "asm"."""
    if form == "source":
        return source
    from opscope.engine.backends.cpu import compiler

    with _lock:
        return {"llvm": compiler.llvm_text, "asm": compiler.assembly}[form](source, functions or {})


def _build(source: str, functions: UserFunctions) -> int:
    from opscope.engine.backends.cpu import machine

    key = sha256(_toolchain_digest() + source.encode()).hexdigest()[:32]
    entry, symbol = f"cpu/{key}", f"kernel_{key}"
    if functions or (code := disk.read(entry)) is None:
        from opscope.engine.backends.cpu import compiler

        code = compiler.object_code(source, symbol, functions)
        if functions:
            _user_functions.append(functions)
        else:
            disk.write(entry, code)
    return machine.link(code, symbol)


@cache
def _toolchain_digest() -> bytes:
    import llvmlite

    from opscope.engine.backends.cpu import machine

    digest = sha256(repr((sys.version_info[:2], llvmlite.__version__, machine.processor())).encode())
    numba = find_spec("numba")  # importing it to ask its version would cost more than the cache saves
    assert numba and numba.origin
    for path in (
        Path(numba.origin).with_name("_version.py"),
        *map(Path(__file__).parent.joinpath, _TOOLCHAIN),
    ):
        digest.update(path.read_bytes())
    return digest.digest()
