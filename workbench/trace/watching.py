"""Seeing each ATen call, in the process that makes it, and telling repeats from new calls."""

import os
import threading
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from importlib import import_module
from pathlib import Path
from time import perf_counter
from typing import Any, NamedTuple
from weakref import WeakSet

from opscope.workbench.calls import Call
from opscope.workbench.hosting.importing import without_compiling
from opscope.workbench.hosting.threads import in_new_threads
from opscope.workbench.trace.describing import Description, Likenesses, Schema, are_plain
from opscope.workbench.trace.encoding import storable
from opscope.workbench.trace.inspecting import LiveCall, MakeInspector, Session
from opscope.workbench.trace.journal import (
    COPY_SECONDS,
    COUNT,
    FIRST_SECONDS,
    LEAST_SECONDS,
    SECONDS,
    VARIES,
    Entry,
    JournalWriter,
)
from opscope.workbench.trace.layers import as_called, lazy_value_keys
from opscope.workbench.trace.observations import Conditions, TracedCall
from opscope.workbench.trace.places import Place, Places
from opscope.workbench.trace.profiling import Profiler
from opscope.workbench.trace.saving import ValueSaver
from opscope.workbench.trace.spy import Spy, Unavailable, load_spy

MOST_DISTINCT_CALLS = 200_000  # later ones are counted and timed by op and place alone
_ANY_OUTCOME = object()

_watchers: "WeakSet[Watcher]" = WeakSet()


def _leave_forked_process() -> None:
    """A forked process, such as a data loader's, would write over its parent's journal."""
    for watcher in _watchers:
        watcher.is_watching = False


os.register_at_fork(after_in_child=_leave_forked_process)


class _Known(NamedTuple):
    number: int
    tally: "memoryview[float]"
    free_numbers: list[Any]  # as the first call had them


@dataclass(slots=True)
class _Repeats:
    """The calls from one place that have like arguments."""

    needs_observer: bool
    is_asynchronous: bool
    by_outcome: dict[Any, _Known] = field(default_factory=dict)


class _Before(NamedTuple):
    """What must be noted before a call, which may change its operands."""

    description: Description
    args: dict[str, Any]
    kwargs: dict[str, Any]
    saver: ValueSaver | None


class Watcher:
    """From its making until `stop`, it writes the calls of this thread and of new ones to a journal."""

    def __init__(
        self,
        torch: Any,
        folder: Path,
        inspectors: Sequence[MakeInspector] = (),
        *,
        with_values: bool,
        models_exist: bool,
    ) -> None:
        self._torch, self._values_folder = torch, folder if with_values else None
        self._schemas: dict[int, Schema] = {}
        self._likenesses, self._lazy_keys = Likenesses(torch), lazy_value_keys(torch)
        self._repeats: dict[tuple[Any, ...], _Repeats] = {}
        self._distinct = 0
        self._lock = threading.RLock()
        self._conditions = Conditions(torch=str(torch.__version__))
        with ExitStack() as undo:
            try:
                self._observer: Spy | Profiler = undo.enter_context(load_spy(torch))
            except Unavailable as reason:
                self._observer, self._conditions.unobserved = Profiler(torch), storable(str(reason))
            self._journal = JournalWriter(folder)
            undo.callback(self._journal.close)
            self._journal.note(self._conditions)
            undo.enter_context(without_compiling(torch))
            self._places = Places(torch, undo, models_exist=models_exist)
            self._places.start_thread()
            session = Session(torch, folder, self._journal, undo, self._lock)
            self._inspectors = [make(session) for make in inspectors]
            self.is_watching = True
            self._mode = undo.enter_context(_dispatch_mode(self._dispatch))
            undo.enter_context(in_new_threads(self._in_new_thread))
            self._undo = undo.pop_all()
        _watchers.add(self)

    def stop(self) -> None:
        with self._lock:
            self.is_watching = False
            self._undo.close()

    def note_stand_in(self, device: str) -> None:
        with self._lock:
            if self.is_watching:
                self._conditions.stand_ins += (device,)
                self._journal.note(self._conditions)

    @contextmanager
    def _in_new_thread(self) -> Iterator[None]:
        self._places.start_thread()
        with self._in_mode():
            yield

    @contextmanager
    def _in_mode(self) -> Iterator[None]:
        self._torch._C._push_on_torch_dispatch_stack(self._mode)
        try:
            yield
        finally:
            self._torch._C._pop_torch_dispatch_stack(None)

    def _dispatch(self, func: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        schema = self._schemas.get(id(func)) or self._learn(func)
        for lazy in self._lazy_keys:  # they are on again anyway once this returns
            self._torch._C._dispatch_tls_set_dispatch_key_excluded(lazy, False)
        if not (self.is_watching and schema.is_watched):
            return func(*args, **kwargs)
        if schema.is_composite and are_plain(self._torch, args):
            # Inference mode lets `linear` and its kind through whole.
            with as_called(self._torch, schema), self._in_mode():
                return func._op_dk(self._torch._C.DispatchKey.CompositeImplicitAutograd, *args, **kwargs)
        place = self._places.current()
        likeness, free_numbers = self._likenesses.of_arguments(schema, args, kwargs)
        key = (schema, place, *likeness)
        repeats, before = self._repeats.get(key), None
        if not repeats:
            before = self._describe(schema, args, kwargs)
            repeats = self._expect(key, before)
        observer = self._observer if before or repeats.needs_observer else None
        result = failure = None
        if self._inspectors:
            live = LiveCall(schema, place, args, kwargs)
            with self._lock, self._torch._C.DisableTorchFunction():
                kept = [inspector.before(live) for inspector in self._inspectors]
        with as_called(self._torch, schema):
            if observer:
                observer.begin_call()
            start = perf_counter()
            try:
                result = schema.run(*args, **kwargs)
                if repeats.is_asynchronous:
                    self._synchronize()
            except Exception as error:
                failure = error
            finally:
                seconds = perf_counter() - start
                copy_seconds = observer.end_call() if observer else 0.0
        outcome = type(failure) if failure else self._likenesses.of_results(result)
        if not (known := repeats.by_outcome.get(outcome)):
            entry = self._entry(
                schema, place, before or self._describe(schema, args, kwargs), result, failure
            )
            known = self._add(repeats, outcome, observer.complete(entry) if observer else entry, free_numbers)
        number, tally, first_numbers = known
        if not tally[COUNT]:
            tally[FIRST_SECONDS] = seconds
        tally[COUNT] += 1
        tally[SECONDS] += seconds
        if seconds < tally[LEAST_SECONDS]:
            tally[LEAST_SECONDS] = seconds
        if copy_seconds:
            tally[COPY_SECONDS] += copy_seconds
            repeats.needs_observer = True
        if free_numbers != first_numbers:
            tally[VARIES] = 1
        if self._inspectors:
            live.result, live.failure, live.number, live.count = result, failure, number, int(tally[COUNT])
            with self._lock, self._torch._C.DisableTorchFunction():
                for inspector, state in zip(self._inspectors if self.is_watching else (), kept, strict=False):
                    inspector.after(live, state)
            del live, kept
        if failure:
            try:
                raise failure
            finally:
                del failure  # or its traceback would hold this frame, and the operands, in a cycle
        return result

    def _learn(self, func: Any) -> Schema:
        self._observer.attach()  # a new op may come from a library that has just been loaded
        return self._schemas.setdefault(id(func), Schema(self._torch, func))

    def _synchronize(self) -> None:
        torch = self._torch
        if not (torch.cuda.is_initialized() and torch.cuda.is_current_stream_capturing()):
            torch.accelerator.synchronize()

    def _describe(self, schema: Schema, args: Any, kwargs: Any) -> _Before:
        description = Description(self._torch)
        positional, keywords = map(description.arguments, schema.named(args, kwargs))
        folder = None if self._is_full else self._values_folder
        saver = ValueSaver(self._torch, folder, schema, args, kwargs) if folder else None
        return _Before(description, positional, keywords, saver)

    def _expect(self, key: tuple[Any, ...], before: _Before) -> _Repeats:
        devices = {spec.device for _, spec in before.description.tensors} | {
            before.kwargs.get("device") or "cpu"
        }
        repeats = _Repeats(self._observer.is_cheap, is_asynchronous=not devices <= {"cpu", "meta"})
        return self._repeats.setdefault(key[:2] if self._is_full else key, repeats)

    def _entry(
        self, schema: Schema, place: Place, before: _Before, result: Any, failure: Exception | None
    ) -> Entry:
        results = before.description.results(result)
        traced = TracedCall(
            Call(schema.op, before.args, before.kwargs, results, place.site),
            schema.overload,
            place.caller,
            place.model,
            schema.written,
            storable(f"{type(failure).__name__}: {failure}".partition("\n")[0]) if failure else "",
            values=before.saver.with_results(result) if before.saver and not failure else (),
            threads=self._torch.get_num_threads(),
        )
        addresses = tuple(before.description.addresses)
        return Entry(traced, place.instruction, place.is_building, "", addresses, place.span)

    @property
    def _is_full(self) -> bool:
        return self._distinct >= MOST_DISTINCT_CALLS

    def _add(self, repeats: _Repeats, outcome: Any, entry: Entry, free_numbers: list[Any]) -> _Known:
        with self._lock:
            if not self.is_watching:  # another thread ended the region
                return _Known(-1, memoryview(bytearray(64)).cast("d"), free_numbers)
            if self._is_full:
                outcome, traced = _ANY_OUTCOME, entry.traced
                bare = Call(traced.call.op, site=traced.call.site)
                traced = TracedCall(bare, traced.overload, traced.caller, traced.model, is_described=False)
                entry = Entry(traced, entry.instruction, entry.is_building)
            if outcome not in repeats.by_outcome:
                repeats.by_outcome[outcome] = _Known(self._distinct, self._journal.add(entry), free_numbers)
                self._distinct += 1
            return repeats.by_outcome[outcome]


def _dispatch_mode(dispatch: Any) -> Any:
    class Mode(import_module("torch.utils._python_dispatch").TorchDispatchMode):  # type: ignore[misc]
        supports_higher_order_operators = True

        @classmethod
        def _should_skip_dynamo(cls) -> bool:
            return False  # it is switched off, and takes seconds to import

        def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
            return dispatch(func, args, kwargs or {})

    return Mode()
