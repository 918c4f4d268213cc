"""What the user is looking at: a program, one of its calls, a stop in that call, and an operand."""

import shlex
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import NamedTuple

from opscope.engine.core.errors import OpError, UsageError
from opscope.engine.core.meta import TensorMeta
from opscope.engine.iterator.plan import Operand
from opscope.workbench.explain.editing import change_operand
from opscope.workbench.explain.remedies import Remedy
from opscope.workbench.explain.report import CallReport, Explanation, Stop, explain
from opscope.workbench.language import parse
from opscope.workbench.tui.faults import as_error


class Document(NamedTuple):
    text: str
    title: str = ""
    folder: Path | None = None  # where `load` looks
    device: str | None = None
    note: str = ""  # what to look for; it goes once the text is changed
    wrong_cells: Mapping[str, frozenset[int]] = {}  # where a checked kernel erred, by variable or "result"
    is_finding: bool = False  # the program is one on which a checked kernel fails
    has_made_up_values: bool = False  # it stands for a traced call, whose values were not kept


def as_argument(text: str) -> str:
    """A program on a command line, where a leading minus would make it an option."""
    text = text.strip()
    return f" {text}" if text.startswith("-") else text


class Session:
    """While the text has an error that is not a rejected call, the last good plan stays, marked as stale."""

    def __init__(self, document: Document, device: str = "cpu") -> None:
        self.document = document
        self._opened = document
        self.home_device = device  # for documents that name none
        self.device = document.device or device
        self.explanation: Explanation | None = None
        self.error: OpError | None = None
        self.pinned: Explanation | None = None
        self.in_bytes = False
        self._stop_key: tuple[str, str] | None = None  # None for the overview
        self._stop_number = 0  # tells stops of one key apart
        self._call_key: tuple[str, int] | None = None  # a spelling, and how many such calls follow
        self._operand: int | None = None
        self._follows_refusal = True
        self.replan()

    def open(self, document: Document) -> None:
        self.document = self._opened = document
        self.device = document.device or self.home_device
        self.explanation = self._call_key = self._operand = self._stop_key = None
        self.replan()

    def edit(self, text: str) -> None:
        """The note and the marks describe the text that was opened, and return with it."""
        edited = self._opened._replace(text=text, note="", wrong_cells={}, is_finding=False)
        self.document = self._opened if text == self._opened.text else edited
        self.replan()

    @property
    def title(self) -> str:
        title = self.document.title
        return f"edited · {title}" if title and self.document is not self._opened else title

    def set_device(self, device: str) -> None:
        self.device = self.home_device = device
        self.replan()

    def replan(self) -> None:
        try:
            fresh = explain(parse(self.document.text, folder=self.document.folder), self.device)
        except Exception as failure:
            self.error = as_error(failure)
            return
        self.error, self._follows_refusal = fresh.run.error, True
        if fresh.selected or not self.error:
            self.explanation = fresh if self.error else self._with_chosen_call(fresh)

    def _with_chosen_call(self, fresh: Explanation) -> Explanation:
        spelling, later = self._call_key or ("", 0)
        alike = [report for report in fresh.calls if report.call.spelling == spelling]
        return fresh.choose(alike[-1 - later].number) if later < len(alike) else fresh

    @property
    def is_stale(self) -> bool:
        return self.error is not None and (
            not self.explanation or self.explanation.run.error is not self.error
        )

    @property
    def call(self) -> CallReport | None:
        return self.explanation.selected if self.explanation else None

    def current(self) -> tuple[Explanation, CallReport]:
        """The plan of the text as it now stands, for an action that needs one."""
        if self.is_stale or not (self.explanation and self.call):
            raise UsageError("fix the program first" if self.error else "the program makes no op call")
        return self.explanation, self.call

    def choose_call(self, index: int) -> None:
        if not (self.explanation and (calls := self.explanation.calls)):
            return
        chosen = calls[max(0, min(index, len(calls) - 1))]
        later = sum(report.call.spelling == chosen.call.spelling for report in calls[chosen.number :])
        is_main = chosen.call is self.explanation.run.main_call
        self._call_key = None if is_main else (chosen.call.spelling, later)
        self.explanation, self._operand = self.explanation.choose(chosen.number), None

    def move_call(self, by: int) -> None:
        self.choose_call(self.call.number - 1 + by if self.call else 0)

    @property
    def stop_index(self) -> int:
        """0 for the overview, and then the call's stops from 1."""
        if not self.call:
            return 0
        stops = self.call.stops
        if self.call.call.error and self._follows_refusal:
            return len(stops)
        if self._stop_key is None:
            return 0
        same = [k for k, stop in enumerate(stops, 1) if stop.key == self._stop_key]
        same = same or [k for k, stop in enumerate(stops, 1) if stop.name == self._stop_key[1]]
        return min(same, key=lambda k: abs(k - self._stop_number), default=0)

    @property
    def stop(self) -> Stop | None:
        return self.call.stops[self.stop_index - 1] if self.call and self.stop_index else None

    def choose_stop(self, index: int) -> None:
        if self.call:
            self._stop_number = index = max(0, min(index, len(self.call.stops)))
            self._stop_key = self.call.stops[index - 1].key if index else None
            self._follows_refusal = False

    def move_stop(self, by: int) -> None:
        self.choose_stop(self.stop_index + by)

    @property
    def changeable(self) -> list[Operand]:
        """The tensors that the program passes to the call, each once."""
        return self.call.given if self.call else []

    @property
    def operand(self) -> Operand | None:
        given = self.changeable
        first_input = next((k for k, operand in enumerate(given) if not operand.is_output), 0)
        return (
            given[(first_input if self._operand is None else self._operand) % len(given)] if given else None
        )

    def move_operand(self, by: int) -> None:
        if self.operand:
            self._operand = self.changeable.index(self.operand) + by

    @property
    def remedy(self) -> Remedy | None:
        """The first that can be written into the program."""
        remedies = (x for finding in self.call.findings for x in finding.remedies) if self.call else ()
        return next((x for x in remedies if x.operand or x.replacement), None)

    def choose_blamed_operand(self) -> None:
        blamed = self.remedy and self.remedy.operand
        self._operand = next((k for k, x in enumerate(self.changeable) if x.label == blamed), None)

    def what_if(self, method_for: Callable[[TensorMeta], str]) -> str:
        """The program's text with the selected operand changed."""
        explanation, report = self.current()
        if not (self.operand and self.operand.meta):
            raise OpError("argument", f"`{report.call.spelling}` takes no tensor to change")
        try:
            method = method_for(self.operand.meta)
        except OpError as error:
            raise error.reworded(f"{self.operand}: {error}") from None
        return change_operand(explanation.program, report.call, self.operand.label, method)

    def command(self, name: str, *options: str, text: str | None = None) -> str:
        """The command line that runs `name` on the present program."""
        device = ["--device", self.device] if self.device != "cpu" else []
        return shlex.join(["opscope", name, as_argument(text or self.document.text), *device, *options])

    def explain_command(self, *options: str) -> str:
        chosen = ["--call", str(self.call.number)] if self.call and self._call_key else []
        return self.command("explain", *chosen, *options)
