"""A registered op's gradient against the slope of its reference, by central differences.

A backward pass on the reference back end uses the op's own derivatives, so it cannot find fault with them.
"""

from collections.abc import Iterator, Sequence
from typing import Any

from opscope import engine
from opscope.engine.autograd.graph import Edge, Gradients, Node, attach, node_of
from opscope.engine.autograd.views import edge_for_use
from opscope.engine.core.device import Device
from opscope.engine.core.dtypes import from_numpy_dtype
from opscope.engine.core.lazy import np
from opscope.engine.core.tensor import Tensor
from opscope.workbench.accuracy.floats import Array, epsilon, magnitude, rounded, widened
from opscope.workbench.accuracy.slopes import Parts, Slopes, Terms, directions
from opscope.workbench.compare.conversions import Copier, contents_of
from opscope.workbench.compare.lockstep import operands_of, run_call, with_tensors
from opscope.workbench.compare.registered import Reference, leaves
from opscope.workbench.language import Call


class Differentiated:
    """A call that autograd recorded. It is made again with the program's own dtypes, layouts and device."""

    def __init__(self, before: Call, wanted: list[int], result: Any, device: Device) -> None:
        self.call, self._wanted, self._device = before, wanted, device
        self._arrived: dict[int, Tensor] = {}  # the gradient that the last backward pass gave each result
        self._is_new = True
        self.told: set[int] = set()  # the operands for which some slope was clear enough to tell
        for k, part in enumerate(leaves(result)):
            if isinstance(part, Tensor) and (node := node_of(part)):
                self._listen(node, part._history.output, k)

    def _listen(self, node: Node, output: int, position: int) -> None:
        backward = node.backward

        def listening(grads: Gradients) -> Gradients:
            if (grad := grads[output]) is not None:
                self._arrived[position] = Copier("engine", self._device)(grad)
            return backward(grads)

        node.backward = listening  # type: ignore[method-assign]

    def after_backward(self) -> dict[int, list[Slopes]]:
        """By operand. Raises OpError if the op or its reference refuses.

        The program's own gradient may hide a fault, as ones do for a softmax, so a random one is tried too.
        """
        arrived, self._arrived, is_new, self._is_new = self._arrived, {}, self._is_new, False
        found: dict[int, list[Slopes]] = {}
        for given in [arrived] * bool(arrived) + [{}] * is_new:
            for operand, slopes in self._slopes(given):
                found.setdefault(operand, []).append(slopes)
                self.told |= {operand} if slopes.is_telling and not given else set()
        return found

    def _slopes(self, given: dict[int, Tensor]) -> Iterator[tuple[int, Slopes]]:
        reference, random = Reference(self.call), np.random.default_rng(0)
        with engine.default_device(self._device), engine.enable_grad():
            result, weights, gradients = self._gradients(given)
        inputs = [widened(values) for values in reference.inputs]
        dtypes = [x.dtype for x in (*operands_of(self.call), *leaves(result)) if _is_inexact(x)]
        heaviest = max((magnitude(x).max(initial=0) for x in weights.values()), default=0)

        def weighted(operand: int) -> Terms:
            def terms(values: Array) -> tuple[Array, float]:
                results = reference.results(result, [*inputs[:operand], values, *inputs[operand + 1 :]])
                arrays = {k: np.asarray(results[k]) for k in weights}
                formats = [from_numpy_dtype(x.dtype) for x in arrays.values() if x.dtype.kind in "fc"]
                products = [(np.conj(weights[k]) * x).real.ravel() for k, x in arrays.items()]
                return np.concatenate([[], *products]), max(map(epsilon, formats), default=0)

            return terms

        for k, gradient in zip(self._wanted, gradients, strict=True):
            if inputs[k].size:
                with np.errstate(all="ignore"):
                    parts = Parts(weighted(k), inputs[k], gradient, max(dtypes, key=epsilon), random)
                    slopes = parts.slopes(heaviest)
                yield k, slopes

    def _gradients(self, given: dict[int, Tensor]) -> tuple[Any, dict[int, Array], list[Array]]:
        """The op's result, the gradient sent into each of its tensors, and those that come out."""
        call, random = with_tensors(self.call, Copier("engine", self._device)), np.random.default_rng(1)
        sources = [(operands_of(call)[k], _End([], [])) for k in self._wanted]
        for source, end in sources:
            attach(source, end)  # it is then no leaf, so the op may write it
        parts = dict(enumerate(leaves(result := run_call(call))))
        sent = given or {
            k: engine.tensor(rounded(directions(random, x.shape, x.dtype.is_complex), x.dtype))
            for k, x in parts.items()
            if _is_inexact(x)
        }
        weights = {k: widened(contents_of(x).values) for k, x in sent.items()}
        attach(root := engine.zeros(()), _End([edge_for_use(parts[k]) for k in sent], list(sent.values())))
        root.backward()
        gradients = [engine.zeros_like(x.detach()) if end.got is None else end.got for x, end in sources]
        return result, weights, [widened(contents_of(x).values) for x in gradients]


class _End(Node):
    """Either end of a graph: it keeps the gradient that it gets, and sends those that it was given."""

    def __init__(self, edges: Sequence[Edge | None], sent: Gradients) -> None:
        super().__init__("slope", edges)
        self._sent = sent
        self.got: Tensor | None = None

    def backward(self, grads: Gradients) -> Gradients:
        [self.got] = grads
        return self._sent

    def release(self) -> None:
        self._sent = []


def _is_inexact(part: Any) -> bool:
    return isinstance(part, Tensor) and part.dtype.is_inexact
