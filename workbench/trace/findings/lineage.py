"""Where a call's operands come from, and which later calls inherit a dtype or a layout from it."""

from collections import defaultdict
from collections.abc import Mapping, Sequence

from opscope.engine.core.strides import is_packed
from opscope.workbench.calls import TensorSpec
from opscope.workbench.trace.summaries import CallSummary


class Lineage:
    def __init__(self, calls: Sequence[CallSummary]) -> None:
        self._calls = calls
        self._users: defaultdict[CallSummary, list[tuple[CallSummary, TensorSpec]]] = defaultdict(list)
        self._inputs = {call: self._made(call) for call in calls}
        for call, inputs in self._inputs.items():
            for spec, maker in inputs:
                self._users[maker].append((call, spec))

    def maker(self, call: CallSummary, argument: str) -> CallSummary | None:
        number = call.traced.makers.get(argument, 0)
        return self._calls[number - 1] if 0 < number < call.number else None

    def uses_of_a_copy(self, call: CallSummary, argument: str) -> float:
        """How many calls one converted copy of an operand would serve. Weights and tables serve all."""
        maker = nearest = self.maker(call, argument)
        while maker and maker.traced.is_view:
            maker = self.maker(maker, next(iter(maker.operands)))
        if not (maker and nearest) or maker.traced.is_setup:
            return float("inf")
        users = {user for user, _ in self._users[nearest] if user.op == call.op}
        return max(sum(user.count for user in users) / maker.count, 1)

    def source_of_layout(self, call: CallSummary, argument: str) -> CallSummary | None:
        """The call that first gave a tensor other strides than contiguous ones."""
        source, spec = None, call.operands.get(argument)
        while spec and not is_contiguous(spec) and (maker := self.maker(call, argument)):
            source = call = maker
            odd = ((name, x) for name, x in maker.operands.items() if not is_contiguous(x))
            argument, spec = next(odd, ("", None))
        return source

    def uses_indices(self, call: CallSummary) -> bool:
        """Whether a later call computes with the second result of this one."""
        second = [spec[:3] for spec in call.traced.call.results[1:2]]
        return any(spec[:3] in second and user.op != "detach" for user, spec in self._users[call])

    def heirs_of_dtype(self, promoting: Mapping[CallSummary, str]) -> dict[CallSummary, CallSummary]:
        """The calls that work in a wide dtype only since one of `promoting` made it, and which one did."""
        heirs: dict[CallSummary, CallSummary] = {}
        by_site: dict[object, CallSummary] = {}
        for call, inputs in self._inputs.items() if promoting else ():
            file, line, phase, _, module = call.traced.call.site
            site, root = (file, line, module), None
            for spec, maker in inputs:
                if promoting.get(source := heirs.get(maker, maker)) == spec.dtype:
                    root = root or source
            if not root and phase == "backward" and (forward := by_site.get(site)):
                specs = (*call.operands.values(), *call.traced.call.results)
                root = forward if any(spec.dtype == promoting[forward] for spec in specs) else None
            if root:
                heirs[call] = root
            if phase == "forward" and (root or call in promoting):
                by_site[site] = root or call
        for call, users in self._users.items() if heirs else ():  # a weight that is cast to match
            if call.is_conversion and call not in heirs and all(user in heirs for user, _ in users):
                root = heirs[users[0][0]]
                heirs |= (
                    {call: root} if users[0][1].dtype == promoting[root] and call.number > root.number else {}
                )
        return heirs

    def heirs_of_layout(self, roots: set[CallSummary]) -> dict[CallSummary, CallSummary]:
        """The calls that get an operand with odd strides from one of `roots`, and from which."""
        heirs: dict[CallSummary, CallSummary] = {}
        for call, inputs in self._inputs.items() if roots else ():
            given = (heirs.get(maker, maker) for spec, maker in inputs if not is_contiguous(spec))
            if root := next((root for root in given if root in roots), None):
                heirs[call] = root
        return heirs

    def _made(self, call: CallSummary) -> list[tuple[TensorSpec, CallSummary]]:
        operands = call.operands if call.traced.makers else {}
        return [(spec, maker) for name, spec in operands.items() if (maker := self.maker(call, name))]


def is_contiguous(spec: TensorSpec) -> bool:
    return len(spec.strides) != len(spec.shape) or is_packed(
        spec.shape, spec.strides, range(len(spec.shape))[::-1]
    )
