"""Learning which of an example's results and operands have gradients."""

from dataclasses import replace

from opscope.engine.core.errors import UsageError
from opscope.workbench.diagnose.examples.study import Study
from opscope.workbench.diagnose.loaded import TENSOR
from opscope.workbench.diagnose.probes import TensorRecipe
from opscope.workbench.diagnose.report import Note
from opscope.workbench.diagnose.values import Values

GRAD_OUTPUT = "grad_output"


def learn_gradients(study: Study) -> None:
    """Adds a `grad_output` for each result that has a gradient."""
    marked, constant = study.form.marked, study.example.unused | study.example.discrete
    floats = [
        k for k, x in study.probe.inputs.items() if x.dtype and x.dtype.is_inexact and k not in constant
    ]
    study.reform(differentiated=(*(marked or floats), *study.read["parameters"]))
    positions = _tracked_results(study)
    names = (f"{GRAD_OUTPUT}{k if positions[1:] else ''}" for k in positions)
    seeds = {name + "_" * (name in study.given): k for name, k in zip(names, positions, strict=True)}
    salts = enumerate(seeds, len(study.given))
    recipes = {name: TensorRecipe(None, None, Values(-2, 2, salt, is_fine=True)) for salt, name in salts}
    probe = study.probe.with_options(**dict.fromkeys(seeds, TENSOR))
    study.probe = replace(probe, operands=probe.operands | recipes)
    study.may_write |= set(seeds) if GRAD_OUTPUT in study.may_write else set()
    study.reform(grad_outputs=seeds)
    if not marked:
        _drop_constants(study)


def _tracked_results(study: Study) -> list[int]:
    reply = study.reply(study.probe) if study.form.differentiated else None
    tracked = reply["autograd"]["tracked"] if reply else []
    if not any(tracked):
        raise UsageError("--grad needs a reference whose results have a gradient")
    positions = [k for k, is_tracked in enumerate(tracked) if is_tracked]
    trial = study.harness.attempt(study.probe)
    theirs = trial.autograd.get("tracked", []) if trial else []
    if len(theirs) != len(tracked) or not any(theirs[k] for k in positions):
        return positions
    names = [*study.form.written, *study.example.results]
    study.notes += [Note(f"The kernel's `{names[k]}` has no gradient.") for k in positions if not theirs[k]]
    return [k for k in positions if theirs[k]]


def _drop_constants(study: Study) -> None:
    """A table or a target gets no gradient, and the example has not said that it should."""
    names, trial = study.form.differentiated, study.harness.attempt(study.probe)
    missing = trial.autograd.get("missing", []) if trial else []
    constants = [name for name in missing if name in study.given]
    if constants and len(missing) < len(names):
        listed = ", ".join(f"`{name}`" for name in constants)
        hint = "To demand one, set requires_grad in the example"
        study.notes.append(Note(f"The kernel gives no gradient for {listed}. {hint}."))
        study.reform(differentiated=tuple(name for name in names if name not in constants))
