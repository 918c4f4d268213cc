"""Why a call is slow in PyTorch, without timing it. docs/findings.md has the rules in words.

`work.py` is what the rules know of a call, `kernels.py` says which loop each op runs, `loops.py` and
`own_loops.py` cost the loops, and `rules.py` makes findings of the costs.
"""

from opscope.engine.aten.predicting import predict
from opscope.engine.core.device import CPU
from opscope.engine.dispatch.trace import OpCall, TensorInfo
from opscope.engine.dispatch.traits import Trait
from opscope.workbench.explain import escapes
from opscope.workbench.explain.editing import expressions_of
from opscope.workbench.explain.findings.finding import Finding
from opscope.workbench.explain.findings.rules import WORTH_TUNING, findings_in, remarks_on
from opscope.workbench.explain.findings.work import Work, as_hidden
from opscope.workbench.explain.tensors import given_operands, tensors_of


def findings_of(call: OpCall) -> list[Finding]:
    """The findings of a program's call, most costly first."""
    if call.error:
        return []
    work = work_of(call)
    if any(x.meta.device is not CPU for x in (*call.results, *tensors_of(call).values())):
        from opscope.workbench.explain.findings.gpu import gpu_findings

        return gpu_findings(call, work)
    sizes = (meta.numel for meta in (*map(work.meta, work.tensors), *work.results))
    found = findings_in(work) if max(sizes, default=0) >= WORTH_TUNING else []
    return [*(x._replace(engine=escapes.from_finding(call, x.code)) for x in found), *remarks_on(work, found)]


def work_of(call: OpCall) -> Work:
    infos, given = tensors_of(call), {(x.label, x.storage_id): x for x in given_operands(call)}
    iterators = predict(call).passes
    return Work(
        call.op.name,
        {argument: given[info.label, info.storage_id] for argument, info in infos.items()},
        {name: x for name, x in call.arguments.items() if not isinstance(x, TensorInfo)},
        tuple(result.meta for result in call.results),
        as_hidden(iterators) if call.op.has(Trait.MAY_COPY) else iterators,
        expressions_of(call),
        is_conversion=call.op.has(Trait.CONVERTS, Trait.VIEWS),
    )
