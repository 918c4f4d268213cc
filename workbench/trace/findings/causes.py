"""The rules, applied to one traced call."""

from collections.abc import Hashable
from math import prod

from opscope.engine.core.errors import OpError
from opscope.engine.iterator.plan import Operand
from opscope.workbench.explain.findings.finding import Finding
from opscope.workbench.explain.findings.rules import WORTH_TUNING, findings_in
from opscope.workbench.explain.findings.spellings import CAST, HIDDEN_COPY
from opscope.workbench.explain.findings.work import Work, as_hidden, is_hidden
from opscope.workbench.trace.findings.naming import names_in
from opscope.workbench.trace.observations import HiddenCopy
from opscope.workbench.trace.planning import meta_of
from opscope.workbench.trace.summaries import CallSummary

COPY_CODES = (HIDDEN_COPY, CAST)


def likeness(call: CallSummary) -> Hashable:
    """Equal for calls that do the same work, such as those of a model's layers."""
    traced = call.traced
    return traced.call.op, traced.outer, tuple(traced.call.arguments.items())


def causes_of(call: CallSummary, *, with_remedies: bool) -> list[Finding]:
    """A copy that was seen is one whether or not a rule knows of it, as on a GPU or without the spy."""
    work = _work_of(call)
    found = findings_in(work, with_remedies=with_remedies) if work else []
    is_large = any(
        prod(spec.shape) >= WORTH_TUNING for spec in (*call.operands.values(), *call.traced.call.results)
    )
    found = [x for x in found if (call.copies if x.code in COPY_CODES else is_large)]
    if call.copies and not any(finding.code in COPY_CODES for finding in found):
        copy = max(call.copies, key=lambda copy: copy.count * prod(copy.shape))
        code, evidence = CAST if copy.is_cast else HIDDEN_COPY, f"ATen makes a {copy_words(copy)}"
        found.append(Finding(code, evidence, copy.label or None, None, severity="minor", share=0.5))
    return found


def _work_of(call: CallSummary) -> Work | None:
    traced = call.traced
    specs = (*call.operands.values(), *traced.call.results)
    if traced.error or "::" in traced.call.op or any(x.kind or x.device != "cpu" for x in specs):
        return None
    names = names_in(traced)
    try:
        tensors = {
            name: Operand(
                names[name],
                "read-write" if name.partition("[")[0] in traced.written else "read",
                meta_of(x),
                x.offset,
                x.storage,
            )
            for name, x in call.operands.items()
        }
        results = tuple(map(meta_of, traced.call.results))
    except OpError:
        return None
    iterators = [
        x for x in call.iterators if x.plan and not x.difference and (call.is_observed or not is_hidden(x))
    ]
    return Work(
        traced.call.op,
        tensors,
        traced.call.scalars,
        results,
        as_hidden(iterators) if call.is_hidden_copy else iterators,
        names,
        is_conversion=call.is_conversion,
    )


def copy_words(copy: HiddenCopy) -> str:
    source, target = copy.source, copy.target
    what = f"`{copy.label}` {copy.shape}" if copy.label else f"a {copy.shape} tensor"
    if not (source and target):
        return f"hidden {'cast' if copy.is_cast else 'copy'} of {what}, in `{copy.path[0]}`"
    if copy.is_cast:
        return f"hidden cast of {what} from {source.dtype} to {target.dtype}"
    if source.strides == target.strides:
        return f"hidden copy of {what}"
    return f"hidden copy of {what} from strides {source.strides} to {target.strides}"
