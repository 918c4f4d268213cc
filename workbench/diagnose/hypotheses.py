"""Replays of the reference as a faulty kernel would compute it. Each tells what it found, if it fits."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from opscope.engine.core import dtypes
from opscope.engine.core.dtypes import DType
from opscope.engine.core.strides import Strides, contiguous_strides
from opscope.workbench.accuracy.floats import epsilon, magnitude, mismatches, rounded, widened
from opscope.workbench.diagnose.errors import InvalidCall
from opscope.workbench.diagnose.harness import Harness
from opscope.workbench.diagnose.loaded import LoadedCall
from opscope.workbench.diagnose.memory import GUARD, Placed
from opscope.workbench.diagnose.trials import Trial

_FINEST_FIRST = (dtypes.float32, dtypes.float16, dtypes.bfloat16)


def explains(harness: Harness, trial: Trial, call: LoadedCall) -> bool:
    """Whether the kernel's results are the reference's for another call."""
    try:
        return bool(trial.wrong) and trial.fits(harness.expect(call))
    except InvalidCall:
        return False


def _misread(harness: Harness, trial: Trial, name: str, seen: Placed | None) -> bool:
    return seen is not None and explains(harness, trial, trial.call.changing({name: seen.packed()}))


def _assumed_strides(operand: Placed) -> Iterator[tuple[Strides, str]]:
    dense, strides = contiguous_strides(operand.shape), operand.strides
    guesses = {dense: "as if it were contiguous"}
    if len(strides) > 1:
        guesses.setdefault((*strides[:-1], 1), "with an inner stride of 1")
        guesses.setdefault(tuple(step * strides[-1] for step in dense), "with no padding between its rows")
        guesses.setdefault((*strides[:-2], strides[-1], strides[-2]), "with its last two strides swapped")
    return ((guess, words) for guess, words in guesses.items() if guess != strides)


def misread_strides(harness: Harness, trial: Trial, name: str) -> str | None:
    operand = trial.call.tensors[name]
    for strides, words in _assumed_strides(operand):
        if _misread(harness, trial, name, operand.seen_as(strides)):
            return f"That is what reading `{name}` {words} gives."
    return None


def miswritten_strides(harness: Harness, trial: Trial, name: str) -> str | None:
    if name not in trial.results:
        return None
    before = trial.call.tensors[name]
    for strides, words in _assumed_strides(before):
        if landed := trial.after[name].seen_as(strides):
            moved = replace(trial, results=trial.results | {name: landed.values})
            if moved.fits(trial.expectation) or _misread(harness, moved, name, before.seen_as(strides)):
                return f"The values are stored in `{name}` {words}."
    return None


def misfilled_result(trial: Trial) -> str | None:
    """A fresh result that takes an input's strides, as from empty_like, and is then filled in order."""
    if trial.call.written or len(trial.results) != 1 or "strides" not in trial.returned[0]:
        return None
    ((name, result),), strides = trial.results.items(), trial.returned[0]["strides"]
    in_memory = result.transpose(np.argsort([-stride for stride in strides], kind="stable"))
    if replace(trial, results={name: in_memory.reshape(result.shape)}).fits(trial.expectation):
        return f"The result has strides {strides}, but its values are stored as if it were contiguous."
    return None


def ignored_offset(harness: Harness, trial: Trial, name: str) -> str | None:
    operand = trial.call.tensors[name]
    if _misread(harness, trial, name, operand.seen_as(operand.steps, GUARD)):
        return f"That is what reading `{name}` from the start of its storage gives."
    return None


def early_cast(harness: Harness, trial: Trial) -> tuple[str | None, str] | None:
    """The operand, if it is one alone, that the kernel seems to convert before it computes."""
    inputs = trial.call.inputs
    # Any overflow gives inf, and any cut-off 0, so those alone do not point to a dtype that no input has.
    is_telling = any(magnitude(trial.results[k])[mask].any() for k, mask in trial.wrong.items())
    others = list(_FINEST_FIRST) if is_telling else []
    # Wrong values that are all alike, such as zeros, match a truncation by chance.
    if is_telling and any(len(np.unique(widened(trial.results[k])[x])) > 1 for k, x in trial.wrong.items()):
        others.append(dtypes.int64)
    for target in dict.fromkeys([*(x.dtype for x in inputs.values()), *others]):
        cast = {name: x.packed().holding(rounded(x.values, target)) for name, x in inputs.items()}
        lossy = {
            k: x for k, x in cast.items() if not np.array_equal(x.values, inputs[k].values, equal_nan=True)
        }
        for name, operand in lossy.items():
            if explains(harness, trial, trial.call.changing({name: operand})):
                return name, f"That is what casting `{name}` to {target} first gives."
        if len(lossy) > 1 and explains(harness, trial, trial.call.changing(lossy)):
            return None, f"That is what casting the inputs to {target} first gives."
    return None


def coarser_precision(trial: Trial) -> DType | None:
    """The finest dtype whose rounding would account for the errors."""
    expectation = trial.expectation
    if not trial.wrong or not expectation.metas[0].dtype.is_inexact or expectation.precision(0).is_half:
        return None
    if _is_mostly_gross(trial):
        return None
    coarser = (x for x in _FINEST_FIRST if epsilon(x) > epsilon(expectation.precision(0)))
    return next((x for x in coarser if trial.fits(expectation, x)), None)


def _is_mostly_gross(trial: Trial) -> bool:
    """Rounding spoils the last digits of most results, and all digits only of the few that cancel."""
    pairs = zip(trial.results.items(), trial.expectation.expected, strict=True)
    gross = [mismatches(x, y, magnitude(y) / 4)[trial.wrong[k]] for (k, x), y in pairs if k in trial.wrong]
    return bool(np.concatenate(gross).mean() > 0.5)


def wrapped_integers(trial: Trial) -> DType | None:
    expected = trial.expectation.expected
    if not trial.wrong or not expected or expected[0].dtype.kind not in "iu":
        return None
    actual = next(iter(trial.results.values()))
    narrower = (dtypes.int32, dtypes.int16, dtypes.int8, dtypes.uint8)
    return next((x for x in narrower if (rounded(expected[0], x) == actual).all()), None)


def ignored_option(harness: Harness, trial: Trial) -> str | None:
    call = trial.call
    for name in call.scalars:
        rest = {key: value for key, value in call.arguments.items() if key != name}
        if name in harness.description.defaults and explains(harness, trial, replace(call, kwargs=rest)):
            return f"That is what the op gives without `{name}`."
    return None


def dropped_terms(harness: Harness, trial: Trial) -> str | None:
    """A sum that leaves out the last elements along a dim."""
    if not harness.description.accumulates or not trial.call.inputs:
        return None
    name, operand = list(trial.call.inputs.items())[-1]
    for dim, size in enumerate(operand.shape):
        for count in sorted({1, *(size % 2**power for power in range(1, 13))} - {0}):
            cleared = operand.packed().holding(operand.values)
            np.moveaxis(cleared.values, dim, 0)[size - count :] = 0
            if size and explains(harness, trial, trial.call.changing({name: cleared})):
                return f"That is what leaving out the last {count} of `{name}` along dim {dim} gives."
    return None
