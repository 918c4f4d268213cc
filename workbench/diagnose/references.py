"""Where the right results come from: the op's own reference, or a function of the user's."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

import numpy as np

from opscope.engine.core import dtypes
from opscope.engine.core.arrays import tensor_over
from opscope.engine.core.device import CPU
from opscope.engine.core.dtypes import DType
from opscope.engine.core.errors import OpError, UsageError
from opscope.engine.core.meta import TensorMeta, tensor_meta
from opscope.engine.core.modes import plan_only
from opscope.engine.dispatch.binding import bind
from opscope.engine.dispatch.calls import tensors_in
from opscope.engine.dispatch.op import Op
from opscope.workbench.accuracy.any_kernel import AnyKernel
from opscope.workbench.accuracy.evaluation import evaluate, run_op
from opscope.workbench.accuracy.floats import Array, widened, widest
from opscope.workbench.accuracy.fused_kernel import FusedKernel
from opscope.workbench.calls import Symbol
from opscope.workbench.diagnose.child import Message
from opscope.workbench.diagnose.description import Description, is_required
from opscope.workbench.diagnose.errors import InvalidCall, ReferenceRejected, Unbuildable, Uncallable
from opscope.workbench.diagnose.invoking import Invoker
from opscope.workbench.diagnose.loaded import CONSTANTS, LoadedCall
from opscope.workbench.diagnose.process import Ended
from opscope.workbench.diagnose.trials import array_of


class _AnyValues(AnyKernel):
    """For an op that has no reference, such as a random one."""

    expected = ()

    def wrong(self, position: int, actual: Array, precision: DType | None = None) -> Array:
        return np.zeros(np.shape(actual), bool)


class OpReference:
    def __init__(self, description: Description, op: Op) -> None:
        self.description, self.op = description, op

    def metas(self, call: LoadedCall) -> tuple[TensorMeta, ...]:
        with _op_call(), plan_only():
            result = run_op(self.op, *self._bound(call))
        return tuple(tensor.meta for tensor in tensors_in([result]))

    def expect(self, call: LoadedCall) -> AnyKernel:
        if self.op.reference is None:
            return _AnyValues(_inputs(call), self.metas(call), lambda _: ())
        with _op_call():
            evaluation = evaluate(self.op, *self._bound(call))

        def exact(changes: dict[str, Array]) -> tuple[Array, ...]:
            arrays = call.mapped(lambda k: changes[k] if k in changes else widened(call.tensors[k].values))
            is_changed = call.mapped(changes.__contains__)
            names = [name for name in arrays.keys() - call.scalars.keys() if np.any(is_changed[name])]
            with _op_call():
                return evaluation.exact(**{"input" if k == "self" else k: arrays[k] for k in names})

        expectation = AnyKernel(_inputs(call), evaluation.metas, exact, self.op, evaluation, bool(call.outs))
        with _op_call():
            _ = expectation.expected  # it may refuse the values
        return expectation

    def _bound(self, call: LoadedCall) -> tuple[dict[str, Any], Any]:
        tensors = {name: tensor_over(placed.values) for name, placed in call.tensors.items()}
        given = {k: CONSTANTS[x] if isinstance(x, Symbol) else x for k, x in call.mapped(tensors.get).items()}
        out = given.pop("out", None)
        is_in_place = self.description.output == "in-place"
        return bind(self.op, (), given)[1], tensors[call.written[0]] if is_in_place else out


@contextmanager
def _op_call() -> Iterator[None]:
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    except OpError as error:
        raise InvalidCall(error.kind, str(error)) from None
    except Exception as error:  # a registered op's reference is the user's code
        raise ReferenceRejected("argument", f"the reference raised {type(error).__name__}: {error}") from None


class UserReference:
    """It gets contiguous operands on the CPU."""

    def __init__(self, invoker: Invoker, timeout: float) -> None:
        self.invoker, self.description, self.timeout = invoker, invoker.description, timeout
        self._has_answered = False
        self.seconds = 0.0  # that its last call took
        self.takes_out = is_required(invoker.signature and invoker.signature.parameters.get("out"))

    def metas(self, call: LoadedCall) -> tuple[TensorMeta, ...]:
        if not call.written and self.description.output == "out" and self.takes_out:
            shape = np.broadcast_shapes(*(x.shape for x in call.tensors.values()))
            dtype = max((x.dtype for x in call.tensors.values()), key=lambda x: (x.kind, x.itemsize))
            return (tensor_meta(shape, None, dtype, CPU),)
        return _metas(call, self.results(call))

    def expect(self, call: LoadedCall) -> AnyKernel:
        plain = self.results(call)
        metas, centre = _metas(call, plain), self._exact(call, {})
        shapes = [meta.shape for meta in metas]
        if [x.shape for x in centre] != shapes:
            raise ReferenceRejected("shape", "the reference's results have other shapes in float64")

        def exact(changes: dict[str, Array]) -> tuple[Array, ...]:
            """Where it has no like result for other values, they excuse nothing."""
            with suppress(ReferenceRejected):
                moved = self._exact(call, changes) if changes else centre
                if [x.shape for x in moved] == shapes:
                    return moved
            return centre

        if example := self.description.example:
            scales, discrete = example.scales, example.discrete
            return FusedKernel(_inputs(call), metas, exact, plain=plain, scales=scales, discrete=discrete)
        return AnyKernel(_inputs(call), metas, exact, self.description.op, None, bool(call.outs), plain)

    def _exact(self, call: LoadedCall, changes: dict[str, Array]) -> tuple[Array, ...]:
        wide = {name: x.packed().cast(widest(x.dtype)) for name, x in call.tensors.items()}
        wide |= {name: wide[name].holding(values) for name, values in changes.items()}
        try:
            return self.results(call.changing(wide))
        except ReferenceRejected:  # a reference for one dtype only
            return self.results(
                call.changing({name: x.cast(call.tensors[name].dtype) for name, x in wide.items()})
            )

    def reply(self, call: LoadedCall) -> Message:
        call = call.changing({name: tensor.packed() for name, tensor in call.tensors.items()})
        try:
            reply = self.invoker.run(call, "cpu", self.timeout, with_out=self.takes_out)
        except Ended as ended:
            if self._has_answered:
                raise ReferenceRejected("limit", f"the reference {ended}") from None
            raise UsageError(f"the reference {ended}") from None
        except (Uncallable, Unbuildable) as error:
            raise ReferenceRejected("argument", str(error)) from None
        if "error" in reply:
            raise ReferenceRejected("argument", f"the reference raised {reply['error']['text']}")
        self._has_answered, self.seconds = True, reply["seconds"]
        return reply

    def results(self, call: LoadedCall) -> tuple[Array, ...]:
        reply = self.reply(call)
        if self.description.example:
            return _of_an_example(call, reply)
        if any("other" in result for result in reply["results"]):
            if not call.written:
                raise ReferenceRejected("argument", "the reference returned no array")
            return tuple(reply["after"][name].values for name in call.written)
        results = tuple(map(array_of, reply["results"]))
        if call.written and [x.shape for x in results] != [call.tensors[k].shape for k in call.written]:
            raise ReferenceRejected("shape", "the reference's result does not have the shape of the output")
        return results


def _of_an_example(call: LoadedCall, reply: Message) -> tuple[Array, ...]:
    returned = reply["results"]
    if what := next((x["other"] for x in returned if "other" in x), None):
        raise ReferenceRejected("argument", f"the reference returned {what}, which is no array")
    if not returned and not call.written:
        raise ReferenceRejected("argument", "the reference returned nothing, and changed no argument")
    if len(returned) != len(call.returned):
        raise ReferenceRejected("shape", f"the reference gives {len(returned)} results")
    if any(x.get("data", ()) is None for x in returned):
        raise ReferenceRejected("limit", "the reference's result is too large")
    return (*(reply["after"][name].values for name in call.written), *map(array_of, returned))


def _metas(call: LoadedCall, results: tuple[Array, ...]) -> tuple[TensorMeta, ...]:
    arrays = [*(call.tensors[name].values for name in call.written), *results[len(call.written) :]]
    return tuple(tensor_meta(x.shape, None, dtypes.from_numpy_dtype(x.dtype), CPU) for x in arrays)


def _inputs(call: LoadedCall) -> dict[str, Array]:
    return {name: tensor.values for name, tensor in call.inputs.items()}
