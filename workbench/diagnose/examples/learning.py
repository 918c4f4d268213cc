"""From an example to a description: what the reference writes, which values it takes, and how dims relate."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import replace
from itertools import count
from math import prod
from typing import Any

import numpy as np

from opscope.engine.core import dtypes
from opscope.engine.core.errors import OpError, suggestion
from opscope.engine.dispatch.traits import Role, Trait
from opscope.workbench.accuracy.floats import widened
from opscope.workbench.accuracy.fused_kernel import typical
from opscope.workbench.accuracy.policies import passes_zeros
from opscope.workbench.diagnose import layouts
from opscope.workbench.diagnose.child import Message
from opscope.workbench.diagnose.description import Description
from opscope.workbench.diagnose.errors import InvalidCall
from opscope.workbench.diagnose.examples import dims, patterns
from opscope.workbench.diagnose.examples.facts import Example
from opscope.workbench.diagnose.examples.forms import SAVED, Form, Given
from opscope.workbench.diagnose.harness import Harness
from opscope.workbench.diagnose.loaded import TENSOR
from opscope.workbench.diagnose.memory import SENTINEL, differing
from opscope.workbench.diagnose.probes import Dim, Probe, TensorRecipe
from opscope.workbench.diagnose.process import KernelProcess
from opscope.workbench.diagnose.references import UserReference
from opscope.workbench.diagnose.report import Note, Request
from opscope.workbench.diagnose.trials import WRONG, Trial
from opscope.workbench.diagnose.values import Values

GRAD_OUTPUT = "grad_output"
_OUTPUT_NAMES = ("out_", "output", "dst")  # `out` itself is renamed, since it means more to an op
_USUAL_ELEMENTS = 4096  # of the call that is varied; an interpreter is slow
_LEAST_LAST, _LEAST_OTHER = 32, 2  # sizes to which its dims are cut


def example_harness(
    request: Request, process: KernelProcess, tell: Callable[[str], None] = lambda _: None
) -> Harness:
    tell("reading the example")
    learner = _Learner(request, process)
    tell("learning what the reference takes")
    return learner.learned()


class _Learner:
    def __init__(self, request: Request, process: KernelProcess) -> None:
        assert request.reference and request.example
        names = (request.kernel, request.reference, request.example)
        self.process, self.functions = process, [process.function(name) for name in names]
        kernel, reference, example = self.functions
        read = process.read_example(example, Form(kernel.address, reference.address, example.address))
        self.read, self.contract = read, request.contract
        # A rule on sizes must not hide which dims belong together.
        self.request = request._replace(arrays=read["arrays"], contract=self.contract._replace(sizes=()))
        self.given: dict[str, Given] = {k: x for k, x in read["arguments"].items() if isinstance(x, Given)}
        if not self.given:
            raise OpError(
                "syntax", f"`{self.functions[2].name}` must return the arguments, with a tensor among them"
            )
        if read["arrays"] == "numpy" and (request.grad or request.device != "cpu"):
            raise OpError(
                "syntax", "the example has NumPy arrays, but --grad and --device need torch tensors"
            )
        self.sizes = {size for x in self.given.values() for size in x.shape}
        self.example = Example(read["form"], read["has_modules"])
        self.integers = [name for name, x in self.given.items() if x.values.dtype.kind in "iu"]
        self.roles = dict.fromkeys(self.integers, Role.INDEX)
        self.may_write: set[str] = set()
        self.notes: list[Note] = []
        self.probe = self.as_given = self._first_probe()
        self._update()
        if rule := self.contract.broken_rule(self.probe.sized):
            raise OpError("syntax", f"the example itself breaks the rule `{rule}`")

    def learned(self) -> Harness:
        options = {
            name: patterns.candidates(name, x.values, salt, self.sizes)
            for salt, (name, x) in enumerate(self.given.items())
        }
        is_whole = dims.elements(self.probe) <= dims.WHOLE
        if not is_whole:
            self.probe = dims.scaled_down(self._holding({k: x[0] for k, x in options.items()}), self._runs)
            options = {name: [operand.values] for name, operand in self.probe.inputs.items()}
            if self.probe.sizes != self.as_given.sizes:
                self.notes.append(Note("The example is large, so it was checked at smaller sizes."))
        self._learn_writes()
        self._learn_results()
        self._learn_values(options)
        self._learn_dims()
        if self.request.grad:
            self._learn_gradients()
        ranks = tuple(dims.other_ranks(self.probe, self._ask))
        self.request = self.request._replace(contract=self.contract)
        self._update()
        self._learn_sizes()
        self._learn_scales()
        usual = self.probe
        samples = [usual]
        if is_whole:
            own = usual.resized(**self.as_given.sizes)
            for name, operand in self.as_given.inputs.items():
                own = own.changing(name, values=operand.values, indexes=None)
            samples.append(own.labelled("plain", "the example"))
        self.notes += self._untested()
        self._update(samples, usual=usual, ranks=ranks, notes=tuple(self.notes))
        return self.harness

    def _first_probe(self) -> Probe:
        """Each dim has a letter of its own, and so has each number that may be a size."""
        letters, sizes = (f"d{k}" for k in count()), {}

        def lettered(size: int) -> str:
            sizes[letter := next(letters)] = size
            return letter

        main = self.example.form.dtype or next(iter(self.given.values())).dtype
        operands = {
            name: TensorRecipe(
                tuple(map(lettered, x.shape)),
                dtypes.BY_NAME[x.dtype],
                patterns.as_given(x.values, salt),
                layouts.like(x.shape, x.strides),
                follows=x.dtype == main,
            )
            for salt, (name, x) in enumerate(self.given.items())
        }
        arguments = {
            name: TENSOR
            if name in operands
            else Dim(lettered(x))
            if dims.may_be_size(name, x, self.sizes)
            else x
            for name, x in self.read["arguments"].items()
        }
        return Probe(arguments, operands, sizes)

    def _update(self, samples: list[Probe] | None = None, **facts: Any) -> None:
        """Make the harness anew, from all that is known by now."""
        self.example = replace(self.example, **facts)
        probe, form = self.probe, self.example.form
        description = Description(
            self.functions[0].name,
            "returned",
            tuple(samples or [probe]),
            (dict.fromkeys(probe.arguments, False),),
            set(probe.operands),
            self.functions[1],
            traits=Trait.USER_CODE,
            roles=self.roles,
            example=self.example,
            may_write=frozenset(self.may_write - set(form.written)),
        )
        self.harness = Harness(self.request, self.process, description)
        assert isinstance(self.harness.reference, UserReference)
        self.reference = self.harness.reference

    def _reform(self, **changes: Any) -> None:
        self._update(form=replace(self.example.form, **changes))

    def _runs(self, probe: Probe) -> bool:
        with suppress(InvalidCall):
            return bool(self.reference.reply(self.harness.build(probe)))
        return False

    def _plain(self, probe: Probe) -> dims.Results | None:
        with suppress(InvalidCall):
            return self.reference.results(self.harness.build(probe.forward))
        return None

    def _ask(self, probe: Probe) -> dims.Results | None:
        """The reference's results, if they are as finite as the example's."""
        results = self._plain(probe)
        is_sound = results and all(x.size for x in results)
        return results if is_sound and (_are_finite(results or ()) or not self.example.is_finite) else None

    def _reply(self) -> Message:
        try:
            return self.reference.reply(self.harness.build(self.probe.forward))
        except InvalidCall as error:
            raise OpError("syntax", f"on the example, {error}") from None

    def _holding(self, chosen: dict[str, Values]) -> Probe:
        """Until their dims are known, integers are bound to the likeliest one."""
        probe = self.probe
        for name, values in chosen.items():
            others = [probe.word_at(axis) for axis in probe.axes if axis.operand != name]
            above = [x for x in others if probe.sizes[x] > values.high and name in self.integers]
            is_large = dims.elements(probe) > dims.WHOLE and values.pattern and values.high > 1
            bound = min(above, key=probe.sizes.__getitem__, default=None)
            is_offsets = values.pattern and values.pattern.words == patterns.OFFSETS
            probe = probe.changing(name, values=values, indexes=bound if is_large or is_offsets else None)
        return probe

    def _learn_writes(self) -> None:
        """A write shows unless it stores what was there, so an unused tensor is tried with other values."""
        self._reply()
        written: set[str] = set()
        for name, operand in [("", None), *self.probe.inputs.items()]:
            probe = self.probe.changing(name, values=Values(1, 1)) if operand else self.probe
            with suppress(InvalidCall):
                call = self.harness.build(probe)
                after = self.reference.reply(call)["after"]
                written |= {k for k, x in call.tensors.items() if differing(x.values, after[k].values).any()}
        self.may_write = {name for name in self.given if name.startswith(_OUTPUT_NAMES) and not written}
        if self.functions[0].name.endswith("_") and not written:
            self.may_write.add(next(iter(self.given)))
        self.may_write |= set(self.request.contract.may_write)
        if "out" in self.may_write:
            self.may_write.add("out_")
        known = [*self.given, "out", *([GRAD_OUTPUT, SAVED] if self.request.grad else [])]
        for name in sorted(self.may_write - set(known)):
            hint = suggestion(name, known) or f"; its tensors are {', '.join(self.given)}"
            raise OpError("syntax", f"--may-write names `{name}`, which the example lacks{hint}")
        ordered = ([name for name in self.given if name in names] for names in (written, self.may_write))
        self._reform(written=tuple(next(ordered)), buffers=tuple(next(ordered)))

    def _learn_results(self) -> None:
        self._update(results=tuple(self._reply()["autograd"]["names"]))
        try:
            results = self.reference.results(self.harness.build(self.probe))
        except InvalidCall as error:
            raise OpError("syntax", f"on the example, {error}") from None
        if not _are_same(results, self._plain(self.probe)):
            hint = (
                "put it in eval mode"
                if self.example.has_modules
                else "give it its random numbers as arguments"
            )
            raise OpError("syntax", f"the reference gives other results each time; {hint}")
        self._update(is_finite=_are_finite(results), result_ranks=tuple(x.ndim for x in results))
        self._update(unused=frozenset(x for x in self.probe.arguments if self._is_unused(x, results)))

    def _is_unused(self, name: str, results: dims.Results) -> bool:
        if name in self.given:
            others = [self.probe.changing(name, values=Values(x, x)) for x in (0, 1, SENTINEL)]
        else:
            value = self.probe.given[name]
            numbers = [not value] if type(value) is bool else [type(value)(x) for x in (0, value * 2 + 1)]
            others = [self.probe.with_options(**{name: x}) for x in numbers]
        return all(_are_same(results, self._plain(other)) for other in others)

    def _learn_values(self, options: dict[str, list[Values]]) -> None:
        """The freest values on which the two agree. A kernel may rely on a structure that we cannot see."""
        for name in self.example.unused & options.keys():
            own = self.probe.operands[name].values
            if name in self.example.form.written:
                self.roles[name] = Role.OVERWRITTEN
            if name in self.example.form.written + self.example.form.buffers:
                # A buffer that the example clears may be one that the kernel adds to.
                options[name] = [own if not self.given[name].values.any() else Values(SENTINEL, SENTINEL)]
                self.probe = self._holding({name: options[name][0]})
                self.as_given = self.as_given.changing(name, values=options[name][0])
            elif own.is_constant:
                options[name] = [own]
        for name, candidates in options.items():
            legal = [x for x in candidates if self._ask(self._holding({name: x}))]
            options[name] = legal or [self.probe.operands[name].values]
        freest = self._holding({name: candidates[0] for name, candidates in options.items()})
        has_choice = any(candidates[1:] for candidates in options.values())
        if self._ask(freest) and (not has_choice or self._agrees(freest) or not self._agrees(self.probe)):
            self.probe = freest
        else:
            is_judge = self._agrees(self.probe)
            for name, candidates in options.items():
                legal_probes = [x for x in (self._holding({name: x}) for x in candidates) if self._ask(x)]
                passing = (x for x in legal_probes[:-1] if not is_judge or self._agrees(x))
                self.probe = next(passing, legal_probes[-1] if legal_probes else self.probe)
                kept = self.probe.operands[name].values.pattern
                if kept and legal_probes and self.probe is not legal_probes[0]:
                    text = (
                        f"`{name}` always held {kept.words}, since the kernel fails on others in its range."
                    )
                    self.notes.append(Note(text))
        held = {name: x.values for name, x in self.probe.inputs.items()}
        masks = (k for k, x in held.items() if x.is_constant or (x.pattern and "mask" in x.pattern.words))
        self._update(discrete=frozenset(masks))

    def _agrees(self, probe: Probe) -> bool:
        trial = self.harness.attempt(probe)
        return trial is not None and trial.has_returned and not trial.kinds & {*WRONG, "shape"}

    def _learn_dims(self) -> None:
        fixed = {0}
        for name, operand in self.probe.inputs.items():
            if operand.values.pattern and operand.values.pattern.words == patterns.AS_GIVEN:
                fixed |= set(self.probe.shape_of(name))
                if name in self.integers:
                    values = self.given[name].values
                    fixed |= {int(values.sum()), int(values.max()), int(values.max()) + 1}
        for name in self.example.unused & set(self.probe.options):  # a count of elements, or a stride
            for x in self.given.values():
                if self.probe.given[name] not in self.sizes and self.probe.given[name] == prod(x.shape):
                    fixed |= set(x.shape)
        self.probe = dims.Relations(self.probe, self._ask, fixed, self.example.unused).related()
        floors: dict[str, int] = {}
        for name, operand in self.probe.inputs.items():
            values = operand.values
            if (
                name not in self.integers
                or operand.indexes
                or (values.pattern and "mask" in values.pattern.words)
            ):
                continue
            letters = (*self.probe.letters, *self.probe.links)
            above = sorted(
                (x for x in letters if self.probe.sizes[x] >= values.high), key=self.probe.sizes.__getitem__
            )
            if letter := next((x for x in above if self._indexes(name, x)), None):
                self.probe = self.probe.changing(
                    name, indexes=letter, values=values._replace(low=min(values.low, 0))
                )
                self.probe = self.probe.resized(**{letter: self.probe.sizes[letter]})
            elif (
                operand.dtype and operand.dtype.itemsize >= 4
            ):  # they may be lengths, which a slice would clip
                own = operand.dims or ()
                floors |= {x: min(self.probe.sizes[x], int(values.high) + 1) for x in above if x not in own}
        self._update(floors=floors)

    def _indexes(self, name: str, letter: str) -> bool:
        """Whether the reference takes that dim's last position, and not the next, as the dim grows."""
        values = self.probe.operands[name].values
        if not values.pattern or values.pattern.words == patterns.AS_GIVEN:
            return False
        for size in (self.probe.sizes[letter], 2 * self.probe.sizes[letter]):
            base = self.probe.links[letter].letter if letter in self.probe.links else letter
            probe = self.probe.resized(**{base: self.probe.sizes[base] * size // self.probe.sizes[letter]})
            last, past = (
                self._ask(probe.changing(name, values=values._replace(high=probe.sizes[letter] - k)))
                for k in (1, 0)
            )
            if past or not last:
                return False
        return True

    def _learn_sizes(self) -> None:
        """The steps of each dim, and a smaller call to vary."""
        steps = {x: dims.step_of(self.probe, x, self._ask) for x in self.probe.letters}
        self._update(steps=steps)
        whole, floors = self.probe, self.example.floors
        last = {x.dims[-1] for x in whole.inputs.values() if x.dims and x.dims[1:]} or set(whole.letters)
        for letter in sorted(whole.letters, key=last.__contains__):
            least = max(_LEAST_LAST if letter in last else _LEAST_OTHER, floors.get(letter, 1))
            while max(prod(self.probe.shape_of(name)) for name in whole.inputs) > _USUAL_ELEMENTS:
                size = self.probe.sizes[letter] // 2 // steps[letter] * steps[letter]
                if size < least or not self._ask(smaller := self.probe.resized(**{letter: size})):
                    break
                self.probe = smaller
        if self.probe is not whole and not self._returns(self.probe) and self._returns(whole):
            self.probe = whole

    def _returns(self, probe: Probe) -> bool:
        trial = self.harness.attempt(probe)
        return trial is not None and trial.has_returned

    def _learn_gradients(self) -> None:
        form = self.example.form
        floats = [k for k, x in self.probe.inputs.items() if x.dtype and x.dtype.is_inexact]
        free = [x for x in floats if x not in self.example.unused | self.example.discrete]
        self._reform(differentiated=(*(form.marked or free), *self.read["parameters"]))
        tracked = self._reply()["autograd"]["tracked"] if self.example.form.differentiated else []
        if not any(tracked):
            raise OpError("syntax", "--grad needs a reference whose results have a gradient")
        trial = self.harness.attempt(self.probe)
        theirs = trial.autograd.get("tracked", []) if trial else []
        positions = [k for k, is_tracked in enumerate(tracked) if is_tracked]
        if len(theirs) == len(tracked) and any(theirs[k] for k in positions):
            names = [*form.written, *self.example.results]
            skipped = [k for k in positions if not theirs[k]]
            self.notes += [Note(f"The kernel's `{names[k]}` has no gradient.") for k in skipped]
            positions = [k for k in positions if theirs[k]]
        seeds = {f"{GRAD_OUTPUT}{k if positions[1:] else ''}": k for k in positions}
        seeds = {name + "_" * (name in self.given): k for name, k in seeds.items()}
        recipes = {
            name: TensorRecipe(None, None, Values(-2, 2, 40 + k, is_fine=True)) for name, k in seeds.items()
        }
        self.probe = replace(
            self.probe,
            arguments=self.probe.arguments | dict.fromkeys(seeds, TENSOR),
            operands=self.probe.operands | recipes,
        )
        self.may_write |= set(seeds) if GRAD_OUTPUT in self.may_write else set()
        self._reform(grad_outputs=seeds)
        if not form.marked and (trial := self.harness.attempt(self.probe)):
            self._drop_constants(trial)

    def _drop_constants(self, trial: Trial) -> None:
        """A table or a target gets no gradient, and the example has not said that it should."""
        names, missing = self.example.form.differentiated, trial.autograd.get("missing", [])
        constants = [name for name in missing if name in self.given]
        if constants and len(missing) < len(names):
            listed = ", ".join(f"`{name}`" for name in constants)
            hint = "To demand one, set requires_grad in the example"
            self.notes.append(Note(f"The kernel gives no gradient for {listed}. {hint}."))
            self._reform(differentiated=tuple(name for name in names if name not in constants))

    def _learn_scales(self) -> None:
        try:
            expectation = self.harness.expect(self.harness.build(self.probe))
        except InvalidCall as error:
            raise OpError("syntax", f"on the example, {error}") from None
        expected = expectation.expected
        self._update(scales=tuple(map(typical, expected)), is_finite=_are_finite(expected))
        if expectation.tolerance.is_set and all(
            passes_zeros(x, expectation.allowed(k)) for k, x in enumerate(expected)
        ):
            self.notes.append(Note("The tolerance is so wide that zeros would pass too.", is_gap=True))

    def _untested(self) -> Iterator[Note]:
        for name in self.read["unvaried"]:
            yield Note(f"`{name}` was passed as the example made it, and never varied.")
        if self.read["has_own_parameters"]:
            yield Note("The modules' parameters differ in shape, so each kept its own, without gradients.")


def _are_finite(results: dims.Results) -> bool:
    return all(np.isfinite(widened(x)).all() for x in results)


def _are_same(first: dims.Results, second: dims.Results | None) -> bool:
    if second is None or [x.shape for x in first] != [x.shape for x in second]:
        return False
    return all(
        np.allclose(widened(x), widened(y), 1e-6, 0, equal_nan=True)
        for x, y in zip(first, second, strict=True)
    )
