"""Child processes: each runs `main(descriptor, *arguments)` of a module of ours, in this very opscope."""

import os
import signal
import subprocess
import sys
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, NamedTuple

# It leaves neither the working directory nor opscope's folder on the import path.
_START = """
import sys
_, root, module, descriptor, *arguments = sys.argv
sys.path[: not sys.flags.safe_path] = [root]
import importlib, opscope, os
del sys.path[0], sys.argv[1:]
os.set_inheritable(int(descriptor), False)
importlib.import_module(module).main(int(descriptor), *arguments)
"""
_STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
_SIGNALS_BEFORE_KILL = 3


class Ending(NamedTuple):
    status: int  # the exit status, or minus the signal that ended the process
    stopped_by: int | None = None  # a signal to us, which we passed on

    @property
    def how(self) -> str:
        number = -self.status
        return f"signal {number} ({signal.strsignal(number)})" if number > 0 else f"exit status {self.status}"

    def __str__(self) -> str:
        if self.stopped_by or self.status == -signal.SIGINT:
            return "was interrupted"
        if self.status < 0:
            return f"crashed ({signal.strsignal(-self.status)})"
        return f"exited with status {self.status}" if self.status else "finished"


class Child:
    """It gets a copy of `descriptor`. By default it leads a session, so that Ctrl-C is for us alone."""

    def __init__(self, module: str, descriptor: int, arguments: Sequence[str] = (), **popen: Any) -> None:
        start = [sys.executable, "-c", _START, str(Path(__file__).parents[2]), module, str(descriptor)]
        settings: dict[str, Any] = {"start_new_session": True, "pass_fds": [descriptor]} | popen
        self._process = subprocess.Popen([*start, *arguments], **settings)
        self._received: list[int] = []

    def wait(self) -> Ending:
        return Ending(self._process.wait(), self._received[0] if self._received else None)

    def kill(self) -> Ending:
        """End it and any process that it started. If it had ended already, this tells how."""
        if self._process.returncode is None:
            with self._process, suppress(ProcessLookupError, PermissionError):
                os.killpg(self._process.pid, signal.SIGKILL)
        return self.wait()


@contextmanager
def in_foreground(module: str, descriptor: int, arguments: Sequence[str], **popen: Any) -> Iterator[Child]:
    """A child with our terminal and stdin. A request to stop reaches it once, and the block goes on."""
    shares_terminal = _has_terminal()
    group = None if shares_terminal else 0
    child = Child(module, descriptor, arguments, start_new_session=False, process_group=group, **popen)
    process, received = child._process, child._received

    def pass_on(number: int, _: object) -> None:
        received.append(number)
        if len(received) >= _SIGNALS_BEFORE_KILL:
            if process.returncode is not None:
                raise KeyboardInterrupt
            process.kill()
        elif number != signal.SIGINT or not shares_terminal:
            process.send_signal(number)

    is_main = threading.current_thread() is threading.main_thread()
    heeded = [number for number in _STOP_SIGNALS if is_main and signal.getsignal(number) != signal.SIG_IGN]
    previous = {number: signal.signal(number, pass_on) for number in heeded}
    with process:
        try:
            yield child
        finally:
            for number, handler in previous.items():
                signal.signal(number, handler)


def _has_terminal() -> bool:
    """Whether a terminal's Ctrl-C goes to this process's whole group."""
    with suppress(OSError), open("/dev/tty", "rb", buffering=0) as terminal:
        return os.tcgetpgrp(terminal.fileno()) == os.getpgrp()
    return False
