"""One op call, from Python arguments to its result: binding, tracing, autograd and versions."""

from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager
from dataclasses import dataclass
from functools import partial
from typing import Any

from opscope.engine.core.dtypes import DType
from opscope.engine.core.errors import OpError
from opscope.engine.core.modes import modes
from opscope.engine.core.tensor import Tensor
from opscope.engine.dispatch import interceptors
from opscope.engine.dispatch.binding import bind, describe_type
from opscope.engine.dispatch.interceptors import BoundCall, Interceptor, Out, active, intercepting
from opscope.engine.dispatch.op import Form, Op
from opscope.engine.dispatch.schema import Schema
from opscope.engine.dispatch.trace import OpCall, Trace, current_trace, note
from opscope.engine.dispatch.traits import Trait

Substitute = Callable[[Op, dict[str, Any], Out], Any]

_ONLY_MOVE = Trait.VIEWS | Trait.COPIES | Trait.CREATES | Trait.USER_CODE


def tensors_in(values: Iterable[object]) -> list[Tensor]:
    """Those among `values`, and in its lists and tuples."""
    tensors = []
    for value in values:
        if isinstance(value, Tensor):
            tensors.append(value)
        elif isinstance(value, (tuple, list)):
            tensors += [item for item in value if isinstance(item, Tensor)]
    return tensors


def each_of(value: Any, kind: type, convert: Callable[[Any], object]) -> Any:
    """Convert `value` if it is of that kind, or else such items of it if it is a tuple."""
    if isinstance(value, kind):
        return convert(value)
    if isinstance(value, tuple) and any(isinstance(item, kind) for item in value):
        return tuple(convert(item) if isinstance(item, kind) else item for item in value)
    return value


def call(op: Op, form: Form, args: tuple[object, ...], kwargs: dict[str, Any]) -> Any:
    if "inplace" in kwargs and Form.INPLACE_FLAG in op.forms and kwargs.pop("inplace"):
        form, args = Form.INPLACE, args or (kwargs.pop("input", None),)
    trace = current_trace()
    if trace is None or trace.current:
        return _bind_and_run(op, form, args, kwargs, None)
    suffix = "_" if form is Form.INPLACE else "" if kwargs.get("out") is None else ".out"
    trace.current = entry = OpCall(op, op.name + suffix, trace.position, trace.in_backward)
    trace.calls.append(entry)
    try:
        result = _bind_and_run(op, form, args, kwargs, trace)
    except OpError as error:
        entry.error = error
        raise
    finally:
        trace.current = None
    entry.results = tuple(trace.describe(tensor, "result") for tensor in tensors_in([result]))
    return result


def _bind_and_run(
    op: Op, form: Form, args: tuple[object, ...], kwargs: dict[str, Any], trace: Trace | None
) -> Any:
    out = kwargs.pop("out") if "out" in kwargs and form is Form.FUNCTION and Form.OUT in op.forms else None
    requires_grad = op.family == "factory" and kwargs.pop("requires_grad", False)
    schema, arguments = bind(op, args, kwargs, as_method=form is not Form.FUNCTION)
    if out is not None:
        out = _checked_out(op, schema, out)
    if not (op.traits & _ONLY_MOVE or op.positions):  # an indexed write refuses them where it adds
        _refuse_storage_dtypes(op, [*arguments.values(), out])
    if trace and trace.current:
        shown = arguments if out is None else {**arguments, "out": out}
        trace.tell_apart(tensors_in(shown.values()))
        trace.current.arguments = {name: trace.describe(value, name) for name, value in shown.items()}
    in_place = form is Form.INPLACE
    result = run_bound(BoundCall(op, arguments, args[0] if in_place else out, in_place))  # type: ignore[arg-type]
    return result.requires_grad_(requires_grad) if requires_grad is not False else result


def _refuse_storage_dtypes(op: Op, values: list[Any]) -> None:
    for value in (*tensors_in(values), *values):
        dtype = value.meta.dtype if isinstance(value, Tensor) else value
        if type(dtype) is DType and dtype.is_storage_only:
            raise OpError(
                "unsupported",
                f"the engine only stores and casts {dtype}; convert with to() before {op.name}()",
            )


def _checked_out(op: Op, schema: Schema, out: object) -> Out:
    count = len(schema.returns)
    if count == 1 and isinstance(out, Tensor):
        return out
    if count > 1 and isinstance(out, tuple | list) and len(tensors_in(out)) == len(out) == count:
        return tuple(out)
    wanted = "a Tensor" if count == 1 else f"a tuple of {count} tensors"
    raise OpError("argument", f"{op.name}() needs `out` to be {wanted}, not {describe_type(out)}")


def run_bound(call: BoundCall) -> Any:
    op, arguments, out, _ = call
    run = partial(op.run, **arguments) if out is None else partial(op.run, **arguments, out=out)
    for interceptor in active.interceptors:
        run = partial(interceptor.run, call, run)
    if out is not None:
        run = partial(_count_write, out, run)
    if not (op.composite and out is None) and (_is_tracked(call) or _makes_unrecorded_views(call)):
        for interceptor in interceptors.on_tracked_storage:
            run = partial(interceptor.run, call, run)
    return run()


def _is_tracked(call: BoundCall) -> bool:
    for value in (*call.arguments.values(), call.out):
        for item in value if isinstance(value, (tuple, list)) else (value,):
            if isinstance(item, Tensor) and item.storage.tracked:
                return True
    return False


def _makes_unrecorded_views(call: BoundCall) -> bool:
    """Autograd must know a view from no_grad(), and its views, in case a gradient is later written to one."""
    return call.op.family == "view" and (not modes.grad_enabled or bool(call.arguments["input"]._history))


def _count_write(out: Out, run: Callable[[], Any]) -> Any:
    """One call moves a version by one, however many steps it took."""
    written = [(tensor, tensor.storage.version) for tensor in tensors_in([out])]
    result, trace = run(), current_trace()
    for tensor, version in written:
        tensor.storage.version = version + 1
        if trace:
            label = trace.label_of(tensor, "out")
            note("version", f"`{label}` was written: version {version} becomes {version + 1}")
    return result


@dataclass
class _Substitution(Interceptor):
    substitute: Substitute

    def run(self, call: BoundCall, proceed: Callable[[], Any]) -> Any:
        if call.op.composite and _is_tracked(call):  # its gradient flows through the calls that it makes
            return proceed()
        return self.substitute(call.op, call.arguments, call.out)


def substituting(substitute: Substitute | None) -> AbstractContextManager[None]:
    """A block in which `substitute(op, arguments, out)` runs in place of each op's own code."""
    return intercepting(_Substitution, _Substitution(substitute) if substitute else None)
