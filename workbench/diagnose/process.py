"""The parent's end of the process that runs a user's code."""

import contextlib
import os
import re
import signal
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from multiprocessing.connection import Connection, Pipe, wait
from pathlib import Path
from typing import Any, Literal, NamedTuple

from opscope.engine.core.errors import OpError, suggestion
from opscope.workbench.children import Child, Ending
from opscope.workbench.diagnose import child
from opscope.workbench.diagnose.child import STATUS, Message

LOAD_SECONDS = 120.0  # importing a kernel may compile it
_POLL_SECONDS = 0.2


class Function(NamedTuple):
    path: Path
    name: str

    @staticmethod
    def parse(text: str) -> "Function":
        file, _, name = text.rpartition(":")
        if not file.endswith(".py") or not name:
            raise OpError("syntax", f"name a function as FILE.py:FUNC, not `{text}`")
        if not Path(file).is_file():
            raise OpError("syntax", f"there is no file {file}")
        return Function(Path(file).absolute(), name)


class Ended(Exception):
    """The worker crashed, or was stopped because it took too long."""

    def __init__(self, cause: Literal["crash", "timeout"], how: str) -> None:
        super().__init__(how)
        self.cause = cause


class KernelProcess:
    """Starts when it is first needed, and again after each crash. `waiting` may raise to cancel."""

    def __init__(self, *, preload_torch: bool, waiting: Callable[[], None] = lambda: None) -> None:
        self.waiting = waiting
        self._preload = ["torch"] if preload_torch else []
        self._server: Child | None = None
        self._connection: Connection | None = None
        self._loaded: dict[Function, Message] = {}

    def __enter__(self) -> "KernelProcess":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        if self._server:
            self._server.kill()
            self._control.close()
            self._log.close()
        self._server = None
        self._forget_worker()

    def load(self, function: Function) -> Message:
        """Import a function, and describe it. What goes wrong here is bad usage."""
        if function in self._loaded:
            return self._loaded[function]
        file = function.path.name
        try:
            reply = self._ask(("describe", str(function.path), function.name), LOAD_SECONDS)
        except Ended as ended:
            raise OpError("syntax", f"importing {file} {ended}") from None
        if error := reply.get("error"):
            raise OpError("syntax", f"importing {error['place'] or file} raised {error['text']}")
        if "functions" in reply:
            hint = suggestion(function.name, reply["functions"])
            raise OpError("syntax", f"{file} has no function `{function.name}`{hint}")
        self._loaded[function] = reply
        return reply

    def call(self, function: Function, job: Message, seconds: float) -> Message:
        """Raises Ended."""
        self.load(function)
        return self._ask(("call", str(function.path), function.name, job), seconds)

    def _ask(self, message: tuple[Any, ...], seconds: float) -> Message:
        connection = self._connection or self._start_worker()
        self._log.truncate(0)
        with contextlib.suppress(OSError, EOFError):
            connection.send(message)
            ready = self._wait([connection, self._control], seconds)
            if connection in ready:
                return connection.recv()
            if not ready:
                self._end_worker()
                raise Ended("timeout", f"did not return within {seconds:.3g} s")
        raise Ended("crash", f"ended the process {self._end_worker()}{self._last_place()}")

    def _wait(self, sources: list[Any], seconds: float) -> list[Any]:
        deadline = time.monotonic() + seconds
        while not (ready := wait(sources, _POLL_SECONDS)) and time.monotonic() < deadline:
            self.waiting()
        return ready

    def _start_server(self) -> None:
        self._control, theirs = socket.socketpair()
        self._log = tempfile.TemporaryFile("a+b")  # noqa: SIM115 (closed with the process)
        # glibc poisons only the blocks that bypass its per-thread cache.
        tunables = ":".join(filter(None, [os.environ.get("GLIBC_TUNABLES"), "glibc.malloc.tcache_count=0"]))
        with theirs:
            self._server = Child(
                child.__name__,
                theirs.fileno(),
                self._preload,
                stdin=subprocess.DEVNULL,
                stdout=self._log,
                stderr=self._log,
                env={"OMP_WAIT_POLICY": "PASSIVE", **os.environ, "GLIBC_TUNABLES": tunables},
            )

    def _start_worker(self) -> Connection:
        if not self._server:
            self._start_server()
        self._connection, theirs = Pipe()
        with theirs:
            socket.send_fds(self._control, [b"w"], [theirs.fileno()])
        if (worker := self._status(LOAD_SECONDS)) is None:
            raise OpError("limit", "the process for the kernel did not start")
        self._worker = worker
        return self._connection

    def _status(self, seconds: float) -> int | None:
        with contextlib.suppress(OSError):
            if self._wait([self._control], seconds) and (data := self._control.recv(STATUS.size)):
                return int(STATUS.unpack(data)[0])
        return None

    def _end_worker(self) -> str:
        if (status := self._status(0)) is None:
            with contextlib.suppress(ProcessLookupError):
                os.kill(self._worker, signal.SIGKILL)
            status = self._status(LOAD_SECONDS)
        self._forget_worker()
        if status is None:
            self.close()
            return "and its parent"
        return f"with {Ending(status).how}"

    def _forget_worker(self) -> None:
        if self._connection:
            self._connection.close()
        self._connection = None
        self._loaded.clear()

    def _last_place(self) -> str:
        """The user's innermost line in the stack that faulthandler printed."""
        if not self._server:
            return ""
        self._log.seek(max(0, self._log.seek(0, os.SEEK_END) - 2**16))
        stack = self._log.read().decode(errors="replace").rpartition("Current thread")[2]
        for file, line in re.findall(r'File "(.+)", line (\d+)', stack):
            if file != child.__file__ and not file.startswith((sys.prefix, sys.base_prefix, "<")):
                return f" at {Path(file).name}:{line}"
        return ""
