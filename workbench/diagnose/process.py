"""The parent's end of the process that runs a user's code."""

import contextlib
import os
import re
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Mapping
from multiprocessing.connection import Connection, Pipe, wait
from pathlib import Path
from typing import Any, Literal, NamedTuple

import psutil

from opscope.engine.core.errors import OpError, UsageError, suggestion
from opscope.workbench.children import Child, Ending
from opscope.workbench.diagnose import child
from opscope.workbench.diagnose.child import STARTED, STATUS, Message
from opscope.workbench.diagnose.examples.forms import Form
from opscope.workbench.diagnose.forking import Fork, can_fork, pickled, unsendable
from opscope.workbench.hosting.frames import OURS

LOAD_SECONDS = 120.0  # importing a kernel may compile it
_POLL_SECONDS = 0.02
_LEAST_SHARE = 0.05  # of the time that passes, so that a worker which is never let run still times out
_ENVIRONMENT = {
    "OMP_WAIT_POLICY": "PASSIVE",
    # PyTorch then tells in which file a check failed, and so whose it is.
    "TORCH_SHOW_CPP_STACKTRACES": "1",
    "TORCH_DISABLE_ADDR2LINE": "1",
}


class Function(NamedTuple):
    path: Path  # or the name of a module
    name: str

    @property
    def address(self) -> tuple[str, str]:
        return str(self.path), self.name

    @property
    def is_in_file(self) -> bool:
        return self.path.name.endswith(".py")

    @staticmethod
    def parse(text: str) -> "Function":
        file, _, name = text.rpartition(":")
        if name and not file.endswith(".py") and all(map(str.isidentifier, file.split("."))):
            return Function(Path(file), name)
        if not file.endswith(".py") or not name:
            raise UsageError(f"name a function as FILE.py:FUNC or package.module:FUNC, not `{text}`")
        if not Path(file).is_file():
            raise UsageError(f"there is no file {file}")
        return Function(Path(file).absolute(), name)


class Ended(Exception):
    """The worker crashed, or was stopped because it took too long."""

    def __init__(self, cause: Literal["crash", "timeout"], how: str) -> None:
        super().__init__(how)
        self.cause = cause


class KernelProcess(contextlib.AbstractContextManager["KernelProcess"]):
    """Starts when it is first needed, and again after each crash. `waiting` may raise to cancel."""

    def __init__(
        self,
        *,
        preload_torch: bool,
        device: str = "cpu",
        waiting: Callable[[], None] = lambda: None,
        live: Mapping[str, Any] | None = None,
    ) -> None:
        """`live` holds functions of this process, by the names that a request gives them."""
        self.live = live or {}
        self._functions = {self.function(text).address: x for text, x in self.live.items()}
        self._pickled = pickled(self._functions) if self.live and not can_fork() else None
        self.waiting, self._device = waiting, device
        self.seconds = 0.0  # that the user's functions have taken, less what they waited for a CPU
        self._preload = ["torch"] if preload_torch else []
        self._server: Child | Fork | None = None
        self._connection: Connection | None = None
        self._loaded: dict[Function, Message] = {}

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        if self._server:
            self._server.kill()
            self._control.close()
            self._log.close()
        self._server = None
        self._forget_worker()

    def function(self, text: str) -> Function:
        file, _, name = text.rpartition(":")
        return Function(Path(file), name) if text in self.live else Function.parse(text)

    def read_example(self, example: Function, form: Form) -> Message:
        for address in (form.kernel, form.reference, form.example):
            self.load(Function(Path(address[0]), address[1]))
        try:
            reply = self._ask((*example.address, form))
        except Ended as ended:
            raise UsageError(f"making the example {ended}") from None
        if error := reply.get("error"):
            place = f" at {error['place']}" if error["place"] else ""
            raise UsageError(f"making the example raised {error['text']}{place}")
        return reply

    def load(self, function: Function) -> Message:
        """Import a function, and describe it. What goes wrong here is bad usage."""
        if function in self._loaded:
            return self._loaded[function]
        file = function.path.name
        try:
            reply = self._ask((str(function.path), function.name, None))
        except Ended as ended:
            raise UsageError(f"importing {file} {ended}") from None
        if error := reply.get("error"):
            raise UsageError(f"importing {error['place'] or file} raised {error['text']}")
        if "functions" in reply:
            hint = suggestion(function.name, reply["functions"])
            raise UsageError(f"{file} has no function `{function.name}`{hint}")
        self._loaded[function] = reply
        return reply

    def call(self, function: Function, job: Message, seconds: float) -> Message:
        """Raises Ended."""
        self.load(function)
        return self._ask((str(function.path), function.name, job), seconds)

    def _ask(self, message: tuple[Any, ...], seconds: float = LOAD_SECONDS) -> Message:
        connection = self._connection or self._start_worker()
        self._log.truncate(0)
        with contextlib.suppress(OSError, EOFError):
            connection.send(message)
            reply, _ = self._receive(connection, LOAD_SECONDS)
            if reply == STARTED:
                reply, taken = self._receive(connection, seconds)
                # It may have been asleep, or waiting for a device. The last look may have come just too late.
                reply["seconds"] = max(reply["seconds"], taken - 2 * _POLL_SECONDS)
                self.seconds += max(taken, reply["seconds"])
            return reply
        raise Ended("crash", f"ended the process {self._end_worker()}{self._last_place()}")

    def _receive(self, connection: Connection, seconds: float) -> tuple[Message, float]:
        """On a busy machine a worker waits for a CPU, and that time is not held against it."""
        taken, before, used_before = 0.0, time.monotonic(), None
        while not (ready := wait([connection, self._control], _POLL_SECONDS)):
            self.waiting()
            now = time.monotonic()
            with contextlib.suppress(psutil.Error):
                used, passed = sum(self._worker.cpu_times()[:2]), now - before
                if self._worker.status() != psutil.STATUS_SLEEPING:
                    worked = 0 if used_before is None else used - used_before
                    passed = min(passed, max(worked, _LEAST_SHARE * passed))
                taken, before, used_before = taken + passed, now, used
            if taken > seconds:
                self.seconds += taken
                self._end_worker()
                raise Ended("timeout", f"did not return within {seconds:.3g} s")
        if connection not in ready:
            raise EOFError
        return connection.recv(), taken

    def _start_server(self) -> None:
        self._control, theirs = socket.socketpair()
        self._log = tempfile.TemporaryFile("a+b")  # noqa: SIM115 (closed with the process)
        if self.live and not self._pickled:
            with theirs:
                self._server = Fork(
                    self._functions, self._device, theirs.fileno(), self._log.fileno(), self._control
                )
            return
        # glibc poisons only the blocks that bypass its per-thread cache.
        tunables = ":".join(filter(None, [os.environ.get("GLIBC_TUNABLES"), "glibc.malloc.tcache_count=0"]))
        with theirs:
            self._server = Child(
                child.__name__,
                theirs.fileno(),
                [self._device, *self._preload],
                stdin=subprocess.DEVNULL,
                stdout=self._log,
                stderr=self._log,
                env={**_ENVIRONMENT, **os.environ, "GLIBC_TUNABLES": tunables},
            )

    def _start_worker(self) -> Connection:
        if not self._server:
            self._start_server()
        self._connection, theirs = Pipe()
        with theirs:
            socket.send_fds(self._control, [b"w"], [theirs.fileno()])
        if (worker := self._status(LOAD_SECONDS)) is None:
            raise OpError("limit", "the process for the kernel did not start")
        self._worker = psutil.Process(worker)
        if self._pickled and (error := self._ask(("", "", self._pickled)).get("error")):
            raise unsendable(error["text"])
        return self._connection

    def _status(self, seconds: float) -> int | None:
        deadline = time.monotonic() + seconds
        with contextlib.suppress(OSError):
            while not (ready := wait([self._control], _POLL_SECONDS)) and time.monotonic() < deadline:
                self.waiting()
            if ready and (data := self._control.recv(STATUS.size)):
                return int(STATUS.unpack(data)[0])
        return None

    def _end_worker(self) -> str:
        if (status := self._status(0)) is None:
            with contextlib.suppress(psutil.Error):
                self._worker.kill()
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
            if not file.startswith((*OURS, sys.prefix, sys.base_prefix, "<")):
                return f" at {Path(file).name}:{line}"
        return ""
