"""The first line of a recorded case's description: how often it ran, and how much memory that moved."""

import re
from typing import NamedTuple

from opscope.engine.core.words import counted

_LINE = re.compile(r"([\d,]{1,30}) calls?(?:, moving ([\d,]{1,30}) bytes?)?(?:,|$)", re.M)


class Usage(NamedTuple):
    calls: int
    bytes_moved: int  # not a time, so that two recordings of one script are equal

    def __str__(self) -> str:
        return counted(self.calls, "call") + f", moving {counted(self.bytes_moved, 'byte')}" * bool(
            self.bytes_moved
        )


def usage_in(description: str) -> Usage | None:
    match = _LINE.match(description)
    return Usage(*(int("0" + (text or "").replace(",", "")) for text in match.groups())) if match else None
