"""The report of `opscope record`."""

from collections.abc import Sequence

from rich.text import Text

from opscope.engine.core.words import byte_size, counted
from opscope.workbench.record.cases import LeftOut, RecordedCase
from opscope.workbench.record.report import Recording, place_of, source_of
from opscope.workbench.render.findings import finding_lines
from opscope.workbench.render.lines import clipped, hanging, heading, indented, paragraphs, prose, wrapped
from opscope.workbench.render.trace import stand_in_lines

_COSTLY_SHOWN = 5
_SITES_SHOWN = 2


def record_lines(recording: Recording, width: int) -> list[Text]:
    return paragraphs(
        _costly_lines(recording, width),
        _left_out_lines(recording.left_out, width),
        _disagreement_lines([case for case in recording.cases if case.disagreement], width),
        _summary_lines(recording, width),
    )


def _costly_lines(recording: Recording, width: int) -> list[Text]:
    if not (costly := recording.costly):
        return [Text("No recorded call loses much to its layout or to casts.")] if recording.cases else []
    lines = heading("Lost to layouts and casts", "in needless memory traffic; modelled, not timed", width)
    for rank, case in enumerate(costly[:_COSTLY_SHOWN], 1):
        title = Text.assemble(
            (case.name, "bold"), f"  {byte_size(case.bytes_lost)} in {counted(case.count, 'call')}"
        )
        lines += hanging(f"{rank}. ", title, width)
        lines += indented(_site_lines(case, width - 3) + finding_lines(case.loss.findings, width - 3), 3)
    if rest := costly[_COSTLY_SHOWN:]:
        total = byte_size(sum(case.bytes_lost for case in rest))
        lines += wrapped(
            prose(f"{total} more in {counted(len(rest), 'case')}; `--json` lists all", "dim"), width
        )
    return lines


def _site_lines(case: RecordedCase, width: int) -> list[Text]:
    lines = []
    for site, _ in case.sites.most_common(_SITES_SHOWN):
        lines += wrapped(Text(place_of(site), "cyan"), width)
        lines.append(clipped(Text.assemble(("│ ", "dim"), source_of(site)), width))
    return lines


def _left_out_lines(left_out: Sequence[LeftOut], width: int) -> list[Text]:
    if not left_out:
        return []
    lines = heading("Left out", counted(sum(entry.count for entry in left_out), "call"), width)
    if missing := [f"{entry.op} ({entry.count:,})" for entry in left_out if entry.is_missing_op]:
        lines += hanging("  not in the op set: ", Text(", ".join(missing)), width)
    for entry in left_out:
        if not entry.is_missing_op:
            place = place_of(entry.sites.most_common(1)[0][0])
            lines += hanging(f"  {entry.op} ({entry.count:,}): ", prose(f"{entry.reason}, at {place}"), width)
    return lines


def _disagreement_lines(cases: Sequence[RecordedCase], width: int) -> list[Text]:
    lines = [line for case in cases for line in hanging(f"  {case.name}: ", prose(case.disagreement), width)]
    return lines and heading("The engine differs from PyTorch", "marked as known failures", width) + lines


def _summary_lines(recording: Recording, width: int) -> list[Text]:
    lines = stand_in_lines(recording.stand_ins, width)
    if recording.ending.status or recording.ending.stopped_by:
        kept = "; its calls until then are kept" if recording.output else ""
        lines += wrapped(Text(f"The script {recording.ending}{kept}.", "yellow"), width)
    if not recording.output:
        return lines + wrapped(Text("No call could be recorded, so no file was written."), width)
    counts = f"{counted(recording.recorded_calls, 'call')} as {counted(len(recording.cases), 'case')}"
    return lines + wrapped(Text(f"Recorded {counts} in {recording.output}", "bold"), width)
