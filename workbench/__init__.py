"""The opscope workbench: programs, scenarios, diffs and their front ends."""

from opscope._aliases import alias as _alias

if __name__ == "workbench":
    _alias(__name__)
