"""From a journal to a trace: the spy's reports are read, and set-up is told from the step."""

import linecache
from collections import Counter, defaultdict
from pathlib import Path

from opscope.workbench.children import Ending
from opscope.workbench.trace.encoding import storable
from opscope.workbench.trace.journal import Entry, read_journal
from opscope.workbench.trace.numerics.log import read_log
from opscope.workbench.trace.observations import Trace, TracedCall
from opscope.workbench.trace.spy_reports import with_report

_LONGEST_SOURCE = 400
_MOST_IN_ONE_EXPRESSION = 8  # calls of one op; more than these are a loop, whatever else ran only once


def collect(
    folder: Path, command: list[str], ending: Ending, seconds: float, texts: dict[str, str] | None = None
) -> Trace:
    """`texts` has the source of files that cannot be read back, such as pasted text."""
    conditions, entries = read_journal(folder)
    _mark_setup(entries)
    calls = [
        with_report(entry.traced, entry.spy_report, entry.storage_addresses)
        if entry.spy_report
        else entry.traced
        for entry in entries
    ]
    command, sources = list(map(storable, command)), _sources(calls, texts or {})
    return Trace(command, ending, seconds, conditions, calls, sources, numerics=read_log(folder))


def _mark_setup(entries: list[Entry]) -> None:
    """The step is what modules and optimisers do, and any other expression that runs again."""
    repeated = _repeated_instructions(entries)
    first_of_model = next((k for k, entry in enumerate(entries) if _is_models(entry)), 0)
    if any(map(_is_models, entries)):  # a loss belongs to the step, even if there is only one
        repeated |= {entry.instruction for entry in entries if entry.traced.call.site.phase == "backward"}
    for position, entry in enumerate(entries):
        site = entry.traced.call.site
        # A library loops over a model's weights as it loads them.
        is_loading = position < first_of_model and (site.file, site.line) != entry.traced.caller
        is_looped = entry.instruction in repeated and not (is_loading or entry.is_building)
        entry.traced.is_setup = not (is_looped or _is_models(entry))


def _is_models(entry: Entry) -> bool:
    site = entry.traced.call.site
    return not entry.is_building and (site.module is not None or site.phase == "optimiser")


def _repeated_instructions(entries: list[Entry]) -> set[int]:
    """One product may expand and copy twice, so an expression has run again if each op that computes has."""
    ops: defaultdict[int, Counter[tuple[bool, str]]] = defaultdict(Counter)
    for entry in entries:
        traced = entry.traced
        if not _is_models(entry) and traced.call.site.phase == "forward":
            ops[entry.instruction][_is_view(traced), traced.call.op] += traced.count
    repeated = set()
    for instruction, counts in ops.items():
        computing = [count for (is_view, _), count in counts.items() if not is_view]
        if min(computing, default=1) > 1 or max(counts.values()) > _MOST_IN_ONE_EXPRESSION:
            repeated.add(instruction)
    return repeated


def _is_view(traced: TracedCall) -> bool:
    given = {spec.storage for spec in traced.call.operands.values()}
    return not traced.written and any(result.storage in given for result in traced.call.results)


def _sources(calls: list[TracedCall], texts: dict[str, str]) -> dict[str, dict[int, str]]:
    sources: defaultdict[str, dict[int, str]] = defaultdict(dict)
    known = {file: dict(enumerate(text.split("\n"), 1)) for file, text in texts.items()}
    linecache.checkcache()
    for file, line in sorted({place for x in calls for place in (x.call.site[:2], x.caller) if place[0]}):
        text = known[file].get(line, "") if file in known else linecache.getline(file, line)
        sources[file][line] = storable(text.strip()[:_LONGEST_SOURCE])
    return dict(sources)
