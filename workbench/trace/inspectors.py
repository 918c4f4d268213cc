"""The inspectors that a run asks for. Each is imported only then, as some are heavy."""

from functools import partial

from opscope.workbench.trace.inspecting import MakeInspector
from opscope.workbench.trace.launch import Inspections


def inspectors_for(asked: Inspections) -> list[MakeInspector]:
    inspectors: list[MakeInspector] = []
    if asked.against_engine:
        from opscope.workbench.trace.against_engine import AgainstEngine

        inspectors.append(AgainstEngine)
    if asked.numerics:
        from opscope.workbench.trace.numerics.inspector import NumericsInspector

        inspectors.append(partial(NumericsInspector, recompute=asked.numerics, saves_cases=asked.saves_case))
    return inspectors
