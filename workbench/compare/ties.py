"""Whether two sides' results of one call differ only in which of several equal elements they pick."""

from contextlib import suppress

from opscope.engine.core.errors import OpError
from opscope.engine.dispatch.binding import bind
from opscope.engine.dispatch.traits import Role
from opscope.workbench.accuracy.floats import Array
from opscope.workbench.accuracy.ties import lead_to_equals
from opscope.workbench.compare.conversions import contents_of
from opscope.workbench.language import Call


def pick_equal_elements(call: Call, ours: Array, theirs: Array) -> bool:
    """Whether both are positions in the first operand, as `topk` gives, and lead to the same values."""
    if not (call.op and call.op.arguments_with(Role.INDEX)):
        return False
    with suppress(OpError, ValueError, IndexError, KeyError, TypeError):
        kwargs = {name: value for name, value in call.kwargs.items() if name != "out"}
        arguments = bind(call.op, call.args, kwargs, as_method=call.kind == "method")[1]
        return lead_to_equals(contents_of(arguments["input"]).values, arguments["dim"], ours, theirs)
    return False
