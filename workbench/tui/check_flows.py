"""Checking a user's kernel, and opening what was found in the memory view."""

import linecache
from pathlib import Path
from typing import TYPE_CHECKING

from opscope.engine.core.errors import OpError, UsageError
from opscope.workbench.language.source import printable
from opscope.workbench.tui.desk import Desk
from opscope.workbench.tui.session import Document
from opscope.workbench.tui.worker import Job, Progress

if TYPE_CHECKING:
    from opscope.workbench.diagnose.report import CheckReport, Finding, Request

_QUESTIONS = (
    "The kernel, as FILE.py:FUNC",
    "Its reference, as FILE.py:FUNC",
    "A function that returns example arguments, as FILE.py:FUNC",
    "Or only the op that it stands for, such as addcmul_",
    "torch or numpy (optional)",
)


def ask_for_kernel(desk: Desk) -> None:
    questions = dict(zip(_QUESTIONS, desk.checked_kernel, strict=True))
    desk.host.ask("Check a kernel", questions, lambda answers: _check_as_asked(desk, answers))


def _check_as_asked(desk: Desk, answers: list[str]) -> None:
    from opscope.workbench.diagnose.report import Request

    desk.checked_kernel = answers
    kernel, reference, example, like, arrays = (answer.strip() or None for answer in answers)
    if not kernel:
        raise UsageError("name the kernel, as FILE.py:FUNC")
    if arrays not in (None, "torch", "numpy"):
        raise UsageError(f"a kernel takes torch or numpy arrays, not {arrays!r}")
    start_check(desk, Request(kernel, like, arrays, reference, example=example))


def start_check(desk: Desk, request: "Request") -> None:
    kernel = request.kernel
    asked = kernel, request.reference, request.example, request.like, request.arrays
    desk.checked_kernel = [answer or "" for answer in asked]

    def checked(progress: Progress) -> "CheckReport":
        from opscope.workbench.diagnose.checking import check_kernel

        return check_kernel(request, progress=progress)

    def opened(report: "CheckReport") -> None:
        from opscope.workbench.render.check import check_lines

        desk.findings = [_document_of(finding, request) for finding in report.findings]
        if not desk.findings and (report.notes or report.unsupported):
            desk.host.read(f"Check {report.verdict}", lambda width, _: check_lines(report, width))
        elif not desk.findings:
            desk.host.say(f"No fault was found in {kernel}.")
        elif len(desk.findings) == 1:
            _open(desk, desk.findings[0])
        else:
            pick_finding(desk)

    desk.worker.start(Job(None, f"checking {kernel}", checked, was_asked=True, then=opened))


def _document_of(finding: "Finding", request: "Request") -> Document:
    """The program of a fused kernel makes only its operands, so a last line stands for what it got wrong."""
    text, cells = finding.program, {name: frozenset(x) for name, x in finding.cells.items()}
    if not request.like and cells:
        name = next((name for name in cells if cells[name]), next(iter(cells)))
        if meta := finding.new_results.get(name):
            text += f"\ntorch.empty_strided({meta.shape}, {meta.strides}, dtype=torch.{meta.dtype})  # {name}"
            cells["result"] = cells[name]
        elif name.isidentifier():
            text += f"\n{name}.clone()  # to show its memory"
    place = ""
    if location := finding.location:
        place = f"At {location}: `{linecache.getline(*location).strip()}`. "
    title, note = (
        f"{finding.title} · {Path(request.kernel).name}",
        f"{place}{finding.evidence} {finding.advice}",
    )
    return Document(text, title, device="cpu", note=printable(note), wrong_cells=cells, is_finding=True)


def pick_finding(desk: Desk) -> None:
    if not (findings := desk.findings):
        raise OpError("argument", "there are no findings; press K to check a kernel")
    choices = [f"{finding.title.partition(' · ')[0]}: {finding.note}" for finding in findings]
    desk.host.pick("Findings", choices, lambda index: _open(desk, findings[index]))


def _open(desk: Desk, finding: Document) -> None:
    desk.open(finding)
    desk.page = desk.memory if any(finding.wrong_cells.values()) else desk.plan
