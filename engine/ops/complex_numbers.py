"""Complex numbers to and from their parts, and their modulus and angle."""

from collections.abc import Callable, Sequence
from math import pi
from typing import Any

from opscope.engine.core import dtypes
from opscope.engine.core.errors import OpError
from opscope.engine.core.lazy import np
from opscope.engine.core.promotion import promote_types
from opscope.engine.core.strides import MemoryFormat
from opscope.engine.core.tensor import CONJUGATED, Tensor, view_of
from opscope.engine.dispatch.op import Form, Like, Sample
from opscope.engine.dispatch.planning import Input
from opscope.engine.dispatch.pointwise import Pointwise
from opscope.engine.iterator.config import UNARY_FLOAT, Config
from opscope.engine.ops.declare import declare
from opscope.engine.ops.elementwise import ops, record, row_major, unary
from opscope.engine.ops.signs import abs_config, check_real_output
from opscope.engine.scalar import maths
from opscope.engine.scalar.value import Value, make_complex, where

_PARTS = (dtypes.float32, dtypes.float64)


def _angle(x: Value) -> Value:
    if x.dtype.is_complex:
        return maths.atan2(x.imag, x.real)
    return where(maths.isnan(x), x, where(x < 0, pi, x.like(0)))


def _angle_gradient(grad: Tensor, input: Tensor) -> Tensor:
    if not input.is_complex():
        return ops.zeros_like(input)
    return ops.where(input == 0, 0, grad * input / input.abs().square() * 1j)


def _run_angle(input: Tensor, out: Tensor | None = None) -> Tensor:
    if out is None and input.dtype.is_complex:
        out = row_major(input.shape, input.dtype.real, input.device)
    return _ANGLE.pointwise(input, out=out)


_ANGLE = unary(
    "angle",
    "The angle from the positive real axis, from -pi to pi.",
    lambda inputs, out: abs_config(inputs, out) if inputs[0].is_complex() else UNARY_FLOAT,
    _angle,
    lambda x: np.angle(x + 0.0) if not np.iscomplexobj(x) else np.angle(x),
    _angle_gradient,
    run=_run_angle,
    check=check_real_output,
    ulp=2,
    forms=Form.FUNCTIONAL | Form.OUT,
)


def _joining(inputs: Sequence[Input], out: Tensor | None) -> Config:
    first, second = (x.dtype for x in inputs if isinstance(x, Tensor))
    if first is dtypes.float16:
        raise OpError(
            "dtype", "float16 parts give complex32, which the engine lacks; convert to float32 first"
        )
    if first is not second or first not in _PARTS:
        raise OpError("dtype", f"both parts must be float32, or both float64, not {first} and {second}")
    joined = promote_types(first, dtypes.complex64)
    if out is not None and out.dtype is not joined:
        raise OpError("dtype", f"the result is {joined} but `out` is {out.dtype}; they must be equal")
    return Config(check_all_same_dtype=False, static_dtype=joined)


def _define_join(
    name: str, summary: str, parts: tuple[str, str], body: Callable[..., Value], **fields: Any
) -> None:
    record(
        Pointwise(name, body, parts, _joining, _PARTS),
        summary,
        [f"{name}(Tensor {parts[0]}, Tensor {parts[1]}) -> Tensor"],
        samples=(Sample(Like("m n", None, 0.5, 3), Like()), Sample(Like("n", None, 0.5, 3), Like())),
        forms=Form.FUNCTION | Form.OUT,
        **fields,
    )


_define_join(
    "complex",
    "real + imag * 1j.",
    ("real", "imag"),
    make_complex,
    reference=lambda real, imag: np.stack(np.broadcast_arrays(real, imag), -1).copy().view(complex)[..., 0],
    derivatives={"real": lambda grad: grad.real, "imag": lambda grad: grad.imag},
)
_define_join(
    "polar",
    "abs * exp(angle * 1j).",
    ("abs", "angle"),
    lambda size, angle: make_complex(size * maths.cos(angle), size * maths.sin(angle)),
    reference=lambda abs, angle: abs * np.exp(1j * angle),
    derivatives={
        "abs": lambda grad, result: (grad.conj() * result.sgn()).real,
        "angle": lambda grad, result: (grad.conj() * result * 1j).real,
    },
    tolerance_ulp=4,
)


@declare(
    "view",
    "view_as_real(Tensor(a) self) -> Tensor(a)",
    forms=Form.FUNCTION,
    dtypes=dtypes.COMPLEXES,
    reference=lambda input: np.stack([input.real, input.imag], -1),
    derivatives={
        "input": lambda grad: ops.view_as_complex(grad.clone(memory_format=MemoryFormat.CONTIGUOUS))
    },
)
def view_as_real(input: Tensor) -> Tensor:
    """The real and imaginary parts, along a new last dim."""
    if not input.dtype.is_complex:
        raise OpError("dtype", f"view_as_real() needs a complex tensor, not a {input.dtype} one")
    if input._flips & CONJUGATED:
        raise OpError("argument", "a lazily conjugated tensor has no view as real; call resolve_conj() first")
    strides = (*(2 * stride for stride in input.meta.strides), 1)
    return view_of(input, (*input.shape, 2), strides, 2 * input.offset, dtype=input.dtype.real)


@declare(
    "view",
    "view_as_complex(Tensor(a) self) -> Tensor(a)",
    forms=Form.FUNCTION,
    dtypes=_PARTS,
    reference=lambda input: input.copy().view(complex)[..., 0],
    samples=(Sample(Like("2")),),
    derivatives={"input": lambda grad: ops.view_as_real(grad.resolve_conj())},
)
def view_as_complex(input: Tensor) -> Tensor:
    """Pairs along the last dim, as complex numbers."""
    if input.dtype not in _PARTS:
        raise OpError(
            "dtype", f"view_as_complex() needs a float32 or float64 tensor, not a {input.dtype} one"
        )
    shape, strides = input.shape, input.meta.strides
    steps = [stride for size, stride in zip(shape[:-1], strides[:-1], strict=True) if size != 1]
    if (shape[-1:], strides[-1:]) != ((2,), (1,)) or any(
        count % 2 for count in (input.storage_offset(), *steps)
    ):
        raise OpError(
            "shape",
            "view_as_complex() needs a last dim of size 2 and stride 1, with other strides and offset even; "
            f"the shape is {shape}, the strides {strides} and the offset {input.offset}",
        )
    dtype = promote_types(input.dtype, dtypes.complex64)
    return view_of(
        input, shape[:-1], tuple(step // 2 for step in strides[:-1]), input.offset // 2, dtype=dtype
    )
