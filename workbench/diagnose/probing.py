"""Running the probes of a check, and keeping the failures that are not mere repeats of their parents'."""

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from opscope.engine.core import dtypes
from opscope.engine.core.dtypes import DType
from opscope.engine.core.errors import OpError, UsageError
from opscope.engine.dispatch.traits import Trait
from opscope.workbench.diagnose.causes import Diagnosis, diagnose
from opscope.workbench.diagnose.child import Message
from opscope.workbench.diagnose.coverage import Coverage, Fate, Outcome
from opscope.workbench.diagnose.errors import (
    InvalidCall,
    ReferenceRejected,
    Unbuildable,
    Uncallable,
    Uninterpretable,
)
from opscope.workbench.diagnose.examples.variations import ExampleVariations
from opscope.workbench.diagnose.harness import Harness
from opscope.workbench.diagnose.layouts import AS_IN_THE_EXAMPLE, CONTIGUOUS
from opscope.workbench.diagnose.loaded import LoadedCall
from opscope.workbench.diagnose.probes import Probe
from opscope.workbench.diagnose.references import UserReference
from opscope.workbench.diagnose.refusals import is_limit, is_out_of_memory, is_refusal
from opscope.workbench.diagnose.trials import WRONG, Symptom, Trial
from opscope.workbench.diagnose.variations import FACTORS, Variations

_MOST_TIMEOUTS = 4
_SLOWEST_PROBE_SECONDS = 0.5
_SLOWEST_FOR_AN_EXAMPLE = 2.0  # it has far fewer probes
_TIMED_FROM = 500  # elements; in a smaller call, fixed costs hide the kernel's pace
_TOO_HUGE = "the kernel goes through the whole of a huge storage"
_WORDS = {
    "crash": "a crash", "timeout": "a hang", "raises": "an exception", "shape": "a wrong shape",
    "dtype": "a wrong dtype", "changed": "a changed input", **dict.fromkeys(WRONG, "wrong values"),
}  # fmt: skip


class Failure(NamedTuple):
    probe: Probe
    trial: Trial
    diagnosis: Diagnosis


class ProbeRunner:
    def __init__(self, harness: Harness, claimed: Sequence[DType], progress: Callable[[str], None]) -> None:
        self.harness, self.claimed, self.progress = harness, claimed, progress
        self.failures: list[Failure] = []
        self.refusals: dict[str, list[str]] = {}  # the inputs, by the message
        self.accepted: set[DType] = set()
        self.coverage = Coverage(harness.description)
        self.probes = 0
        self.starts_wrong = False  # then wrong values in its variations count as the same fault
        self._deadline = self.harness.clock() + harness.request.budget
        self._seen: dict[Probe, set[Symptom] | None] = {}  # None for a probe that the kernel did not answer
        self._deadly: dict[str, str] = {}  # the labels of probes that are not to be tried again, and why
        self._paces: dict[bool, float] = {}  # seconds for an element, by whether all operands are contiguous
        self._own_paces: dict[Probe | None, float] = {}
        self._first_refusal: Failure | None = None
        self._misfit: OpError | None = None
        self._variations = (
            ExampleVariations(harness, claimed)
            if harness.description.example
            else Variations(harness.description, claimed, harness.arrays, harness.request.contract)
        )
        self._place = ""  # in the plan, once there is one

    def run(self) -> None:
        seeds = next(filter(None, map(self._seeds, self.claimed)), None)
        if seeds:
            self.starts_wrong = not self._is_right(seeds[0])
            self._deadline = max(self._deadline, self.harness.clock() + self.harness.request.budget / 2)
            if not (self.harness.description.op or self.harness.description.example):
                self._variations.has_tails = self._is_elementwise(seeds[0])
            plan = list(self._variations.around(seeds))
            for position, probe in enumerate(plan):
                self._place = f" {position + 1} of {len(plan)}"
                self._try(probe)
        elif self.coverage.probes(Fate.SKIPPED):
            pass  # nothing was compared, so the verdict is inconclusive
        elif self._first_refusal and not self.failures:  # a kernel that takes nothing is not a clean one
            self.failures.append(self._first_refusal)
        elif not self.failures:
            why = self._misfit or "no call is valid with these dtypes and layouts"
            kernel = self.harness.kernel.function.name
            raise UsageError(f"cannot check `{kernel}` as {self.harness.description}: {why}")

    def _is_elementwise(self, probe: Probe) -> bool:
        """Whether the reference is so in its first input. The others may be weights."""
        try:
            expectation = self.harness.reference.expect(self.harness.build(probe))
        except InvalidCall:
            return False
        return any(not expectation.mixes(name, 0) for name in list(expectation.inputs)[:1])

    def _seeds(self, dtype: DType) -> list[Probe]:
        """For each sample, a call on which to vary: one with right values if there is one."""
        samples = [sample.in_dtype(dtype) for sample in self.harness.description.samples]
        seeds: list[Probe] = []
        for probe in self._variations.starting_points(samples):
            if dtype is not self.claimed[0]:
                probe = probe.labelled("dtype", dtype.name) if probe.group == "plain" else probe
            answered = list(self._answered(probe, with_alternatives=not seeds or probe.group != "number"))
            seeds += [x for x in answered if self._is_right(x)] or answered[:1]
            if not answered and self._fate(probe) is Fate.CUT_OFF:
                seeds.append(probe)  # so that its variations are counted
        return seeds

    def _answered(self, probe: Probe, *, with_alternatives: bool) -> Iterator[Probe]:
        for candidate in (probe, *(self._variations.alternatives(probe) if with_alternatives else ())):
            if candidate is not probe:
                candidate = candidate.varying(None, probe.group, probe.label)
            self._try(candidate, is_quiet=candidate is not probe)
            if self._fate(candidate) is Fate.CUT_OFF:
                return
            if self._seen.get(candidate) is not None:
                yield candidate
                if self._is_right(candidate):
                    return

    def _fate(self, probe: Probe) -> Fate | None:
        outcome = self.coverage.outcomes.get(probe)
        return outcome and outcome.fate

    def _is_right(self, probe: Probe) -> bool:
        return not any(symptom.kind in (*WRONG, "shape") for symptom in self._seen[probe] or ())

    def _try(self, probe: Probe, *, is_quiet: bool = False) -> None:
        if probe in self._seen:
            return
        self._seen[probe] = None
        inherited = self._seen.get(probe.parent) if probe.parent else set()
        outcomes = self.coverage.outcomes
        if self.harness.request.layouts and probe.layouts - {
            CONTIGUOUS.name,
            AS_IN_THE_EXAMPLE,
            *self.harness.request.layouts,
        }:
            return
        if inherited is None:  # it shares its parent's fate
            if probe.parent and self._fate(probe.parent) not in (None, Fate.UNCOMPARED) and probe.is_possible:
                outcomes[probe] = outcomes[probe.parent]
            return
        if obstacle := self._obstacle(probe):
            if probe.is_possible and not probe.outside:
                outcomes[probe] = obstacle
            return
        self.progress(f"probe{self._place}: {probe.label}")
        if probe.outside:
            self._try_outside(probe, inherited)
            return
        if not (trial := self._trial(probe)):
            return
        self.probes += 1
        outcomes[probe] = Outcome(Fate.COMPARED if trial.was_compared else Fate.UNCOMPARED)
        if trial.has_returned:
            self._seen[probe] = set(trial.symptoms) | inherited
            self._note_success(probe, trial)
        elif self._is_excused(probe, trial, is_quiet=is_quiet):
            return
        if is_quiet and self.failures:
            return
        is_wrong_already = any(symptom.kind in (*WRONG, "shape") for symptom in inherited)
        for symptom in list(trial.symptoms):
            if symptom in inherited or (is_wrong_already and symptom.kind in WRONG):
                del trial.symptoms[symptom]
        self.failures += [Failure(probe, trial, found) for found in diagnose(self.harness, trial, probe)]

    def _try_outside(self, probe: Probe, inherited: set[Symptom]) -> None:
        if not (trial := self.harness.attempt(probe)):
            return
        known = {symptom.kind for symptom in inherited}
        new = [x for x in trial.kinds - known if not (x in WRONG and known.intersection(WRONG))]
        is_refused = trial.error and self._is_declined(probe, trial.error)
        words = sorted({_WORDS.get(kind, "a stray access") for kind in new if not is_refused})
        self.coverage.outcomes[probe] = Outcome(Fate.OUTSIDE, " and ".join(words))

    def _is_declined(self, probe: Probe, error: Message) -> bool:
        is_dtype_known = probe.group == "dtype" and probe.parent and probe.parent.dtype is probe.dtype
        is_past_limit = self.harness.description.example and is_limit(error, probe.group)
        return bool(is_past_limit) or is_refusal(error, "size" if is_dtype_known else probe.group)

    def _obstacle(self, probe: Probe) -> Outcome | None:
        if "huge" in probe.layouts and self.harness.request.device != "cpu":
            return Outcome(Fate.SKIPPED, "huge offsets need virtual memory, which only the CPU has")
        if self.harness.timeouts >= _MOST_TIMEOUTS:
            return Outcome(Fate.CUT_OFF, "the kernel kept hanging")
        if probe.label in self._deadly:
            return Outcome(Fate.SKIPPED, self._deadly[probe.label])
        if self.probes and self.harness.clock() > self._deadline:
            return Outcome(Fate.CUT_OFF, "the time was up; raise --budget")
        if self.probes >= self.harness.request.probes:
            return Outcome(Fate.CUT_OFF, "the budget was spent; raise --probes")
        pace = self._paces.get(_is_contiguous(probe), self._paces.get(True, 0))
        pace = max(pace, self._own_paces.get(probe.parent, 0))  # it may loop along one dim only
        is_slow = pace * probe.work > (
            _SLOWEST_FOR_AN_EXAMPLE if self.harness.description.example else _SLOWEST_PROBE_SECONDS
        )
        return Outcome(Fate.SKIPPED, "the kernel is too slow for their size") if is_slow else None

    def _trial(self, probe: Probe) -> Trial | None:
        try:
            call = self.harness.build(probe)
            return self.harness.run(call) if self._is_fair(call) else None
        except Uncallable as error:
            self._misfit = self._misfit or error
            self.coverage.outcomes[probe] = Outcome(Fate.REFUSED)
            self._refuse(probe, str(error))
        except ReferenceRejected as error:
            self._misfit = self._misfit or error
            self.coverage.outcomes[probe] = Outcome(Fate.REJECTED, str(error))
        except (Unbuildable, Uninterpretable) as error:
            if isinstance(error, Unbuildable) and not self.probes:
                raise
            self.coverage.outcomes[probe] = Outcome(Fate.SKIPPED, str(error))
        except InvalidCall:
            pass
        return None

    def _is_fair(self, call: LoadedCall) -> bool:
        """Whether a kernel can be expected to give the op's answer."""
        if any(call.tensors[name].is_expanded for name in call.written):
            return False  # which of the results lands in a shared cell is undefined
        if self.harness.description.example:
            return True
        if any(x.unusual and not x.dtype.is_inexact for k, x in call.tensors.items() if k in call.outs):
            return False  # they hold no NaN
        inputs = call.inputs.values()
        if all(x.dtype.is_inexact for x in inputs):
            return True
        result = self.harness.reference.metas(call)[0].dtype
        if not result.is_inexact and any(type(call.arguments.get(name)) is float for name in FACTORS):
            return False  # some of PyTorch's ops truncate such a factor, and others refuse it
        if result.is_inexact and any(x.unusual == "large integers" for x in inputs):
            return False
        # Few kernels mean to do arithmetic on bools, or float maths on bytes, where NumPy uses float16.
        is_small = all(x.dtype.itemsize <= 2 and not x.dtype.is_inexact for x in inputs)
        is_arithmetic = self.harness.description.computes and not self.harness.description.has(Trait.REDUCES)
        is_on_bools = all(x.dtype is dtypes.bool_ for x in inputs)
        is_rare = (result.is_inexact and is_small) or (is_arithmetic and is_on_bools)
        return bool(self.harness.request.dtypes) or not is_rare

    def _note_success(self, probe: Probe, trial: Trial) -> None:
        if probe.dtype:
            self.accepted.add(probe.dtype)
        if probe.work >= _TIMED_FROM:
            seconds, reference = trial.seconds, self.harness.reference
            if self.harness.description.example and isinstance(reference, UserReference):
                seconds = 2 * reference.seconds + (
                    0 if trial.interpreted else seconds
                )  # that counts programs
            key, pace = _is_contiguous(probe), seconds / probe.work
            self._own_paces[probe] = pace
            self._paces[key] = min(pace, self._paces.get(key, pace))

    def _is_excused(self, probe: Probe, trial: Trial, *, is_quiet: bool) -> bool:
        """Whether a call that did not return is no fault."""
        error = trial.error
        if probe.group == "huge" and (is_out_of_memory(error) if error else "timeout" in trial.kinds):
            self._deadly[probe.label] = _TOO_HUGE
            self.coverage.outcomes[probe] = Outcome(Fate.SKIPPED, _TOO_HUGE)
            return True
        if not error:
            self._deadly[probe.label] = "a like one ended the process"
            return False
        if trial.interpreted and trial.interpreted.faults:
            return False
        if not (trial.wrote_nothing and self._is_declined(probe, error)):
            return False
        self.coverage.outcomes[probe] = Outcome(Fate.REFUSED)
        if not self._first_refusal:
            evidence = f"{trial.symptoms[Symptom('raises')]} It takes no call at all."
            self._first_refusal = Failure(probe, trial, Diagnosis("raises", None, evidence))
        if not is_quiet:
            self._refuse(probe, error["text"])
        return True

    def _refuse(self, probe: Probe, message: str) -> None:
        if not any(probe.label in labels for labels in self.refusals.values()):
            self.refusals.setdefault(message, []).append(probe.label)


def _is_contiguous(probe: Probe) -> bool:
    return all(operand.layout == CONTIGUOUS for operand in probe.operands.values())
