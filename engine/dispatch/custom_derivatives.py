"""The derivatives that a user gives with a registered op, and what its kernel must then do."""

from collections.abc import Callable, Mapping
from functools import wraps
from typing import Any

from opscope.engine.core.errors import OpError, SchemaError, suggestion
from opscope.engine.core.tensor import Tensor
from opscope.engine.dispatch.binding import Signature, describe_type
from opscope.engine.dispatch.calls import tensors_in

Function = Callable[..., Any]


def checked_derivatives(signature: Signature, derivatives: object) -> dict[str, Function]:
    if not isinstance(derivatives, Mapping) or not all(map(callable, derivatives.values())):
        raise SchemaError("`derivatives` must map the names of arguments to functions")
    return {name: _checked(signature, name, derivative) for name, derivative in derivatives.items()}


def _checked(signature: Signature, name: str, derivative: Function) -> Function:
    import inspect

    schema, names = signature.schema, signature.names
    if name not in names:
        hint = "; `self` is called `input` here" if name == "self" else ""
        raise SchemaError(f"{schema.name} has a derivative for `{name}`, which is not an argument{hint}")
    known = ["grad", "result", *(f"result{k}" for k in range(len(schema.returns)))]
    known += [argument + suffix for argument in names for suffix in ("", "_meta", "_offset")]
    title = f"the derivative of {schema.name} for `{name}`"
    for need, parameter in inspect.signature(derivative).parameters.items():
        if need not in known and parameter.default is parameter.empty:
            raise SchemaError(f"{title} asks for `{need}`, which the call lacks{suggestion(need, known)}")

    @wraps(derivative)
    def run(**needs: Any) -> Any:
        gradient = derivative(**needs)
        parts = gradient if isinstance(gradient, tuple | list) else [gradient]
        if not all(part is None or isinstance(part, Tensor) for part in parts):
            raise OpError("autograd", f"{title} must give a Tensor, not {describe_type(gradient)}")
        return gradient

    return run


def with_own_results(name: str, run: Function) -> Function:
    """A derivative is attached to the results, so under autograd they must be new tensors."""

    def functional_run(**arguments: Any) -> Any:
        tracked = [x.storage for x in tensors_in(arguments.values()) if x.storage.tracked]
        versions = [storage.version for storage in tracked]
        result = run(**arguments)
        if versions != [storage.version for storage in tracked]:
            problem = f"{name} has derivatives, so its kernel may not write an argument that autograd tracks"
            raise OpError("autograd", problem)
        return _cloned(result) if tracked else result

    return functional_run


def _cloned(result: Any) -> Any:
    if isinstance(result, tuple | list):
        return (list if isinstance(result, list) else tuple)(map(_cloned, result))
    return result._lazy_clone() if isinstance(result, Tensor) else result
