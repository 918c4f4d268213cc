"""From an example to a harness: the order in which things are learned, and the smaller steps."""

from collections.abc import Callable, Iterator
from math import prod

from opscope.engine.core.errors import UsageError, suggestion
from opscope.workbench.accuracy.floats import typical
from opscope.workbench.accuracy.policies import are_same, passes_zeros
from opscope.workbench.diagnose.examples import contents, dims
from opscope.workbench.diagnose.examples.forms import SAVED
from opscope.workbench.diagnose.examples.gradients import GRAD_OUTPUT, learn_gradients
from opscope.workbench.diagnose.examples.study import Study, are_finite, on_the_example
from opscope.workbench.diagnose.harness import Harness
from opscope.workbench.diagnose.memory import SENTINEL, differing
from opscope.workbench.diagnose.probes import Probe
from opscope.workbench.diagnose.process import KernelProcess
from opscope.workbench.diagnose.report import Note, Request
from opscope.workbench.diagnose.values import Values

_OUTPUT_NAMES = ("out_", "output", "dst")  # `out` itself is renamed, since it means more to an op
_USUAL_ELEMENTS = 4096  # of the call that is varied; an interpreter is slow
_LEAST_LAST, _LEAST_OTHER = 32, 2  # sizes to which its dims are cut


def example_harness(
    request: Request, process: KernelProcess, tell: Callable[[str], None] = lambda _: None
) -> Harness:
    tell("reading the example")
    # A rule on sizes must not hide which dims belong together, so it comes in later.
    study = Study(request._replace(contract=request.contract._replace(sizes=())), process)
    if rule := request.contract.broken_rule(study.probe.sized):
        raise UsageError(f"the example itself breaks the rule `{rule}`")

    tell("learning what the reference takes")
    options, is_whole = contents.options_of(study), dims.elements(study.probe) <= dims.WHOLE
    if not is_whole:
        options = _scale_down(study, options)
    _learn_writes(study)
    _learn_results(study)
    contents.learn_values(study, options)
    study.probe = dims.Relations(
        study.probe, study.ask, contents.frozen_sizes(study), study.example.unused
    ).related()
    contents.learn_indices(study)
    if request.grad:
        learn_gradients(study)
    ranks = tuple(dims.other_ranks(study.probe, study.ask))
    study.request = study.request._replace(contract=request.contract)
    study.update(ranks=ranks)
    _learn_sizes(study)
    _learn_scales(study)
    samples = (study.probe, _itself(study)) if is_whole else (study.probe,)
    study.update(*samples, usual=study.probe, notes=(*study.notes, *_untested(study)))
    return study.harness


def _scale_down(study: Study, options: contents.Options) -> contents.Options:
    freest = contents.holding(study, {name: x[0] for name, x in options.items()}, may_shrink=True)
    study.probe = dims.scaled_down(freest, lambda probe: bool(study.reply(probe)))
    if study.probe.sizes != study.as_given.sizes:
        study.notes.append(Note("The example is large, so it was checked at smaller sizes."))
    return {name: [operand.values] for name, operand in study.probe.inputs.items()}


def _learn_writes(study: Study) -> None:
    """A write does not show if it stores what was there, so each tensor is tried with other values too."""
    with on_the_example():
        study.reference.reply(study.harness.build(study.probe))
    written: set[str] = set()
    for probe in (study.probe, *(study.probe.changing(name, values=Values(1, 1)) for name in study.given)):
        if reply := study.reply(probe):
            before = study.harness.build(probe).tensors
            written |= {k for k, x in reply["after"].items() if differing(x.values, before[k].values).any()}

    known = [*study.given, *([GRAD_OUTPUT, SAVED] if study.request.grad else [])]
    for name in study.request.contract.may_write:
        if not (spellings := {name, f"{name}_"}.intersection(known)):
            hint = suggestion(name, known) or f"; its tensors are {', '.join(study.given)}"
            raise UsageError(f"--may-write names `{name}`, which the example lacks{hint}")
        study.may_write |= spellings
    if not written:  # the kernel may follow a convention that its reference does not
        study.may_write |= {name for name in study.given if name.startswith(_OUTPUT_NAMES)}
        study.may_write |= set(known[:1] if study.kernel.name.endswith("_") else ())
    study.reform(
        written=tuple(name for name in study.given if name in written),
        buffers=tuple(name for name in study.given if name in study.may_write),
    )


def _learn_results(study: Study) -> None:
    with on_the_example():
        study.update(
            results=tuple(study.reference.reply(study.harness.build(study.probe))["autograd"]["names"])
        )
        results = study.reference.results(study.harness.build(study.probe))
    if not are_same(results, study.results(study.probe)):
        hint = "put it in eval mode" if study.example.has_modules else "pass its random numbers as arguments"
        raise UsageError(f"the reference gives other results each time; {hint}")
    unused = (
        name
        for name in study.probe.arguments
        if all(are_same(results, study.results(other)) for other in _with_others(study.probe, name))
    )
    ranks = tuple(x.ndim for x in results)
    study.update(is_finite=are_finite(results), result_ranks=ranks, unused=frozenset(unused))


def _with_others(probe: Probe, name: str) -> list[Probe]:
    if name in probe.operands:
        return [probe.changing(name, values=Values(x, x)) for x in (0, 1, SENTINEL)]
    value = probe.given[name]
    numbers = [not value] if type(value) is bool else [type(value)(x) for x in (0, value * 2 + 1)]
    return [probe.with_options(**{name: x}) for x in numbers]


def _learn_sizes(study: Study) -> None:
    """The steps of each dim, and a smaller call to vary."""
    whole, floors = study.probe, study.example.floors
    steps = {letter: dims.step_of(whole, letter, study.ask) for letter in whole.letters}
    study.update(steps=steps)
    last = {x.dims[-1] for x in whole.inputs.values() if x.dims and x.dims[1:]} or set(whole.letters)
    probe = whole
    for letter in sorted(whole.letters, key=last.__contains__):
        least = max(_LEAST_LAST if letter in last else _LEAST_OTHER, floors.get(letter, 1))
        while max(prod(probe.shape_of(name)) for name in whole.inputs) > _USUAL_ELEMENTS:
            size = probe.sizes[letter] // 2 // steps[letter] * steps[letter]
            if size < least or not study.ask(smaller := probe.resized(**{letter: size})):
                break
            probe = smaller
    if probe is not whole and (study.kernel_returns(probe) or not study.kernel_returns(whole)):
        study.probe = probe


def _learn_scales(study: Study) -> None:
    with on_the_example():
        expectation = study.harness.expect(study.harness.build(study.probe))
    expected = expectation.expected
    study.update(scales=tuple(map(typical, expected)), is_finite=are_finite(expected))
    if expectation.tolerance.is_set and all(
        passes_zeros(x, expectation.allowed(k)) for k, x in enumerate(expected)
    ):
        study.notes.append(Note("The tolerance is so wide that zeros would pass too.", is_gap=True))


def _itself(study: Study) -> Probe:
    probe = study.probe.resized(**study.as_given.sizes)
    for name, operand in study.as_given.inputs.items():
        probe = probe.changing(name, values=operand.values, indexes=None)
    return probe.labelled("plain", "the example")


def _untested(study: Study) -> Iterator[Note]:
    for name in study.read["unvaried"]:
        yield Note(f"`{name}` was passed as the example made it, and never varied.")
    if study.read["has_own_parameters"]:
        yield Note("The modules' parameters differ in shape, so each kept its own, without gradients.")
