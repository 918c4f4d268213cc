"""Each call's values, as the watcher hands them over."""

from collections import Counter
from contextlib import closing
from typing import Any, NamedTuple

from opscope.workbench.trace.describing import Schema, tensors_in
from opscope.workbench.trace.inspecting import LiveCall, Session
from opscope.workbench.trace.numerics.facts import Fact, facts_of
from opscope.workbench.trace.numerics.guilty import keep_case, write_case
from opscope.workbench.trace.numerics.log import LogWriter
from opscope.workbench.trace.numerics.marks import Birth, Marks
from opscope.workbench.trace.numerics.origins import Origins
from opscope.workbench.trace.numerics.ranges import extremes, is_inexact, is_readable, non_finite
from opscope.workbench.trace.numerics.recomputing import Recomputation, can_recompute, near_overflow
from opscope.workbench.trace.numerics.records import Numerics, Recompute, Risk, When
from opscope.workbench.trace.numerics.rerunning import Operation, arguments_of, parts_of, written_names
from opscope.workbench.trace.numerics.sinks import Sinks
from opscope.workbench.trace.numerics.summarising import MOST_SUMMARIES, Summariser

_FORMS_RECOMPUTED = 3  # distinct calls at one place, each the first time it runs
_BACK_OFF = 8  # and then every run whose number is a power of this


class _Kept(NamedTuple):
    copies: dict[int, Any]
    random_state: Any


class NumericsInspector:
    def __init__(self, session: Session, recompute: Recompute, *, saves_cases: bool) -> None:
        self._session, self._torch, self._journal = session, session.torch, session.journal
        self._numerics, self._saves_cases = Numerics(recompute), saves_cases
        self._facts: dict[Schema, Fact] = {}
        self._runs: Counter[Any] = Counter()  # by op and place
        self._forms: Counter[Any] = Counter()
        self._recomputed: Counter[int] = Counter()  # by call
        self._reported: set[Any] = set()
        marks = Marks(self._torch)
        self._sinks = Sinks(session, marks, self._on_harm)
        self._origins = Origins(self._torch, marks, self._on_birth)
        self._summariser = Summariser(self._torch)
        self._log = session.undo.enter_context(closing(LogWriter(session.folder)))
        self._log.write(self._numerics)

    def before(self, call: LiveCall) -> _Kept | None:
        torch, schema = self._torch, call.schema
        if (facts := self._facts.get(schema)) is None:
            facts = self._facts[schema] = facts_of(schema)
        if Fact.VIEWS in facts:
            return None
        copies = {}
        if (schema.written or Fact.KEEPS_STATISTICS in facts) and Fact.OVERWRITES not in facts:
            arguments = arguments_of(call)
            written = tensors_in(torch, map(arguments.get, written_names(schema, facts, arguments)))
            copies = {id(x): x.clone() for x in written if is_readable(x)}
        elif schema.written:  # an output may be an input too
            tensors = tensors_in(torch, [*call.args, *call.kwargs.values()])
            copies = {key: x.clone() for key, x in _repeated(tensors).items() if is_readable(x)}
        return _Kept(copies, torch.get_rng_state() if Fact.SEEDED in facts else None)

    def after(self, call: LiveCall, kept: _Kept | None) -> None:
        if kept and call.number >= 0:
            self._runs[key := (call.schema, call.place)] += 1
            when = When(self._step(call), self._runs[key])
            results, facts = tensors_in(self._torch, [call.result]), self._facts[call.schema]
            for k, part in enumerate(parts_of(call.schema, arguments_of(call), results)):
                operation = Operation(self._torch, call, facts, when, *part, kept.copies)
                if Fact.UNINITIALISED in facts:
                    self._origins.allocate(operation)
                elif not call.failure:
                    self._inspect(operation, kept, is_first_part=not k)
                self._sinks.look_at(operation)
        if call.place.site.node == "AccumulateGrad" and Fact.UNINITIALISED not in self._facts[call.schema]:
            self._sinks.accumulate(tensors_in(self._torch, [call.result]))

    def _step(self, call: LiveCall) -> int:
        """What follows a backward pass is part of its step, until gradients are wanted again."""
        passes, site = self._sinks.backward_passes, call.place.site
        if passes and not self._numerics.is_training:
            self._numerics.is_training = True
            self._log.write(self._numerics)
        begins_step = site.phase == "forward" and (site.module is not None or self._torch.is_grad_enabled())
        return max(passes + begins_step, 1)

    def _inspect(self, operation: Operation, kept: _Kept, *, is_first_part: bool) -> None:
        ends = [extremes(self._torch, x) for x in operation.outputs]
        holdings = [non_finite(*pair) for pair in ends]
        self._origins.follow(operation, holdings)
        for output, pair, holds in zip(operation.outputs, ends, holdings, strict=True):
            if is_inexact(output) and not holds:
                self._note_risk(operation, near_overflow(operation, output, *pair))
        is_random = self._has_drawn(operation, kept.random_state)
        if operation.outputs and self._summariser.count < MOST_SUMMARIES:
            self._log.write(self._summariser.summary(operation, ends, is_random=is_random))
        elif operation.outputs and not self._numerics.lacks_later_summaries:
            self._numerics.lacks_later_summaries = True
            self._log.write(self._numerics)
        if not is_random and self._is_due(operation, is_first_part=is_first_part):
            self._recompute(operation, is_first_part=is_first_part)

    def _has_drawn(self, operation: Operation, state: Any) -> bool:
        if state is None:
            return False
        if all(x.is_cpu for x in operation.outputs) and not operation.arguments.get("generator"):
            return not self._torch.equal(state, self._torch.get_rng_state())
        return "dropout_p" not in operation.call.schema.freedoms or bool(operation.arguments.get("dropout_p"))

    def _is_due(self, operation: Operation, *, is_first_part: bool) -> bool:
        call, run = operation.call, operation.when.run
        if self._numerics.recompute != "sample":
            return self._numerics.recompute == "all"
        if not is_first_part or call.place.is_building:
            return False
        self._forms[key := (call.schema, call.place)] += call.count == 1
        is_new_form = call.count == 1 and self._forms[key] <= _FORMS_RECOMPUTED
        return is_new_form or (run.bit_count() == 1 and run % (_BACK_OFF - 1) == 1)

    def _recompute(self, operation: Operation, *, is_first_part: bool) -> None:
        number = operation.call.number
        if not can_recompute(operation):
            return
        if not (exact := operation.in_float64()):
            if self._is_news((number, "refused")):
                self._journal.amend(number, lacks_float64=True)
            return
        if is_first_part:
            self._recomputed[number] += 1
            self._journal.amend(number, recomputed=self._recomputed[number])
        recomputation, key = Recomputation(operation, exact), (operation.call.schema, operation.call.place)
        if key not in self._reported and (error := next(recomputation.own_errors(), None)):
            self._reported.add(key)
            self._journal.amend(number, own_error=error)
            if self._saves_cases:
                write_case(self._session, number, "inaccurate", keep_case(operation, exact))
        self._note_risk(operation, next(recomputation.risks(), None))

    def _note_risk(self, operation: Operation, risk: Risk | None) -> None:
        if risk and self._is_news((operation.call.schema, operation.call.place, "risk")):
            self._journal.amend(operation.call.number, risk=risk)

    def _is_news(self, key: Any) -> bool:
        is_news = key not in self._reported
        self._reported.add(key)
        return is_news

    def _on_birth(self, birth: Birth, operation: Operation) -> None:
        self._sinks.note_birth(birth)
        if self._saves_cases:
            birth.case = keep_case(operation)

    def _on_harm(self, birth: Birth) -> None:
        if birth.case:
            write_case(self._session, birth.call, "origin", birth.case)
            birth.case = None


def _repeated(tensors: list[Any]) -> dict[int, Any]:
    return {id(x): x for k, x in enumerate(tensors) if any(x is other for other in tensors[:k])}
