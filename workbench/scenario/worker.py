"""A child process that judges cases, so that one which crashes or hangs takes no other with it."""

import contextlib
import json
import os
import signal
import subprocess
import sys
import threading
from multiprocessing.connection import Connection, Pipe

from opscope.workbench.plugins import load_plugins, loaded_plugins
from opscope.workbench.scenario.case import Case, Options
from opscope.workbench.scenario.judging import judge

# The parent's import path, and not the working directory, which may hold an `engine.py` of the user's.
_START = """
import json, sys
sys.path[:] = json.loads(sys.argv[1])
from opscope.workbench.scenario.worker import serve
serve()
"""


class Worker:
    """The parent's end."""

    def __init__(self, options: Options) -> None:
        self.connection, theirs = Pipe()
        self._process = subprocess.Popen(
            [sys.executable, "-P", "-c", _START, json.dumps(sys.path), str(theirs.fileno())],
            stdin=subprocess.PIPE,
            stdout=sys.__stderr__ or subprocess.DEVNULL,  # what a plugin prints is not our data
            stderr=None if sys.__stderr__ else subprocess.DEVNULL,
            pass_fds=[theirs.fileno()],
            start_new_session=True,  # Ctrl-C is for the parent, which then ends its workers
        )
        theirs.close()
        self.is_ready = False
        self._send((options, loaded_plugins()))

    def submit(self, cases: list[Case]) -> None:
        self._send(cases)

    def _send(self, message: object) -> None:
        with contextlib.suppress(OSError):  # a worker's death shows when its answer is read
            self.connection.send(message)

    def stop(self) -> str:
        """End the process and any that it started. Returns how it had ended, if it had."""
        if self._process.returncode is None:
            with contextlib.suppress(ProcessLookupError, PermissionError):
                os.killpg(self._process.pid, signal.SIGKILL)
            self._process.communicate()
            self.connection.close()
        status = self._process.returncode
        return f"exit status {status}" if status >= 0 else signal.strsignal(-status) or f"signal {-status}"


def serve() -> None:
    """The child's end. It answers None once it is ready, and then a verdict for each case."""
    threading.Thread(target=_exit_with_parent, daemon=True).start()
    connection = Connection(int(sys.argv[2]))
    os.set_inheritable(connection.fileno(), False)
    with contextlib.suppress(EOFError, ConnectionError):
        options, plugins = connection.recv()
        load_plugins(plugins)
        connection.send(None)
        while True:
            for case in connection.recv():
                verdict = judge(case, options)
                sys.stdout.flush()
                connection.send(verdict)


def _exit_with_parent() -> None:
    os.read(0, 1)  # nothing is ever written, so this returns when the parent is gone
    os._exit(1)
