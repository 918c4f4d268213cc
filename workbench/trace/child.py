"""The script's process: `python SCRIPT ARG...`, but for a watcher that starts when torch is imported."""

import builtins
import faulthandler
import os
import runpy
import sys
import threading
import warnings
from contextlib import suppress
from importlib.machinery import SourceFileLoader
from pathlib import Path
from types import ModuleType, TracebackType
from typing import Any

import msgspec

from opscope.workbench.hosting.frames import OURS, PASTED, Owner, owner_of
from opscope.workbench.hosting.importing import after_import
from opscope.workbench.trace.executing import execute
from opscope.workbench.trace.launch import Launch


def main(descriptor: int, *command: str) -> None:
    with open(descriptor, "rb") as settings:
        launch = msgspec.json.decode(settings.read(), type=Launch)
    sys.argv = list(command)
    # Waiting for the script's own import lets it set PyTorch's variables beforehand.
    after_import("torch", lambda torch: _watch(torch, launch))
    _hide_our_frames()
    with suppress(RuntimeError):  # there is no standard error
        faulthandler.enable()
    script = sys.modules["__main__"] = ModuleType("__main__")
    vars(script).update(__builtins__=builtins)
    if launch.kind == "module":
        _search_first(os.getcwd())
        runpy._run_module_as_main(sys.argv[0])  # type: ignore[attr-defined]
        return
    path = PASTED
    if launch.kind == "file":
        path = os.path.join(os.getcwd(), sys.argv[0])
        vars(script).update(__file__=path, __cached__=None, __loader__=SourceFileLoader("__main__", path))
    _search_first(os.path.dirname(os.path.realpath(path)) if launch.kind == "file" else "")
    execute(launch, path, vars(script))


def _search_first(folder: str) -> None:
    if not sys.flags.safe_path:
        sys.path.insert(0, folder)


def _watch(torch: Any, launch: Launch) -> None:
    from opscope.workbench.hosting.device_patches import patch_torch
    from opscope.workbench.hosting.devices import StandIn
    from opscope.workbench.trace.inspectors import inspectors_for
    from opscope.workbench.trace.watching import Watcher

    try:
        folder, inspectors = Path(launch.journal), inspectors_for(launch.inspections)
        watcher = Watcher(torch, folder, inspectors, with_values=launch.with_values, models_exist=False)
        patch_torch(torch, StandIn(torch, watcher.note_stand_in))
    except (AttributeError, ImportError) as error:
        sys.exit(f"opscope cannot watch PyTorch {torch.__version__}, only 2.9 to 2.14: {error}")


def _hide_our_frames() -> None:
    """Tracebacks and warnings should point where they would without us."""
    show_warning, report_thread = warnings.showwarning, threading.excepthook

    def report(kind: type[BaseException], error: BaseException, _: TracebackType | None) -> None:
        sys.__excepthook__(kind, error, _without_our_frames(error))

    def report_in_thread(failure: Any) -> None:
        shown = _without_our_frames(failure.exc_value)
        report_thread(threading.ExceptHookArgs([*failure[:2], shown, failure.thread]))

    def show(message: Any, category: Any, file: str, line: int, *rest: Any) -> None:
        frame: Any = sys._getframe(1)
        while file.startswith(OURS) and (frame := frame.f_back):
            if owner_of(frame) in (Owner.USER, Owner.PACKAGE):
                file, line = frame.f_code.co_filename, frame.f_lineno
        show_warning(message, category, file, line, *rest)

    sys.excepthook, threading.excepthook, warnings.showwarning = report, report_in_thread, show  # type: ignore[assignment]


def _without_our_frames(error: BaseException | None) -> TracebackType | None:
    """It also cleans the errors that led to this one."""
    pending, seen = [error], set()
    while pending:
        if not (current := pending.pop()) or id(current) in seen:
            continue
        seen.add(id(current))
        pending += [current.__cause__, current.__context__]
        entries, entry, follows_ours = [], current.__traceback__, False
        while entry:
            frame = entry.tb_frame
            is_start = frame.f_back is None and frame.f_code.co_filename == "<string>"
            is_ours = is_start or owner_of(frame) is Owner.OPSCOPE
            if not is_ours and not (follows_ours and frame.f_globals.get("__name__") == "torch._ops"):
                entries.append(entry)
            entry, follows_ours = entry.tb_next, is_ours
        current.__traceback__ = None
        for kept in reversed(entries):
            current.__traceback__ = TracebackType(
                current.__traceback__, kept.tb_frame, kept.tb_lasti, kept.tb_lineno
            )
    return error.__traceback__ if error else None
