"""What was observed in one run of a program. `run`, `explain` and `replay` all report it."""

import math
from dataclasses import dataclass, field
from typing import Any, Literal

from opscope.engine.aten.iterators import COPY_OP, AtenIterator
from opscope.engine.aten.predicting import predict, refusal_source
from opscope.engine.core.arrays import read_array
from opscope.engine.core.errors import REJECTIONS, OpError
from opscope.engine.core.tensor import Tensor
from opscope.engine.dispatch.trace import OpCall, Source
from opscope.engine.dispatch.traits import Trait
from opscope.engine.iterator.plan import Plan
from opscope.workbench.language import ProgramError, Run

Status = Literal["passed", "failed", "skipped", "xfailed", "error"]
Json = dict[str, Any]

MAX_REPORTED_VALUES = 256


@dataclass
class CaseReport:
    """Holds no tensor, so it is small and can pass between processes."""

    name: str
    status: Status
    error: OpError | None = None
    results: list[Json] = field(default_factory=list)
    plan: Json | None = None
    value: Any = None  # a result that holds no tensor, such as a shape
    warnings: list[str] = field(default_factory=list)
    aten: Json = field(default_factory=lambda: iterators_json([]))
    error_source: Source = "engine"

    @staticmethod
    def of(run: Run, name: str = "program") -> "CaseReport":
        tensors = run.tensors
        return CaseReport(
            name,
            status_of(run.error),
            run.error and ProgramError.of(run.error, run.error.span),
            [tensor_json(tensor) for tensor in tensors],
            None if run.error else call_plan_json(run.main_call),
            None if tensors else plain_json(run.value),
            run.warnings,
            iterators_json(run.calls_written_as(last) if (last := run.last_call) and not run.error else []),
            refusal_source(run.error, run.main_call) if run.error else "engine",
        )

    @staticmethod
    def of_error(error: OpError, name: str = "program") -> "CaseReport":
        """The report of a program that never ran."""
        return CaseReport(name, status_of(error), error)

    def to_json(self) -> Json:
        return {
            "name": self.name,
            "status": self.status,
            "error": self.error and error_json(self.error) | {"source": self.error_source},
            "results": self.results,
            "plan": self.plan,
            **self.aten,
            "value": self.value,
            "warnings": self.warnings,
        }


def status_of(error: OpError | None) -> Status:
    """How a program fares when nothing is expected of it."""
    return "passed" if error is None else "failed" if error.kind in REJECTIONS else "error"


def error_json(error: OpError) -> Json:
    span = error.span if isinstance(error, ProgramError) else None
    place = {"file": span.source.origin, "line": span.line, "column": span.column} if span else {}
    command = {"trace": error.as_script} if isinstance(error, ProgramError) and error.as_script else {}
    return {"kind": error.kind, "message": str(error), **place, **command}


def tensor_json(tensor: Tensor) -> Json:
    has_values = tensor.storage.has_data and tensor.numel() <= MAX_REPORTED_VALUES
    return {
        "shape": list(tensor.shape),
        "strides": list(tensor.meta.strides),
        "dtype": tensor.dtype.name,
        "names": list(tensor.names),
        "device": tensor.device.type,
        "values": [json_number(value) for value in flat_values(tensor)] if has_values else None,
    }


def flat_values(tensor: Tensor) -> list[Any]:
    """The elements as Python numbers, in row-major order."""
    if not tensor.numel():
        return []
    array = read_array(tensor).reshape(-1)
    values: list[Any] = (array.astype("float32") if tensor.dtype.is_narrow else array).tolist()
    return values


def json_number(value: bool | int | float | complex) -> Any:
    if isinstance(value, complex):
        return [json_number(value.real), json_number(value.imag)]
    return str(value) if isinstance(value, float) and not math.isfinite(value) else value


def plain_json(value: Any) -> Any:
    """A program's value that is no tensor. Dtypes and the like go by their names."""
    if isinstance(value, tuple | list):
        return [plain_json(item) for item in value]
    if isinstance(value, int | float | complex):
        return json_number(value)
    return value if value is None or isinstance(value, str) else repr(value)


def main_plan(call: OpCall) -> Plan | None:
    """Of the call's main iterator, if it has one. The engine indexes without, so there it is ATen's."""
    if call.op.has(Trait.PICKS) and not call.error:
        loops = [x for x in predict(call).iterators if x.purpose == "loop" and COPY_OP not in x.inside]
        return min(reversed(loops), key=lambda x: len(x.inside)).plan if loops else None
    return call.main_step.plan if call.main_step else None


def call_plan_json(call: OpCall | None) -> Json | None:
    return plan_json(plan) if call and (plan := main_plan(call)) else None


def iterators_json(calls: list[OpCall]) -> Json:
    """The iterators that ATen builds for these calls, and what is not known of them."""
    predictions = [predict(call) for call in calls]
    built = [iterator for prediction in predictions for iterator in prediction.iterators]
    return {
        "iterators": [form for x in built for form in [iterator_json(x)] * x.count],
        "iterators_unknown": next((x.unknown for x in predictions if x.unknown), None),
    }


def iterator_json(iterator: AtenIterator) -> Json:
    plan = iterator.stages[-1].plan
    labels = [operand.label for operand in plan.operands]
    facts = {"source": iterator.source, "purpose": iterator.purpose, "inside": list(iterator.inside)}
    return plan_json(plan) | {"labels": labels} | facts


def plan_json(plan: Plan) -> Json:
    return {
        "shape": list(plan.shape),
        "common_dtype": plan.common_dtype and plan.common_dtype.name,
        "operands": [
            {
                "role": operand.role,
                "dtype": operand.dtype and operand.dtype.name,
                "strides": list(operand.stride_bytes or ()),
            }
            for operand in plan.operands
        ],
    }
