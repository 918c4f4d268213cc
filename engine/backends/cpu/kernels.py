"""From a kernel to the address of its machine code: from memory, else from disk, else through numba.

A kernel is one function of int64s and pointers, which may use the names of `intrinsics` and nothing that
allocates. It is either generated, or written in the terms of `language`, in one module with its records.
"""

import inspect
import sys
import threading
from functools import cache
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from opscope.engine.backends import address_space
from opscope.engine.backends import cache as disk
from opscope.engine.backends.cpu.language import Generated, Kernel
from opscope.engine.backends.forking import delaying_fork

# The files that decide what machine code a kernel becomes.
_TOOLCHAIN = (
    "compiler.py", "numba_adapter.py", "loop_hints.py", "intrinsics.py", "language.py", "halves.py",
    "machine.py", "quotients.py", "rare_lanes.py", "../bfloat16.py",
)  # fmt: skip

_addresses: dict[Kernel, int] = {}
_lock = threading.RLock()


@delaying_fork
def load(kernel: Kernel) -> int:
    """The kernel's address. One that calls a user's function is never kept on disk."""
    with _lock:
        if kernel not in _addresses:
            _addresses[kernel] = _build(kernel)
        return _addresses[kernel]


@delaying_fork
def listing(kernel: Kernel, form: str) -> str:
    """The kernel as "source", as optimised "llvm" or as "asm"."""
    if form == "source":
        return kernel.text if isinstance(kernel, Generated) else inspect.getsource(kernel)
    with _lock:
        compiler = _compiler()
        return str({"llvm": compiler.optimised, "asm": compiler.assembly}[form](kernel))


def _build(kernel: Kernel) -> int:
    if address_space.is_limited():  # whoever imports NumPy later will not look whether it still fits
        address_space.load("numpy")
    address_space.load("llvmlite.binding")
    from opscope.engine.backends.cpu import machine

    if isinstance(kernel, Generated) and kernel.user_functions:
        return machine.link(*_compiler().object_code(kernel))
    entry = f"cpu/{disk.sha256(_toolchain_digest() + _identity(kernel)).hexdigest()[:32]}"
    if (code := disk.read(entry)) is None:
        disk.write(entry, code := _compiler().object_code(kernel)[0])
    return machine.link(code)


def _compiler() -> Any:
    for library in ("llvmlite.binding", "numpy", "numba"):
        address_space.load(library)
    return import_module("opscope.engine.backends.cpu.compiler")


def _identity(kernel: Kernel) -> bytes:
    if isinstance(kernel, Generated):
        return kernel.text.encode()
    code = kernel.__code__
    constants = [value for value in map(kernel.__globals__.get, code.co_names) if isinstance(value, int)]
    return repr((code.co_name, constants)).encode() + Path(code.co_filename).read_bytes()


@cache
def _toolchain_digest() -> bytes:
    import llvmlite

    from opscope.engine.backends.cpu import machine

    digest = disk.sha256(repr((sys.version_info[:2], llvmlite.__version__, machine.processor())).encode())
    numba = find_spec("numba")  # importing it to ask its version would cost more than the cache saves
    assert numba and numba.origin
    for path in (
        Path(numba.origin).with_name("_version.py"),
        *map(Path(__file__).parent.joinpath, _TOOLCHAIN),
    ):
        digest.update(path.read_bytes())
    return digest.digest()
