"""One op call, from Python arguments to its result: binding, tracing, autograd and versions."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any

from opscope.engine.core.errors import OpError
from opscope.engine.core.modes import modes
from opscope.engine.core.tensor import Tensor
from opscope.engine.dispatch.binding import bind, describe_type
from opscope.engine.dispatch.op import Form, Op
from opscope.engine.dispatch.schema import Schema
from opscope.engine.dispatch.trace import OpCall, Trace, label_of, note

Out = Tensor | tuple[Tensor, ...] | None
Differentiate = Callable[[Op, dict[str, Any], Out, bool, Callable[[], Any]], Any]


class Hooks:
    # Set by engine.autograd. It gets (op, arguments, out, in_place, run) for each call that touches tracked
    # storage, but for the functional calls of composite ops, and must return what `run()` returns.
    differentiate: Differentiate = staticmethod(lambda op, arguments, out, in_place, run: run())


def tensors_in(values: Iterable[object]) -> Iterator[Tensor]:
    for value in values:
        if isinstance(value, Tensor):
            yield value
        elif isinstance(value, (tuple, list)):
            yield from (item for item in value if isinstance(item, Tensor))


def call(op: Op, form: Form, args: tuple[object, ...], kwargs: dict[str, Any]) -> Any:
    if "inplace" in kwargs and Form.INPLACE_FLAG in op.forms and kwargs.pop("inplace"):
        form, args = Form.INPLACE, args or (kwargs.pop("input", None),)
    trace: Trace | None = modes.observer
    if trace is None or trace.current:
        return _bind_and_run(op, form, args, kwargs, None)
    suffix = "_" if form is Form.INPLACE else "" if kwargs.get("out") is None else ".out"
    trace.current = entry = OpCall(op, op.name + suffix, trace.position, modes.in_backward)
    trace.calls.append(entry)
    try:
        result = _bind_and_run(op, form, args, kwargs, entry)
    except OpError as error:
        entry.error = error
        raise
    finally:
        trace.current = None
    entry.results = tuple(trace.describe(tensor, "result") for tensor in tensors_in([result]))
    return result


def _bind_and_run(
    op: Op, form: Form, args: tuple[object, ...], kwargs: dict[str, Any], entry: OpCall | None
) -> Any:
    out = kwargs.pop("out") if "out" in kwargs and form is Form.FUNCTION and Form.OUT in op.forms else None
    requires_grad = op.family == "factory" and kwargs.pop("requires_grad", False)
    schema, arguments = bind(op, args, kwargs, as_method=form is not Form.FUNCTION)
    if out is not None:
        out = _checked_out(op, schema, out)
    if entry:
        shown = arguments if out is None else {**arguments, "out": out}
        modes.observer.tell_apart(tensors_in(shown.values()))
        entry.arguments = {name: modes.observer.describe(value, name) for name, value in shown.items()}
    in_place = form is Form.INPLACE
    result = run_bound(op, arguments, args[0] if in_place else out, in_place)  # type: ignore[arg-type]
    return result.requires_grad_(requires_grad) if requires_grad is not False else result


def _checked_out(op: Op, schema: Schema, out: object) -> Out:
    count = len(schema.returns)
    if count == 1 and isinstance(out, Tensor):
        return out
    if count > 1 and isinstance(out, tuple | list) and len(list(tensors_in(out))) == len(out) == count:
        return tuple(out)
    wanted = "a Tensor" if count == 1 else f"a tuple of {count} tensors"
    raise OpError("argument", f"{op.name}() needs `out` to be {wanted}, not {describe_type(out)}")


def run_bound(op: Op, arguments: dict[str, Any], out: Out, in_place: bool = False) -> Any:
    """Run a call whose arguments are bound. For the in-place form, `out` is the op's own input."""

    def run() -> Any:
        # A substitute for a composite op would skip the calls that its gradient flows through.
        if modes.substitute and not (op.composite and tracked):
            result = modes.substitute(op, arguments, out)
        else:
            result = op.run(**arguments) if out is None else op.run(**arguments, out=out)
        # One call moves a version by one, however many steps it took.
        for tensor, version in written:
            tensor.storage.version = version + 1
            note(
                "version", f"`{label_of(tensor, 'out')}` was written: version {version} becomes {version + 1}"
            )
        return result

    written = [] if out is None else [(tensor, tensor.storage.version) for tensor in tensors_in([out])]
    tracked = any(tensor.storage.tracked for tensor in tensors_in([*arguments.values(), out]))
    if tracked and not (op.composite and out is None):
        return Hooks.differentiate(op, arguments, out, in_place, run)
    return run()
