"""One call of the kernel, and what was wrong with it."""

from collections.abc import Collection
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

import numpy as np

from opscope.engine.core import dtypes
from opscope.engine.core.dtypes import DType
from opscope.engine.core.meta import TensorMeta
from opscope.engine.core.strides import MemoryFormat, has_format
from opscope.engine.dispatch.binding import signatures
from opscope.engine.dispatch.traits import Trait
from opscope.workbench.accuracy.any_kernel import AnyKernel
from opscope.workbench.accuracy.floats import Array, widened
from opscope.workbench.calls import TensorSpec
from opscope.workbench.diagnose.child import POISON_BYTE, Message, numpy_dtype
from opscope.workbench.diagnose.examples.forms import SAVED
from opscope.workbench.diagnose.loaded import LoadedCall
from opscope.workbench.diagnose.memory import SENTINEL, Placed, differing
from opscope.workbench.diagnose.triton.sightings import Interpretation, Sighting

Kind = Literal[
    "crash", "timeout", "raises",  # it did not return
    "shape", "dtype", "strides", "copied", "aliased",  # what it returned is not as promised
    "changed", "spilled",  # it wrote to an input, or beside an operand
    "overread", "wrapped", "raced",  # only Triton's interpreter sees these
    "lost", "values", "untouched",  # no cell written; some written wrongly; some left out
]  # fmt: skip
FATAL = ("crash", "timeout", "raises")
WRONG = ("untouched", "values", "lost")  # the mildest first


class Symptom(NamedTuple):
    kind: Kind
    operand: str | None = None


@dataclass(eq=False)
class Trial:
    call: LoadedCall
    expectation: AnyKernel
    symptoms: dict[Symptom, str] = field(default_factory=dict)  # with a sentence on each
    error: Message | None = None
    seconds: float = 0
    after: dict[str, Placed] = field(default_factory=dict)
    returned: list[Message] = field(default_factory=list)
    autograd: Message = field(default_factory=dict)  # what an example's form saw of the results and gradients
    results: dict[str, Array] = field(default_factory=dict)  # by the written operand, or "result"
    wrong: dict[str, Array] = field(default_factory=dict)  # masks over `results`
    strays: dict[str, Array] = field(default_factory=dict)  # places in memory that should not have changed
    interpreted: Interpretation | None = None  # for a Triton kernel on the CPU
    sightings: dict[Symptom, Sighting] = field(default_factory=dict)  # the symptoms that it saw happen

    @property
    def kinds(self) -> set[str]:
        return {symptom.kind for symptom in self.symptoms}

    @property
    def has_returned(self) -> bool:
        return not self.kinds.intersection(FATAL)

    @property
    def was_compared(self) -> bool:
        """Whether any value was held against a finite one. To agree on NaN or on nothing shows little."""
        return bool(self.results) and any(np.isfinite(widened(x)).any() for x in self.expectation.expected)

    @property
    def wrote_nothing(self) -> bool:
        """To its outputs."""
        before = self.call.tensors
        return not any(differing(before[k].memory, self.after[k].memory).any() for k in self.call.written)

    def shows(self, symptom: Symptom) -> bool:
        """Whether it has this symptom, or one that would hide it."""
        if symptom in self.symptoms or not self.has_returned:
            return True
        worse = ("shape", *WRONG[WRONG.index(symptom.kind) :]) if symptom.kind in WRONG else ()
        return bool(self.kinds.intersection(worse))

    def fits(self, expectation: AnyKernel, precision: DType | None = None) -> bool:
        """Whether the results are those of another expectation."""
        shapes = [result.shape for result in self.results.values()]
        return shapes == [meta.shape for meta in expectation.metas] and not any(
            expectation.wrong(position, result, precision).any()
            for position, result in enumerate(self.results.values())
        )


def array_of(result: Message) -> Array:
    if "number" in result:
        return np.asarray(result["number"])
    return np.frombuffer(result["data"], numpy_dtype(result["stored_as"])).reshape(result["shape"])


def judge(
    call: LoadedCall, expectation: AnyKernel, reply: Message, arrays: str, may_write: Collection[str] = ()
) -> Trial:
    trial = Trial(call, expectation, {}, reply.get("error"), reply["seconds"], reply["after"])
    trial.interpreted = reply.get("interpreted")
    if error := trial.error:
        place = f" at {error['place']}" if error["place"] else ""
        trial.symptoms[Symptom("raises")] = f"The kernel raised {error['text'].rstrip('.')}{place}."
        return trial
    trial.returned, trial.autograd = reply["results"], reply["autograd"]
    _judge_roles(trial, may_write)
    if call.written:
        _take_written(trial, reply["shapes"])
    if call.returned or not call.written:
        _take_returned(trial, arrays)
    if "shape" in trial.kinds:
        trial.results.clear()
    _judge_values(trial)
    return trial


def _judge_roles(trial: Trial, may_write: Collection[str]) -> None:
    call = trial.call
    if "overwritten" in trial.autograd and SAVED not in may_write:
        what = f"a result or a saved tensor, of shape {trial.autograd['overwritten']}"
        trial.symptoms[Symptom("changed", SAVED)] = f"The backward overwrote {what}, unknown to autograd."
    for name, before in call.tensors.items():
        changed = differing(before.memory, trial.after[name].memory)
        for written in (*call.written, *call.tensors.keys() & set(may_write)):
            if call.tensors[written].memory is before.memory and changed.any():
                changed[call.tensors[written].places] = False
        if not changed.any():
            continue
        trial.strays[name] = np.flatnonzero(changed)
        if own := int(changed[before.places].sum()):
            sentence = f"`{name}` is an input, but the kernel changed {_share(own, before.values.size)}."
            trial.symptoms[Symptom("changed", name)] = sentence
        else:
            trial.symptoms[Symptom("spilled", name)] = _spill(name, before, trial.strays[name])


def _spill(name: str, operand: Placed, places: Array) -> str:
    own = operand.places
    first, last = (own.min(), own.max()) if own.size else (operand.origin, operand.origin - 1)
    counts = {
        "before the start": (places < first).sum(),
        "in the gaps": ((first <= places) & (places <= last)).sum(),
        "past the end": (places > last).sum(),
    }
    where = " and ".join(f"{n} cell{'s' * int(n > 1)} {side}" for side, n in counts.items() if n)
    return f"The kernel wrote {where} of `{name}`."


def _take_written(trial: Trial, shapes: dict[TensorSpec, tuple[int, ...]]) -> None:
    for name, meta in zip(trial.call.written, trial.expectation.metas, strict=False):
        if (shape := shapes[trial.call.specs[name]]) != meta.shape:
            trial.symptoms[Symptom("shape", name)] = f"`{name}` was resized from {meta.shape} to {shape}."
            return
    trial.results = {name: trial.after[name].values for name in trial.call.written}


def _take_returned(trial: Trial, arrays: str) -> None:
    metas, returned = trial.expectation.metas[len(trial.call.written) :], trial.returned
    if len(returned) > len(metas):  # some ops give None for a result that is not asked for
        returned = [result for result in returned if result.get("other") != "None"]
    if len(returned) != len(metas):
        trial.symptoms[Symptom("shape")] = f"The kernel returned {len(returned)} results, not {len(metas)}."
        return
    names = trial.call.returned or [f"result{position or ''}" for position in range(len(metas))]
    for name, result, meta in zip(names, returned, metas, strict=True):
        if "other" in result or result.get("shape", ()) != meta.shape:
            what = result.get("other") or f"shape {result.get('shape', ())}"
            what += f" as `{name}`" * bool(trial.call.returned[1:])
            trial.symptoms[Symptom("shape")] = f"The kernel returned {what}, where the shape is {meta.shape}."
            return
    for name, result, meta in zip(names, returned, metas, strict=True):
        if "number" not in result:
            _judge_promises(trial, name, result, meta, arrays)
        trial.results[name] = array_of(result)


def _judge_promises(trial: Trial, name: str, result: Message, meta: TensorMeta, arrays: str) -> None:
    call, evaluation = trial.call, trial.expectation.evaluation
    if result["dtype"] != meta.dtype.name and not (arrays == "numpy" and _is_numpys_way(call, result, meta)):
        given = " and ".join(dict.fromkeys(x.dtype.name for x in call.inputs.values())) or "these arguments"
        sentence = (
            f"For {given} {_called(trial, name)} is {result['dtype']}, where it should be {meta.dtype}."
        )
        trial.symptoms[Symptom("dtype")] = sentence
    if not evaluation or not meta.numel:
        return
    op, first = evaluation.op, next(iter(call.tensors), None)
    asked = evaluation.arguments.get("memory_format")
    if asked and asked is not MemoryFormat.PRESERVE and not has_format(meta.shape, result["strides"], asked):
        trial.symptoms[Symptom("strides")] = (
            f"The result has strides {result['strides']}, which is not {asked}."
        )
    if op.has(Trait.VIEWS) and not op.has(Trait.MAY_COPY) and result["is_view"] is False:
        sentence = f"The result is a copy, not a view, so a write to it would never reach `{first}`."
        trial.symptoms[Symptom("copied", first)] = sentence
    may_alias = any(result.type.alias for each in signatures(op) for result in each.schema.returns)
    if op.has(Trait.CONVERTS) and not may_alias and result["is_view"]:
        trial.symptoms[Symptom("aliased", first)] = f"The result is no copy: it shares memory with `{first}`."


def _is_numpys_way(call: LoadedCall, result: Message, meta: TensorMeta) -> bool:
    """Whether NumPy's own promotion gives this dtype where PyTorch's gives a narrower one."""
    given = [operand.dtype for operand in call.inputs.values()]
    if dtypes.bfloat16 in (*given, meta.dtype) or "dtype" in call.arguments:
        return False
    common = np.result_type(*(dtype.numpy for dtype in given or [dtypes.int64]))
    natural = {common.name} if np.can_cast(meta.dtype.numpy, common) and meta.dtype.kind else set()
    if not all(dtype.is_inexact for dtype in given or [dtypes.int64]) and meta.dtype.is_inexact:
        natural |= {"float64", np.promote_types(common, np.float16).name}
    if common.kind in "bu" and meta.dtype is dtypes.int64:
        natural.add("uint64")
    return result["dtype"] in natural


def _judge_values(trial: Trial) -> None:
    expectation = trial.expectation
    for position, (name, actual) in enumerate(trial.results.items()):
        wrong = expectation.wrong(position, actual, _stored_precision(actual, expectation.metas[position]))
        if not wrong.any():
            continue
        trial.wrong[name] = wrong
        before = trial.call.tensors.get(name)
        left = wrong & (~differing(before.values, actual) if before else _is_poison(actual))
        operand = name if before else None
        if before and not differing(before.memory, trial.after[name].memory).any():
            trial.symptoms[Symptom("lost", name)] = f"`{name}` was never written."
        elif (left == wrong).all():
            what = _called(trial, name)
            where = f", from {_first(wrong)}" if wrong.size > 1 else ""
            sentence = f"In {what}, {_share(wrong.sum(), wrong.size)} stayed unwritten{where}."
            trial.symptoms.setdefault(Symptom("untouched", operand), sentence)
        elif Symptom("values", operand) not in trial.symptoms:
            is_marked = not before or (before.values == SENTINEL).all()
            trial.symptoms[Symptom("values", operand)] = _mismatch(
                trial, position, wrong & ~(left & is_marked)
            )


def _stored_precision(actual: Array, meta: TensorMeta) -> DType | None:
    """A result in too narrow a dtype is a fault of its own, and not a second one of values."""
    dtype = dtypes.BY_NAME.get(actual.dtype.name)
    is_narrower = dtype and dtype.is_floating_point and dtype.itemsize < meta.dtype.itemsize
    return dtype if is_narrower and meta.dtype.is_inexact else None


def _is_poison(actual: Array) -> Array:
    poison = np.full(actual.itemsize, POISON_BYTE, np.uint8).view(actual.dtype)
    return ~differing(actual, poison.reshape(())) & (actual.itemsize > 1)


def _mismatch(trial: Trial, position: int, shown: Array) -> str:
    assert trial.expectation.expected
    name = list(trial.results)[position]
    wrong, index = trial.wrong[name], tuple(_first(shown))
    actual, expected = trial.results[name][index], trial.expectation.expected[position][index]
    what = _called(trial, name)
    if name.removesuffix(".grad") in trial.autograd.get("missing", ()):
        return f"The kernel gives no {what}."
    if not index:
        return f"The value of {what} is {actual!s}, not {expected!s}."
    share = _share(wrong.sum(), wrong.size)
    return f"In {what}, {share} came out wrong: {list(index)} is {actual!s}, not {expected!s}."


def _called(trial: Trial, name: str) -> str:
    is_named = name in trial.call.tensors or len(trial.call.written + trial.call.returned) > 1
    return f"`{name}`" if is_named else "the result"


def _first(mask: Array) -> list[int]:
    return [int(k) for k in np.unravel_index(mask.argmax(), mask.shape)]


def _share(count: int, total: int) -> str:
    return "the only element" if total == 1 else f"{count:,} of {total:,} elements"
