"""Whose code a frame runs: the user's own, an installed package's, or that of Python, torch or opscope."""

import linecache
import os
import sys
import sysconfig
from enum import Enum, auto
from types import FrameType

PASTED = "<stdin>"

OURS = (os.path.dirname(os.path.dirname(__file__)) + os.sep,)
_STANDARD_LIBRARY = sysconfig.get_path("stdlib") + os.sep
_INSTALLED = tuple(sysconfig.get_path(name) + os.sep for name in ("purelib", "platlib"))


class Owner(Enum):
    USER = auto()
    PACKAGE = auto()
    TORCH = auto()
    PYTHON = auto()  # its library, IPython, and generated code that has no source to show
    OPSCOPE = auto()


def owner_of(frame: FrameType) -> Owner:
    return _owner(frame.f_code.co_filename, is_main=frame.f_globals.get("__name__") == "__main__")


def owner_of_class(kind: type) -> Owner:
    file = getattr(sys.modules.get(kind.__module__), "__file__", None)
    return _owner(file or PASTED, is_main=kind.__module__ == "__main__")


def caller_of(frame: FrameType) -> FrameType:
    """The nearest frame that is not opscope's."""
    while frame.f_back and owner_of(frame) is Owner.OPSCOPE:
        frame = frame.f_back
    return frame


def _owner(file: str, *, is_main: bool) -> Owner:
    if file.startswith(OURS):
        return Owner.OPSCOPE
    if file.startswith(torch_folder()):
        return Owner.TORCH
    if file.startswith("<"):
        is_typed = is_main and (file in (PASTED, "<string>") or file in linecache.cache)
        return Owner.USER if is_typed else Owner.PYTHON
    if f"-packages{os.sep}IPython{os.sep}" in file:
        return Owner.PYTHON
    if file.startswith(_INSTALLED) or "-packages" + os.sep in file:
        return Owner.USER if is_main else Owner.PACKAGE
    return Owner.PYTHON if file.startswith(_STANDARD_LIBRARY) else Owner.USER


def torch_folder(*parts: str) -> str:
    """With a separator at its end. Until torch is imported, no file lies in it."""
    file = getattr(sys.modules.get("torch"), "__file__", None)
    return os.path.join(os.path.dirname(file), *parts, "") if file else "\0"
