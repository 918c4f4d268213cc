"""The opscope workbench: programs, scenarios, diffs and their front ends."""
