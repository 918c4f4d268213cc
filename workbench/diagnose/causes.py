"""Naming the cause of a symptom: by the change that cures it, and by the replay that matches it."""

from collections.abc import Callable
from dataclasses import replace
from itertools import combinations
from typing import NamedTuple

import numpy as np

from opscope.engine.core import dtypes
from opscope.engine.core.dtypes import DType
from opscope.engine.dispatch.traits import Role, Trait
from opscope.workbench.accuracy.floats import Array, mismatches, rounded, widened
from opscope.workbench.accuracy.policies import at_a_glance
from opscope.workbench.compare.values import broadcasts_to
from opscope.workbench.diagnose import hypotheses
from opscope.workbench.diagnose.harness import Harness
from opscope.workbench.diagnose.loaded import LoadedCall
from opscope.workbench.diagnose.memory import Placed, differing
from opscope.workbench.diagnose.probes import Dim, Probe
from opscope.workbench.diagnose.trials import FATAL, WRONG, Symptom, Trial
from opscope.workbench.diagnose.triton.directing import located
from opscope.workbench.diagnose.triton.sightings import Location

LAYOUT_CAUSES = ("input-strides", "output-strides", "lost-write", "storage-offset", "stride-zero")

_PLAIN_CAUSES = {
    "shape": "wrong-shape", "dtype": "promotion", "strides": "output-strides", "copied": "lost-write",
    "aliased": "unexplained", "changed": "writes-input", "spilled": "out-of-bounds",
    "overread": "out-of-bounds", "wrapped": "index-overflow", "raced": "race",
}  # fmt: skip
_MOST_WORK = 2**18  # elements of a call that only looks for a cause
_LONG = 128  # terms, below which a half accumulator is not grossly wrong
_OUTLIER = 9
_FEW = 32
_BLOCKS = (128, 1024)  # besides the next power of two


class Diagnosis(NamedTuple):
    cause: str
    operand: str | None
    evidence: str
    is_confirmed: bool = False  # a replay matches, besides the cure
    layout_of: str | None = None  # the operand whose layout brings it on
    location: Location | None = None  # in the kernel's source


def diagnose(harness: Harness, trial: Trial, probe: Probe | None = None) -> list[Diagnosis]:
    """One diagnosis for each fault that the trial shows. Its probe allows trying other sizes."""
    inquiries = {symptom: _Inquiry(harness, trial, symptom, probe) for symptom in trial.symptoms}
    found = {symptom: inquiry.conclusion() for symptom, inquiry in inquiries.items()}
    # Stray writes that come with wrong values, and go with the same cure, are one fault.
    explained = [x for symptom, x in found.items() if symptom.kind in WRONG and x.cause != "unexplained"]
    misplaced = {x.layout_of for x in explained if x.cause in LAYOUT_CAUSES}
    is_mistyped = any(x.cause == "promotion" for x in explained)
    return [
        diagnosis
        for symptom, diagnosis in found.items()
        if not (symptom.kind == "spilled" and diagnosis.layout_of in misplaced - {None})
        and not (symptom.kind == "overread" and diagnosis.operand in misplaced - {None})
        and not (symptom.kind == "raises" and trial.sightings)
        and not (symptom.kind in WRONG and trial.sightings and _is_vague(diagnosis))
        and not (symptom.kind == "spilled" and is_mistyped and inquiries[symptom].cured_by_dtype())
        and not (symptom.kind in WRONG and trial.kinds & {"dtype", "changed"} and _is_vague(diagnosis))
    ]


def _is_vague(diagnosis: Diagnosis) -> bool:
    return diagnosis.cause in ("unexplained", "promotion", "narrow-accumulator")


class _Inquiry:
    def __init__(self, harness: Harness, trial: Trial, symptom: Symptom, probe: Probe | None) -> None:
        self.harness, self.trial, self.symptom, self.probe = harness, trial, symptom, probe
        self.call, self.kind, self.description = trial.call, symptom.kind, harness.description

    def conclusion(self) -> Diagnosis:
        suspects: tuple[Callable[[], Diagnosis | None], ...] = ()
        if self.kind in WRONG:
            suspects = (
                self._index_overflow, self._overlap, self._conjugate_bit, self._non_finite,
                self._needs_cleared_output, self._layout, self._broadcast, self._types, self._number,
                self._unusual, self._reads_output, self._unwritten, self._reads_outside, self._omission,
                self._coarse, self._missing_mask, self._unexplained,
            )  # fmt: skip
        elif self.kind in (*FATAL, "spilled", "overread", "raced", "shape"):
            suspects = (self._index_overflow, self._layout)
        found = next(filter(None, (examine() for examine in suspects)), None)
        return found or self._as(_PLAIN_CAUSES.get(self.kind, self.kind), self.symptom.operand)

    def _as(self, cause: str, operand: str | None, *more: str | None, **fields: object) -> Diagnosis:
        evidence = " ".join(filter(None, (self.trial.symptoms[self.symptom], *more)))
        evidence, location = located(self.trial, self.symptom, cause, operand, evidence)
        return Diagnosis(cause, operand, evidence, location=location, **fields)  # type: ignore[arg-type]

    def _retried_with(self, operands: dict[str, Placed]) -> Trial | None:
        return self.harness.attempt(self.call.changing(operands))

    def _cures(self, operands: dict[str, Placed]) -> bool:
        return self._passes(self.call.changing(operands))

    def _index_overflow(self) -> Diagnosis | None:
        for name, operand in self.call.tensors.items():
            if not operand.is_huge or not (near := self._retried_with({name: operand.compacted()})):
                continue
            others = diagnose(self.harness, near)
            if near.shows(self.symptom) or any(other.layout_of == name for other in others):
                return others[0]._replace(evidence=self.trial.symptoms[self.symptom]) if others else None
            last = int(operand.cells(operand.places).max())
            cure = (
                f"`{name}` reaches element {last:,} of its storage; the same layout passes at small offsets."
            )
            return self._as("index-overflow", name, cure, layout_of=name)
        return None

    def _overlap(self) -> Diagnosis | None:
        for (first, one), (name, other) in combinations(self.call.tensors.items(), 2):
            if one.memory is other.memory and self._cures({name: other.holding(other.values)}):
                return self._as(
                    "overlap", name, f"`{name}` shares memory with `{first}`; a copy of it passes."
                )
        return None

    def _conjugate_bit(self) -> Diagnosis | None:
        for name, operand in self.call.tensors.items():
            if operand.is_conjugated and self._cures({name: replace(operand, is_conjugated=False)}):
                return self._as(
                    "conjugate-bit", name, f"`{name}` is a lazy conjugate; a resolved one passes."
                )
        return None

    def _number(self) -> Diagnosis | None:
        usual = self.description.example.usual if self.description.example else None
        for name, value in self.call.scalars.items() if usual else ():
            own = usual.arguments[name] if usual else value
            if isinstance(own, Dim) or own == value:
                continue
            if self._passes(replace(self.call, kwargs=self.call.kwargs | {name: own})):
                cure = f"`{name}` is {value!r}; with {own!r} the call passes."
                return self._as("special-values", name, cure, is_confirmed=True)
        return None

    def _missing_mask(self) -> Diagnosis | None:
        """Wrong at a size that leaves lanes over, and right at two that fill their blocks."""
        if not (probe := self.probe):
            return None
        ragged = [x for x in reversed(probe.letters) if probe.sizes[x] % _BLOCKS[-1]]
        for letters in (*([x] for x in ragged), *[ragged] * (len(ragged) > 1)):
            for least in (2, *_BLOCKS):
                whole = {x: 1 << (max(least, probe.sizes[x]) - 1).bit_length() for x in letters}
                if (
                    all(probe.sizes[x] == whole[x] for x in letters)
                    or probe.resized(**whole).work > _MOST_WORK
                ):
                    continue
                doubled, halved = ({x: int(size * k) for x, size in whole.items()} for k in (2, 0.5))
                if self._passes(probe.resized(**whole)) and any(
                    self._passes(probe.resized(**sizes)) for sizes in (doubled, halved)
                ):
                    return self._with_lanes_over(probe, letters[0], whole[letters[0]])
        return None

    def _with_lanes_over(self, probe: Probe, letter: str, whole: int) -> Diagnosis | None:
        size, axis = probe.sizes[letter], next((x for x in probe.axes if probe.word_at(x) == letter), None)
        # A fault of short or of single elements alone is cured by any growth.
        if not axis or (size & (size - 1) == 0 and self._passes(probe.resized(**{letter: whole + 3}))):
            return None
        cure = f"Dim {axis.dim} of `{axis.operand}` has size {size:,}; at {whole:,} the call passes."
        return self._as("missing-mask", axis.operand, cure, is_confirmed=True)

    def _passes(self, call: LoadedCall | Probe) -> bool:
        trial = self.harness.attempt(call)
        return trial is not None and not trial.shows(self.symptom)

    def _non_finite(self) -> Diagnosis | None:
        operands = self.call.tensors.items()
        for name, operand in ((k, x) for k, x in operands if not np.isfinite(widened(x.values)).all()):
            if not self._cured_by_taming(name):
                continue
            if self.symptom == Symptom("lost", name):  # it may well have been written, with the same bits
                self.trial.symptoms[self.symptom] = f"`{name}` comes out as it went in."
            holds = f"`{name}` holds {operand.unusual or 'NaN or inf'}"
            if self.call.arguments.get("beta") == 0 and name == "self":
                return self._as("beta-zero", name, f"{holds}, which beta=0 must ignore; finite values pass.")
            if self._is_unread(name):
                cause = "beta-zero" if self.call.arguments.get("beta") == 0 else "reads-output"
                return self._as(cause, name, f"On entry {holds}, which must not matter; finite values pass.")
            return self._as("special-values", name, f"{holds}; with finite values the call passes.")
        return None

    def _is_unread(self, name: str) -> bool:
        return name in self.call.outs or self.description.roles.get(name) is Role.OVERWRITTEN

    def _cured_by_taming(self, name: str) -> bool:
        operand = self.call.tensors[name]
        tame = np.resize(np.linspace(0.55, 0.95, 11), operand.shape)
        if not operand.dtype.is_inexact:
            return self._cures({name: operand.holding(tame * 3)})
        odd = ~np.isfinite(widened(operand.values))
        if not odd.any() or not self.description.has(Trait.REDUCES):
            return self._cures({name: operand.holding(tame)})
        # A reduction that skips an element, or starts from 0, misses a finite outlier too.
        return all(
            self._cures({name: operand.holding(np.where(odd, x, tame))}) for x in (_OUTLIER, -_OUTLIER)
        )

    def _needs_cleared_output(self) -> Diagnosis | None:
        cleared = {name: self.call.tensors[name].holding(0) for name in self.call.outs}
        return self._reads_output() if cleared and self._cures(cleared) else None

    def _reads_output(self) -> Diagnosis | None:
        for name in filter(self._is_unread, self.call.written):
            before, first = self.call.tensors[name], self.trial.results[name]
            for value in (0, -55):
                refilled = before.holding(value)
                other = self._retried_with({name: refilled})
                if not other or name not in other.results:
                    continue
                second = other.results[name]
                written = differing(before.values, first) | differing(refilled.values, second)
                if (differing(first, second) & written).any() and self._is_repeatable():
                    return self._as("reads-output", name, f"The result depends on what `{name}` held before.")
        return None

    def _is_repeatable(self) -> bool:
        again = self.harness.attempt(self.call)
        return again is not None and not _results_differ(self.trial, again)

    def _layout(self) -> Diagnosis | None:
        odd = {k: x for k, x in self.call.tensors.items() if x.offset or not x.is_contiguous}
        name = next((k for k, x in odd.items() if self._cures({k: x.packed()})), None)
        if name is None and len(odd) > 1 and self._cures({k: x.packed() for k, x in odd.items()}):
            name = self.symptom.operand if self.symptom.operand in odd else next(iter(odd))
        if name is None:
            return None
        operand = odd[name]
        is_offset = operand.is_contiguous or (operand.offset > 0 and self._cures({name: operand.rebased()}))
        trait = f"storage offset {operand.offset}" if is_offset else f"strides {operand.strides}"
        cure = f"`{name}` has shape {operand.shape} and {trait}; a contiguous copy of it passes."
        if self.kind not in WRONG:
            return self._as(_PLAIN_CAUSES.get(self.kind, self.kind), name, cure, layout_of=name)
        if stored := hypotheses.misfilled_result(self.trial):
            return self._as("output-strides", None, stored, cure, is_confirmed=True, layout_of=name)
        cause, replay = self._layout_cause(name, is_offset=is_offset)
        if not replay and self.trial.sightings and self._overreads_when_packed(name):
            return None  # the copy passes by luck: its stray lanes land elsewhere
        return self._as(cause, name, replay, cure, is_confirmed=bool(replay), layout_of=name)

    def _overreads_when_packed(self, name: str) -> bool:
        trial = self._retried_with({name: self.call.tensors[name].packed()})
        return trial is not None and "overread" in trial.kinds

    def _layout_cause(self, name: str, *, is_offset: bool) -> tuple[str, str | None]:
        harness, trial = self.harness, self.trial
        if self.symptom == Symptom("lost", name):
            return "lost-write", "The result went to a copy."
        if is_offset:
            return "storage-offset", hypotheses.ignored_offset(harness, trial, name)
        if stored := hypotheses.miswritten_strides(harness, trial, name):
            return "output-strides", stored
        read = hypotheses.misread_strides(harness, trial, name) if name in self.call.inputs else None
        if self.call.tensors[name].is_expanded:
            return "stride-zero", read
        is_output = name in self.call.written and (not read or Symptom("spilled", name) in trial.symptoms)
        return ("output-strides", None) if is_output else ("input-strides", read)

    def _broadcast(self) -> Diagnosis | None:
        shape = self.trial.expectation.metas[0].shape
        for name, operand in self.call.inputs.items():
            is_addend = name == "self" and self.description.takes("beta")
            if operand.shape == shape or not (is_addend or self.description.has(Trait.ELEMENTWISE)):
                continue
            smaller = {
                k: x for k, x in self.call.inputs.items() if x.shape != shape and (k == name or not is_addend)
            }
            is_rank_typed = not operand.shape and len({x.dtype for x in self.call.inputs.values()}) > 1
            if is_rank_typed and hypotheses.early_cast(self.harness, self.trial):
                return None
            if all(broadcasts_to(x.shape, shape) for x in smaller.values()) and self._cures(
                {k: x.packed(shape) for k, x in smaller.items()}
            ):
                cure = f"`{name}` broadcasts from {operand.shape} to {shape}; a full-sized copy of it passes."
                return self._as("stride-zero", name, cure, layout_of=name)
        return None

    def cured_by_dtype(self) -> DType | None:
        """A dtype in which the same values pass."""
        typed = {k: x for k, x in self.call.tensors.items() if not self._has_fixed_dtype(k, x)}
        for dtype in (dtypes.float32, dtypes.float64):
            if all(x.dtype is dtype for k, x in typed.items() if k not in self.call.outs):
                return (
                    None if dtype is dtypes.float32 and len({x.dtype for x in typed.values()}) == 1 else dtype
                )
            if self._cures({name: operand.cast(dtype) for name, operand in typed.items()}):
                return dtype
        return None

    def _has_fixed_dtype(self, name: str, operand: Placed) -> bool:
        """A mask, or indices."""
        is_index = self.description.roles.get(name) is Role.INDEX
        return is_index or (operand.dtype is dtypes.bool_ and len(self.call.tensors) > 1)

    def _types(self) -> Diagnosis | None:
        harness, trial = self.harness, self.trial
        given = list(dict.fromkeys(x.dtype for x in self.call.inputs.values()))
        if self.description.example:  # its labels and masks take no part in promotion
            given = [dtype for dtype in given if dtype.is_inexact] or given
        if self.kind != "values" and len(given) < 2:
            return None
        if self.description.accumulates and (wrapped := hypotheses.wrapped_integers(trial)):
            return self._as(
                "narrow-accumulator", None, f"The total wraps as {wrapped} would.", is_confirmed=True
            )
        if cast := hypotheses.early_cast(harness, trial):
            return self._as("promotion", *cast, is_confirmed=True)
        if self.kind != "values" or not given:
            return None
        dtype = self.cured_by_dtype()
        cure = f"The same values pass in {dtype}." if dtype else None
        is_long = trial.expectation.length >= _LONG
        is_large = any(operand.unusual.startswith("large") for operand in self.call.inputs.values())
        accumulates = self.description.accumulates or (
            not self.description.op and trial.expectation.length > 1
        )
        is_strained = given[0].itemsize <= 2 and (is_long or is_large or self._is_slight())
        if accumulates and is_strained and (dtype or (is_long and not self._takes_float32())):
            terms = f"Each result takes {trial.expectation.length:,} {given[0]} terms."
            return self._as("narrow-accumulator", None, terms, cure, is_confirmed=is_long)
        if dtype is None or (accumulates and hypotheses.coarser_precision(trial) and len(given) == 1):
            return None
        if len(given) > 1 or not given[0].is_inexact or "spilled" in trial.kinds or self._overflows_half():
            return self._as("promotion", None, f"The inputs are {' and '.join(map(str, given))}.", cure)
        return None

    def _is_slight(self) -> bool:
        """Whether the errors are a few roundings, and no wrong formula."""
        pairs = zip(self.trial.results.values(), self.trial.expectation.expected, strict=False)
        return not any(mismatches(actual, x, at_a_glance(x, dtypes.bfloat16)).any() for actual, x in pairs)

    def _takes_float32(self) -> bool:
        wide = {name: operand.cast(dtypes.float32) for name, operand in self.call.tensors.items()}
        trial = self._retried_with(wide)
        return trial is not None and trial.has_returned

    def _overflows_half(self) -> bool:
        numbers = (x for x in self.call.arguments.values() if isinstance(x, float))
        return any(abs(number) > dtypes.float16.bounds[1] for number in numbers)

    def _unusual(self) -> Diagnosis | None:
        unusual = {name: x for name, x in self.call.inputs.items() if x.unusual}
        for name, operand in unusual.items():
            if self._cured_by_taming(name):
                if self.description.example and (unmasked := self._missing_mask()):
                    return unmasked
                cause = "special-values" if operand.dtype.is_inexact else "promotion"
                return self._as(cause, name, f"`{name}` holds {operand.unusual}; ordinary values pass.")
        return None

    def _unwritten(self) -> Diagnosis | None:
        name = self.symptom.operand
        if self.kind == "untouched" or (self.kind == "values" and self._left_as_allocated()):
            return self._as("unwritten-output", name)
        if self.kind != "lost":
            return None
        if any(result.get("is_view") is False for result in self.trial.returned):
            return self._as("lost-write", name, "The result is in another array, which the kernel returned.")
        if self._writes_whole_blocks():
            return self._as("unwritten-output", name, "At other sizes it is, so this size is skipped.")
        return self._as("lost-write", name)

    def _writes_whole_blocks(self) -> bool:
        if not (self.probe and self.probe.letters):
            return False
        for block in (32, 256):
            trial = self.harness.attempt(self.probe.aligned(block, lengthwise=block > 32))
            if trial and trial.has_returned and self.symptom not in trial.symptoms:
                return True
        return False

    def _left_as_allocated(self) -> bool:
        """Whether a fresh result's tail still holds the zeros, or the copy of an input, that it began as."""
        if self.call.written or not self.trial.wrong:
            return False
        name, wrong = next(iter(self.trial.wrong.items()))
        actual = self.trial.results[name]
        if self.description.example and actual.size < _FEW:  # a few zeros may come from spare lanes
            return False
        blanks = [
            np.zeros_like(actual),
            *(x.values for x in self.call.inputs.values() if x.shape == wrong.shape),
        ]
        for blank in blanks:
            left = actual == blank
            if not (wrong & ~left).any() and not left.all() and _is_in_tail(wrong, left):
                return True
        return False

    def _reads_outside(self) -> Diagnosis | None:
        for name, operand in self.call.inputs.items():
            other = self._retried_with({name: operand.surrounded_by(-55)})
            if other and _results_differ(self.trial, other) and self._is_repeatable():
                return self._as("out-of-bounds", name, f"The result depends on memory outside `{name}`.")
        return None

    def _omission(self) -> Diagnosis | None:
        """No cause has a name for these, but they must not pass for rounding."""
        harness, trial = self.harness, self.trial
        hint = hypotheses.ignored_option(harness, trial) or hypotheses.dropped_terms(harness, trial)
        return self._as("unexplained", None, hint, is_confirmed=True) if hint else None

    def _coarse(self) -> Diagnosis | None:
        if not (precision := hypotheses.coarser_precision(self.trial)):
            return None
        # A formula that is slightly off has small errors too, but no exact cases.
        is_stored_so = all((rounded(x, precision) == x).all() for x in self.trial.results.values())
        whole = {name: x.holding(np.ceil(widened(x.values).real)) for name, x in self.call.inputs.items()}
        is_likely = is_stored_so or precision is dtypes.float32 or self.description.accumulates
        if not (is_likely or self._cures(whole)):
            return None
        cause = "narrow-accumulator" if self.description.accumulates else "promotion"
        return self._as(cause, None, f"The errors are those of arithmetic in {precision}.")

    def _unexplained(self) -> Diagnosis:
        hint = None
        if not self._is_repeatable():
            hint = "The same call gives other results when it is repeated."
        elif dtype := self.cured_by_dtype():
            hint = f"The same values pass in {dtype}."
        if self.trial.wrong and all(name.endswith(".grad") for name in self.trial.wrong):
            first, *others = self.trial.wrong
            too = f"Also wrong: {', '.join(f'`{name}`' for name in others)}." if others else None
            return self._as("wrong-gradient", first.removesuffix(".grad"), too, "The forward is right.", hint)
        return self._as("unexplained", None, hint)


def _results_differ(first: Trial, second: Trial) -> bool:
    if first.results.keys() != second.results.keys():
        return False
    return any(differing(x, second.results[name]).any() for name, x in first.results.items())


def _is_in_tail(wrong: Array, left: Array) -> bool:
    """Whether all is `left` from the first wrong element on: in memory order, or along some dim."""
    if left.ravel()[wrong.argmax() :].all():
        return True
    lines = [(np.moveaxis(wrong, dim, 0), np.moveaxis(left, dim, 0)) for dim in range(wrong.ndim)]
    return any(rest[bad.reshape(len(bad), -1).any(axis=1).argmax() :].all() for bad, rest in lines)
