"""Scenario files: load, replay, update and report. Nothing here prints."""

from workbench.scenario.case import Case, Options, Outcome, Problem
from workbench.scenario.loading import MalformedScenarios, Scenario, load_scenario, load_scenarios
from workbench.scenario.replaying import replay, replay_case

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
