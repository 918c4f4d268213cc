"""Views that reorder, add, drop or repeat whole dims."""

from typing import Any

from opscope.engine.core.errors import OpError
from opscope.engine.core.lazy import np
from opscope.engine.core.meta import TensorMeta
from opscope.engine.core.strides import Shape, wrap_dim
from opscope.engine.core.tensor import Tensor, view_of
from opscope.engine.dispatch.op import Form, Like, Sample
from opscope.engine.dispatch.registry import METHODS, add_method
from opscope.engine.ops.declare import declare
from opscope.engine.ops.views.dims import Dim, distinct_positions, position, refuse_names, spliced, with_dims


def reshaped_gradient(grad: Tensor, input_meta: TensorMeta) -> Tensor:
    """The derivative of any view that keeps the elements in row-major order."""
    return grad.reshape(input_meta.shape)


@declare(
    "view",
    "alias(Tensor(a) self) -> Tensor(a)",
    reference=lambda input: input,
    derivatives={"input": lambda grad: grad},
    aten_names=("lift_fresh",),
)
def alias(input: Tensor) -> Tensor:
    """Another tensor with the same layout and storage."""
    return view_of(input, input.shape, input.meta.strides, names=input.meta.names)


@declare(
    "view",
    "permute(Tensor(a) self, int[] dims) -> Tensor(a)",
    reference=lambda input, dims: np.transpose(input, dims),
    samples=(Sample(Like("b m n"), (2, 0, 1)), Sample(Like(), (-1, 0))),
    derivatives={
        "input": lambda grad, dims: grad.permute(sorted(range(len(dims)), key=lambda k: dims[k] % len(dims)))
    },
)
def permute(input: Tensor, dims: tuple[int, ...]) -> Tensor:
    """The dims in another order."""
    refuse_names(input, "permute", "align_to()")
    if len(dims) != input.ndim:
        raise OpError("shape", f"permute() needs all {input.ndim} dims of the tensor, but got {dims}")
    return with_dims(input, distinct_positions(input.meta, dims, "permute"))


@declare(
    "view",
    "transpose(Tensor(a) self, Dim dim0, Dim dim1) -> Tensor(a)",
    aliases=("swapdims", "swapaxes"),
    reference=lambda input, dim0, dim1: np.swapaxes(input, dim0, dim1) if input.ndim else input,
    samples=(Sample(Like("b m n"), 0, -1), Sample(Like(""), 0, -1)),
    derivatives={"input": lambda grad, dim0, dim1: grad.transpose(dim0, dim1)},
)
def transpose(input: Tensor, dim0: Dim, dim1: Dim) -> Tensor:
    """Two dims swapped."""
    first, second = position(input.meta, dim0), position(input.meta, dim1)
    swap = {first: second, second: first}
    return with_dims(input, [swap.get(dim, dim) for dim in range(input.ndim)])


@declare(
    "view",
    "t(Tensor(a) self) -> Tensor(a)",
    reference=lambda input: input.T,
    samples=(Sample(Like()), Sample(Like("n"))),
    derivatives={"input": lambda grad: grad.t()},
)
def t(input: Tensor) -> Tensor:
    """A matrix transposed."""
    if input.ndim > 2:
        raise OpError("shape", f"t() needs at most 2 dims, not {input.ndim}; use transpose() or mT")
    return transpose(input, 0, -1)


@declare(
    "view",
    "T(Tensor(a) self) -> Tensor(a)",
    forms=Form.PROPERTY,
    reference=lambda input: input.T,
    derivatives={"input": lambda grad: grad.T},
)
def reversed_dims(input: Tensor) -> Tensor:
    """The dims in reverse order."""
    refuse_names(input, "T", "t()")
    return with_dims(input, reversed(range(input.ndim)))


@declare(
    "view",
    "mT(Tensor(a) self) -> Tensor(a)",
    forms=Form.PROPERTY,
    reference=lambda input: np.matrix_transpose(input) if input.ndim else input,
    samples=(Sample(Like("b m n")),),
    derivatives={"input": lambda grad: grad.mT},
)
def transposed_matrices(input: Tensor) -> Tensor:
    """Each matrix of a batch transposed."""
    refuse_names(input, "mT", "transpose()")
    if input.ndim == 1:
        raise OpError("shape", "mT needs a matrix or a batch of matrices, not a 1-dim tensor")
    return transpose(input, -2, -1) if input.ndim else alias(input)


@declare(
    "view",
    "movedim(Tensor(a) self, int[1] source, int[1] destination) -> Tensor(a)",
    aliases=("moveaxis",),
    reference=lambda input, source, destination: (
        np.moveaxis(input, source, destination) if input.ndim else input
    ),
    samples=(Sample(Like("b m n"), 0, -1), Sample(Like("b m n"), (0, 1), (1, 2))),
    derivatives={"input": lambda grad, source, destination: grad.movedim(destination, source)},
)
def movedim(input: Tensor, source: tuple[int, ...], destination: tuple[int, ...]) -> Tensor:
    """Some dims moved to new positions, with the others kept in order."""
    refuse_names(input, "movedim", "align_to()")
    if len(source) != len(destination):
        raise OpError("shape", f"movedim() needs one destination for each of {source}, not {destination}")
    sources = distinct_positions(input.meta, source, "movedim")
    moved = dict(zip(distinct_positions(input.meta, destination, "movedim"), sources, strict=True))
    others = (dim for dim in range(input.ndim) if dim not in sources)
    return with_dims(input, [moved[dim] if dim in moved else next(others) for dim in range(input.ndim)])


def _squeeze_gradient(grad: Tensor, input_meta: TensorMeta, dim: tuple[int, ...] | None = None) -> Tensor:
    for k, size in enumerate(input_meta.shape):
        if size == 1 and (dim is None or k in dim or k - input_meta.ndim in dim):
            grad = grad.unsqueeze(k)
    return grad


def _squeeze_reference(input: Any, dim: tuple[int, ...] | None = None) -> Any:
    return np.squeeze(input, dim and tuple(k for k in dim if input.ndim and input.shape[k] == 1))


@declare(
    "view",
    "squeeze(Tensor(a) self) -> Tensor(a)",
    "squeeze.dims(Tensor(a) self, Dim[1] dim) -> Tensor(a)",
    reference=_squeeze_reference,
    samples=(Sample(Like("1 m 1")), Sample(Like("1 m 1"), -1), Sample(Like("1 3 n 1"), (0, 1))),
    derivatives={"input": _squeeze_gradient},
)
def squeeze(input: Tensor, dim: tuple[Dim, ...] | None = None) -> Tensor:
    """Without its dims of size 1: all of them, or those among `dim`."""
    chosen = range(input.ndim) if dim is None else distinct_positions(input.meta, dim, "squeeze")
    return with_dims(input, [k for k, size in enumerate(input.shape) if size != 1 or k not in chosen])


@declare(
    "view",
    "unsqueeze(Tensor(a) self, int dim) -> Tensor(a)",
    reference=lambda input, dim: np.expand_dims(input, dim),
    samples=(Sample(Like(), 1), Sample(Like(""), -1)),
    derivatives={"input": lambda grad, dim: grad.squeeze(dim)},
)
def unsqueeze(input: Tensor, dim: int) -> Tensor:
    """With a new dim of size 1."""
    refuse_names(input, "unsqueeze", "align_to()")
    shape, strides, dim = input.shape, input.meta.strides, wrap_dim(dim, input.ndim + 1)
    stride = shape[dim] * strides[dim] if dim < input.ndim else 1
    return view_of(input, spliced(shape, dim, 1, count=0), spliced(strides, dim, stride, count=0))


def _expand_reference(input: Any, size: Shape) -> Any:
    wanted = [input.shape[dim] if size[dim] == -1 else size[dim] for dim in range(-len(size), 0)]
    return np.broadcast_to(input, wanted)


@declare(
    "view",
    "expand(Tensor(a) self, SymInt[] size) -> Tensor(a)",
    forms=Form.METHOD,
    reference=_expand_reference,
    samples=(Sample(Like("m 1"), (2, -1, 3)), Sample(Like(""), (4,))),
    derivatives={"input": lambda grad: grad},
)
def expand(input: Tensor, size: Shape) -> Tensor:
    """Broadcast to a larger shape, with stride 0 along what is repeated. -1 keeps a size."""
    meta, added = input.meta, len(size) - input.ndim
    if added < 0:
        raise OpError("shape", f"cannot expand {meta.shape} to {size}, which has fewer dims")
    shape, strides = list(size), [0] * len(size)
    for dim, (own, stride) in enumerate(zip(meta.shape, meta.strides, strict=True), added):
        if size[dim] in (own, -1):
            shape[dim], strides[dim] = own, stride
        elif own != 1:
            raise OpError("shape", f"cannot expand {meta.shape} to {size}: dim {dim} has size {own}, not 1")
    for dim in reversed(range(added)):
        if size[dim] == 1 and meta.ndim:
            strides[dim] = shape[dim + 1] * strides[dim + 1]
    return view_of(input, tuple(shape), tuple(strides), names=meta.names and (None,) * added + meta.names)


@declare(
    "view",
    "broadcast_to(Tensor(a) self, SymInt[] size) -> Tensor(a)",
    reference=_expand_reference,
    samples=(Sample(Like("m 1"), (2, -1, 3)),),
    composite=True,
)
def broadcast_to(input: Tensor, size: Shape) -> Tensor:
    """`expand`, as a function."""
    return input.expand(size)


@declare(
    "view",
    "expand_as(Tensor(a) self, Tensor other) -> Tensor(a)",
    forms=Form.METHOD,
    reference=lambda input, other: np.broadcast_to(input, other.shape),
    samples=(Sample(Like("m 1"), Like("b m n")),),
    composite=True,
)
def expand_as(input: Tensor, other: Tensor) -> Tensor:
    """Broadcast to the shape of `other`."""
    return input.expand(other.shape)


def _add_in_place_form(name: str) -> None:
    """It changes the layout alone. No data is written, so it is not `Form.INPLACE`."""

    def relayout(tensor: Tensor, /, *args: Any, **keywords: Any) -> Tensor:
        if tensor.requires_grad or (tensor._base is not None and tensor._base.requires_grad):
            raise OpError(
                "unsupported", f"{name}_() cannot change a tensor that autograd tracks; use {name}()"
            )
        view = METHODS[name](tensor, *args, **keywords)
        tensor.meta, tensor.offset = view.meta, view.offset
        tensor.storage.version += 1  # a gradient that saved it must notice
        return tensor

    relayout.__name__, relayout.__doc__ = f"{name}_", f"`{name}`, in place."
    add_method(f"{name}_", relayout)


for _name in ("t", "transpose", "squeeze", "unsqueeze", "as_strided"):
    _add_in_place_form(_name)
