"""A child process that judges cases, so that one which crashes or hangs takes no other with it."""

import contextlib
import os
import subprocess
import sys
import threading
from multiprocessing.connection import Connection, Pipe

from opscope.workbench.children import Child
from opscope.workbench.plugins import load_plugins, loaded_plugins
from opscope.workbench.scenario.case import Options
from opscope.workbench.scenario.judging import judge


class Worker:
    """The parent's end."""

    def __init__(self, options: Options) -> None:
        self.connection, theirs = Pipe()
        with theirs:
            self._child = Child(
                __name__,
                theirs.fileno(),
                stdin=subprocess.PIPE,
                stdout=sys.__stderr__ or subprocess.DEVNULL,  # what a plugin prints is not our data
                stderr=None if sys.__stderr__ else subprocess.DEVNULL,
            )
        self.is_ready = False
        self.send((options, loaded_plugins(), sys.path))

    def send(self, message: object) -> None:
        with contextlib.suppress(OSError):  # a worker's death shows when its answer is read
            self.connection.send(message)

    def stop(self) -> str:
        """End the process and any that it started. Returns how it had ended, if it had."""
        self.connection.close()
        return self._child.kill().how


def main(descriptor: int) -> None:
    """The child's end. It answers None once it is ready, and then a verdict for each case."""
    threading.Thread(target=_exit_with_parent, daemon=True).start()
    connection = Connection(descriptor)
    with contextlib.suppress(EOFError, ConnectionError):
        options, plugins, sys.path[:] = connection.recv()  # a plugin imports what it did in the parent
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
