"""What surrounds an op call. Autograd, traces, substitutes and the learning of shortcuts are interceptors."""

import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

from opscope.engine.backends.jobs import Launch
from opscope.engine.core.modes import assigned
from opscope.engine.core.tensor import Tensor
from opscope.engine.dispatch.op import Op

Out = Tensor | tuple[Tensor, ...] | None


class BoundCall(NamedTuple):
    op: Op
    arguments: dict[str, Any]
    out: Out  # for the in-place form, the op's own input
    in_place: bool = False


class Launched(NamedTuple):
    """A launch that can be repeated on other tensors with the same metadata."""

    launch: Launch
    outputs: Sequence[Tensor]
    inputs: Sequence[Tensor]
    scalars: Sequence[object]


class Interceptor:
    """Sees every call, and the calls that those make. A subclass overrides what it needs."""

    def run(self, call: BoundCall, proceed: Callable[[], Any]) -> Any:
        """The call's result. `proceed()` gives that of the interceptors inside this one, or of the op."""
        return proceed()

    def launched(self, launch: Launched) -> None: ...

    def deferred(self, kernel: Any, operands: Sequence[Tensor], scalars: Sequence[object]) -> None:
        """A kernel, whose output is the first operand, was left in the queue of a compiled function."""

    def warned(self, message: str) -> None: ...


class _Active(threading.local):
    interceptors: tuple[Interceptor, ...] = ()  # innermost first. While there are any, no shortcut is taken


active = _Active()
on_tracked_storage: list[Interceptor] = []  # outermost, on every thread, for calls that autograd must see


@contextmanager
def intercepting(kind: type[Interceptor], interceptor: Interceptor | None) -> Iterator[None]:
    """A block in which `interceptor` replaces this thread's one of that kind. None only suspends that."""
    others = [other for other in active.interceptors if not isinstance(other, kind)]
    with assigned(active, "interceptors", (*others, interceptor) if interceptor else tuple(others)):
        yield
