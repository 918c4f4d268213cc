"""Why a call gets no verdict. A check goes on after these; any other OpError is bad usage, and ends it."""

from opscope.engine.core.errors import OpError


class InvalidCall(OpError):
    """The op refuses it, or a layout does not suit a shape."""


class Uncallable(InvalidCall):
    """The function's signature does not take these arguments."""


class Unbuildable(InvalidCall):
    """The operands cannot be made in this library, or on this device."""


class Uninterpretable(InvalidCall):
    """Triton's interpreter could not finish it, through no fault of the kernel."""


class ReferenceRejected(InvalidCall):
    """The user's reference gave no result for it."""
