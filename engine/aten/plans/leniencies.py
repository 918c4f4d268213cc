"""Calls that the engine refuses and ATen runs. docs/differences.md says why."""

from opscope.engine.aten.declare import lenient
from opscope.engine.dispatch.trace import OpCall


@lenient("tril", "triu")
def _writes_an_expanded_tensor(call: OpCall) -> bool:
    return call.error is not None and call.error.kind == "overlap"


@lenient("addbmm")
def _resizes_its_input(call: OpCall) -> bool:
    return "written in place" in str(call.error)
