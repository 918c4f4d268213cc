"""Tensors that hold one value, or nothing yet."""

from collections.abc import Callable
from functools import partial
from typing import Any

from opscope.engine.core import dtypes
from opscope.engine.core.dtypes import DType, Number
from opscope.engine.core.lazy import np
from opscope.engine.core.strides import Shape, Strides
from opscope.engine.core.tensor import Tensor
from opscope.engine.dispatch.op import Form, Like, Sample
from opscope.engine.dispatch.traits import Trait
from opscope.engine.ops.copies.writes import fill
from opscope.engine.ops.declare import Run, declare
from opscope.engine.ops.options import LIKE_OPTIONS, NAMED_OPTIONS, OPTIONS, TensorOptions
from opscope.engine.ops.views.windows import diagonal


def factory(*signatures: str, **fields: Any) -> Callable[[Run], Run]:
    """`declare`, for an op that gives one new tensor. `new_x` is a method, and `x_like` has no `out=`."""
    name = signatures[0].partition("(")[0]
    function = Form.FUNCTION if name.endswith("_like") else Form.FUNCTION | Form.OUT
    fields.setdefault("forms", Form.METHOD if name.startswith("new_") else function)
    return declare("factory", *(f"{signature} -> Tensor" for signature in signatures), **fields)


_uninitialised = partial(factory, traits=Trait.UNINITIALISED)


def default_dtype(number: Number) -> DType:
    return dtypes.DEFAULT_OF_KIND[dtypes.NUMBER_DTYPES[type(number)].kind]


def float_options(**keywords: Any) -> TensorOptions:
    return TensorOptions.default(dtypes.float32).given(**keywords)


def _filled(options: TensorOptions, shape: Shape, value: Number) -> Tensor:
    return fill(options.empty(shape), value)


def _sibling_options(tensor: Tensor, **keywords: Any) -> TensorOptions:
    """For the `new_` methods, which take the tensor's dtype and device only."""
    return TensorOptions(tensor.dtype, tensor.device).given(**keywords)


@_uninitialised(
    f"empty(SymInt[] size, *, {NAMED_OPTIONS}, MemoryFormat? memory_format=None)", samples=(Sample((2, 3)),)
)
def empty(size: Shape, **keywords: Any) -> Tensor:
    """A tensor whose values are not set."""
    return float_options(**keywords).empty(size)


@_uninitialised(
    f"empty_strided(SymInt[] size, SymInt[] stride, *, {OPTIONS})",
    forms=Form.FUNCTION,
    samples=(Sample((2, 3), (1, 4)),),
)
def empty_strided(size: Shape, stride: Strides, **keywords: Any) -> Tensor:
    """A tensor with these strides, whose values are not set."""
    return float_options(**keywords)._replace(layout=stride).empty(size)


@_uninitialised(f"empty_like(Tensor self, *, {LIKE_OPTIONS})")
def empty_like(input: Tensor, **keywords: Any) -> Tensor:
    """`empty`, with the shape, dtype, device, dim order and names of a tensor."""
    return TensorOptions.like(input).given(**keywords).empty(input.shape)


@_uninitialised(f"new_empty(Tensor self, SymInt[] size, *, {OPTIONS})", samples=(Sample(Like(), (2, 3)),))
def new_empty(input: Tensor, size: Shape, **keywords: Any) -> Tensor:
    """`empty`, with the dtype and device of a tensor."""
    return _sibling_options(input, **keywords).empty(size)


@_uninitialised(
    f"new_empty_strided(Tensor self, SymInt[] size, SymInt[] stride, *, {OPTIONS})",
    samples=(Sample(Like(), (2, 3), (1, 4)),),
)
def new_empty_strided(input: Tensor, size: Shape, stride: Strides, **keywords: Any) -> Tensor:
    """`empty_strided`, with the dtype and device of a tensor."""
    return _sibling_options(input, **keywords)._replace(layout=stride).empty(size)


def _declare_constant(name: str, constant: int | None, words: str) -> None:
    """`name`, `name_like` and `new_name`. With no constant, they take the value as an argument."""
    parameter, given = (", Scalar fill_value", (3,)) if constant is None else ("", ())
    preset: Any = constant

    def plain(size: Shape, fill_value: Number = preset, **keywords: Any) -> Tensor:
        dtype = default_dtype(fill_value) if constant is None else dtypes.float32
        return _filled(TensorOptions.default(dtype).given(**keywords), size, fill_value)

    def like(input: Tensor, fill_value: Number = preset, **keywords: Any) -> Tensor:
        return _filled(TensorOptions.like(input).given(**keywords), input.shape, fill_value)

    def new(input: Tensor, size: Shape, fill_value: Number = preset, **keywords: Any) -> Tensor:
        return _filled(_sibling_options(input, **keywords), size, fill_value)

    def reference(input: Any = None, size: Any = None, fill_value: Number = preset, **_: object) -> Any:
        return np.full(input.shape if size is None else size, fill_value)

    plain.__doc__ = f"A tensor filled with {words}."
    like.__doc__ = f"`{name}`, with the shape, dtype, device, dim order and names of a tensor."
    new.__doc__ = f"`{name}`, with the dtype and device of a tensor."
    for run, signature, args in (
        (plain, f"{name}(SymInt[] size{parameter}, *, {NAMED_OPTIONS})", ((5, 7),)),
        (like, f"{name}_like(Tensor self{parameter}, *, {LIKE_OPTIONS})", (Like(),)),
        (new, f"new_{name}(Tensor self, SymInt[] size{parameter}, *, {OPTIONS})", (Like(), (5,))),
    ):
        factory(signature, reference=reference, samples=(Sample(*args, *given),))(run)


_declare_constant("zeros", 0, "zeros")
_declare_constant("ones", 1, "ones")
_declare_constant("full", None, "one value")


@factory(
    f"scalar_tensor(Scalar s, *, {OPTIONS})",
    forms=Form.FUNCTION,
    reference=lambda s, **_: np.array(s),
    samples=(Sample(3),),
)
def scalar_tensor(s: Number, **keywords: Any) -> Tensor:
    """A 0-dim tensor. It is float32 unless `dtype` says otherwise, whatever the number."""
    return _filled(float_options(**keywords), (), s)


@factory(
    f"eye(SymInt n, SymInt? m=None, *, {OPTIONS})",
    reference=lambda n, m, **_: np.eye(n, m),
    samples=(Sample(4), Sample(3, 5)),
)
def eye(n: int, m: int | None, **keywords: Any) -> Tensor:
    """A matrix with ones on its diagonal and zeros elsewhere."""
    result = _filled(float_options(**keywords), (n, n if m is None else m), 0)
    fill(diagonal(result), 1)
    return result
