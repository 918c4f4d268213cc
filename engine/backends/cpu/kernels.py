"""From a kernel to the address of its machine code: from memory, else from disk, else through numba.

A kernel is one function of int64s and pointers, which may use the names of `intrinsics` and nothing that
allocates. It is either generated, or written in the terms of `language`, in one module with its records.
"""

import inspect
import os
import sys
import threading
from functools import cache
from hashlib import sha256
from importlib.util import find_spec
from pathlib import Path

from opscope.engine.backends import cache as disk
from opscope.engine.backends.cpu.language import Generated, Kernel

# The files that decide what machine code a kernel becomes.
_TOOLCHAIN = (
    "compiler.py", "numba_adapter.py", "loop_hints.py", "intrinsics.py", "language.py", "halves.py",
    "machine.py", "../bfloat16.py",
)  # fmt: skip

_addresses: dict[Kernel, int] = {}
_lock = threading.RLock()
os.register_at_fork(before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_lock._at_fork_reinit)  # type: ignore[attr-defined]


def load(kernel: Kernel) -> int:
    """The kernel's address. One that calls a user's function is never kept on disk."""
    with _lock:
        if kernel not in _addresses:
            _addresses[kernel] = _build(kernel)
        return _addresses[kernel]


def listing(kernel: Kernel, form: str) -> str:
    """The kernel as "source", as optimised "llvm" or as "asm"."""
    if form == "source":
        return kernel.text if isinstance(kernel, Generated) else inspect.getsource(kernel)
    from opscope.engine.backends.cpu import compiler

    with _lock:
        return str({"llvm": compiler.optimised, "asm": compiler.assembly}[form](kernel))


def _build(kernel: Kernel) -> int:
    from opscope.engine.backends.cpu import machine

    key = sha256(_toolchain_digest() + _identity(kernel)).hexdigest()[:32]
    entry, symbol = f"cpu/{key}", f"kernel_{key}"
    is_kept = not (isinstance(kernel, Generated) and kernel.user_functions)
    if not is_kept or (code := disk.read(entry)) is None:
        from opscope.engine.backends.cpu import compiler

        code = compiler.object_code(kernel, symbol)
        if is_kept:
            disk.write(entry, code)
    return machine.link(code, symbol)


def _identity(kernel: Kernel) -> bytes:
    if isinstance(kernel, Generated):
        return repr((kernel.text, [id(function) for _, function in kernel.user_functions])).encode()
    code = kernel.__code__
    constants = [value for value in map(kernel.__globals__.get, code.co_names) if isinstance(value, int)]
    return repr((code.co_name, constants)).encode() + Path(code.co_filename).read_bytes()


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
