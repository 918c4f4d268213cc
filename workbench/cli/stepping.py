"""Going through a call's stops by key, for `explain --step`."""

import os
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from select import select

from rich.text import Text

from opscope.workbench.cli.output import console
from opscope.workbench.explain.report import Stop
from opscope.workbench.render.lines import Fitted
from opscope.workbench.render.stages import stop_changes

_BACK = {b"p", b"k", b"b", b"\x7f", b"\x1b[A", b"\x1b[D"}
_QUIT = {b"q", b"\x1b", b"\x04", b""}


def step_through(stops: Sequence[Stop]) -> bool:
    """Print one stop for each key. Returns whether the user went on to the end."""
    terminal, position = console(), 0
    with _keyboard() as read_key:
        while position < len(stops):
            terminal.print()
            terminal.print(Fitted(partial(stop_changes, stops[position])))
            prompt = f"{position + 1}/{len(stops)}  any key: next  p: back  q: quit "
            key = _ask(prompt, read_key) if read_key else b"n"
            if key in _QUIT:
                return False
            position = max(position - 1, 0) if key in _BACK else position + 1
    return True


@contextmanager
def _keyboard() -> Iterator[Callable[[], bytes] | None]:
    """A function that reads one key, or None if nobody is watching. Keys that are typed ahead are kept."""
    if not sys.stdout.isatty():
        yield None
        return
    import termios
    import tty

    # If the program came through standard input, the terminal is still there to be read.
    keys = os.dup(0) if os.isatty(0) else os.open(os.ttyname(sys.stdout.fileno()), os.O_RDONLY | os.O_NOCTTY)
    settings = termios.tcgetattr(keys)
    try:
        tty.setcbreak(keys, termios.TCSANOW)
        yield partial(_read_key, keys)
    finally:
        termios.tcsetattr(keys, termios.TCSADRAIN, settings)
        os.close(keys)


def _read_key(keys: int) -> bytes:
    key = os.read(keys, 1)
    return key + os.read(keys, 8) if key == b"\x1b" and select([keys], [], [], 0.05)[0] else key


def _ask(prompt: str, read_key: Callable[[], bytes]) -> bytes:
    console().print(Text(prompt, "dim"), end="", soft_wrap=True)
    try:
        return read_key()
    finally:
        print("\r" + " " * len(prompt) + "\r", end="", flush=True)
