"""Checking a user's kernel, and opening what was found in the memory view."""

from pathlib import Path
from typing import TYPE_CHECKING

from opscope.engine.core.errors import OpError
from opscope.workbench.tui.desk import Desk
from opscope.workbench.tui.session import Document
from opscope.workbench.tui.worker import Job, Progress

if TYPE_CHECKING:
    from opscope.workbench.diagnose.report import CheckReport

_QUESTIONS = (
    "The kernel, as FILE.py:FUNC",
    "The op that it stands for, such as addcmul_",
    "torch or numpy (optional)",
)


def ask_for_kernel(desk: Desk) -> None:
    questions = dict(zip(_QUESTIONS, desk.checked_kernel, strict=True))
    desk.host.ask("Check a kernel", questions, lambda answers: start_check(desk, *map(str.strip, answers)))


def start_check(desk: Desk, kernel: str, like: str, arrays: str) -> None:
    desk.checked_kernel = (kernel, like, arrays)
    if arrays not in ("", "torch", "numpy"):
        raise OpError("syntax", f"a kernel takes torch or numpy arrays, not {arrays!r}")

    def checked(progress: Progress) -> "CheckReport":
        from opscope.workbench.diagnose.checking import check_kernel
        from opscope.workbench.diagnose.report import Request

        return check_kernel(Request(kernel, like=like, arrays=arrays or None), progress=progress)

    def opened(report: "CheckReport") -> None:
        from opscope.workbench.render.check import check_lines

        desk.findings = [
            Document(
                finding.program,
                f"{finding.title} · {Path(kernel).name}",
                device="cpu",
                note=f"{finding.evidence} {finding.advice}",
                wrong_cells={name: frozenset(cells) for name, cells in finding.cells.items()},
                is_finding=True,
            )
            for finding in report.findings
        ]
        if not desk.findings and (report.notes or report.unsupported):
            desk.host.read(f"Check {report.verdict}", lambda width, _: check_lines(report, width))
        elif not desk.findings:
            desk.host.say(f"No fault was found in {kernel}.")
        elif len(desk.findings) == 1:
            _open(desk, desk.findings[0])
        else:
            pick_finding(desk)

    desk.worker.start(Job(None, f"checking {kernel}", checked, was_asked=True, then=opened))


def pick_finding(desk: Desk) -> None:
    if not (findings := desk.findings):
        raise OpError("argument", "there are no findings; press K to check a kernel")
    choices = [f"{finding.title.partition(' · ')[0]}: {finding.note}" for finding in findings]
    desk.host.pick("Findings", choices, lambda index: _open(desk, findings[index]))


def _open(desk: Desk, finding: Document) -> None:
    desk.open(finding)
    desk.page = desk.memory if any(finding.wrong_cells.values()) else desk.plan
