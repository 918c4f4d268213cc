"""Settings for a process that is opscope's alone, and not for a program that calls `main`."""

import gc
import os
import signal
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager

INTERRUPTED = 130  # as a shell reports SIGINT
_PATIENCE_SECONDS = 1.0
_ALLOCATIONS_BETWEEN_COLLECTIONS = 50_000  # Python 3.11's 700 slows the later imports of Rich and NumPy


@contextmanager
def importing() -> Iterator[None]:
    """What imports make lives until exit, so the garbage collector need never look at it."""
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.set_threshold(_ALLOCATIONS_BETWEEN_COLLECTIONS)
        gc.enable()


def interrupt_kernels() -> None:
    """Python acts on Ctrl-C only once a kernel returns. If that takes long, leave without it."""
    if signal.getsignal(signal.SIGINT) is not signal.default_int_handler:
        return
    noticed = threading.Event()
    reader, writer = os.pipe()
    os.set_blocking(writer, False)

    def notice(*_: object) -> None:
        noticed.set()
        raise KeyboardInterrupt

    def watch() -> None:
        while os.read(reader, 1)[0] != signal.SIGINT:
            pass
        if not noticed.wait(_PATIENCE_SECONDS):
            if sys.stderr.isatty():
                os.write(2, b"\x1b[?25h\n")  # a progress line hides the cursor
            os._exit(INTERRUPTED)

    signal.signal(signal.SIGINT, notice)
    signal.set_wakeup_fd(writer, warn_on_full_buffer=False)
    threading.Thread(target=watch, daemon=True).start()
