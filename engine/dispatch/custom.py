"""Ops that users add."""

import warnings
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

from opscope.engine.core import dtypes
from opscope.engine.core.errors import OpError, SchemaError
from opscope.engine.core.lazy import np
from opscope.engine.dispatch import registry
from opscope.engine.dispatch.binding import Signature
from opscope.engine.dispatch.custom_derivatives import checked_derivatives, with_own_results
from opscope.engine.dispatch.op import Form, Like, Op, Sample
from opscope.engine.dispatch.pointwise import Pointwise
from opscope.engine.dispatch.reserved import RESERVED
from opscope.engine.dispatch.returns import check_returned, scalar_collection_problem
from opscope.engine.dispatch.schema import Schema, parse_schema
from opscope.engine.dispatch.traits import Trait
from opscope.engine.iterator import config
from opscope.engine.scalar.value import Value

Function = Callable[..., Any]


def register(
    schema: str,
    kernel: Function,
    *,
    pointwise: bool = False,
    int_to_float: bool = False,
    reference: Function | None = None,
    derivatives: Mapping[str, Function] | None = None,
    legacy: bool = False,
) -> Function:
    """Add an op, and return the function that calls it.

    `schema` is "ns::name(Tensor x) -> Tensor", or just "ns::name" to infer the rest from annotations.
    `kernel` takes tensors; with `pointwise` it takes one real number for each argument, and is compiled.
    `int_to_float` then computes integer inputs in float32. `reference` is the same op over NumPy arrays,
    for diffs. `derivatives` is as in an op record; without it, gradients flow through the engine calls
    that `kernel` makes. `legacy` turns the refusal of a Scalar[] return into a DeprecationWarning.
    """
    if not callable(kernel):
        raise SchemaError(f"a kernel must be callable, not {type(kernel).__name__}")
    signature = Signature(_allowed(_schema_of(schema, kernel), legacy))
    parsed = signature.schema
    name = f"{parsed.name}.{parsed.overload}" if parsed.overload else parsed.name
    short_names = dict.fromkeys([name, parsed.name, parsed.name.rpartition("::")[2]])
    yielded = [short for short in short_names if _is_yielded(short)]
    name = f"user::{name}" if name in yielded else name
    if _is_taken(name):
        raise SchemaError(f"an op named {name} is already registered")
    reserved = ["extra"] * parsed.is_vararg + ["out"] * pointwise
    for argument in signature.names:
        if argument in reserved or signature.names.count(argument) > 1:
            raise SchemaError(f"{name} cannot have an argument named `{argument}`, as that name is in use")
    run = _checked_kernel(signature, kernel)
    op = Op(
        name,
        "user",
        (getattr(kernel, "__doc__", None) or "A registered op.").strip().partition("\n")[0],
        (str(parsed),),
        with_own_results(name, run) if derivatives else run,
        reference and _by_position(signature, reference),
        Form.FUNCTION,
        samples=_samples(parsed),
        derivatives=checked_derivatives(signature, derivatives or {}),
        composite=not (derivatives or pointwise),
        tolerance_ulp=4,
        aliases=tuple(short for short in short_names if short != name and not _is_taken(short)),
    )
    registry.define(_as_pointwise(op, signature, kernel, int_to_float) if pointwise else op)
    registry.TAKEN_OVER.update(dict.fromkeys(yielded, name))
    return registry.FUNCTIONS[name]


def check_schema(text: str) -> str:
    """The schema in ATen's spacing, if a kernel may have it. Programs cannot register, but can ask this."""
    return str(Signature(_allowed(parse_schema(text), legacy=False)).schema)


registry.FUNCTIONS["check_schema"] = check_schema


def _is_taken(name: str) -> bool:
    return name in registry.SPELLINGS or name in registry.FUNCTIONS


def _is_yielded(name: str) -> bool:
    """Whether a built-in op gives up that name. The engine's own compositions go on using the built-in."""
    is_users = name in registry.TAKEN_OVER or (
        name in registry.SPELLINGS and registry.SPELLINGS[name].has(Trait.USER_CODE)
    )
    return _is_taken(name) and not is_users and name not in RESERVED


def _schema_of(text: str, kernel: Function) -> Schema:
    if isinstance(text, str) and "(" not in text:
        from opscope.engine.dispatch.annotations import infer_schema

        text = str(infer_schema(text, kernel))
    return parse_schema(text)


def _allowed(schema: Schema, legacy: bool) -> Schema:
    if problem := scalar_collection_problem(schema):
        if not legacy:
            raise SchemaError(problem)
        warnings.warn(problem, DeprecationWarning, stacklevel=3)
    return schema


def _by_position(signature: Signature, function: Function) -> Function:
    """`function`, called as the schema is written: its own parameter names need not match."""
    positional = signature.names[: signature.positional]

    def call(**arguments: Any) -> Any:
        extra = arguments.pop("extra") if signature.schema.is_vararg else {}
        return function(*[arguments.pop(name) for name in positional], **arguments, **extra)

    return call


def _checked_kernel(signature: Signature, kernel: Function) -> Function:
    call = _by_position(signature, kernel)

    def run(**arguments: Any) -> Any:
        try:
            result = call(**{name: _as_lists(value) for name, value in arguments.items()})
        except OpError:
            raise
        except Exception as error:
            problem = f"the kernel of {signature.schema.name} raised {type(error).__name__}: {error}"
            raise OpError("argument", problem) from error
        check_returned(signature.schema, result)
        return result

    return run


def _as_lists(value: object) -> object:
    return [_as_lists(item) for item in value] if isinstance(value, tuple) else value


def _samples(schema: Schema) -> tuple[Sample, ...]:
    """One call with the defaults, if only tensors are required."""
    required = [argument for argument in schema.arguments if argument.default is None]
    if all(argument.type.name == "Tensor" and not argument.keyword_only for argument in required):
        return (Sample(*[Like()] * len(required)),)
    return ()


def _as_pointwise(op: Op, signature: Signature, function: Function, int_to_float: bool) -> Op:
    schema, names = signature.schema, signature.names
    types = [argument.type.name for argument in schema.arguments]
    if [one.type.name for one in schema.returns] != ["Tensor"] or "Tensor" not in types:
        raise SchemaError(f"the pointwise op {op.name} must take a Tensor and return one Tensor")
    if unsupported := set(types) - {"Tensor", "Scalar", "float", "int"}:
        raise SchemaError(f"a pointwise op takes tensors and numbers, not {unsupported.pop()}")

    def body(*values: Value) -> Value:
        return Value("call", values[0].dtype, *values, payload=function)

    def elementwise(**arguments: Any) -> Any:
        return np.vectorize(function, otypes=[np.float64])(*(arguments[name] for name in names))

    # Numbers are operands too, so that a float beside integer tensors promotes them.
    preset = config.BINARY_FLOAT if int_to_float else config.BINARY
    kernel = Pointwise(op.name, body, tuple(names), preset, dtypes.REALS)
    return replace(
        op,
        run=lambda out=None, **arguments: kernel(*(arguments[name] for name in names), out=out),
        reference=op.reference or elementwise,
        traits=Trait.NONE if op.reference else Trait.OWN_REFERENCE,
        forms=Form.FUNCTION | Form.OUT,
        dtypes=dtypes.REALS,
        pointwise=kernel,
    )
