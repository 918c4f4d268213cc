"""`--against engine`: the inspector that asks for a second opinion on each call, and tallies the answers."""

from collections import defaultdict
from dataclasses import replace

from opscope.workbench.trace.encoding import storable
from opscope.workbench.trace.inspecting import LiveCall, Session
from opscope.workbench.trace.observations import Opinion
from opscope.workbench.trace.second_opinion import SecondOpinion


class AgainstEngine:
    def __init__(self, session: Session) -> None:
        self._session = session
        self._dissent: defaultdict[int, dict[tuple[str, str], Opinion]] = defaultdict(dict)

    def before(self, call: LiveCall) -> SecondOpinion:
        return SecondOpinion(self._session.torch, call.schema, call.args, call.kwargs)

    def after(self, call: LiveCall, kept: SecondOpinion) -> None:
        opinion = kept.of(call.result, call.failure)
        if opinion.verdict == "agrees":
            return
        dissent, kind = self._dissent[call.number], (opinion.verdict, opinion.aspect)
        first = dissent.get(kind) or replace(opinion, reason=storable(opinion.reason), count=0)
        dissent[kind] = replace(first, count=first.count + 1)
        self._session.journal.amend(call.number, engine=tuple(dissent.values()))
