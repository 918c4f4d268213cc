"""Looking at the values of each call, in the process that makes it, outside the time that is measured."""

from collections.abc import Callable
from contextlib import AbstractContextManager, ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol

from opscope.workbench.trace.describing import Schema
from opscope.workbench.trace.journal import JournalWriter
from opscope.workbench.trace.places import Place


@dataclass(slots=True)
class LiveCall:
    schema: Schema
    place: Place
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    # Once it has run:
    result: Any = None
    failure: Exception | None = None
    number: int = -1  # in the journal; like calls share it
    count: int = 0  # of the like calls so far, this one included


class Inspector(Protocol):
    """Its own PyTorch calls are not watched, and autograd does not see them. One call comes at a time."""

    def before(self, call: LiveCall) -> Any:
        """Whatever `after` needs of the operands, which the call may overwrite."""

    def after(self, call: LiveCall, kept: Any) -> None: ...


@dataclass(frozen=True)
class Session:
    """What an inspector is made with."""

    torch: Any
    folder: Path  # for files of values
    journal: JournalWriter
    undo: ExitStack  # closed when a region ends, before the journal. A script's may never be
    lock: AbstractContextManager[Any]  # held around `before` and `after`


MakeInspector = Callable[[Session], Inspector]
