"""A traced call's iterators, stepped through by the planner and held against what ATen built."""

from dataclasses import dataclass
from functools import cache, lru_cache
from typing import Any

from opscope.engine.aten.iterators import AtenIterator, purpose_of
from opscope.engine.aten.predicting import predict
from opscope.engine.core import dtypes
from opscope.engine.core.device import CPU, CUDA, Device
from opscope.engine.core.dtypes import DType, Kind
from opscope.engine.core.errors import OpError
from opscope.engine.core.meta import TensorMeta, tensor_meta
from opscope.engine.dispatch.trace import Source
from opscope.engine.iterator.build import Planning, build
from opscope.engine.iterator.config import Config
from opscope.engine.iterator.plan import Operand, Plan
from opscope.workbench.calls import Call, TensorSpec
from opscope.workbench.report import plan_json
from opscope.workbench.trace.foreach import parts_of
from opscope.workbench.trace.observations import ObservedIterator
from opscope.workbench.trace.programs import in_public_terms, plan_program

_FLAGS = [name for name, default in Config._field_defaults.items() if isinstance(default, bool)]
_KNOWN_DTYPES = {x.name: x for x in vars(dtypes).values() if isinstance(x, DType)}


@dataclass(frozen=True)
class PlannedIterator(AtenIterator):
    observed: ObservedIterator | None = None  # None if it is predicted
    difference: str = ""  # how the planner's last stage departs from what was observed

    @property
    def source(self) -> Source:
        return "observed" if self.observed else "predicted"

    @property
    def is_compared(self) -> bool:
        return self.observed is not None and self.observed.shape is not None

    def to_json(self) -> dict[str, Any]:
        """In the form of a report's `plan`. What was observed is given, whatever the planner says."""
        if seen := self.observed:
            operands = [
                {"role": x.role, "dtype": x.dtype, "strides": list(x.stride_bytes)} for x in seen.operands
            ]
            plan = {"shape": list(seen.shape or ()), "common_dtype": seen.common_dtype, "operands": operands}
            labels = [operand.label for operand in seen.operands]
        else:
            plan = plan_json(self.stages[-1].plan)
            labels = [operand.label for operand in self.stages[-1].plan.operands]
        return plan | {
            "labels": labels,
            "source": self.source,
            "purpose": self.purpose,
            "inside": list(self.inside),
            "count": self.count,
            "difference": self.difference or None,
        }


@lru_cache(maxsize=4096)
def replanned(seen: ObservedIterator) -> PlannedIterator:
    try:
        planning = _planned(seen, None)
    except OpError as error:
        why = f"the planner cannot take it: {error}"
        return PlannedIterator((), seen.path, seen.count, observed=seen, difference=why)
    difference = "" if seen.shape is None else _difference(seen, planning.plan, planning.error)
    purpose = purpose_of(seen.path, planning.plan, has_temporary=_has_temporary(seen))
    return PlannedIterator(planning.stages, seen.path, seen.count, purpose, seen, difference)


def _has_temporary(seen: ObservedIterator) -> bool:
    target, source = seen.operands[0], seen.operands[-1]
    is_spread = seen.shape is not None and 0 in source.stride_bytes
    return seen.is_cast or _is_temporary(target.label) or (_is_temporary(source.label) and not is_spread)


def _is_temporary(label: str) -> bool:
    return label.startswith(("copy of ", "temporary "))


def on_device(iterators: tuple[ObservedIterator, ...], device: Device) -> list[PlannedIterator]:
    """The same configs and operands elsewhere. A GPU casts within its kernel, and makes no temporary."""
    return [
        PlannedIterator(_planned(seen, device).stages, seen.path, seen.count, replanned(seen).purpose)
        for seen in iterators
        if replanned(seen).stages and (device is CPU or not seen.is_cast)
    ]


def predicted(call: Call, device: Device = CPU) -> list[PlannedIterator]:
    """The iterators that ATen is known to build for a traced call. Like ones are counted together."""
    found: dict[str, PlannedIterator] = {}
    for part in parts_of(call):
        try:
            _, run = plan_program(in_public_terms(part), device)
        except OpError:
            return []
        for new in predict(run.calls[-1]).iterators if run.calls and not run.error else ():
            key = repr((new.inside, plan_json(new.stages[-1].plan)))
            count = new.count + (found[key].count if key in found else 0)
            found[key] = PlannedIterator(new.stages, new.inside, count, new.purpose)
    return list(found.values())


def meta_of(spec: TensorSpec, itemsize: int = 1, device: Device | None = None) -> TensorMeta:
    """`itemsize` is for a dtype that the engine lacks. To the planner, any other device is like a GPU."""
    device = device or (CPU if spec.device == "cpu" else CUDA)
    return tensor_meta(spec.shape, spec.strides, _dtype(spec.dtype, itemsize), device)


@cache
def _dtype(dtype_name: str, itemsize: int) -> DType:
    kind = Kind.COMPLEX if "complex" in dtype_name else Kind.FLOAT if "float" in dtype_name else Kind.INT
    return _KNOWN_DTYPES.get(dtype_name) or DType(dtype_name, kind, itemsize)


def _planned(seen: ObservedIterator, device: Device | None) -> Planning:
    flags: dict[str, Any] = {name: name in seen.flags for name in _FLAGS}
    static_dtype = _dtype(seen.static_dtype, seen.operands[0].itemsize) if seen.static_dtype else None
    config = Config(**flags, static_shape=seen.static_shape, static_dtype=static_dtype)
    return build(config, _operands(seen, device), _dtype(seen.default_dtype, 0))


def _operands(seen: ObservedIterator, device: Device | None) -> list[Operand]:
    return [
        Operand(
            x.label,
            "write" if position < seen.outputs else "read",
            x.given and meta_of(x.given, x.itemsize, CPU if x.is_number else device),
            x.given.offset if x.given else 0,
            x.given.storage if x.given else None,
            x.identity if x.given else None,
            x.is_number,
        )
        for position, x in enumerate(seen.operands)
    ]


def _difference(seen: ObservedIterator, plan: Plan, error: OpError | None) -> str:
    if error:
        return f"ATen built it, but the planner refuses: {error}"
    facts: list[tuple[str, object, object]] = [("the shape", seen.shape, plan.shape)]
    if plan.config.promote_inputs_to_common_dtype:
        facts.append(("the common dtype", seen.common_dtype, plan.common_dtype and plan.common_dtype.name))
    for theirs, ours in zip(seen.operands, plan.operands, strict=True):
        facts += [
            (f"the role of {ours}", theirs.role, ours.role),
            (f"the dtype of {ours}", theirs.dtype, ours.dtype and ours.dtype.name),
            (f"the byte strides of {ours}", theirs.stride_bytes, ours.stride_bytes),
        ]
    differing = (
        f"{what}: {theirs} in ATen, {ours} in the planner" for what, theirs, ours in facts if theirs != ours
    )
    return next(differing, "")
