"""A guilty call with its real operands, on its way from the script's process to a scenario."""

from copy import deepcopy
from pathlib import Path
from typing import Any, Literal, NamedTuple

import msgspec

from opscope.workbench.calls import Call
from opscope.workbench.trace.describing import Description
from opscope.workbench.trace.encoding import tagged, untagged
from opscope.workbench.trace.inspecting import LiveCall, Session
from opscope.workbench.trace.numerics.rerunning import Operation
from opscope.workbench.trace.observations import TracedCall
from opscope.workbench.trace.saving import ValueSaver

Guilt = Literal["origin", "inaccurate"]


class KeptCase(NamedTuple):
    """Whether a call is guilty shows only later, when its tensors may have changed."""

    call: LiveCall
    results: list[Any]


def keep_case(operation: Operation, exact: list[Any] | None = None) -> KeptCase:
    """With the `exact` results, the case expects those and not what the call gave."""
    torch, call = operation.torch, operation.call
    storages: dict[int, Any] = {}

    def kept(value: Any) -> Any:
        if isinstance(value, list | tuple):
            return list(map(kept, value))
        if not isinstance(value, torch.Tensor):
            return value
        storage = deepcopy(value.untyped_storage(), storages)  # the memo keeps aliases so
        copy = value.new_empty(0).set_(storage, value.storage_offset(), value.shape, value.stride())
        return copy if (earlier := operation.before(value)) is value else copy.copy_(earlier)

    arguments = {name: kept(value) for name, value in operation.arguments.items()}
    args = tuple(arguments.pop(name) for name in list(call.schema.freedoms)[: len(call.args)])
    results = [
        x.new_empty_strided(x.shape, x.stride()).copy_(right if right.shape == x.shape else x)
        for x, right in zip(operation.outputs, exact or operation.outputs, strict=True)
    ]
    return KeptCase(LiveCall(call.schema, call.place, args, arguments), results)


def write_case(session: Session, number: int, guilt: Guilt, case: KeptCase) -> None:
    torch, schema, place = session.torch, case.call.schema, case.call.place
    args, kwargs = case.call.args, case.call.kwargs
    description = Description(torch)
    positional, keywords = map(description.arguments, schema.named(args, kwargs))
    call = Call(schema.op, positional, keywords, description.results(case.results), place.site)
    values = ValueSaver(torch, session.folder, schema, args, kwargs).with_results(case.results)
    traced = TracedCall(
        tagged(call), schema.overload, place.caller, place.model, schema.written, values=values
    )
    _path(session.folder, number, guilt).write_bytes(msgspec.json.encode(traced))


def read_case(folder: Path, number: int, guilt: Guilt) -> TracedCall | None:
    if not (path := _path(folder, number, guilt)).exists():
        return None
    traced = msgspec.json.decode(path.read_bytes(), type=TracedCall)
    traced.call = untagged(traced.call)
    return traced


def _path(folder: Path, number: int, guilt: Guilt) -> Path:
    return folder / f"{guilt}-{number}.json"
