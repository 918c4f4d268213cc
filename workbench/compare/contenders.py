"""From a program to the calls that are timed, on the engine and on its rivals.

The set-up runs once, on the engine. Each rival first runs on copies of what that made, so that results can be
compared. All are then timed on the very same memory, since where a buffer lies can move a time by 20%.
"""

import ast
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from math import prod
from typing import Any, NamedTuple

from opscope.engine.core.device import CPU
from opscope.engine.core.errors import OpError, UsageError
from opscope.engine.core.lazy import np
from opscope.engine.core.modes import grad_mode, modes
from opscope.engine.core.tensor import Tensor
from opscope.engine.dispatch.trace import OpCall, Trace, running_trace
from opscope.engine.dispatch.traits import Trait
from opscope.workbench.accuracy.floats import mismatches
from opscope.workbench.accuracy.policies import at_a_glance
from opscope.workbench.compare.conversions import (
    contents_of,
    overwrite,
    shared_view,
    tensors_within,
)
from opscope.workbench.compare.lockstep import (
    is_drawn,
    is_view,
    operands_of,
    run_call,
    run_with,
    with_tensors,
)
from opscope.workbench.compare.machine import Clock
from opscope.workbench.compare.mirror import ENGINE_ONLY, Mirror
from opscope.workbench.compare.sides import Side
from opscope.workbench.compare.timing import Contender
from opscope.workbench.language import Call, Program, chain
from opscope.workbench.language.chains import Compiler
from opscope.workbench.language.running import preamble_length


@dataclass
class Entrant:
    """One side's version of the timed calls."""

    side: Side
    recorded: list[tuple[Call, Any]] = field(default_factory=list)
    twins: list[tuple[Tensor, Any]] = field(default_factory=list)  # the engine's operands beside its own
    setup_seconds: float = 0.0
    first_seconds: float = 0.0  # of the first run, in which the engine compiles or loads its kernels
    failure: str = ""  # why it cannot make the calls
    matches: bool | None = None  # whether its first result is near the engine's; None if that says nothing
    compiled: Callable[[], Any] | None = None
    compiled_matches: bool | None = None  # whether that gives what its calls give one by one


class Traffic(NamedTuple):
    """Modelled from the operands, not counted by the hardware."""

    moved_bytes: int
    working_set_bytes: int


class Field:
    """A program that has been set up, and whose timed calls have run once on every side."""

    def __init__(
        self, program: Program, subject: Side, rivals: Sequence[Side], seed: int, clock: Clock
    ) -> None:
        self.subject = Entrant(subject)
        self.rivals = [Entrant(side) for side in rivals]
        self.traced: list[tuple[Call, OpCall]] = []
        self.trace = Trace()
        self._clock = clock
        self._mirrors = [Mirror(side, subject.device) for side in rivals]
        self._grad_enabled = True
        self._borrowed: list[
            tuple[Tensor, Any]
        ] = []  # in memory that another program uses too, with its bytes
        statement = program.statements[preamble_length(program)]
        self._span = program.span(statement)
        is_plain = isinstance(statement, ast.Expr | ast.Assign)
        self._outermost = program.span(vars(statement)["value"] if is_plain else statement)
        started = clock.now()
        if error := run_with(program, subject.device, seed, self._around).error:
            raise error
        if not self.subject.recorded:
            raise UsageError("the last statement calls no op, so there is nothing to time")
        elsewhere = sum(rival.setup_seconds + rival.first_seconds for rival in self.rivals)
        self.subject.setup_seconds = clock.now() - started - elsewhere - self.subject.first_seconds
        for rival in self.rivals:
            rival.matches = None if rival.failure else self.is_matched_by(rival)
        for entrant in (self.subject, *self.rivals):
            if entrant.side.compiler and not entrant.failure:
                self._compile(entrant)

    def share_memory_with(self, other: "Field") -> None:
        """Move the other program's operands into those of this one that have the same size."""
        spare = list({id(x.storage): x for x in self._inputs()}.values())
        for theirs in {id(x.storage): x for x in other._inputs()}.values():
            found = [k for k, x in enumerate(spare) if x.storage.nbytes == theirs.storage.nbytes]
            if found:
                ours = spare.pop(found[0])
                self._borrowed.append((ours, contents_of(ours).memory.copy()))
                other._borrowed.append((theirs, contents_of(theirs).memory.copy()))
                theirs.storage.prepare_write()
                theirs.storage.address, theirs.storage.owner = (
                    ours.storage.write_address(),
                    ours.storage.owner,
                )

    @property
    def timed_text(self) -> str:
        return " ".join(self._span.text.split())

    def traffic(self, entrant: Entrant) -> Traffic:
        """A compiler is taken to keep every temporary out of memory."""
        moved, results, used = 0, set(), set()
        touched: dict[tuple[int, int], int] = {}
        for call, result in self.subject.recorded:
            given = operands_of(call)
            written = _written(call, result)
            if is_view(call) and all(x.storage is given[0].storage for x in written):
                continue
            targets = list(tensors_within(call.kwargs.get("out")))
            if call.name == "setitem" or call.has(Trait.COPIES, Trait.CREATES):
                targets = written
            read = [x for x in given if not any(x is target for target in targets)]
            moved += sum(map(_distinct_bytes, read + written))
            touched |= {(id(x.storage), x.offset): _distinct_bytes(x) for x in read + written}
            used |= {id(x.storage) for x in read}
            results |= {id(x.storage) for x in written} - {id(x.storage) for x in given}
        if entrant.compiled:
            touched = {place: size for place, size in touched.items() if place[0] not in results & used}
            moved = sum(touched.values())
        return Traffic(moved, sum(touched.values()))

    def contender(self, entrant: Entrant, name: str | None = None, run: Any = None) -> Contender:
        """`run` stands in for the entrant's own calls."""
        side = entrant.side

        @contextmanager
        def context() -> Iterator[None]:
            for tensor, memory in self._borrowed:
                overwrite(tensor, memory)
            try:
                with grad_mode(self._grad_enabled), side.active():
                    yield
            except MemoryError:
                raise
            except Exception as error:
                why = error if isinstance(error, OpError) else side.backend.describe_error(error)[1]
                raise OpError("unsupported", f"`{self.timed_text}` cannot be repeated: {why}") from None

        return Contender(
            name or side.name,
            side.library,
            side.device,
            run or entrant.compiled or self._repeat(entrant),
            context,
        )

    def is_matched_by(self, other: Entrant) -> bool | None:
        """A quick, loose check of the last timed call's result."""
        if any(is_drawn(call) for call, _ in self.subject.recorded):
            return None
        ours, theirs = (_outcome(*entrant.recorded[-1]) for entrant in (self.subject, other))
        if not ours:
            return None
        return len(ours) == len(theirs) and all(map(_is_near, ours, theirs))

    def _inputs(self) -> list[Tensor]:
        """The operands in host memory."""
        return [x for x in self._operands() if x.device is CPU and x.numel()]

    def _operands(self) -> list[Tensor]:
        """Those that the set-up made."""
        made: set[int] = set()
        found = []
        for call, result in self.subject.recorded:
            given = operands_of(call)
            found += [x for x in given if id(x) not in made]
            made |= {id(x) for x in tensors_within(result)} - set(map(id, given))
        return found

    def _compile(self, entrant: Entrant) -> None:
        """The first call does it. Its result is compared, unless a repeat would give another."""
        recorded = self.subject.recorded
        operands = {id(x.storage) for x in self._operands()}
        written = (x for call, result in recorded if not is_view(call) for x in _written(call, result))
        writes = any(id(x.storage) in operands for x in written)
        started = self._clock.now()
        try:
            with grad_mode(self._grad_enabled), entrant.side.active():
                entrant.compiled = self._repeat(entrant, entrant.side.compiler)
                theirs = [*tensors_within(entrant.compiled())]
                entrant.first_seconds = self._clock.now() - started
                if theirs and not writes and not any(is_drawn(call) for call, _ in recorded):
                    ours = [*tensors_within(self._repeat(entrant)())]
                    entrant.compiled_matches = len(ours) == len(theirs) and all(map(_is_near, ours, theirs))
        except Exception as error:
            if entrant is self.subject or isinstance(error, MemoryError):
                raise
            entrant.failure = entrant.side.backend.describe_error(error)[1]

    def _repeat(self, entrant: Entrant, compiler: Compiler | None = None) -> Any:
        inputs = {id(x) for x in self._inputs() if not x.storage.tracked and entrant.side.device is CPU}
        library = entrant.side.library
        shared = {id(twin): shared_view(x, library) for x, twin in entrant.twins if id(x) in inputs}
        return chain(
            [
                (with_tensors(call, lambda x: shared.get(id(x), x)), result)
                for call, result in entrant.recorded
            ],
            compiler,
        )

    def _around(self, call: Call) -> Any:
        self.trace = running_trace()
        is_timed = self._is_timed(call)
        is_tracked = any(tensor.storage.tracked for tensor in operands_of(call))
        theirs = {}
        for rival, mirror in zip(self.rivals, self._mirrors, strict=True):
            if not rival.failure and (is_timed or (is_tracked and mirror.takes(call))):
                theirs[mirror] = self._on_rival(call, rival, mirror, is_timed)
        first, started = len(self.trace.calls), self._clock.now()
        result = run_call(call)
        if is_timed:
            self.subject.first_seconds += self._clock.now() - started
            self.subject.recorded.append((call, result))
            self.traced += [(call, made) for made in self.trace.calls[first:]]
            self._grad_enabled = modes.grad_enabled
        for mirror in self._mirrors:
            if mirror not in theirs:
                mirror.pass_over(call, result)
            for ours, twin in zip(tensors_within(result), tensors_within(theirs.get(mirror)), strict=False):
                mirror.pair(ours, twin) if is_timed else mirror.adopt(ours, twin)
        return result

    def _on_rival(self, call: Call, rival: Entrant, mirror: Mirror, is_timed: bool) -> Any:
        started = self._clock.now()
        translated = mirror.translated(call)
        ready = self._clock.now()
        try:
            with rival.side.active():
                result = translated.run()
        except OpError as error:
            rival.failure, result = str(error), None
        except Exception as error:
            rival.failure, result = rival.side.backend.describe_error(error)[1], None
        done = self._clock.now()
        rival.setup_seconds += (ready if is_timed else done) - started
        if is_timed:
            rival.first_seconds += done - ready
            rival.recorded.append((translated, result))
            rival.twins += [(tensor, mirror.twin(tensor)) for tensor in operands_of(call)]
        return result

    def _is_timed(self, call: Call) -> bool:
        """The last statement, but for the factories and views that only make its operands."""
        span, whole = call.span, self._span
        is_within = (
            (whole.line, whole.column) <= (span.line, span.column) < (whole.end_line, whole.end_column)
        )
        if not is_within or call.name in ENGINE_ONLY:
            return False
        only_prepares = call.has(Trait.CREATES) or is_view(call) or call.name == "requires_grad_"
        if span == self._outermost or not only_prepares:
            return True
        made = [x for _, result in self.subject.recorded for x in tensors_within(result)]
        return any(operand is x for operand in operands_of(call) for x in made)


def _distinct_bytes(tensor: Tensor) -> int:
    sizes = (
        size for size, stride in zip(tensor.shape, tensor.meta.strides, strict=True) if stride or not size
    )
    return prod(sizes) * tensor.dtype.itemsize


def _written(call: Call, result: Any) -> list[Any]:
    return list(tensors_within(call.args[0] if call.name == "setitem" else result))


def _outcome(call: Call, result: Any) -> list[Any]:
    return [np.asarray(result)] if isinstance(result, int | float | complex) else _written(call, result)


def _is_near(mine: Any, other: Any) -> bool:
    ours, theirs = contents_of(mine), contents_of(other)
    if ours.shape != theirs.shape:
        return False
    a, b = ours.values, theirs.values
    return np.array_equal(a, b) or not mismatches(b, a, at_a_glance(a, ours.dtype)).any()
