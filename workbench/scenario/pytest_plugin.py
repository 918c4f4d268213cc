"""Scenario files as pytest tests. Opt in with `-p opscope.pytest_plugin`.

Cases run in pytest's own process, so they see the ops that a conftest.py registers.
"""

import re
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pytest

from opscope.engine.core.errors import OpError
from opscope.workbench import files
from opscope.workbench.language.source import printable
from opscope.workbench.scenario import Case, MalformedScenarios, Options, load_scenario, replay_case
from opscope.workbench.scenario.loading import is_scenario_file
from opscope.workbench.scenario.reports import Replay, rerun_flags

_UNCHECKED = "opscope-unchecked"
# Misspelt headers too, so that such a file is refused and not passed over.
_CASE_HEADER = re.compile(r"""^\s*(\[+\s*["']?cases?["']?\s*[.\]]|["']?cases?["']?\s*=\s*\[)""", re.M | re.I)


def pytest_addoption(parser: pytest.Parser) -> None:
    group = parser.getgroup("opscope", "opscope scenario files")
    group.addoption("--opscope-device", default="cpu", help="the device that cases run on")
    group.addoption("--opscope-plan-only", action="store_true", help="plan cases without data")
    group.addoption("--opscope-run-kernels", action="store_true", help="let cases load their `kernel` files")
    group.addoption("--opscope-enforce-speed", action="store_true", help="time cases with a `speed` budget")


def pytest_collect_file(file_path: Path, parent: pytest.Collector) -> pytest.Collector | None:
    if files.is_toml(file_path) and parent.session.isinitpath(file_path):
        return ScenarioFile.from_parent(parent, path=file_path)
    if not is_scenario_file(file_path):
        return None
    try:
        has_cases = _CASE_HEADER.search(files.read_text(file_path)) is not None
    except OpError:
        has_cases = True  # collecting it says why it cannot be read
    return ScenarioFile.from_parent(parent, path=file_path) if has_cases else None


def pytest_terminal_summary(terminalreporter: pytest.TerminalReporter) -> None:
    passes = terminalreporter.stats.get("passed", ())
    remarks = Counter(text for test in passes for name, text in test.user_properties if name == _UNCHECKED)
    for remark, count in remarks.items():
        terminalreporter.write_line(f"{count:,} passed with {remark}", yellow=True)


class ScenarioFile(pytest.File):
    def collect(self) -> Iterator[pytest.Item]:
        try:
            cases = load_scenario(self.path).cases
        except MalformedScenarios as malformed:
            raise self.CollectError(str(malformed)) from None
        for case in cases:
            yield CaseItem.from_parent(self, name=printable(case.name), case=case)


class CaseItem(pytest.Item):
    def __init__(self, *, case: Case, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.case = case

    def runtest(self) -> None:
        chosen = self.config.option
        options = Options(chosen.opscope_device, chosen.opscope_plan_only, chosen.opscope_run_kernels)
        options = options._replace(enforce_speed=chosen.opscope_enforce_speed)
        outcome = replay_case(self.case, options)
        if outcome.status == "skipped":
            pytest.skip(printable(outcome.verdict.reason))
        if outcome.status == "xfailed":
            pytest.xfail(printable(outcome.verdict.reason))
        if outcome.is_bad:
            pytest.fail(Replay([outcome], rerun_flags(options)).failure_text(outcome), pytrace=False)
        self.user_properties += [(_UNCHECKED, remark) for remark in outcome.verdict.remarks]

    def reportinfo(self) -> tuple[Path, int, str]:
        return self.path, self.case.span().line - 1, self.name
