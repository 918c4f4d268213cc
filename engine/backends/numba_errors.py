"""Reading numba's refusal to compile a user's function."""

import re


def cause_of(error: Exception) -> str:
    """The lines of numba's long message that say what is wrong, and where."""
    lines = [line.strip() for line in _without_colours(str(error)).splitlines()]
    lines = [line for line in lines if line and not line.startswith("Failed in ")]
    what = " ".join(lines[: 2 if lines and lines[0].endswith(":") else 1]) or type(error).__name__
    where = next((line for line in lines if line.startswith("File ") and "numba" not in line), "")
    return f"{what} ({where.removeprefix('File ').rstrip(':')})" if where else what


def _without_colours(text: str) -> str:
    return re.sub("\x1b\\[[0-9;]*m", "", text)
