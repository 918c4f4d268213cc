"""`--against engine`: whether the engine and PyTorch give the same for one call."""

from collections.abc import Iterator
from typing import Any

from opscope.engine.core.device import CPU
from opscope.engine.core.errors import REJECTIONS, OpError
from opscope.engine.core.lazy import np
from opscope.engine.core.modes import default_device
from opscope.engine.core.tensor import Tensor
from opscope.engine.dispatch.aten_names import resizes
from opscope.engine.dispatch.trace import tracing
from opscope.engine.dispatch.traits import Role, Trait
from opscope.workbench.accuracy.floats import mismatches
from opscope.workbench.accuracy.policies import Tolerance, terms_in_half
from opscope.workbench.compare.bounds import Bounds
from opscope.workbench.compare.conversions import Contents, contents_of, storage_key
from opscope.workbench.compare.lockstep import run_call
from opscope.workbench.compare.mirror import moving_strides
from opscope.workbench.compare.sides import side_named
from opscope.workbench.compare.ties import pick_equal_elements
from opscope.workbench.compare.values import compare_values
from opscope.workbench.language import Call
from opscope.workbench.trace.describing import Schema
from opscope.workbench.trace.engine_twin import Twin
from opscope.workbench.trace.observations import Opinion, Verdict

_UNDEFINED_VALUES = {
    Trait.RANDOM: "the values are random, so only the layout was compared",
    Trait.UNINITIALISED: "the memory is uninitialised, so only the layout was compared",
}
_ORDER: tuple[Verdict, ...] = ("mismatch", "unsupported", "not compared", "agrees")


class SecondOpinion:
    """Made before PyTorch's call, and asked after it."""

    def __init__(self, torch: Any, schema: Schema, args: Any, kwargs: dict[str, Any]) -> None:
        self._torch, self._early = torch, None
        self._warnings: list[str] = []
        try:
            self._twin = Twin(torch, schema, args, kwargs)
        except (OpError, MemoryError) as error:
            self._early = _of_failure(error)
        devices = [str(kwargs.get("device")), *(x.device.type for x in args if isinstance(x, torch.Tensor))]
        if "meta" in devices:
            self._early = Opinion("not compared", "a meta tensor has no values")
        self._is_on_cpu = set(devices) <= {"None", "cpu"}

    def of(self, result: Any, failure: Exception | None) -> Opinion:
        if self._early:
            return self._early
        try:
            with default_device(CPU), np.errstate(all="ignore"):
                opinions = list(self._opinions(result, failure))
        except (OpError, MemoryError) as error:
            is_refusal = isinstance(error, OpError) and error.kind in REJECTIONS
            return Opinion("agrees") if failure and is_refusal else _of_failure(error)
        return min(opinions, key=lambda opinion: _ORDER.index(opinion.verdict), default=Opinion("agrees"))

    def _opinions(self, result: Any, failure: Exception | None) -> Iterator[Opinion]:
        twin = self._twin
        with tracing() as trace:  # it keeps the engine's warnings from the script
            results = [run_call(call) for call in twin.calls]
        self._warnings = [warning for call in trace.calls for warning in call.warnings]
        if failure:
            yield _of_their_failure(failure)
            return
        originals = {id(twin.operands[spec]): original for spec, original in twin.originals.items()}
        compared = set()
        for k, (call, ours) in enumerate(zip(twin.calls, results, strict=True)):
            theirs = originals.get(id(ours)) if result is None else result[k] if twin.is_foreach else result
            mine, other = _listed(ours), _listed(theirs)
            if len(mine) != len(other):
                yield _differing("shape", "the number of results", len(mine), len(other))
                continue
            bounds, position = Bounds(twin.as_before(call), side_named("torch"), Tolerance()), 0
            for place, (a, b) in enumerate(zip(mine, other, strict=True)):
                label = "the result" if len(results) * len(mine) == 1 else f"result {k + place}"
                if call.op and place == call.op.scratch_result:
                    yield Opinion(
                        "not compared", f"{label} is scratch memory, so only the others were compared"
                    )
                elif isinstance(a, Tensor) and isinstance(b, self._torch.Tensor):
                    compared.add(a.storage)
                    yield self._of_result(label, call, bounds, position, a, b)
                elif b is not None and not _is_unwanted(call, a) and repr(a) != repr(b):
                    yield _differing("values", label, repr(a), "a tensor" if hasattr(b, "shape") else repr(b))
                position += isinstance(a, Tensor)
        scratch = {name for call in twin.calls if call.op for name in call.op.arguments_with(Role.SCRATCH)}
        for spec, ours in twin.operands.items():
            if (
                spec.storage in twin.written
                and ours.storage not in compared
                and twin.names[spec] not in scratch
            ):
                bounds = Bounds(twin.as_before(twin.calls[0]), side_named("torch"), Tolerance())
                pair = contents_of(ours), contents_of(twin.originals[spec])
                yield self._of_values(f"the operand `{twin.names[spec]}`", bounds, None, *pair)

    def _of_result(
        self, label: str, call: Call, bounds: Bounds, position: int, tensor: Tensor, original: Any
    ) -> Opinion:
        ours, theirs = contents_of(tensor), contents_of(original)
        if ours.shape != theirs.shape:
            return _differing("shape", f"the shape of {label}", ours.shape, theirs.shape)
        if ours.dtype is not theirs.dtype:
            if original.dtype is self._torch.get_default_dtype() is not self._torch.float32:
                return Opinion("not compared", "the engine's default dtype is always float32")
            return _differing("dtype", f"the dtype of {label}", ours.dtype, theirs.dtype)
        if not tensor.numel():
            return Opinion("agrees")
        twin = self._twin
        mine, other = (twin.storage_numbers.get(storage_key(x)) for x in (tensor, original))
        if self._is_on_cpu:  # ATen lays some results out differently on a GPU
            if moving_strides(ours) != moving_strides(theirs):
                return _differing("strides", f"the strides of {label}", ours.strides, theirs.strides)
            if mine != other:
                return _differing(
                    "aliasing", label, *("a copy" if x is None else "a view" for x in (mine, other))
                )
        is_shared = mine is not None and mine == other
        if is_shared and ours.offset != theirs.offset:
            return _differing("strides", f"the storage offset of {label}", ours.offset, theirs.offset)
        if (
            is_shared and ours.flips == theirs.flips and mine not in twin.written
        ):  # one view of the same bytes
            return Opinion("agrees")
        for trait, reason in _UNDEFINED_VALUES.items():
            if call.has(trait) or (trait is Trait.UNINITIALISED and resizes(call.name)):
                return Opinion("not compared", reason)
        opinion = self._of_values(label, bounds, position, ours, theirs)
        if opinion.verdict == "mismatch" and call.has(Trait.REDUCES, Trait.CONTRACTS):
            is_near = not mismatches(
                ours.values, theirs.values, terms_in_half(theirs.values, ours.dtype)
            ).any()
            if is_near and bounds.reference_backs(position, ours):
                return Opinion("agrees")
        if opinion.verdict == "mismatch" and pick_equal_elements(call, ours.values, theirs.values):
            return Opinion("not compared", "the two pick different ones among equal elements")
        return opinion

    def _of_values(
        self, label: str, bounds: Bounds, position: int | None, ours: Contents, theirs: Contents
    ) -> Opinion:
        actual, expected = ours.values, theirs.values
        if actual.shape != expected.shape:
            return _differing("shape", f"the shape of {label}", ours.shape, theirs.shape)
        if np.array_equal(actual, expected):
            return Opinion("agrees")
        allowed = bounds.allowed(position, ours, expected)
        if not mismatches(actual, expected, allowed).any():
            return Opinion("agrees")
        found = compare_values(label, ours.dtype, actual, expected, allowed)
        worst = found.worst[0]
        where = f"at {list(worst.position)}" if worst.position else "it is"
        words = f"{found.summary}; {where} {worst.actual:.9g} on the engine, {worst.expected:.9g} in PyTorch"
        if (backed := bounds.reference_backs(position, ours)) is not None:
            words += f"; the float64 reference {'agrees' if backed else 'does not agree'} with the engine"
        return Opinion("mismatch", "; ".join([words, *self._warnings[:1]]), "values")


def _listed(result: Any) -> list[Any]:
    return list(result) if isinstance(result, tuple | list) else [result]


def _is_unwanted(call: Call, ours: Any) -> bool:
    """A backward op of PyTorch's may compute a gradient that its mask does not ask for."""
    return ours is None and any(isinstance(x, tuple) and any(y is False for y in x) for x in call.args)


def _differing(aspect: str, what: str, ours: object, theirs: object) -> Opinion:
    return Opinion("mismatch", f"{what}: {ours} on the engine, {theirs} in PyTorch", aspect)


def _of_failure(error: OpError | MemoryError) -> Opinion:
    if isinstance(error, MemoryError) or error.kind == "limit":
        return Opinion("not compared", str(error) or "out of memory")
    if error.kind == "unsupported":
        return Opinion("unsupported", str(error))
    verb = "refuses" if error.kind in REJECTIONS else "fails"
    return Opinion("mismatch", f"the engine {verb}: {error}", "refusal")


def _of_their_failure(failure: Exception) -> Opinion:
    kind, message = side_named("torch").backend.describe_error(failure)
    if kind == "unsupported":
        return Opinion("not compared", f"PyTorch has no kernel for it: {message}")
    return Opinion("mismatch", f"the engine accepts what PyTorch refuses: {message}", "refusal")
