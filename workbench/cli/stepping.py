"""Going through a call's stops by key, for `explain --step`."""

import sys
from collections.abc import Sequence

import typer
from rich.text import Text

from workbench.cli.output import console
from workbench.explain.report import Stop
from workbench.render.lines import Fitted
from workbench.render.stages import stop_changes

_BACK = {"p", "k", "b", "\x7f", "\x1b[A", "\x1b[D"}
_QUIT = {"q", "\x1b", ""}


def step_through(stops: Sequence[Stop]) -> bool:
    """Print one stop for each key. Returns whether the user went on to the end."""
    terminal, position = console(), 0
    while position < len(stops):
        terminal.print(Fitted(lambda width, stop=stops[position]: [Text(), *stop_changes(stop, width)]))
        if not terminal.is_terminal and not sys.stdin.isatty():
            position += 1  # nobody is there to press a key
            continue
        key = _ask(f"{position + 1}/{len(stops)}  any key: next  p: back  q: quit ")
        if key in _QUIT:
            return False
        position = max(position - 1, 0) if key in _BACK else position + 1
    return True


def _ask(prompt: str) -> str:
    errors = console(stderr=True)
    errors.print(Text(prompt, "dim"), end="", soft_wrap=True)
    try:
        return typer.getchar()
    except EOFError:
        return ""
    finally:
        print("\r" + " " * len(prompt) + "\r", end="", file=sys.stderr, flush=True)
