"""How functions that no file holds reach the kernel's process: in a fork of this one, or else pickled."""

import os
import signal
import socket
import sys
import traceback
import warnings
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import cloudpickle

from opscope.engine.core.errors import OpError
from opscope.workbench.diagnose import child
from opscope.workbench.diagnose.triton import hooks


def can_fork() -> bool:
    """CUDA does not survive a fork."""
    return not ("torch" in sys.modules and sys.modules["torch"].cuda.is_initialized())


def pickled(functions: Mapping[tuple[str, str], Any]) -> child.Pickled:
    try:
        return child.Pickled(sys.path, cloudpickle.dumps(functions))
    except Exception as error:
        raise unsendable(f"{type(error).__name__}: {error}") from None


def unsendable(why: str) -> OpError:
    problem = f"this process has used CUDA, so the functions go to a new one, but they cannot ({why})"
    return OpError("unsupported", f'{problem}; put them in a file and name them, as in "norm.py:kernel"')


class Fork:
    def __init__(
        self,
        functions: Mapping[tuple[str, str], Any],
        device: str,
        server: int,
        log: int,
        ours: socket.socket,
    ) -> None:
        with warnings.catch_warnings(action="ignore"):  # about threads, none of which the copy needs
            self._pid = os.fork()
        if self._pid:
            return
        try:
            os.setsid()
            ours.close()
            _detach(log)
            child.LIVE.update(functions)
            if device.startswith("cpu"):
                hooks.interpret_if_in_use()
            child.main(os.dup(server), device)
        except Exception:
            traceback.print_exc()
        finally:
            os._exit(1)

    def kill(self) -> None:
        for kill in (os.killpg, os.kill):  # it may not lead a session yet
            with suppress(ProcessLookupError, PermissionError):
                kill(self._pid, signal.SIGKILL)
        with suppress(ChildProcessError):
            os.waitpid(self._pid, 0)


def _detach(log: int) -> None:
    """From a notebook's or pytest's streams, from a debugger, and from threads that were not copied."""
    for descriptor in (1, 2):
        os.dup2(log, descriptor)
    sys.stdout = sys.stderr = os.fdopen(os.dup(log), "w")
    sys.settrace(None)
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGCHLD, signal.SIGALRM):
        signal.signal(number, signal.SIG_DFL)
    if torch := sys.modules.get("torch"):
        torch.set_num_threads(1)
        torch.set_grad_enabled(True)
