"""`with opscope.trace():`, which watches a region of the program that it stands in."""

import os
import signal
from contextlib import ExitStack
from importlib import import_module
from pathlib import Path
from tempfile import TemporaryDirectory
from time import monotonic
from types import TracebackType
from typing import Any

from rich.text import Text

from opscope.engine.core.errors import OpError
from opscope.workbench.children import Ending
from opscope.workbench.render.printable import Printable
from opscope.workbench.render.trace import trace_lines
from opscope.workbench.trace.collecting import collect
from opscope.workbench.trace.file import SUFFIX, path_for_rank, write_trace
from opscope.workbench.trace.findings.ranking import Finding
from opscope.workbench.trace.findings.trials import time_remedies
from opscope.workbench.trace.inspectors import inspectors_for
from opscope.workbench.trace.launch import Inspections, is_against_engine
from opscope.workbench.trace.report import TraceReport
from opscope.workbench.trace.running import check_output, check_torch
from opscope.workbench.trace.summaries import CallSummary
from opscope.workbench.trace.watching import Watcher


class Region(Printable):
    """Once its block has ended, it prints as `opscope trace` does, and shows as HTML in a notebook."""

    def __init__(
        self,
        file: "str | os.PathLike[str] | None" = None,
        *,
        values: bool = False,
        numerics: bool = False,
        against: str | None = None,
    ) -> None:
        if values and file is None:
            raise OpError("argument", "values=True needs a file to keep them in")
        self._file, self._with_values = None if file is None else path_for_rank(Path(file)), values
        self._inspections = Inspections(
            "sample" if numerics else None, against_engine=is_against_engine(against)
        )
        self._finished: TraceReport | None = None
        self._undo: ExitStack | None = None

    def __enter__(self) -> "Region":
        if self._undo:
            raise OpError("argument", "this trace is running already")
        if self._file:
            check_output(self._file, None, SUFFIX)
        check_torch()
        torch = import_module("torch")
        with ExitStack() as undo:
            self._output = self._file and self._file.absolute()  # the block may change the directory
            self._folder = Path(undo.enter_context(TemporaryDirectory(prefix="opscope-trace-")))
            inspectors = inspectors_for(self._inspections)
            self._watcher = Watcher(
                torch, self._folder, inspectors, with_values=self._with_values, models_exist=True
            )
            self._undo, self._start, self._process = undo.pop_all(), monotonic(), os.getpid()
        return self

    def __exit__(
        self, kind: type[BaseException] | None, error: object, traceback: TracebackType | None
    ) -> None:
        assert self._undo
        if os.getpid() != self._process:  # the journal is the parent's
            return
        seconds, undo, self._undo = monotonic() - self._start, self._undo, None
        with undo:
            self._watcher.stop()
            del self._watcher
            status = 0 if kind is None else -signal.SIGINT if issubclass(kind, KeyboardInterrupt) else 1
            trace = collect(self._folder, [], Ending(int(status)), seconds)
            trace.conditions.against_engine = self._inspections.against_engine
            if kind is None:
                time_remedies(trace, least_seconds=0)
            self._finished = TraceReport(trace, str(self._file) if self._file else None)
            if self._output:
                write_trace(self._output, trace, self._folder)

    @property
    def _report(self) -> TraceReport:
        if self._undo or not self._finished:
            raise OpError("argument", "a trace has its report once its `with` block has ended")
        return self._finished

    @property
    def calls(self) -> list[CallSummary]:
        return self._report.calls

    @property
    def findings(self) -> list[Finding]:
        return self._report.findings

    def to_json(self) -> dict[str, Any]:
        return self._report.to_json()

    def _lines(self, width: int) -> list[Text]:
        if self._undo or not self._finished:
            return [Text("<a trace whose `with` block has not ended>")]
        return trace_lines(self._finished, width)
