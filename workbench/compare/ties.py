"""Results that hold positions, and may differ only in which of several equal elements they lead to."""

from contextlib import suppress

from opscope.engine.core.errors import OpError
from opscope.engine.core.lazy import np
from opscope.engine.dispatch.binding import bind
from opscope.engine.dispatch.traits import Role
from opscope.workbench.accuracy.floats import Array, mismatches
from opscope.workbench.compare.conversions import contents_of
from opscope.workbench.language import Call


def pick_equal_elements(call: Call, ours: Array, theirs: Array) -> bool:
    """Whether both are positions in the first operand, as `topk` gives, and lead to the same values."""
    if not (call.op and call.op.arguments_with(Role.INDEX) and ours.dtype.kind == "i"):
        return False
    with suppress(OpError, ValueError, IndexError, KeyError, TypeError):
        kwargs = {name: value for name, value in call.kwargs.items() if name != "out"}
        arguments = bind(call.op, call.args, kwargs, as_method=call.kind == "method")[1]
        source, dim = contents_of(arguments["input"]).values, arguments["dim"]
        picks = (x if x.ndim == source.ndim else np.expand_dims(x, dim) for x in (ours, theirs))
        return not mismatches(*(np.take_along_axis(source, x, dim) for x in picks)).any()
    return False
