"""PyTorch's modes hold for one thread, so each new thread must enter them for itself."""

import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import Any


@contextmanager
def in_new_threads(context: Callable[[], AbstractContextManager[object]]) -> Iterator[None]:
    start = threading.Thread.start

    def start_within(thread: Any) -> None:
        run = thread.run

        def run_within() -> None:
            vars(thread).pop("run", None)
            with context():
                run()

        thread.run = run_within
        start(thread)

    threading.Thread.start = start_within  # type: ignore[method-assign, assignment]
    try:
        yield
    finally:
        threading.Thread.start = start  # type: ignore[method-assign]
