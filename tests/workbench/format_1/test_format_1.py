"""Files in each format 1, which every later release must open. Never edit them to make a test pass."""

import json
from pathlib import Path

from opscope.workbench.compare.baselines import load_baseline
from tests.support.command_line import opscope

HERE = Path(__file__).parent
WORDING = ("message", "detail", "reason")  # which may improve


def assert_still_says(new, old, path="report"):
    """A report may gain keys, but neither lose nor change one."""
    if isinstance(old, dict):
        assert new.keys() >= old.keys(), path
        for key in old.keys() - WORDING:
            assert_still_says(new[key], old[key], f"{path}.{key}")
    elif isinstance(old, list):
        for k, (now, then) in enumerate(zip(new, old, strict=True)):
            assert_still_says(now, then, f"{path}[{k}]")
    else:
        assert new == old, path


def test_a_scenario_gives_the_report_that_it_gave(monkeypatch):
    monkeypatch.chdir(HERE)
    done = opscope("replay", "every-key.toml", "--json")
    assert done.status == 0
    assert_still_says(done.json, json.loads(Path("report.json").read_text()))


def test_a_trace_gives_the_report_that_it_gave(monkeypatch):
    monkeypatch.chdir(HERE)
    report = opscope("explain", "run.trace", "--json").json
    assert_still_says(report, json.loads(Path("run.json").read_text()))


def test_a_baseline_opens():
    (row,) = json.loads((HERE / "baseline.json").read_text())["rows"]
    saved = load_baseline(HERE / "baseline.json").timings[row["program"]]
    assert list(saved.timing.samples) == row["contenders"][0]["samples"]
