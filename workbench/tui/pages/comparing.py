"""The Diff and Bench tabs. Their jobs are imported by the worker, since they need NumPy."""

from collections.abc import Hashable, Sequence
from typing import Any, ClassVar

from rich.text import Text

from opscope.workbench.tui.pages.page import Work, WorkedPage
from opscope.workbench.tui.worker import Progress


class ComparingPage(WorkedPage):
    command_name: ClassVar[str]
    against: tuple[str, ...] = ()

    def options(self) -> Hashable:
        return self.against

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

    def reason_to_wait(self) -> str:
        rivals = ", ".join(self.against) or "a plain copy of as many bytes"
        return (
            f"{super().reason_to_wait() or ''} This times the program against {rivals}; `a` chooses a rival."
        )

    def work(self) -> Work:
        explanation, against = self.session.current()[0], self.against

        def timed(progress: Progress) -> Any:
            from opscope.workbench.compare.bench import bench_program

            return bench_program(explanation.program, against, device=explanation.device, progress=progress)

        return timed

    def view(self, report: Any, width: int, height: int) -> Sequence[Text]:
        from opscope.workbench.render.bench import bench_lines

        return bench_lines(report, width)
