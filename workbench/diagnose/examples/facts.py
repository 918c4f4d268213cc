"""What is known about an example, once the reference and the kernel have been asked."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from math import prod

import numpy as np

from opscope.workbench.accuracy.any_kernel import AnyKernel
from opscope.workbench.accuracy.floats import widened
from opscope.workbench.diagnose.examples.forms import Form
from opscope.workbench.diagnose.loaded import LoadedCall
from opscope.workbench.diagnose.probes import Probe
from opscope.workbench.diagnose.report import Note


@dataclass(frozen=True)
class Example:
    form: Form
    has_modules: bool = False
    results: tuple[str, ...] = ()  # the names of those that are returned, less the gradients
    scales: tuple[float, ...] = ()  # the typical size of each result, and of each gradient
    result_ranks: tuple[int, ...] = ()
    is_finite: bool = True  # whether all its results are
    discrete: frozenset[str] = frozenset()  # masks and the like
    unused: frozenset[str] = frozenset()  # arguments on which no result of the reference depends
    ranks: tuple[Probe, ...] = ()  # the call with more or fewer dims
    steps: Mapping[str, int] = field(default_factory=dict)  # what each size is a multiple of
    floors: Mapping[str, int] = field(default_factory=dict)  # the least sizes that its integers allow
    usual: Probe | None = None  # the call that all others vary
    notes: tuple[Note, ...] = ()

    def admits(self, probe: Probe) -> bool:
        """Whether the probe has sizes and a rank that are known to mean the same to both functions."""
        if not self.usual or probe.group in ("degenerate", "broadcast"):
            return True
        if not any(_dims(probe) == _dims(known) for known in (self.usual, *self.ranks)):
            return False
        sizes = {letter: probe.sizes[letter] for letter in probe.letters}
        return all(
            size >= self.floors.get(letter, 1) and (size == 1 or size % self.steps.get(letter, 1) == 0)
            for letter, size in sizes.items()
        )

    def objection(self, call: LoadedCall, expectation: AnyKernel) -> str | None:
        """Why the reference's results show that it was not meant for this call."""
        if not self.usual:
            return None
        inputs, results = call.tensors.values(), (*expectation.expected, *expectation.plain)
        is_asked_for = any(x.unusual in ("NaN", "inf", "-inf") or 0 in x.shape for x in inputs)
        unsound = (lambda x: ~np.isfinite(x)) if self.is_finite else np.isnan
        if not is_asked_for and any(not x.size or unsound(widened(x)).any() for x in results):
            return "the reference's result is empty, or not finite"
        has_usual_ranks = all(
            len(call.tensors[k].shape) == len(x.dims or ()) for k, x in self.usual.inputs.items()
        )
        if has_usual_ranks and any(
            x.ndim != rank for x, rank in zip(results, self.result_ranks, strict=False)
        ):
            return "the reference squeezes its result"
        return None

    def is_delicate(self, call: LoadedCall) -> bool:
        """Whether a sound formula may cancel here though it does not on the example, as in a norm of two."""
        usual = self.usual
        if not usual:
            return False
        growth = [prod(call.tensors[name].shape) - prod(usual.shape_of(name)) for name in usual.inputs]
        is_smaller = max(growth) <= 0 and min(growth) < 0
        return is_smaller or any(x.unusual or x.is_expanded for x in call.inputs.values())


def _dims(probe: Probe) -> list[tuple[str, ...] | None]:
    return [operand.dims for operand in probe.inputs.values()]
