"""Predicting ATen's steps for a traced call, by following its op's plan on tensors without data."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import cache
from importlib import import_module
from inspect import Parameter, signature
from typing import Any
from warnings import catch_warnings

from opscope.engine.aten.declare import LENIENCIES, Unknown, declaration_of
from opscope.engine.aten.iterators import COPY_OP, FILL_OP, AtenIterator, purpose_of
from opscope.engine.core import dtypes
from opscope.engine.core.device import CPU, META, Device
from opscope.engine.core.errors import REJECTIONS, OpError
from opscope.engine.core.modes import assigned, default_device, grad_mode, plan_only
from opscope.engine.core.storage import Storage
from opscope.engine.core.tensor import Tensor
from opscope.engine.dispatch.calls import run_bound, tensors_in
from opscope.engine.dispatch.interceptors import BoundCall, Interceptor, active
from opscope.engine.dispatch.trace import OpCall, Source, Step, TensorInfo, Trace
from opscope.engine.dispatch.traits import Trait
from opscope.engine.iterator.build import build
from opscope.engine.iterator.config import COPY
from opscope.engine.iterator.plan import Operand, Plan

_UNNAMED = "temporary"
_LONGEST_LABEL = 28
_FIRST_TEMPORARY = 2**32  # the storages of the call keep their numbers, which are lower
_INNER_OPS = {"copy": COPY_OP, "fill": FILL_OP}  # the engine's kernels that ATen reaches through an op


@dataclass(frozen=True)
class Prediction:
    steps: tuple[Step, ...] = ()  # in order: iterators, loops that have none, and plain events
    unknown: str = ""  # what is not known, if anything: then `steps` may lack some

    @property
    def iterators(self) -> list[AtenIterator]:
        """Those that ATen builds."""
        return [_as_iterator(step) for step in self.steps if step.plan and step.is_built]

    @property
    def passes(self) -> list[AtenIterator]:
        """The iterators, and the casts for which ATen has a routine that needs none."""
        return [_as_iterator(step) for step in self.steps if step.plan]


def predict(call: OpCall) -> Prediction:
    if call.prediction is None:
        import_module("opscope.engine.aten.plans")
        call.prediction = _Predictor(call).predict()
    prediction: Prediction = call.prediction
    return prediction


def refusal_source(error: OpError, call: OpCall | None) -> Source:
    """Whether PyTorch is predicted to refuse too. `call` is the one that was refused, if it was one."""
    if error.kind not in (*REJECTIONS, "device"):
        return "engine"
    import_module("opscope.engine.aten.plans")
    if not (call and call.error and call.arguments):
        return "predicted"
    accepts = LENIENCIES.get(call.op.name)
    # Given no elements, many of ATen's ops return before they look at dtypes. Its iterator always looks.
    is_empty = any(isinstance(x, TensorInfo) and not x.meta.numel for x in call.arguments.values())
    is_unchecked = error.kind == "dtype" and is_empty and not call.main_step
    return "engine" if is_unchecked or (accepts and accepts(call)) else "predicted"


def _as_iterator(step: Step) -> AtenIterator:
    return AtenIterator(step.stages, step.inside, step.times, step.purpose)


@dataclass
class _Predictor(Interceptor):
    """Runs each op's plan in place of the op, or the op itself where that is the plan."""

    traced: OpCall
    trace: Trace = field(default_factory=lambda: Trace(_FIRST_TEMPORARY))
    depth: int = 0
    unknown: str = ""
    lasting: set[int | None] = field(default_factory=set)  # the storages that outlast the call
    storages: dict[int, Storage] = field(default_factory=dict)
    tensors: dict[TensorInfo, Tensor] = field(default_factory=dict)

    def predict(self) -> Prediction:
        traced = self.traced
        if traced.error and not traced.arguments:
            return Prediction()
        self.trace.current = OpCall(traced.op, traced.spelling, None, traced.is_backward)
        device = traced.results[0].meta.device if traced.results else CPU
        with plan_only(), grad_mode(True), default_device(device), catch_warnings(action="ignore"):
            arguments = {name: self._restored(value) for name, value in traced.arguments.items()}
            in_place = traced.spelling == f"{traced.op.name}_"
            out = tensors_in(arguments.values())[0] if in_place else arguments.pop("out", None)
            try:
                with assigned(active, "interceptors", (self.trace, self)):
                    run_bound(BoundCall(traced.op, self._resolved(arguments, out), out, in_place))
            except OpError as error:
                if not traced.error:
                    why = "it depends on the values" if error.needs_values else str(error)
                    self._give_up(f"what ATen does for this `{traced.op.name}` is not known: {why}")
        self.lasting |= set(self.storages)
        return Prediction(tuple(x for step in self._steps for x in self._finished(step)), self.unknown)

    def _resolved(self, arguments: dict[str, Any], out: Any) -> dict[str, Any]:
        """ATen first clones a lazily conjugated or negated input, but for copies and products."""
        op, lazy = self.traced.op, {id(x) for info, x in self.tensors.items() if info.is_lazy}
        if not lazy or op.has(Trait.VIEWS):
            return arguments
        is_written = any(id(x) in lazy for x in tensors_in([out]))
        if is_written or op.composite or not op.has(Trait.ELEMENTWISE, Trait.REDUCES) or op.has(Trait.COPIES):
            self._give_up(f"nothing is known of what ATen does for `{op.name}` of a lazily conjugated tensor")
            return arguments
        with assigned(self, "depth", 1):
            return {name: x.clone() if id(x) in lazy else x for name, x in arguments.items()}

    def run(self, call: BoundCall, proceed: Callable[[], Any]) -> Any:
        start, name = len(self._steps), call.op.name + "_" * call.in_place
        self.depth += 1
        try:
            result = self._follow(call, proceed)
        finally:
            self.depth -= 1
            taken = (step for step in self._steps[start:] if step.title != "version")  # of temporaries
            self._steps[start:] = [_within(step, name, is_inner=self.depth > 0) for step in taken]
        self._label(result, call)
        return result

    @property
    def _steps(self) -> list[Step]:
        assert self.trace.current
        return self.trace.current.steps

    def _follow(self, call: BoundCall, proceed: Callable[[], Any]) -> Any:
        declaration, name = declaration_of(call.op), call.op.name
        device = self._device_of(call)
        if device is META or (declaration and device is not CPU and not declaration.holds_on_gpu):
            declaration, name = None, f"{name}` on `{device}"
        if declaration and not declaration.function:
            return self._kept(proceed())
        if not declaration:
            self._give_up(f"nothing is known of what ATen does for `{name}`")
        result = self._kept(self._result_of(call, proceed))
        if declaration and declaration.function:
            start = len(self._steps)
            try:
                self._kept(self._call_plan(declaration.function, call, tensors_in([result])))
            except Unknown as unknown:
                del self._steps[start:]
                self._give_up(f"nothing is known of what ATen does for `{name}` {unknown}")
        return result

    def _device_of(self, call: BoundCall) -> Device:
        results = self.traced.results if self.depth == 1 else ()
        metas = [x.meta for x in tensors_in(call.arguments.values())] + [x.meta for x in results]
        return next((meta.device for meta in metas if meta.device is not CPU), CPU)

    def _result_of(self, call: BoundCall, proceed: Callable[[], Any]) -> Any:
        """From the engine, which takes its own steps unrecorded."""
        if self.depth > 1:
            with assigned(active, "interceptors", ()):
                return proceed()
        if self.traced.error:
            raise self.traced.error
        results = [self._restored(info._replace(label="out")) for info in self.traced.results]
        for out, result in zip(tensors_in([call.out]), results, strict=False):
            out.storage.nbytes, out.meta = max(out.storage.nbytes, result.storage.nbytes), result.meta
        for result in results:
            result.storage.nbytes = max(info.storage_bytes for info in self.traced.results)
        return results if call.out is None else call.out

    def _call_plan(self, function: Callable[..., Any], call: BoundCall, results: list[Tensor]) -> Any:
        given = call.arguments | {"out": call.out, "results": results, "name": call.op.name}
        given["result"] = results[0] if results else None
        if call.out is None:
            for result in results if self.depth > 1 else ():
                self._name_new(result, call)
        tensors = tensors_in(given.values())
        for key in ("dim", "dims") if any(x.meta.names for x in tensors) else ():
            given[key] = _by_position(given.get(key), tensors[0])
        metas = [tensor.meta for tensor in tensors]
        for tensor in tensors:
            tensor.meta = tensor.meta.replace(names=None)
        try:
            wanted = _parameters(function)
            return function(**(given if wanted is None else {k: x for k, x in given.items() if k in wanted}))
        finally:
            for tensor, meta in zip(tensors, metas, strict=True):
                tensor.meta = meta

    def _kept(self, result: Any) -> Any:
        if self.depth == 1:
            self.lasting |= {self.trace.storage_id(tensor.storage) for tensor in tensors_in([result])}
        return result

    def _give_up(self, why: str) -> None:
        self.unknown = self.unknown or f"{why}; `opscope trace` observes it in your own PyTorch"

    def _label(self, result: Any, call: BoundCall) -> None:
        for tensor in tensors_in([result]):
            self._name_new(tensor, call)

    def _name_new(self, tensor: Tensor, call: BoundCall) -> None:
        if self.trace.label_of(tensor, ""):
            return
        label, source = _UNNAMED, next(iter(tensors_in(call.arguments.values())), None)
        if source is not None and call.op.has(Trait.VIEWS, Trait.CONVERTS):
            label = self.trace.label_of(source, _UNNAMED)
            label = label if tensor.storage is source.storage else _copy_label(label)
        elif source is not None:
            named = f"{call.op.name}({self.trace.label_of(source, _UNNAMED)})"
            label = named if len(named) <= _LONGEST_LABEL else label
        self.trace.label(tensor, label)

    def _restored(self, value: Any) -> Any:
        """An argument with a tensor in place of each TensorInfo, aliased as they were."""
        if not isinstance(value, TensorInfo):
            return tuple(map(self._restored, value)) if type(value) is tuple else value
        if value.storage_id not in self.storages:
            self.storages[value.storage_id] = storage = Storage.allocate(
                value.meta.device, value.storage_bytes
            )
            storage.version = value.version
            self.trace.number_storage(storage, value.storage_id)
        if value not in self.tensors:
            self.tensors[value] = tensor = Tensor(self.storages[value.storage_id], value.meta, value.offset)
            self.trace.label(tensor, value.label)
            if value.requires_grad:
                self.trace.storages_with_grad.add(self.trace.storage_id(tensor.storage))
        return self.tensors[value]

    def _finished(self, step: Step) -> Iterator[Step]:
        """A step as ATen takes it, between the copies that fill and empty its cast temporaries."""
        if step.source == "engine":
            return
        step = step._replace(source="predicted", job=None, is_main=False)
        if not (plan := step.plan):
            is_noise = step.inside and not step.stages and step.purpose != "kernel"
            yield from () if is_noise else [step]
            return
        if step.inside[-1:] == (COPY_OP,) or step.title == COPY_OP:
            yield self._as_copy(step, plan)
            return
        for operand in plan.inputs:
            if operand.temporary:
                inside = (*step.inside, "to", "_to_copy", COPY_OP)
                yield self._as_copy(step._replace(inside=inside), _copy_plan(_temporary(operand), operand))
        yield step._replace(purpose=purpose_of(step.inside, plan, has_temporary=False))
        for operand in plan.outputs:
            if operand.temporary:
                inside = (*step.inside, COPY_OP)
                yield self._as_copy(step._replace(inside=inside), _copy_plan(operand, _temporary(operand)))

    def _as_copy(self, step: Step, plan: Plan) -> Step:
        """Only now is it known which of its ends are temporaries, and so what to call them."""
        target, source = plan.operands
        assert target.meta and source.meta
        is_spread = source.meta.numel < target.meta.numel or 0 in source.meta.strides
        writes_temporary = target.storage_id not in self.lasting
        has_temporary = writes_temporary or not (source.storage_id in self.lasting or is_spread)
        if target.label in ("out", _UNNAMED):
            target = target._replace(label=_copy_label(source.label) if writes_temporary else "out")
        operands = [x._replace(stride_bytes=None) for x in (target._replace(role="write"), source)]
        return step._replace(
            title=COPY_OP,
            detail="",
            stages=build(COPY, operands).stages,
            purpose=purpose_of(step.inside, plan, has_temporary=has_temporary),
            is_built=not _converts_without_iterator(target, source),
        )


def _within(step: Step, name: str, *, is_inner: bool) -> Step:
    """A step that has come out of a call of `name`."""
    if not step.inside and step.stages and (inner := _INNER_OPS.get(step.title)):
        step = step._replace(title=inner, inside=(inner,) * (inner != name))
    elif not step.title or (not step.inside and step.stages and step.title not in _INNER_OPS.values()):
        step = step._replace(title=name)
    return step._replace(inside=(name, *step.inside)) if is_inner else step


def _copy_label(label: str) -> str:
    return label if label == _UNNAMED or label.startswith("copy of ") else f"copy of {label}"


def _temporary(operand: Operand) -> Operand:
    return Operand(_copy_label(operand.label), "read", operand.temporary)


def _copy_plan(target: Operand, source: Operand) -> Plan:
    target, source = (x._replace(temporary=None, will_resize=False, tensor_id=None) for x in (target, source))
    return Plan(COPY, (target._replace(role="write"), source._replace(role="read", is_mask=False)))


def _converts_without_iterator(target: Operand, source: Operand) -> bool:
    """On the CPU, FBGEMM converts between float16 and float32 tensors that lie alike."""
    a, b = target.meta, source.meta
    assert a and b
    if {a.dtype, b.dtype} != {dtypes.float16, dtypes.float32} or {a.device, b.device} != {CPU}:
        return False
    lie_alike = (a.is_contiguous and b.is_contiguous) or (a.is_dense and a.strides == b.strides)
    return a.shape == b.shape and lie_alike


def _by_position(dim: Any, tensor: Tensor) -> Any:
    if isinstance(dim, tuple):
        return tuple(_by_position(one, tensor) for one in dim)
    return tensor.names.index(dim) if isinstance(dim, str) and dim in tensor.names else dim


@cache
def _parameters(function: Callable[..., Any]) -> frozenset[str] | None:
    """None if it takes any keyword."""
    parameters = signature(function).parameters
    return (
        None if any(x.kind is Parameter.VAR_KEYWORD for x in parameters.values()) else frozenset(parameters)
    )
