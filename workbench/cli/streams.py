"""Standard streams that are closed, full, or short of characters."""

import codecs
import os
import sys
from typing import TextIO

# One character for each, so that columns stay aligned.
_STAND_INS = dict(
    zip(
        "µ×±█▏✗✓│≠░▒▓…≤·╰╮╭╯─┴└▸▲△→↪≡□■━◆←●○–",
        "ux~#|xv|#.:%~<.++++-++>^^>>=o#=*<*o-",
        strict=True,
    )
)


def _stand_in(error: UnicodeError) -> tuple[str, int]:
    assert isinstance(error, UnicodeEncodeError)
    missing = error.object[error.start : error.end]
    return "".join(_STAND_INS.get(character, "?") for character in missing), error.end


codecs.register_error("opscope", _stand_in)


def make_tolerant() -> None:
    """Neither a closed stream nor a character that its encoding lacks is a reason to fail."""
    for name in ("stdout", "stderr"):
        if getattr(sys, name) is None:
            setattr(sys, name, open(os.devnull, "w"))  # noqa: SIM115
        if reconfigure := getattr(getattr(sys, name), "reconfigure", None):
            reconfigure(errors="opscope")


def discard_unwritten(stream: TextIO) -> None:
    """Keep Python from trying a failed write again as it exits."""
    try:
        stream.flush()
    except OSError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())
