"""Scenario files: load, replay, update and report. Nothing here prints."""

from opscope.workbench.scenario.case import Case, Options, Outcome, Problem
from opscope.workbench.scenario.loading import MalformedScenarios, Scenario, load_scenario, load_scenarios
from opscope.workbench.scenario.replaying import replay, replay_case

__all__ = [
    "Case",
    "MalformedScenarios",
    "Options",
    "Outcome",
    "Problem",
    "Scenario",
    "load_scenario",
    "load_scenarios",
    "replay",
    "replay_case",
]
