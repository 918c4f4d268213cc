"""A recording as the text of a scenario file."""

import json
import shlex
from collections.abc import Iterator
from typing import Any

from opscope.engine.core.words import counted
from opscope.workbench.record.cases import RecordedCase
from opscope.workbench.record.report import Recording, place_of, source_of
from opscope.workbench.scenario.recorded import Usage

_SITES_SHOWN = 4


def scenario_text(recording: Recording) -> str:
    header = [
        "format = 1",
        f"title = {_value(f'Calls of {shlex.join(recording.command)}')}",
        f"description = {_text(list(_summary(recording)))}",
    ]
    blocks = [header, *(_case_lines(case) for case in recording.cases)]
    return "\n\n".join("\n".join(block) for block in blocks) + "\n"


def _summary(recording: Recording) -> Iterator[str]:
    yield f"The script {recording.ending}. The expectations are what PyTorch gave."
    yield f"{counted(recording.recorded_calls, 'call')} became {counted(len(recording.cases), 'case')}."
    if recording.left_out:
        yield f"{counted(recording.left_out_calls, 'call')} became none:"
        yield from (f"  {entry.count:,} × {entry.op}: {entry.reason}" for entry in recording.left_out)


def _case_lines(case: RecordedCase) -> Iterator[str]:
    yield "[[case]]"
    yield f"name = {_value(case.name)}"
    yield f"description = {_text(list(_description(case)))}"
    yield f"run = {_text(case.program.splitlines())}"
    if case.plan_only:
        yield "plan_only = true"
    if case.disagreement:
        yield f"xfail = {_value(f'the engine differs from PyTorch: {case.disagreement}')}"
    if len(case.expectations) == 1:
        yield from (f"expect.{key} = {_value(value)}" for key, value in case.expectations[0].items())
    elif case.expectations:
        yield "expect.results = ["
        for result in case.expectations:
            yield f"  {{ {', '.join(f'{key} = {_value(value)}' for key, value in result.items())} }},"
        yield "]"


def _description(case: RecordedCase) -> Iterator[str]:
    notes = [str(Usage(case.count, case.count * case.bytes_moved))]
    if case.foreach:
        notes.append(f"through {case.foreach}")
    if case.varies:
        notes.append("with scalars or offsets that vary; this is the first")
    yield ", ".join(notes)
    yield from (f"{place_of(site)}: {source_of(site)}" for site, _ in case.sites.most_common(_SITES_SHOWN))
    if len(case.sites) > _SITES_SHOWN:
        yield f"and {counted(len(case.sites) - _SITES_SHOWN, 'more place')}"


def _text(lines: list[str]) -> str:
    """Several lines stay as they are, unless they hold what a literal string cannot."""
    text = "\n".join(lines)
    is_plain = "'''" not in text and all(line.isprintable() for line in lines)
    return f"'''\n{text}\n'''" if len(lines) > 1 and is_plain else _value(text)


def _value(value: Any) -> str:
    """JSON spells strings, numbers and lists as TOML does, but for DEL and the bytes that are not text."""
    text = json.dumps(value, ensure_ascii=False).replace("\x7f", "\\u007f")
    return text.encode(errors="replace").decode()
