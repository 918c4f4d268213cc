"""Building spy.cpp for the user's PyTorch, once, and loading it."""

import ctypes
import os
import shlex
import shutil
import subprocess
import sys
import threading
from functools import cache
from hashlib import sha256
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from opscope.engine.backends import cache as disk
from opscope.workbench.trace.journal import Entry

_SOURCE = Path(__file__).with_suffix(".cpp")
_COMPILE_SECONDS = 600
_GET_ONE = "install g++ 10 or later, or name a compiler in CXX"


class Unavailable(Exception):
    """Why iterators cannot be observed here, and what would change that."""


class Spy:
    """What happens inside a call, between `begin_call` and `end_call` of one thread."""

    is_cheap = True  # enough to look into every repeat

    def __init__(self, library: ctypes.PyDLL) -> None:
        self._library = library
        self._watchers = 0
        self._lock = threading.Lock()
        library.spy_end_call.restype = ctypes.c_double
        library.spy_report.restype = ctypes.c_char_p
        self.attach, self.begin_call = library.spy_attach, library.spy_begin_call
        self.end_call = library.spy_end_call  # returns the seconds of the hidden copies

    def __enter__(self) -> "Spy":
        with self._lock:
            if not self._watchers:
                self._library.spy_start()
            self._watchers += 1
        return self

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._watchers -= 1
            if not self._watchers:
                self._library.spy_stop()

    def report(self) -> str:
        """On this thread's last call."""
        text: str = self._library.spy_report().decode()
        return text

    def complete(self, entry: Entry) -> Entry:
        """Add the report on this thread's last call. It is read later, when time counts for less."""
        entry.spy_report = self.report()
        return entry


@cache
def load_spy(torch: Any) -> Spy:
    """Raises Unavailable."""
    if sys.platform != "linux":
        raise Unavailable("they can be observed on Linux only")
    flags = _flags(torch)
    build = repr((torch.__version__, torch.version.git_version, flags, os.uname().machine))
    entry = f"spy/{sha256(_SOURCE.read_bytes() + build.encode()).hexdigest()[:32]}"
    if (code := disk.read(entry)) is None:
        disk.write(entry, code := _compile(torch, flags))
    # It stays open, since the loader would take a later file of the same name for this one.
    descriptor = os.memfd_create("opscope-spy")
    os.write(descriptor, code)
    try:
        spy = Spy(ctypes.PyDLL(f"/proc/self/fd/{descriptor}"))
    except OSError as error:
        raise Unavailable(f"the observer does not load ({error}); {_GET_ONE}") from None
    if not spy.attach():
        raise Unavailable("this build of PyTorch hides its iterators; the wheels from PyPI show them")
    return spy


def _flags(torch: Any) -> list[str]:
    """They must give ATen's structs the layout that they have in the user's build."""
    abi = int(torch._C._GLIBCXX_USE_CXX11_ABI)
    return [f"-D_GLIBCXX_USE_CXX11_ABI={abi}", "-UNDEBUG" if torch.version.debug else "-DNDEBUG"]


def _compile(torch: Any, flags: list[str]) -> bytes:
    compiler = (
        shlex.split(os.environ.get("CXX", "")) or [*filter(shutil.which, ("c++", "g++", "clang++"))][:1]
    )
    if not compiler or not shutil.which(compiler[0]):
        missing = (
            f"CXX names `{compiler[0]}`, which was not found" if compiler else "no C++ compiler was found"
        )
        raise Unavailable(f"{missing}; {_GET_ONE}")
    print(f"opscope: compiling the observer for PyTorch {torch.__version__}, once", file=sys.stderr)
    package = Path(torch.__file__).parent
    with TemporaryDirectory(prefix="opscope-spy-") as folder:
        library = Path(folder, "spy.so")
        command = [
            *compiler, "-O1", "-std=c++20", "-shared", "-fPIC", "-fno-access-control", "-w", *flags,
            f"-I{package / 'include'}", str(_SOURCE), f"-L{package / 'lib'}", "-ltorch_cpu", "-lc10",
            "-o", str(library),
        ]  # fmt: skip
        try:
            done = subprocess.run(
                command, stdin=subprocess.DEVNULL, capture_output=True, timeout=_COMPILE_SECONDS
            )
        except (OSError, subprocess.TimeoutExpired) as error:
            raise Unavailable(f"`{compiler[0]}` did not run ({type(error).__name__}); {_GET_ONE}") from None
        if done.returncode or not library.exists():
            lines = done.stderr.decode(errors="replace").splitlines()
            cause = next((line for line in lines if "error" in line), f"exit status {done.returncode}")
            raise Unavailable(f"`{compiler[0]}` could not build the observer ({cause[-160:]}); {_GET_ONE}")
        return library.read_bytes()
