"""A replay's outcomes for machines and web pages: JSON, JUnit XML, Markdown and GitHub annotations."""

import os
import re
import shlex
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

from opscope.workbench.language import Span
from opscope.workbench.language.source import printable
from opscope.workbench.plugins import loaded_plugins
from opscope.workbench.report import Json, Status
from opscope.workbench.scenario.case import Options, Outcome

STATUSES: tuple[Status, ...] = ("passed", "failed", "error", "skipped", "xfailed")

_NOT_IN_XML = re.compile("[\x00-\x08\x0b-\x1f\ud800-\udfff\ufffe\uffff]")
_MARKDOWN_PUNCTUATION = re.compile(r"[\\`*_\[\]|~#!$@]")
_MARKDOWN_HEADING = "## opscope replay:"
_MARKDOWN_FAILURES = 200  # a job summary on GitHub holds at most 1 MiB


@dataclass
class Replay:
    outcomes: Sequence[Outcome]
    flags: Sequence[str] = ()  # those that a rerun needs, such as --device

    @property
    def counts(self) -> dict[Status, int]:
        return _counts(self.outcomes)

    @property
    def summary(self) -> str:
        """`5 passed, 1 failed`."""
        words = {
            status: "errors" if status == "error" and n > 1 else status for status, n in self.counts.items()
        }
        return ", ".join(f"{n:,} {words[status]}" for status, n in self.counts.items() if n) or "no cases ran"

    @property
    def remarks(self) -> list[str]:
        """The reasons for skips and known failures, and what the passes left unchecked, each counted."""
        counted = Counter(
            (o.status, text) for o in self.outcomes if not o.is_bad for text in o.verdict.remarks
        )
        return [
            f"{n:,} {'passed with' if status == 'passed' else f'{status}:'} {printable(text)}"
            for (status, text), n in counted.items()
        ]

    def rerun_command(self, outcome: Outcome) -> str:
        target = outcome.case.id
        return shlex.join(["opscope", "replay", f"./{target}" if target[0] == "-" else target, *self.flags])

    def failure_text(self, outcome: Outcome) -> str:
        lines = []
        for problem in outcome.problems:
            lines += [f"{outcome.span(problem).location}: {problem.headline}"]
            lines += [f"  {line}" for line in problem.detail]
        return printable("\n".join([*lines, f"rerun: {self.rerun_command(outcome)}"]))

    def to_json(self) -> Json:
        return {
            "format": 1,
            "summary": self.counts,
            "cases": [outcome.to_json() for outcome in self.outcomes],
        }

    def junit(self) -> str:
        root = ElementTree.Element("testsuites", name="opscope", **_totals(self.outcomes))
        for outcomes in self._by_file():
            case = outcomes[0].case
            suite = _element(root, "testsuite", name=case.title, file=str(case.path), **_totals(outcomes))
            suite.set("skipped", str(sum(outcome.status in ("skipped", "xfailed") for outcome in outcomes)))
            for outcome in outcomes:
                self._add_testcase(suite, outcome)
        return _xml(root)

    def _add_testcase(self, suite: ElementTree.Element, outcome: Outcome) -> None:
        case, seconds = outcome.case, f"{outcome.verdict.seconds:.3f}"
        classname = ".".join(part for part in case.path.with_suffix("").parts if part not in ("/", ".."))
        test = _element(suite, "testcase", name=case.name, classname=classname, time=seconds)
        if outcome.is_bad:
            tag = "failure" if outcome.status == "failed" else "error"
            element = _element(test, tag, message=outcome.problems[0].headline)
            element.text = _xml_text(self.failure_text(outcome))
        elif outcome.status != "passed":
            _element(test, "skipped", type=outcome.status, message=outcome.verdict.reason)
        elif outcome.remark:
            _element(test, "system-out").text = outcome.remark

    def markdown(self) -> str:
        lines = [f"{_MARKDOWN_HEADING} {self.summary}", "", f"| File | {' | '.join(STATUSES)} |"]
        lines.append("|---|" + "--:|" * len(STATUSES))
        for outcomes in self._by_file():
            cells = [_markdown_text(str(outcomes[0].case.path)), *map(str, _counts(outcomes).values())]
            lines.append(f"| {' | '.join(cells)} |")
        lines += [f"\n{_markdown_text(remark)}" for remark in self.remarks[:_MARKDOWN_FAILURES]]
        bad = [outcome for outcome in self.outcomes if outcome.is_bad]
        for outcome in bad[:_MARKDOWN_FAILURES]:
            text = self.failure_text(outcome)
            fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", text))])
            lines += [
                "",
                f"### {outcome.status}: {_markdown_text(outcome.case.name)}",
                "",
                fence,
                text,
                fence,
            ]
        if len(bad) > _MARKDOWN_FAILURES:
            lines += ["", f"{len(bad) - _MARKDOWN_FAILURES:,} more are not shown."]
        return "\n".join(lines) + "\n"

    def annotations(self) -> Iterator[str]:
        """Workflow commands, which GitHub shows on the lines of a pull request."""
        for outcome in self.outcomes:
            if outcome.is_bad:
                span = outcome.span(outcome.problems[0])
                yield annotation(self.failure_text(outcome), span, outcome.case.name)

    def _by_file(self) -> list[list[Outcome]]:
        return [list(group) for _, group in groupby(self.outcomes, lambda outcome: outcome.case.path)]


@dataclass
class Unfinished:
    """The reports of a replay that came to no verdict. They take the place of an earlier replay's."""

    reason: str = "the replay did not run to its end"

    def junit(self) -> str:
        totals = {"tests": "1", "failures": "0", "errors": "1"}
        root = ElementTree.Element("testsuites", {"name": "opscope", **totals})
        suite = _element(root, "testsuite", name="opscope replay", skipped="0", **totals)
        test = _element(suite, "testcase", name="replay", classname="opscope")
        _element(test, "error", message=self.reason.partition("\n")[0]).text = _xml_text(self.reason)
        return _xml(root)

    def markdown(self) -> str:
        reasons = [_markdown_text(line) for line in self.reason.split("\n")[:_MARKDOWN_FAILURES]]
        return "\n\n".join([f"{_MARKDOWN_HEADING} error", *reasons]) + "\n"


def is_report(path: Path) -> bool:
    """Whether an earlier replay wrote this file."""
    if not (os.path.isfile(path) and os.access(path, os.R_OK)):
        return False
    with path.open("rb") as file:
        head = file.read(80)
    return head.startswith(_MARKDOWN_HEADING.encode()) or b'?>\n<testsuites name="opscope"' in head


def rerun_flags(options: Options) -> list[str]:
    """The flags that make another replay run a case as this one did."""
    return [
        *(["--device", options.device] if options.device != "cpu" else []),
        *(["--torch-device", options.torch_device] if options.torch_device else []),
        *(["--plan-only"] if options.plan_only else []),
        *(["--run-kernels"] if options.run_kernels else []),
        *(["--enforce-speed"] if options.enforce_speed else []),
        *(["--timeout", f"{options.timeout:g}"] if options.timeout != Options().timeout else []),
        *(word for path in loaded_plugins() for word in ("--plugin", str(path))),
    ]


def annotation(message: str, span: Span | None, title: str) -> str:
    def escaped(text: str) -> str:
        return printable(text).replace("%", "%25").replace("\n", "%0A")

    place = (
        {"file": _in_repository(span.source.origin), "line": span.line, "col": span.column} if span else {}
    )
    properties = {name: escaped(str(value)) for name, value in {**place, "title": title}.items()}
    listed = ",".join(
        f"{name}={text.replace(':', '%3A').replace(',', '%2C')}" for name, text in properties.items()
    )
    return f"::error {listed}::{escaped(message)}"


def _in_repository(file: str) -> str:
    """The path from the root of the repository that holds the file, which is how GitHub finds it."""
    path = Path(os.path.realpath(file))
    roots = [folder for folder in path.parents if os.path.exists(folder / ".git")]
    workspace = Path(os.path.realpath(os.environ.get("GITHUB_WORKSPACE") or path))
    if workspace in path.parents:  # the checkout is the outermost there; those inside it are submodules
        roots = [*(root for root in reversed(roots) if root.is_relative_to(workspace)), workspace]
    return path.relative_to(roots[0]).as_posix() if roots else file


def _counts(outcomes: Sequence[Outcome]) -> dict[Status, int]:
    counted = Counter(outcome.status for outcome in outcomes)
    return {status: counted[status] for status in STATUSES}


def _totals(outcomes: Sequence[Outcome]) -> dict[str, Any]:
    counts = _counts(outcomes)
    return {
        "tests": str(len(outcomes)),
        "failures": str(counts["failed"]),
        "errors": str(counts["error"]),
        "time": f"{sum(outcome.verdict.seconds for outcome in outcomes):.3f}",
    }


def _element(parent: ElementTree.Element, tag: str, **attributes: str) -> ElementTree.Element:
    return ElementTree.SubElement(parent, tag, {name: _xml_text(text) for name, text in attributes.items()})


def _xml(root: ElementTree.Element) -> str:
    ElementTree.indent(root)
    return f'<?xml version="1.0" encoding="utf-8"?>\n{ElementTree.tostring(root, encoding="unicode")}\n'


def _xml_text(text: str) -> str:
    return _NOT_IN_XML.sub("\ufffd", text)


def _markdown_text(text: str) -> str:
    text = _MARKDOWN_PUNCTUATION.sub(r"\\\g<0>", printable(" ".join(text.split())))
    return text.replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;")
