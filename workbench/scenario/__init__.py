"""Scenario files: load, replay, update and report."""
