"""Scenario files as pytest tests: `pytest -p opscope.pytest_plugin`."""

pytest_plugins = ["opscope.workbench.scenario.pytest_plugin"]
