"""From a journal to a trace: the spy's reports are read, and set-up is told from the step."""

import linecache
from collections import Counter, defaultdict
from functools import cache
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
    _link_makers(entries)
    _add_expressions(entries, texts or {})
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
            ops[entry.instruction][traced.is_view, traced.call.op] += traced.count
    repeated = set()
    for instruction, counts in ops.items():
        computing = [count for (is_view, _), count in counts.items() if not is_view]
        if min(computing, default=1) > 1 or max(counts.values()) > _MOST_IN_ONE_EXPRESSION:
            repeated.add(instruction)
    return repeated


def _link_makers(entries: list[Entry]) -> None:
    """A tensor is known by its storage and layout. An op that writes in place leaves both as they were."""
    made: dict[object, int] = {}
    for number, entry in enumerate(entries, 1):
        traced, addresses = entry.traced, entry.storage_addresses
        if not addresses:
            continue
        given = {name: (addresses[spec.storage], *spec[:3]) for name, spec in traced.call.operands.items()}
        traced.makers = {name: made[tensor] for name, tensor in given.items() if tensor in made}
        results = {(addresses[spec.storage], *spec[:3]) for spec in traced.call.results}
        made |= dict.fromkeys(results.difference(given.values()), number)


def _add_expressions(entries: list[Entry], texts: dict[str, str]) -> None:
    @cache
    def text_at(file: str, first: int, last: int, start: int, end: int) -> str:
        lines = texts[file].splitlines(keepends=True) if file in texts else linecache.getlines(file)
        encoded = [line.encode(errors="replace") for line in lines[first - 1 : last]]
        text = b"".join(encoded)[start : sum(map(len, encoded[:-1])) + end].decode(errors="replace")
        return text if len(text) <= _LONGEST_SOURCE else ""

    linecache.checkcache()
    for entry in entries:
        if len(entry.span) == 4 and (site := entry.traced.call.site).phase != "backward":
            entry.traced.expression = text_at(site.file, *entry.span)


def _sources(calls: list[TracedCall], texts: dict[str, str]) -> dict[str, dict[int, str]]:
    sources: defaultdict[str, dict[int, str]] = defaultdict(dict)
    known = {file: dict(enumerate(text.split("\n"), 1)) for file, text in texts.items()}
    for file, line in sorted({place for x in calls for place in (x.call.site[:2], x.caller) if place[0]}):
        text = known[file].get(line, "") if file in known else linecache.getline(file, line)
        sources[file][line] = storable(text.strip()[:_LONGEST_SOURCE])
    return dict(sources)
