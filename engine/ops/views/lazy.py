"""Conjugation and negation as views, which only set a bit, and what other ops do with such a tensor."""

from collections.abc import Callable
from typing import Any

from opscope.engine.core.errors import OpError
from opscope.engine.core.lazy import np
from opscope.engine.core.tensor import CONJUGATED, NEGATED, Tensor, flipped, view_of
from opscope.engine.dispatch import launch
from opscope.engine.dispatch.calls import run_bound, tensors_in
from opscope.engine.dispatch.interceptors import BoundCall, Interceptor, on_tracked_storage
from opscope.engine.dispatch.op import Form, Like, Sample
from opscope.engine.dispatch.pointwise import Pointwise
from opscope.engine.dispatch.registry import FUNCTIONS, add_method
from opscope.engine.dispatch.trace import label_of, labelled, note
from opscope.engine.dispatch.traits import Trait
from opscope.engine.iterator.config import COPY
from opscope.engine.ops.declare import declare
from opscope.engine.ops.elementwise import NUMBERS
from opscope.engine.ops.options import TensorOptions
from opscope.engine.scalar import analytic

_WORDS = {CONJUGATED: "conjugated", NEGATED: "negated", CONJUGATED | NEGATED: "conjugated and negated"}
_COPIES = {
    flips: Pointwise("copy", body, ("src",), COPY)
    for flips, body in (
        (CONJUGATED, analytic.conj),
        (NEGATED, lambda x: -x),
        (CONJUGATED | NEGATED, lambda x: -analytic.conj(x)),
    )
}


def resolved(tensor: Tensor) -> Tensor:
    """The tensor itself, or if it is lazy, a copy whose memory holds its values."""
    if not tensor._flips:
        return tensor
    label = label_of(tensor, "input")
    note("resolve", f"`{label}` is lazily {_WORDS[tensor._flips]}, so its values are first copied out")
    copy = labelled(TensorOptions.like(tensor).empty(tensor.shape), label)
    return _COPIES[tensor._flips](
        labelled(Tensor(tensor.storage, tensor.meta, tensor.offset), label), out=copy
    )


class _Fallback(Interceptor):
    """As in ATen, kernels know nothing of the bits: they get copies, and what they write is copied back."""

    def run(self, call: BoundCall, proceed: Callable[[], Any]) -> Any:
        lazy = {id(x): x for x in tensors_in([*call.arguments.values(), call.out]) if x._flips}
        if not lazy or call.op.composite or call.op.has(Trait.VIEWS, Trait.UNINITIALISED):
            return proceed()
        copies = {key: resolved(x) for key, x in lazy.items()}
        arguments = {name: _swapped(value, copies) for name, value in call.arguments.items()}
        result = run_bound(call._replace(arguments=arguments, out=_swapped(call.out, copies)))
        for target in (x for x in tensors_in([call.out]) if x._flips):
            copy = copies[id(target)]
            same_shape = copy.shape == target.shape
            launch.resize_output(
                target, target.meta.replace(names=copy.meta.names) if same_shape else copy.meta
            )
            _COPIES[target._flips](copy, out=Tensor(target.storage, target.meta, target.offset))
            target.storage.version += 1
        return _swapped(result, {id(copies[key]): x for key, x in lazy.items()})


def _swapped(value: Any, others: dict[int, Tensor]) -> Any:
    if isinstance(value, tuple) and any(id(item) in others for item in value):
        return getattr(value, "_make", tuple)(others.get(id(item), item) for item in value)
    return others.get(id(value), value)


on_tracked_storage.insert(0, _Fallback())  # inside autograd, which sees the lazy tensors themselves


def _with_flip(input: Tensor, flip: int) -> Tensor:
    return flipped(view_of(input, input.shape, input.meta.strides, names=input.meta.names), flip)


@declare(
    "view",
    "conj(Tensor(a) self) -> Tensor(a)",
    reference=lambda input: np.conj(input),
    derivatives={"input": lambda grad: grad.conj()},
    aten_names=("_conj",),
)
def conj(input: Tensor) -> Tensor:
    """The complex conjugate, as a view with its conjugate bit flipped. A real tensor is its own."""
    return _with_flip(input, CONJUGATED) if input.dtype.is_complex else input


@declare(
    "view",
    "_neg_view(Tensor(a) self) -> Tensor(a)",
    dtypes=NUMBERS,
    reference=lambda input: -input,
    derivatives={"input": lambda grad: -grad},
)
def neg_view(input: Tensor) -> Tensor:
    """-input, as a view with its negative bit flipped. The `imag` of a conjugate is one."""
    if input.dtype not in NUMBERS:
        raise OpError("dtype", f"a {input.dtype} tensor cannot be negated")
    return _with_flip(input, NEGATED)


def _define_bit(word: str, name: str, flip: int) -> None:
    def resolve(input: Tensor) -> Tensor:
        return input.clone() if input._flips & flip else input

    def is_set(input: Tensor) -> bool:
        if not isinstance(input, Tensor):
            raise OpError("argument", f"is_{word}() needs a tensor")
        return bool(input._flips & flip)

    resolve.__doc__ = f"The tensor itself, or a plain copy if its {name} bit is set."
    is_set.__name__, is_set.__doc__ = f"is_{word}", f"Whether the tensor's {name} bit is set."
    schema = f"resolve_{word}(Tensor(a) self) -> Tensor(a)"
    declare("copy", schema, reference=lambda input: input, composite=True, traits=Trait.CONVERTS)(resolve)
    add_method(is_set.__name__, is_set)
    FUNCTIONS[is_set.__name__] = is_set


_define_bit("conj", "conjugate", CONJUGATED)
_define_bit("neg", "negative", NEGATED)

_HERMITIAN: dict[str, Any] = {
    "reference": lambda input: np.conj(np.matrix_transpose(input) if input.ndim else input),
    "composite": True,
}


@declare(
    "view",
    "mH(Tensor(a) self) -> Tensor(a)",
    forms=Form.PROPERTY,
    samples=(Sample(Like("b m n")),),
    **_HERMITIAN,
)
def conjugate_transposes(input: Tensor) -> Tensor:
    """Each matrix of a batch transposed and conjugated."""
    return input.mT.conj()


@declare("view", "adjoint(Tensor(a) self) -> Tensor(a)", **_HERMITIAN)
def adjoint(input: Tensor) -> Tensor:
    """mH, as a function."""
    return input.mH


@declare("view", "H(Tensor(a) self) -> Tensor(a)", forms=Form.PROPERTY, **_HERMITIAN)
def conjugate_transpose(input: Tensor) -> Tensor:
    """A matrix transposed and conjugated."""
    if input.ndim not in (0, 2):
        raise OpError("shape", f"H needs a matrix, not the shape {input.shape}; for a batch use mH")
    return input.mH
