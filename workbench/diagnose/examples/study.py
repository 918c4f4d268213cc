"""An example while it is being learned: what is known so far, and the questions that can be put."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from itertools import count
from typing import Any

import numpy as np

from opscope.engine.core import dtypes
from opscope.engine.core.errors import UsageError
from opscope.engine.dispatch.traits import Role, Trait
from opscope.workbench.accuracy.floats import widened
from opscope.workbench.accuracy.policies import Results
from opscope.workbench.diagnose import layouts
from opscope.workbench.diagnose.child import Message
from opscope.workbench.diagnose.description import Description
from opscope.workbench.diagnose.errors import InvalidCall
from opscope.workbench.diagnose.examples import patterns
from opscope.workbench.diagnose.examples.dims import may_be_size
from opscope.workbench.diagnose.examples.facts import Example
from opscope.workbench.diagnose.examples.forms import Form, Given
from opscope.workbench.diagnose.harness import Harness
from opscope.workbench.diagnose.loaded import TENSOR
from opscope.workbench.diagnose.probes import Dim, Probe, TensorRecipe
from opscope.workbench.diagnose.process import KernelProcess
from opscope.workbench.diagnose.references import UserReference
from opscope.workbench.diagnose.report import Note, Request
from opscope.workbench.diagnose.trials import WRONG


class Study:
    """`probe` begins as the example itself, and ends as the call that a check varies."""

    def __init__(self, request: Request, process: KernelProcess) -> None:
        assert request.reference and request.example
        names = (request.kernel, request.reference, request.example)
        self.kernel, self._reference, example = map(process.function, names)
        form = Form(self.kernel.address, self._reference.address, example.address)
        self.read = read = process.read_example(example, form)
        self.given: dict[str, Given] = {k: x for k, x in read["arguments"].items() if isinstance(x, Given)}
        if not self.given:
            raise UsageError(f"`{example.name}` must return the arguments, with a tensor among them")
        if read["arrays"] == "numpy" and (request.grad or request.device != "cpu"):
            raise UsageError("--grad and --device need torch tensors, but the example has NumPy arrays")
        self.process, self.request = process, request._replace(arrays=read["arrays"])
        self.sizes = {size for x in self.given.values() for size in x.shape}
        self.integers = [name for name, x in self.given.items() if x.values.dtype.kind in "iu"]
        self.example = Example(read["form"], read["has_modules"])
        self.roles = dict.fromkeys(self.integers, Role.INDEX)
        self.may_write: set[str] = set()
        self.notes: list[Note] = []
        self.probe = self.as_given = self._first_probe()
        self.update()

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
        arguments = self.read["arguments"] | dict.fromkeys(operands, TENSOR)
        arguments |= {k: Dim(lettered(x)) for k, x in arguments.items() if may_be_size(k, x, self.sizes)}
        return Probe(arguments, operands, sizes)

    @property
    def form(self) -> Form:
        return self.example.form

    def update(self, *samples: Probe, **facts: Any) -> None:
        """Make the harness anew, from all that is known by now."""
        self.example = replace(self.example, **facts)
        description = Description(
            self.kernel.name,
            "returned",
            samples or (self.probe,),
            (dict.fromkeys(self.probe.arguments, False),),
            set(self.probe.operands),
            self._reference,
            traits=Trait.USER_CODE,
            roles=self.roles,
            example=self.example,
            may_write=frozenset(self.may_write - set(self.form.written)),
        )
        self.harness = Harness(self.request, self.process, description)
        assert isinstance(self.harness.reference, UserReference)
        self.reference = self.harness.reference

    def reform(self, **changes: Any) -> None:
        self.update(form=replace(self.form, **changes))

    def reply(self, probe: Probe) -> Message | None:
        """The reference's, to a forward call."""
        with suppress(InvalidCall):
            return self.reference.reply(self.harness.build(probe.forward))
        return None

    def results(self, probe: Probe) -> Results | None:
        with suppress(InvalidCall):
            return self.reference.results(self.harness.build(probe.forward))
        return None

    def ask(self, probe: Probe) -> Results | None:
        """The reference's results, unless they are empty, or less finite than the example's."""
        results = self.results(probe)
        if not results or not all(x.size for x in results):
            return None
        return results if are_finite(results) or not self.example.is_finite else None

    def kernel_agrees(self, probe: Probe) -> bool:
        trial = self.harness.attempt(probe)
        return trial is not None and trial.has_returned and not trial.kinds & {*WRONG, "shape"}

    def kernel_returns(self, probe: Probe) -> bool:
        trial = self.harness.attempt(probe)
        return trial is not None and trial.has_returned


@contextmanager
def on_the_example() -> Iterator[None]:
    """That the reference rejects this call is bad usage."""
    try:
        yield
    except InvalidCall as error:
        raise UsageError(f"on the example, {error}") from None


def are_finite(results: Results) -> bool:
    return all(np.isfinite(widened(x)).all() for x in results)
