"""Running the script in a child process, and collecting its calls however it ends."""

import os
import signal
import subprocess
import sys
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

from opscope.workbench.record.journal import Captured, read_calls

_START = """
import sys
sys.path[: not sys.flags.safe_path] = [sys.argv[1]]
from opscope.workbench.record.child import main
main()
"""
_STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
_SIGNALS_BEFORE_KILL = 3


class Ending(NamedTuple):
    status: int  # the script's exit status, or minus the signal that ended it
    stopped_by: int | None  # a signal that told the recording to stop

    def __str__(self) -> str:
        if self.stopped_by or self.status == -signal.SIGINT:
            return "was interrupted"
        if self.status < 0:
            return f"crashed ({signal.strsignal(-self.status)})"
        return f"exited with status {self.status}" if self.status else "finished"


@contextmanager
def run_script(
    script: str, arguments: Sequence[str], values_folder: Path | None, prints_to_stderr: bool
) -> Iterator[tuple[list[Captured], Ending]]:
    """The block begins when the script has ended. A second Ctrl-C does not cut it short."""
    shares_terminal = _is_in_foreground()
    ours, theirs = os.pipe()
    package_root = Path(__file__).parents[3]
    settings = [str(package_root), str(theirs), str(values_folder or "")]
    with open(ours, "rb") as journal:
        try:
            child = subprocess.Popen(
                [sys.executable, "-c", _START, *settings, script, *arguments],
                stdout=2 if prints_to_stderr else None,
                pass_fds=[theirs],
                env=os.environ | {"TORCHDYNAMO_DISABLE": "1"},  # compiled code would hide its calls
                process_group=None if shares_terminal else 0,
            )
        finally:
            os.close(theirs)
        with child, _passing_signals(child, shares_terminal) as received:
            calls = read_calls(journal)
            yield calls, Ending(child.wait(), received[0] if received else None)


def _is_in_foreground() -> bool:
    """Whether a terminal's Ctrl-C goes to this process's whole group."""
    with suppress(OSError), open("/dev/tty", "rb", buffering=0) as terminal:
        return os.tcgetpgrp(terminal.fileno()) == os.getpgrp()
    return False


@contextmanager
def _passing_signals(child: "subprocess.Popen[bytes]", shares_terminal: bool) -> Iterator[list[int]]:
    """A request to stop is for the script, and reaches it once. We stay, to write what was captured."""
    received: list[int] = []

    def pass_on(number: int, _: object) -> None:
        received.append(number)
        if len(received) >= _SIGNALS_BEFORE_KILL:
            if child.returncode is not None:
                raise KeyboardInterrupt
            child.kill()
        elif number != signal.SIGINT or not shares_terminal:
            child.send_signal(number)

    is_main = threading.current_thread() is threading.main_thread()
    heeded = [number for number in _STOP_SIGNALS if is_main and signal.getsignal(number) != signal.SIG_IGN]
    previous = {number: signal.signal(number, pass_on) for number in heeded}
    try:
        yield received
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)
