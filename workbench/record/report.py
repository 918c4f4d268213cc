"""What one recording found."""

import linecache
import os
from collections import Counter
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from opscope.workbench.calls import Site
from opscope.workbench.children import Ending
from opscope.workbench.record.cases import LeftOut, RecordedCase


@dataclass
class Recording:
    command: list[str]  # the script and its arguments
    output: Path | None  # None if there was no case to write
    ending: Ending
    cases: list[RecordedCase]
    left_out: list[LeftOut]
    stand_ins: tuple[str, ...] = ()  # the devices that the CPU stood in for

    @property
    def recorded_calls(self) -> int:
        return sum(case.count for case in self.cases)

    @property
    def left_out_calls(self) -> int:
        return sum(entry.count for entry in self.left_out)

    @property
    def costly(self) -> list[RecordedCase]:
        """The cases that lose something, most first."""
        return sorted((case for case in self.cases if case.bytes_lost), key=lambda case: -case.bytes_lost)

    def to_json(self) -> dict[str, Any]:
        return {
            "format": 1,
            "file": self.output and str(self.output),
            "script": {"command": self.command, "status": self.ending.status, "ending": str(self.ending)},
            "stand_ins": list(self.stand_ins),
            "summary": {
                "calls": self.recorded_calls + self.left_out_calls,
                "recorded": self.recorded_calls,
                "left_out": self.left_out_calls,
                "cases": len(self.cases),
            },
            "cases": [_case_json(case) for case in self.cases],
            "ranking": [case.name for case in self.costly],
            "left_out": [
                {
                    "op": entry.op,
                    "count": entry.count,
                    "reason": entry.reason,
                    "sites": _sites_json(entry.sites),
                }
                for entry in self.left_out
            ],
        }


def _case_json(case: RecordedCase) -> dict[str, Any]:
    return {
        "name": case.name,
        "op": case.call.op,
        "count": case.count,
        "run": case.program,
        "sites": _sites_json(case.sites),
        "modelled_bytes_lost": case.bytes_lost,
        "findings": [finding.to_json() for finding in case.loss.findings],
        "disagreement": case.disagreement or None,
    }


def _sites_json(sites: Counter[Site]) -> list[dict[str, Any]]:
    return [
        {
            "file": x.file,
            "line": x.line,
            "phase": x.phase,
            "node": x.node,
            "source": source_of(x),
            "count": count,
        }
        for x, count in sites.most_common()
    ]


def source_of(site: Site) -> str:
    return linecache.getline(site.file, site.line).strip()


def place_of(site: Site) -> str:
    """`train.py:12`, and which pass made the call."""
    file = os.path.relpath(site.file) if site.file.startswith(os.getcwd() + os.sep) else site.file
    place = f"{file}:{site.line}" if file else "no Python line"
    if site.phase == "forward":
        return place
    return f"{place} ({site.phase}, {site.node})" if site.node else f"{place} ({site.phase})"
