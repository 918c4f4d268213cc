"""The parent's side of the interpreter: what each call is to try, and what its sightings mean for a trial."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

from opscope.engine.core.words import counted
from opscope.workbench.diagnose.errors import Uninterpretable
from opscope.workbench.diagnose.invoking import Invoker
from opscope.workbench.diagnose.loaded import LoadedCall
from opscope.workbench.diagnose.memory import differing
from opscope.workbench.diagnose.report import Note
from opscope.workbench.diagnose.trials import Symptom, Trial
from opscope.workbench.diagnose.triton.sightings import Location, Orders, Sighting

_MOST_CONFIGS = 4
_TUNING_COST = 10  # to try them all takes up to so many times the programs of one call
_TUNING_BUDGET = 2  # for all the repeats of a check, in the programs that one call may take


class Interpreter:
    def __init__(self, invoker: Invoker, programs: int) -> None:
        self._invoker, self._orders = invoker, Orders(programs)
        invoker.orders = self._orders
        self.is_loaded = False
        self.kernels: set[str] = set()
        self._configs = 0
        self._was_tuned = False
        self._tuning_left = _TUNING_BUDGET * programs
        self._faulty_tunings: set[int] = set()
        self._untuned = 0  # calls

    def trial(self, call: LoadedCall, run: Callable[[], Trial]) -> Trial:
        """A small, plain call that passes is run again with other autotune configs, until one fails."""
        trial = self._watched(run())
        if not (seen := trial.interpreted):
            return trial
        if (suspect := seen.suspected_race) and trial.has_returned and not seen.faults:
            self._confirm_race(trial, suspect, run)
        is_plain = all(x.is_contiguous and not (x.offset or x.unusual) for x in call.tensors.values())
        is_small = seen.programs * _TUNING_COST <= self._orders.programs
        for tuning in self._tunings(seen.configs) if is_plain and is_small and not trial.symptoms else ():
            tuned = self._again(run, tuning=tuning)
            self._tuning_left -= tuned.interpreted.programs if tuned and tuned.interpreted else seen.programs
            # An autotuner passes over a config that does not compile.
            if tuned and tuned.symptoms and (tuned.sightings or not tuned.error):
                self._faulty_tunings.add(tuning)
                return tuned
        return trial

    def _tunings(self, configs: int) -> list[int]:
        """Once the budget is spent, only those that have failed, so that their faults can be shrunk."""
        if self._tuning_left > 0:
            return _spread(configs)
        self._untuned += bool(configs)
        return sorted(self._faulty_tunings)

    def _confirm_race(self, trial: Trial, suspect: Sighting, run: Callable[[], Trial]) -> None:
        other = self._again(run, is_backwards=True)
        if not (other and (trial.wrong or other.wrong)):
            return
        if any(differing(x, trial.results.get(name, x)).any() for name, x in other.results.items()):
            sentence = f"{suspect.sentence} The results change with the order of the programs."
            _add(trial, suspect._replace(kind="raced", sentence=sentence))

    def _again(self, run: Callable[[], Trial], **changes: Any) -> Trial | None:
        with self.ordering(**changes), suppress(Uninterpretable):
            return self._watched(run())
        return None

    @contextmanager
    def ordering(self, **changes: Any) -> Iterator[None]:
        self._invoker.orders = self._orders._replace(**changes)
        try:
            yield
        finally:
            self._invoker.orders = self._orders

    def _watched(self, trial: Trial) -> Trial:
        if not (seen := trial.interpreted):
            return trial
        self.is_loaded = True
        self.kernels |= seen.kernels
        self._configs = max(self._configs, seen.configs)
        for fault in reversed(seen.faults):
            _add(trial, fault)
        if seen.chosen:
            self._was_tuned = True
            chosen = " and ".join(dict.fromkeys(seen.chosen))
            tuned = f"This is after the autotuner has timed and chosen {chosen}."
            trial.symptoms = {symptom: f"{sentence} {tuned}" for symptom, sentence in trial.symptoms.items()}
        return trial

    def notes(self) -> list[Note]:
        if not self.kernels:
            return [Note("Triton was imported, but no call launched a Triton kernel.")] * self.is_loaded
        kernels = counted(len(self.kernels), "Triton kernel")
        notes = [Note(f"{kernels} ran in the interpreter, so nothing that only a GPU does was tested.")]
        if self._configs and not self._was_tuned:
            notes.append(Note("Only the first autotune config was tried; --programs allows for more."))
        elif self._configs > _MOST_CONFIGS:
            notes.append(Note(f"Of {self._configs} autotune configs, {_MOST_CONFIGS} were tried."))
        if self._untuned:
            calls = counted(self._untuned, "call")
            notes.append(Note(f"{calls} had only the first autotune config; --programs allows for more."))
        return notes


def operand_of(call: LoadedCall, sighting: Sighting) -> str | None:
    return next((name for name, spec in call.specs.items() if spec.storage == sighting.storage), None)


def _add(trial: Trial, fault: Sighting) -> None:
    symptom = Symptom(fault.kind, operand_of(trial.call, fault))  # type: ignore[arg-type]
    trial.symptoms[symptom], trial.sightings[symptom] = fault.sentence, fault


def _spread(configs: int) -> list[int]:
    """The first, the last, and some between."""
    steps = _MOST_CONFIGS - 1
    return sorted({1 + (configs - 1) * k // steps for k in range(_MOST_CONFIGS)}) if configs else []


def located(
    trial: Trial, symptom: Symptom, cause: str, operand: str | None, evidence: str
) -> tuple[str, Location | None]:
    """The evidence, with the access behind it if the interpreter saw one."""
    if own := trial.sightings.get(symptom):
        return evidence, own.location
    spec = trial.call.specs.get(operand or "")
    if spec and trial.interpreted and (sighting := trial.interpreted.behind(cause, spec.storage)):
        return f"{evidence} {sighting.sentence}", sighting.location
    return evidence, None
