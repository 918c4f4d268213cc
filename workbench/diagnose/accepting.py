"""A file of findings that are known, so that a check fails on new ones only."""

import tomllib
from dataclasses import replace
from pathlib import Path

import msgspec
import tomlrt

from opscope.engine.core.errors import UsageError, suggestion
from opscope.workbench import files
from opscope.workbench.diagnose.report import ADVICE, CheckReport, Finding, Note

_BLINDED = Note(
    "An accepted fault makes the plainest call wrong, so new wrong values would not show.", is_gap=True
)


class Entry(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    kernel: str  # FILE.py:FUNC, without the file's folder
    cause: str
    operands: tuple[str, ...] = ()
    reason: str = ""

    def covers(self, finding: Finding) -> bool:
        return self.cause == finding.cause and set(finding.operands) <= set(self.operands)


class _File(msgspec.Struct, forbid_unknown_fields=True):
    accepted: list[Entry] = []


def read_entries(path: Path) -> list[Entry]:
    try:
        entries = msgspec.convert(tomllib.loads(files.read_text(path)), _File).accepted
    except (tomllib.TOMLDecodeError, msgspec.ValidationError) as error:
        raise UsageError(f"{path} is no file of accepted findings: {error}") from None
    for cause in (entry.cause for entry in entries if entry.cause not in ADVICE):
        raise UsageError(f"{path} accepts `{cause}`, which is no cause{suggestion(cause, ADVICE)}")
    return entries


def with_accepted(report: CheckReport, entries: list[Entry]) -> CheckReport:
    """The report with its known findings set apart."""
    own = [entry for entry in entries if entry.kernel == _kernel_of(report)]
    known = [finding for finding in report.findings if any(entry.covers(finding) for entry in own)]
    found = {finding.cause for finding in report.findings}
    stale = [Note(f"`{x.cause}` is accepted, but was not found.") for x in own if x.cause not in found]
    new = [finding for finding in report.findings if finding not in known]
    notes = [*report.notes, *stale, *[_BLINDED] * bool(report.starts_wrong and known and not new)]
    return replace(report, findings=new, accepted=[*report.accepted, *known], notes=notes)


def accept_findings(report: CheckReport, path: Path) -> CheckReport:
    """Append the report's new findings to the file, and return the report as it then stands."""
    entries = [Entry(_kernel_of(report), x.cause, x.operands, x.evidence) for x in report.findings]
    saved = files.read_bytes(path) if path.exists() else b""
    tables = (f"[[accepted]]\n{tomlrt.dumps(_table(entry))}" for entry in entries)
    text = "\n".join([*filter(None, [files.decode(saved, str(path)).rstrip() + "\n" * bool(saved)]), *tables])
    try:
        tomllib.loads(text)
    except tomllib.TOMLDecodeError:
        raise UsageError(f"{path} lists its entries inline, so none can be appended") from None
    if entries:
        files.write_bytes(path, files.encode_like(saved, text))
    return with_accepted(report, entries)


def _table(entry: Entry) -> dict[str, object]:
    return msgspec.structs.asdict(entry) | {"operands": list(entry.operands)}


def _kernel_of(report: CheckReport) -> str:
    file, _, name = report.request.kernel.rpartition(":")
    return f"{Path(file).name}:{name}"
