"""Record builders for pointwise ops, and what their derivatives share."""

from collections.abc import Callable, Sequence
from importlib import import_module
from typing import Any

from opscope.engine.core import dtypes
from opscope.engine.core.device import Device
from opscope.engine.core.dtypes import NUMBER_DTYPES, DType, Number
from opscope.engine.core.errors import OpError
from opscope.engine.core.lazy import np
from opscope.engine.core.meta import tensor_meta
from opscope.engine.core.modes import modes
from opscope.engine.core.promotion import Rank, can_cast, common_dtype
from opscope.engine.core.strides import Shape
from opscope.engine.core.tensor import Tensor, allocate
from opscope.engine.dispatch.launch import resize_output
from opscope.engine.dispatch.op import Family, Like, Op, Sample
from opscope.engine.dispatch.planning import Input
from opscope.engine.dispatch.pointwise import Pointwise
from opscope.engine.dispatch.registry import FUNCTIONS
from opscope.engine.iterator.config import UNARY_FLOAT
from opscope.engine.iterator.types import rank_of
from opscope.engine.ops.declare import define_op
from opscope.engine.scalar.value import Value

INEXACT = (*dtypes.FLOATS, *dtypes.COMPLEXES)
BITS = (dtypes.bool_, *dtypes.INTEGERS)
REAL_NUMBERS = (*dtypes.INTEGERS, *dtypes.FLOATS)
NUMBERS = (*dtypes.INTEGERS, *INEXACT)

# Which operands of a binary op may be Python numbers, as (overload, type of self, type of other).
Overloads = tuple[tuple[str, str, str], ...]
TENSORS: Overloads = (("", "Tensor", "Tensor"),)
NUMBER_SECOND: Overloads = ((".Tensor", "Tensor", "Tensor"), (".Scalar", "Tensor", "Scalar"))
NUMBER_EITHER: Overloads = (*NUMBER_SECOND, (".Scalar_Tensor", "Scalar", "Tensor"))
NUMBER_BOTH: Overloads = (*NUMBER_EITHER, (".Scalar_Scalar", "Scalar", "Scalar"))

_FAMILIES: dict[int, Family] = {1: "unary", 2: "binary", 3: "ternary"}
_KERNEL_FIELDS = ("masks", "exact_numbers", "converts", "check", "guard")


def record(kernel: Pointwise, summary: str, schemas: Sequence[str], **fields: Any) -> Op:
    """Define the op that `kernel` computes. `fields` are those of `Op`.

    Unless they have a `run`, the kernel gets the arguments that its inputs name, and the rest as options.
    """

    def run(**arguments: Any) -> Tensor:
        inputs = [arguments.pop(name) for name in kernel.inputs]
        return kernel(*inputs, **arguments)

    fields = {"run": run, "dtypes": kernel.dtypes, **fields}
    return define_op(_FAMILIES[len(kernel.inputs)], summary, schemas, pointwise=kernel, **fields)


def unary(
    name: str,
    summary: str,
    preset: Any,
    body: Callable[..., Value],
    reference: Callable[..., Any],
    derivative: Callable[..., Tensor] | None = None,
    *,
    options: str = "",
    domain: tuple[float, float] = (-3, 3),
    ulp: float = 0,
    **fields: Any,
) -> Op:
    """Define an op of one tensor.

    `body` and `reference` get the input by position, and by keyword the `options`, which are written as in
    a schema. Samples are drawn from `domain`. `fields` are any others of `Op` or `Pointwise`.
    """
    kernel = _kernel(name, body, ("input",), preset, fields)
    defaults = {
        "run": lambda input, out=None, **options: kernel(input, out=out, **options),
        "reference": lambda input, **options: reference(input, **options),
        "derivatives": {"input": derivative} if derivative else {},
        "samples": (Sample(Like("m n", None, *domain)),),
    }
    schema = _schema(name, "Tensor self", options)
    return record(kernel, summary, [schema], tolerance_ulp=ulp, **defaults | fields)


def elementary(
    body: Callable[..., Value], summary: str, derivative: Callable[..., Tensor], **fields: Any
) -> Op:
    """Define a function such as `sin` under the name of its body, with NumPy's of that name as the reference.

    Integers become floats, and the result is within 2 ULP. `fields` may replace any argument of `unary`.
    """
    name = body.__name__
    fields = {"reference": lambda x: getattr(np, name)(x), "ulp": 2, **fields}
    return unary(name, summary, UNARY_FLOAT, body, derivative=derivative, **fields)


def _binary_run(kernel: Pointwise) -> Callable[..., Tensor]:
    return lambda input, other, out=None, **options: kernel(input, other, out=out, **options)


def binary(
    name: str,
    summary: str,
    preset: Any,
    body: Callable[..., Value],
    reference: Callable[..., Any],
    derivatives: Sequence[Callable[..., Tensor] | None] = (),
    *,
    overloads: Overloads = TENSORS,
    more_schemas: Sequence[str] = (),
    runner: Callable[[Pointwise], Callable[..., Tensor]] = _binary_run,
    options: str = "",
    domain: tuple[float, float] = (-3, 3),
    ulp: float = 0,
    **fields: Any,
) -> Op:
    """Define an op of `input` and `other`, as `unary` does.

    `domain` is that of `other`. `runner` makes the op's `run` from its kernel.
    """
    kernel = _kernel(name, body, ("input", "other"), preset, fields)
    defaults = {
        "run": runner(kernel),
        "reference": lambda input, other, **options: reference(input, other, **options),
        "derivatives": {name: x for name, x in zip(kernel.inputs, derivatives, strict=False) if x},
        "samples": binary_samples(overloads, domain),
    }
    schemas = [*binary_schemas(name, overloads, options), *more_schemas]
    return record(kernel, summary, schemas, tolerance_ulp=ulp, **defaults | fields)


def binary_schemas(name: str, overloads: Overloads, options: str = "", other: str = "other") -> list[str]:
    return [_schema(name + overload, f"{a} self, {b} {other}", options) for overload, a, b in overloads]


def binary_samples(
    overloads: Overloads, domain: tuple[float, float] = (-3, 3), **options: object
) -> tuple[Sample, ...]:
    """Equal shapes, a broadcast row, and a number in each place that takes one."""
    other = Like("m n", None, *domain)
    samples = [Sample(Like(), other, **options), Sample(Like(), other._replace(dims="n"), **options)]
    if len(overloads) > 1:
        samples.append(Sample(Like(), 2, **options))
    if len(overloads) > 2:
        samples.append(Sample(3, other, **options))
    return tuple(samples)


def _schema(name: str, inputs: str, options: str) -> str:
    return f"{name}({inputs}, {options}) -> Tensor" if options else f"{name}({inputs}) -> Tensor"


def _kernel(
    name: str, body: Callable[..., Value], inputs: tuple[str, ...], preset: Any, fields: dict[str, Any]
) -> Pointwise:
    """Build the kernel, taking what belongs to it out of `fields`."""
    own = {field: fields.pop(field) for field in _KERNEL_FIELDS if field in fields}
    return Pointwise(name, body, inputs, preset, fields.get("dtypes", dtypes.ALL), **own)


def result_type(*operands: Input) -> DType:
    """The dtype that these tensors and numbers promote to."""
    return common_dtype(
        (x.dtype, rank_of(x.meta, is_number=False))
        if isinstance(x, Tensor)
        else (NUMBER_DTYPES[type(x)], Rank.NUMBER)
        for x in operands
    )


def promoted(input: Tensor, *numbers: Number) -> Tensor:
    """`input` in the dtype that it has beside `numbers`. ATen converts it so where they are no operands."""
    if all(NUMBER_DTYPES[type(number)].kind <= input.meta.dtype.kind for number in numbers):
        return input
    return input.to(result_type(input, *numbers))


def is_readable(tensor: Tensor) -> bool:
    """Whether a guard may look at the values: it may not while a call is only being planned."""
    return tensor.storage.has_data and not modes.plan_only


def row_major(shape: Shape, dtype: DType, device: Device) -> Tensor:
    """A result for the few ops that ATen allocates before it asks the iterator for a layout."""
    return allocate(tensor_meta(shape, None, dtype, device))


def scipy_special() -> Any:
    """For references. It is slow to import, so nothing loads it until one runs."""
    return import_module("scipy.special")


class _PublicOps:
    """`ops.where(...)` is `engine.where(...)`, looked up late so that op files load in any order."""

    def __getattr__(self, name: str) -> Callable[..., Any]:
        return FUNCTIONS[name]


ops = _PublicOps()


def conj(factor: Any) -> Any:
    """A factor of a gradient as PyTorch's complex convention wants it. A real one costs no call."""
    if isinstance(factor, Tensor):
        return factor.conj_physical() if factor.dtype.is_complex else factor
    return factor.conjugate()


def scaled(grad: Tensor, factor: Number) -> Tensor:
    return grad if factor == 1 else grad * conj(factor)


def no_slope(grad: Tensor) -> Tensor:
    """The derivative of a step function, or for what is overwritten."""
    return ops.zeros_like(grad)


def delivered(result: Tensor, out: Tensor | None, *inputs: object, casts: bool = True) -> Tensor:
    """The end of a composition: `result`, or `out` once it holds that. One of `inputs` is never resized."""
    if out is None:
        return result
    if not (can_cast(result.dtype, out.dtype) if casts else result.dtype is out.dtype):
        raise OpError("dtype", f"the result is {result.dtype}, which cannot be written to {out.dtype}")
    if out.device is not result.device:
        raise OpError("device", f"the result is on {result.device} but `out` is on {out.device}")
    if out.shape != result.shape:
        if any(out is x for x in inputs):
            raise OpError("shape", f"a result of shape {result.shape} cannot replace an input of {out.shape}")
        resize_output(out, result.meta.replace(dtype=out.dtype))
    return out.copy_(result)
