"""The Plan and Compare tabs."""

import shlex
from collections.abc import Sequence

from rich.text import Text

from opscope.workbench.explain.comparison import Comparison
from opscope.workbench.render import explain as views
from opscope.workbench.render.comparison import comparison_lines
from opscope.workbench.render.lines import paragraphs
from opscope.workbench.render.stages import stop_page
from opscope.workbench.tui.pages.page import Page, hint_lines, note
from opscope.workbench.tui.session import as_argument


class PlanPage(Page):
    title = "Plan"

    def body(self, width: int, height: int) -> Sequence[Text]:
        session, report = self.session, self.session.call
        assert report
        width = min(width, views.READABLE_WIDTH)
        selected = session.operand.label if session.operand else None
        hint, stop = hint_lines(session.document.note, width), session.stop
        if stop is None:
            overview = views.overview_lines(report, width, in_bytes=session.in_bytes, selected=selected)
            return paragraphs(hint, overview)
        lines = stop_page(report.operands, stop, width, height, in_bytes=session.in_bytes, selected=selected)
        if stop.outcome == "refused":  # a rejected call opens here
            lines = paragraphs(hint, lines)
            if not report.call.warnings:
                return lines  # the conclusion would only repeat the refusal
        ending = views.conclusion_lines(report, width)
        if ending and len(lines) + len(ending) + 2 <= height:
            rule = Text("In the end ".ljust(width, "─"), "dim")
            return [*lines, *[Text()] * (height - len(lines) - len(ending) - 2), rule, *ending]
        return paragraphs(lines, ending if stop is report.stops[-1] else [])

    def command(self) -> str:
        return self.session.explain_command(*["--full"] * bool(self.session.stop))


class ComparePage(Page):
    title = "Compare"

    def body(self, width: int, height: int) -> Sequence[Text]:
        pinned, report = self.session.pinned, self.session.call
        if not (pinned and pinned.selected and report):
            words = (
                "Nothing is pinned. Press `P` to pin this plan, then edit the program or try a what-if key."
            )
            return note(words, width)
        return comparison_lines(Comparison(pinned.selected, report), width, captions=("pinned", "now"))

    def command(self) -> str:
        session, pinned = self.session, self.session.pinned
        if not (pinned and pinned.selected and session.call):
            return super().command()
        words = [as_argument(pinned.program.source.text), "--call", str(pinned.selected.number)]
        words += ["--vs", as_argument(session.document.text), "--vs-call", str(session.call.number)]
        if {pinned.device, session.device} != {"cpu"}:
            words += ["--device", pinned.device, "--vs-device", session.device]
        return shlex.join(["opscope", "explain", *words])
