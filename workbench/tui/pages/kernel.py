"""The Kernel tab."""

from collections.abc import Hashable, Sequence

from rich.text import Text

from opscope.engine.core.device import as_device
from opscope.workbench.explain.kernels import code_forms, listings_of
from opscope.workbench.render.kernels import highlighted
from opscope.workbench.render.lines import folded
from opscope.workbench.tui.pages.page import Work, WorkedPage
from opscope.workbench.tui.worker import Progress


class KernelPage(WorkedPage):
    title = "Kernel"
    doing = "compiling"
    touches_data = False

    _form_number = 0

    @property
    def forms(self) -> tuple[str, ...]:
        report = self.session.call
        return code_forms((report and report.device) or as_device(self.session.device))

    @property
    def form(self) -> str:
        return self.forms[self._form_number % len(self.forms)]

    def move_form(self, by: int) -> None:
        self._form_number += by

    def options(self) -> Hashable:
        return self.session.call and self.session.call.number, self.form

    def work(self) -> Work:
        call, form = self.session.current()[1].call, self.form

        def listed(progress: Progress) -> list[Text]:
            code = highlighted(listings_of(call, form))
            code.expand_tabs()
            return list(code.split("\n"))

        return listed

    def body(self, width: int, height: int) -> Sequence[Text]:
        forms = (
            Text(f"▸{form} ", "bold reverse") if form == self.form else Text(f" {form} ", "dim")
            for form in self.forms
        )
        return [Text(" ").join(forms), Text(), *super().body(width, height)]

    def view(self, report: list[Text], width: int, height: int) -> Sequence[Text]:
        return [part for line in report for part in folded(line, width)]

    def command(self) -> str:
        return self.session.explain_command("--kernel", self.form)
