"""The Diff and Bench tabs. Their jobs are imported by the worker, since they need NumPy."""

from collections.abc import Hashable, Sequence
from typing import Any, ClassVar

from rich.text import Text

from opscope.workbench.explain.editing import ending_at
from opscope.workbench.language import Program, parse
from opscope.workbench.tui.pages.page import Work, WorkedPage, hint_lines
from opscope.workbench.tui.worker import Progress


class ComparingPage(WorkedPage):
    command_name: ClassVar[str]
    against: tuple[str, ...] = ()

    def options(self) -> Hashable:
        return self.against

    def body(self, width: int, height: int) -> Sequence[Text]:
        words = f"`{self.session.device}` is the engine, opscope's own tensor library." * bool(self.report)
        return [*hint_lines(words, width), *super().body(width, height)]

    def command(self) -> str:
        return self.session.command(
            self.command_name, *["--against", ",".join(self.against)] * bool(self.against)
        )


class DiffPage(ComparingPage):
    title = "Diff"
    doing = "comparing"
    command_name = "diff"
    against = ("reference",)

    def work(self) -> Work:
        explanation, against = self.session.current()[0], self.against

        def compared(progress: Progress) -> Any:
            from opscope.workbench.compare.diff import diff_program

            return diff_program(explanation.program, against, device=explanation.device, progress=progress)

        return compared

    def view(self, report: Any, width: int, height: int) -> Sequence[Text]:
        from opscope.workbench.render.diff import diff_lines

        return diff_lines(report, width)


class BenchPage(ComparingPage):
    title = "Bench"
    doing = "timing"
    command_name = "bench"

    def options(self) -> Hashable:
        return self.against, self.session.call and self.session.call.number

    def reason_to_wait(self) -> str:
        rivals = ", ".join(self.against) or "a plain copy of as many bytes"
        what = f"`{self.session.call.source}`" if self.session.call and self._is_cut else "the last statement"
        words = f"This times {what} on the engine, against {rivals}; `a` chooses a rival."
        return f"{super().reason_to_wait() or ''} {words}"

    @property
    def _is_cut(self) -> bool:
        """Whether the selected call is another than the one that `bench` would time."""
        explanation, report = self.session.explanation, self.session.call
        return bool(
            explanation
            and report
            and report.call is not explanation.run.main_call
            and not report.call.is_backward
        )

    def _program(self) -> Program:
        explanation, report = self.session.current()
        if not self._is_cut:
            return explanation.program
        return parse(ending_at(explanation.program, report.call), folder=self.session.document.folder)

    def command(self) -> str:
        options = ["--against", ",".join(self.against)] * bool(self.against)
        return self.session.command(
            "bench", *options, text=self._program().source.text if self._is_cut else None
        )

    def work(self) -> Work:
        program, device, against = self._program(), self.session.current()[0].device, self.against

        def timed(progress: Progress) -> Any:
            from opscope.workbench.compare.bench import bench_program

            return bench_program(program, against, device=device, progress=progress)

        return timed

    def view(self, report: Any, width: int, height: int) -> Sequence[Text]:
        from opscope.workbench.render.bench import bench_lines

        return bench_lines(report, width, findings_first=True)
