"""What `diff`, `bench` and `check` share."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Annotated, Any

import typer

from opscope.engine.core.errors import OpError
from opscope.workbench.cli.output import console, print_json
from opscope.workbench.compare.sides import BACKENDS
from opscope.workbench.report import error_json


def against_option(names: tuple[str, ...]) -> Any:
    summary = f"Backends to compare with: {', '.join(names)}."
    return typer.Option("--against", metavar="B,...", autocompletion=lambda: list(names), help=summary)


AgainstOption = Annotated[list[str] | None, against_option(BACKENDS)]


@contextmanager
def working(as_json: bool, *, spin: bool = True) -> Iterator[Callable[[str], None]]:
    """Gives a progress callback, which shows in a terminal only. Under --json, a failure is data too.

    Without `spin`, no thread redraws the line, since that would disturb a timing.
    """
    from rich.live import Live
    from rich.spinner import Spinner
    from rich.text import Text

    errors = console(stderr=True)
    live = Live(console=errors, transient=True, auto_refresh=spin, redirect_stdout=False)

    def progress(message: str) -> None:
        if errors.is_terminal:
            line = Text(message, "dim", no_wrap=True, overflow="ellipsis")
            live.start()
            live.update(Spinner("dots", line) if spin else line, refresh=not spin)

    try:
        yield progress
    except OpError as error:
        if as_json:
            live.stop()
            print_json({"format": 1, "error": error_json(error)})
        raise
    finally:
        live.stop()
