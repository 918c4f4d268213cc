"""The inspectors that a run asks for. Each is imported only then, as some are heavy."""

from opscope.workbench.trace.inspecting import MakeInspector
from opscope.workbench.trace.launch import Inspections


def inspectors_for(asked: Inspections) -> list[MakeInspector]:
    return []
