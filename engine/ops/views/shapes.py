"""Views that regroup the same elements, or the same bytes."""

from collections.abc import Iterator
from math import prod
from typing import Any

from opscope.engine.core import dtypes
from opscope.engine.core.dtypes import DType
from opscope.engine.core.errors import OpError
from opscope.engine.core.lazy import np
from opscope.engine.core.meta import TensorMeta
from opscope.engine.core.names import Names, checked_names
from opscope.engine.core.strides import MemoryFormat, Shape, Strides, contiguous_strides
from opscope.engine.core.tensor import CONJUGATED, NEGATED, Tensor, flipped, view_of
from opscope.engine.dispatch.op import Form, Like, Sample
from opscope.engine.dispatch.trace import note
from opscope.engine.dispatch.traits import Trait
from opscope.engine.ops.declare import declare
from opscope.engine.ops.views.axes import reshaped_gradient
from opscope.engine.ops.views.dims import Dim, existing_position, position, refuse_names, spliced


def inferred_shape(shape: Shape, numel: int) -> Shape:
    """`shape` with its -1, if it has one, worked out so that it holds `numel` elements."""
    if min(shape, default=0) < -1 or shape.count(-1) > 1:
        raise OpError("shape", f"shape {shape} may hold one -1, and no other negative size")
    known = abs(prod(shape))
    if -1 not in shape and known == numel:
        return shape
    if -1 in shape and known and not numel % known:
        return spliced(shape, shape.index(-1), numel // known)
    if known == numel:
        raise OpError("shape", f"the -1 in {shape} could be any size, as the tensor has no elements")
    raise OpError("shape", f"shape {shape} cannot hold the tensor's {numel:,} elements")


def _runs(meta: TensorMeta) -> Iterator[tuple[int, int]]:
    """The length and stride of each evenly spaced run of neighbouring dims, innermost first."""
    length, step = 1, meta.strides[-1] if meta.ndim else 1
    for dim in reversed(range(meta.ndim)):
        if meta.shape[dim] != 1 and meta.strides[dim] != length * step:
            yield length, step
            length, step = 1, meta.strides[dim]
        length *= meta.shape[dim]
    yield length, step


def view_strides(meta: TensorMeta, shape: Shape) -> Strides | None:
    """The strides that walk the same elements in another shape. None if a new dim would span two runs."""
    if not meta.numel:
        return meta.strides if shape == meta.shape else contiguous_strides(shape)
    sizes, strides = list(shape), []
    for length, step in _runs(meta):
        covered = 1
        while sizes and (covered < length or sizes[-1] == 1):
            strides.append(covered * step)
            covered *= sizes.pop()
        if covered != length:
            return None
    return tuple(reversed(strides))


def _reinterpreted(input: Tensor, dtype: DType) -> Tensor:
    """The same bytes as another dtype. If the sizes differ, the last dim makes up for it."""
    shape, strides, old, new = input.shape, input.meta.strides, input.dtype.itemsize, dtype.itemsize
    problem = f"cannot view {input.dtype} as {dtype}"
    offset = input.storage_offset()
    if input._flips and dtype is not input.dtype:
        raise OpError("argument", f"{problem}: it is lazily conjugated or negated; clone() it first")
    if old != new:
        if strides[-1:] != (1,):
            raise OpError("shape", f"{problem}: that needs a last dim of stride 1, not strides {strides}")
        if any(count * old % new for count in (shape[-1], offset, *strides[:-1])):
            raise OpError(
                "shape",
                f"{problem}: the last size, the offset and the other strides must divide by {new // old}",
            )
        shape = (*shape[:-1], shape[-1] * old // new)
        strides = (*(stride * old // new for stride in strides[:-1]), 1)
    if input.data_ptr() % dtype.real.itemsize:
        raise OpError("argument", f"{problem}: its memory is misaligned for that; clone() it first")
    return view_of(input, shape, strides, offset * old // new, dtype=dtype)


def _view_gradient(grad: Tensor, input_meta: TensorMeta) -> Tensor:
    if grad.dtype is not input_meta.dtype:
        raise OpError("autograd", f"a view of {input_meta.dtype} bytes as {grad.dtype} has no derivative")
    return reshaped_gradient(grad, input_meta)


def _view_reference(input: Any, size: Shape | None = None, dtype: DType | None = None) -> Any:
    if size is None:
        raise OpError("unsupported", f"a view of the bytes as {dtype} has no float64 reference")
    return input.reshape(size)


@declare(
    "view",
    "view(Tensor(a) self, SymInt[] size) -> Tensor(a)",
    "view.dtype(Tensor(a) self, ScalarType dtype) -> Tensor(a)",
    forms=Form.METHOD,
    reference=_view_reference,
    samples=(Sample(Like("6 4"), (2, -1, 1, 4)),),
    derivatives={"input": _view_gradient},
    aten_names=("_unsafe_view",),
)
def view(input: Tensor, size: Shape = (), dtype: DType | None = None) -> Tensor:
    """The same elements in another shape, or the same bytes as another dtype. It never copies."""
    refuse_names(input, "view", "flatten() or unflatten()")
    if dtype:
        return _reinterpreted(input, dtype)
    shape = inferred_shape(size, input.meta.numel)
    strides = view_strides(input.meta, shape)
    if strides is None:
        raise OpError(
            "shape",
            f"shape {input.shape} with strides {input.meta.strides} cannot be viewed as {shape}: "
            "a new dim would span elements that are not evenly spaced; use reshape(), which copies",
        )
    return view_of(input, shape, strides)


@declare(
    "view",
    "reshape(Tensor(a) self, SymInt[] shape) -> Tensor(a)",
    reference=lambda input, shape: input.reshape(shape),
    samples=(Sample(Like(), (-1,)), Sample(Like("6 4"), (3, 1, 8))),
    composite=True,
    traits=Trait.MAY_COPY,
)
def reshape(input: Tensor, shape: Shape) -> Tensor:
    """The same elements in another shape: a view if the strides allow it, else a copy."""
    refuse_names(input, "reshape", "flatten() or unflatten()")
    shape = inferred_shape(shape, input.meta.numel)
    if input.meta.is_contiguous or view_strides(input.meta, shape) is not None:
        note("copy", "the strides allow a view, so nothing is copied", skipped=True)
        return input.view(shape)
    note(
        "must copy", f"no strides can walk {input.shape} with element strides {input.meta.strides} as {shape}"
    )
    copy = input.clone(memory_format=MemoryFormat.CONTIGUOUS).view(shape)
    copy._base = None  # nothing else can reach the clone
    return copy


@declare(
    "view",
    "view_as(Tensor(a) self, Tensor other) -> Tensor(a)",
    forms=Form.METHOD,
    reference=lambda input, other: input.reshape(other.shape),
    samples=(Sample(Like("6 4"), Like("2 3 4")),),
    composite=True,
)
def view_as(input: Tensor, other: Tensor) -> Tensor:
    """`view`, to the shape of `other`."""
    return input.view(other.shape)


@declare(
    "view",
    "reshape_as(Tensor(a) self, Tensor other) -> Tensor(a)",
    forms=Form.METHOD,
    reference=lambda input, other: input.reshape(other.shape),
    samples=(Sample(Like("m n"), Like("n m")),),
    composite=True,
    traits=Trait.MAY_COPY,
)
def reshape_as(input: Tensor, other: Tensor) -> Tensor:
    """`reshape`, to the shape of `other`."""
    return input.reshape(other.shape)


def _reshaped_and_named(input: Tensor, shape: Shape, names: Names) -> Tensor:
    checked = checked_names(names, len(shape))
    result = (input.rename(None) if input.meta.names else input).reshape(shape)
    return result.rename(checked) if checked else result


def _flatten_reference(input: Any, start_dim: int = 0, end_dim: int = -1, out_dim: str | None = None) -> Any:
    shape = np.atleast_1d(input).shape
    start, stop = start_dim % len(shape), end_dim % len(shape) + 1
    return input.reshape(*shape[:start], prod(shape[start:stop]), *shape[stop:])


@declare(
    "view",
    "flatten(Tensor(a) self, int start_dim=0, int end_dim=-1) -> Tensor(a)",
    "flatten.named(Tensor(a) self, Dim start_dim, Dim end_dim, str out_dim) -> Tensor(a)",
    "flatten.list(Tensor(a) self, str[] dims, str out_dim) -> Tensor(a)",
    reference=_flatten_reference,
    samples=(Sample(Like("b m n")), Sample(Like("b m n"), 1), Sample(Like(""))),
    composite=True,
    traits=Trait.MAY_COPY | Trait.MAY_NAME_DIMS,
)
def flatten(
    input: Tensor,
    start_dim: Dim = 0,
    end_dim: Dim = -1,
    out_dim: str | None = None,
    dims: tuple[str, ...] | None = None,
) -> Tensor:
    """Neighbouring dims merged into one, named `out_dim`. It copies if it must."""
    if dims is not None:
        positions = [position(input.meta, dim) for dim in dims]
        if not dims or positions != list(range(positions[0], positions[-1] + 1)):
            raise OpError("names", f"{list(dims)} are not neighbours, in that order, in {list(input.names)}")
        start_dim, end_dim = dims[0], dims[-1]
    start, end = position(input.meta, start_dim), position(input.meta, end_dim)
    if start > end:
        raise OpError("shape", f"flatten() got start_dim {start_dim!r}, which is after end_dim {end_dim!r}")
    if start == end and input.ndim:
        return input.rename(spliced(input.names, start, out_dim)) if out_dim else input
    if out_dim is None:
        refuse_names(input, "flatten", "flatten(dims, out_dim)")
    count = end - start + 1
    shape = spliced(input.shape, start, prod(input.shape[start : end + 1]), count=count)
    return _reshaped_and_named(input, shape, spliced(input.names, start, out_dim, count=count))


def _unflatten_reference(input: Any, dim: int, sizes: tuple[Any, ...]) -> Any:
    dim %= input.ndim
    parts = np.empty(input.shape[dim], bool).reshape([np.ravel(np.array(s, object))[-1] for s in sizes])
    return input.reshape(input.shape[:dim] + parts.shape + input.shape[dim + 1 :])


@declare(
    "view",
    "unflatten(Tensor(a) self, Dim dim, SymInt[] sizes) -> Tensor(a)",
    "unflatten.named(Tensor(a) self, Dim dim, (str?, SymInt)[] sizes) -> Tensor(a)",
    reference=_unflatten_reference,
    samples=(Sample(Like("m 6"), 1, (2, -1)),),
    composite=True,
    traits=Trait.MAY_NAME_DIMS,
)
def unflatten(input: Tensor, dim: Dim, sizes: tuple[Any, ...]) -> Tensor:
    """One dim split into several, given as sizes or as (name, size) pairs."""
    dim = existing_position(input.meta, dim, "unflatten")
    if not sizes:
        raise OpError("shape", "unflatten() needs at least one size")
    if isinstance(sizes[0], tuple):
        names, sizes = zip(*sizes, strict=True)
    else:
        refuse_names(input, "unflatten", "(name, size) pairs")
        names = (None,) * len(sizes)
    shape = spliced(input.shape, dim, *inferred_shape(sizes, input.shape[dim]))
    return _reshaped_and_named(input, shape, spliced(input.names, dim, *names))


def _complex_part(input: Tensor, part: int) -> Tensor:
    strides = tuple(2 * stride for stride in input.meta.strides)
    return view_of(input, input.shape, strides, 2 * input.offset + part, input.meta.names, input.dtype.real)


@declare(
    "view",
    "real(Tensor(a) self) -> Tensor(a)",
    forms=Form.FUNCTION | Form.PROPERTY,
    reference=lambda input: input.real,
    derivatives={"input": lambda grad: grad},
)
def real(input: Tensor) -> Tensor:
    """The real parts."""
    if input.dtype.is_complex:
        return _complex_part(input, 0)
    return view_of(input, input.shape, input.meta.strides, names=input.meta.names)


@declare(
    "view",
    "imag(Tensor(a) self) -> Tensor(a)",
    forms=Form.FUNCTION | Form.PROPERTY,
    dtypes=dtypes.COMPLEXES,
    reference=lambda input: input.imag,
    derivatives={"input": lambda grad: grad * 1j},
)
def imag(input: Tensor) -> Tensor:
    """The imaginary parts."""
    if not input.dtype.is_complex:
        raise OpError("dtype", f"imag needs a complex tensor, not a {input.dtype} one")
    return flipped(_complex_part(input, 1), NEGATED if input._flips & CONJUGATED else 0)
