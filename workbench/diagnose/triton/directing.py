"""The parent's side of the interpreter: what each call is to try, and what its sightings mean for a trial."""

from collections.abc import Callable
from contextlib import suppress

from opscope.engine.core.words import counted
from opscope.workbench.diagnose.errors import Uninterpretable
from opscope.workbench.diagnose.invoking import Invoker
from opscope.workbench.diagnose.loaded import LoadedCall
from opscope.workbench.diagnose.report import Note
from opscope.workbench.diagnose.trials import Symptom, Trial
from opscope.workbench.diagnose.triton.sightings import Location, Orders

_MOST_CONFIGS = 4


class Interpreter:
    def __init__(self, invoker: Invoker, programs: int) -> None:
        self._invoker, self._orders = invoker, Orders(programs)
        invoker.orders = self._orders
        self.is_loaded = False
        self.kernels: set[str] = set()
        self._configs = 0

    def trial(self, call: LoadedCall, run: Callable[[], Trial]) -> Trial:
        """A plain call that passes is run again with other autotune configs, until one fails."""
        trial = self._watched(run())
        is_plain = all(x.is_contiguous and not (x.offset or x.unusual) for x in call.tensors.values())
        if trial.symptoms or not (is_plain and trial.interpreted):
            return trial
        for tuning in _spread(trial.interpreted.configs):
            self._invoker.orders = self._orders._replace(tuning=tuning)
            try:
                with suppress(Uninterpretable):
                    # An autotuner passes over a config that does not compile.
                    if (tuned := self._watched(run())).symptoms and (tuned.sightings or not tuned.error):
                        return tuned
            finally:
                self._invoker.orders = self._orders
        return trial

    def _watched(self, trial: Trial) -> Trial:
        if not (seen := trial.interpreted):
            return trial
        self.is_loaded = True
        self.kernels |= seen.kernels
        self._configs = max(self._configs, seen.configs)
        names = {spec.storage: name for name, spec in trial.call.specs.items()}
        for fault in reversed(seen.faults):
            symptom = Symptom(fault.kind, names.get(fault.storage))  # type: ignore[arg-type]
            trial.symptoms[symptom], trial.sightings[symptom] = fault.sentence, fault
        if seen.chosen:
            chosen = " and ".join(dict.fromkeys(seen.chosen))
            tuned = f"This is after the autotuner has timed and chosen {chosen}."
            trial.symptoms = {symptom: f"{sentence} {tuned}" for symptom, sentence in trial.symptoms.items()}
        return trial

    def notes(self) -> list[Note]:
        if not self.kernels:
            return [Note("Triton was imported, but no call launched a Triton kernel.")] * self.is_loaded
        kernels = counted(len(self.kernels), "Triton kernel")
        notes = [Note(f"{kernels} ran in the interpreter, so nothing that only a GPU does was tested.")]
        if self._configs > _MOST_CONFIGS:
            notes.append(Note(f"Of {self._configs} autotune configs, {_MOST_CONFIGS} were tried."))
        return notes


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
