"""The engine's exceptions and warnings."""

from collections.abc import Iterable
from copy import copy
from typing import Any, Literal, Self

ErrorKind = Literal[
    "shape", "dtype", "names", "overlap", "argument", "autograd",
    "syntax", "unsupported", "device", "limit", "internal",
]  # fmt: skip

# The kinds that mean "PyTorch refuses this call too".
REJECTIONS = frozenset({"shape", "dtype", "names", "overlap", "argument", "autograd"})


class OpError(RuntimeError):
    """A refused call. `kind` says which rule refused it."""

    needs_values = False  # the call is sound, but reads a tensor that was only planned
    is_malformed = False  # what the user wrote is at fault, so the error says nothing of any op

    def __init__(self, kind: ErrorKind, message: str) -> None:
        super().__init__(message)
        self.kind = kind

    def reworded(self, message: str) -> Self:
        changed = copy(self)
        changed.args = (message,)
        return changed

    def __reduce__(self) -> tuple[Any, ...]:
        """Without a call of `__init__`, whose arguments differ among the subclasses."""
        return RuntimeError.__new__, (type(self), *self.args), vars(self)


class UsageError(OpError):
    """A command, a program or a file that is malformed."""

    is_malformed = True

    def __init__(self, message: str) -> None:
        super().__init__("syntax", message)


class SchemaError(OpError):
    """A schema that does not parse, or that an op may not have."""

    def __init__(self, message: str) -> None:
        super().__init__("argument", message)


class NoValuesError(OpError):
    """A read of a tensor that has metadata and no data."""

    needs_values = True


class SharingError(OpError, BufferError):
    """Memory that cannot be shared with another library. The array API asks for a BufferError."""


class OverlapWarning(UserWarning):
    """Operands overlap in a way that ATen does not detect, so PyTorch's result is undefined."""


class ResizeWarning(UserWarning):
    """An `out=` tensor that held elements was resized."""


def suggestion(word: str, known: Iterable[str]) -> str:
    """`; did you mean ...?` with the nearest known word, or nothing if none is near."""
    from difflib import get_close_matches

    nearest = get_close_matches(word, list(known), n=1, cutoff=0.65)
    return f"; did you mean `{nearest[0]}`?" if nearest else ""
