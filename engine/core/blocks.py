"""Settings that hold for a block, or for each call of a decorated function."""

from collections import defaultdict
from collections.abc import Callable, Generator
from contextlib import AbstractContextManager
from functools import wraps
from threading import get_ident
from typing import Any


class Block:
    """Unlike what `contextmanager` makes, it can be entered again: later, inside itself, or on any thread."""

    def __init__(self, make: Callable[[], AbstractContextManager[None]]) -> None:
        self._make = make
        self._entered: defaultdict[int, list[AbstractContextManager[None]]] = defaultdict(list)  # by thread

    def __enter__(self) -> None:
        manager = self._make()
        manager.__enter__()
        self._entered[get_ident()].append(manager)

    def __exit__(self, *exception: Any) -> None:
        self._entered[get_ident()].pop().__exit__(*exception)

    def __call__(self, function: Callable[..., Any]) -> Callable[..., Any]:
        """As a decorator. The setting holds while a generator runs, and not while it is suspended."""
        from inspect import isgeneratorfunction

        def call(*args: Any, **kwargs: Any) -> Any:
            with self._make():
                return function(*args, **kwargs)

        def generate(*args: Any, **kwargs: Any) -> Generator[Any, Any, Any]:
            generator = function(*args, **kwargs)
            resume, given = generator.send, None
            while True:
                try:
                    with self._make():
                        value = resume(given)
                except StopIteration as stop:
                    return stop.value
                try:
                    resume, given = generator.send, (yield value)
                except BaseException as error:  # GeneratorExit too, which closes it
                    resume, given = generator.throw, error

        return wraps(function)(generate if isgeneratorfunction(function) else call)
