"""Views of a part of a tensor, or of several parts."""

from collections.abc import Callable, Iterable, Sequence
from itertools import accumulate, count, repeat
from typing import Any

from opscope.engine.autograd.views import add_into
from opscope.engine.core.errors import OpError
from opscope.engine.core.lazy import np
from opscope.engine.core.meta import TensorMeta
from opscope.engine.core.names import checked_names
from opscope.engine.core.overlap import overlaps_itself
from opscope.engine.core.strides import Shape, Strides, extent, wrap_dim
from opscope.engine.core.tensor import Tensor, unchecked_view, view_of
from opscope.engine.dispatch.op import Form, Like, Sample
from opscope.engine.dispatch.registry import FUNCTIONS
from opscope.engine.ops.declare import declare
from opscope.engine.ops.views.dims import (
    Dim,
    distinct_positions,
    existing_position,
    refuse_names,
    spliced,
    with_dims,
)

MAX_PIECES = 100_000


def _scattered(grad: Tensor, input_meta: TensorMeta, take: Callable[[Tensor], Tensor]) -> Tensor:
    """The derivative of the view `take`: zeros, with `grad` added where the view lies."""
    total = grad.new_zeros(input_meta.shape)
    add_into(take(total), grad)
    return total


def _along(dim: int, index: Any, array: Any) -> Any:
    return array[(*[np.s_[:]] * (dim % array.ndim), index, ...)]


@declare(
    "view",
    "select(Tensor(a) self, Dim dim, SymInt index) -> Tensor(a)",
    reference=lambda input, dim, index: _along(dim, index, input),
    samples=(Sample(Like("m 3 n"), 1, -1), Sample(Like("4"), 0, 1)),
    derivatives={
        "input": lambda grad, input_meta, dim, index: _scattered(
            grad, input_meta, lambda total: total.select(dim, index)
        )
    },
)
def select(input: Tensor, dim: Dim, index: int) -> Tensor:
    """One index along a dim, without that dim."""
    dim = existing_position(input.meta, dim, "select")
    size = input.shape[dim]
    if not -size <= index < size:
        raise OpError("shape", f"index {index} is out of range for dim {dim} of shape {input.shape}")
    others = [other for other in range(input.ndim) if other != dim]
    return with_dims(input, others, input.offset + index % size * input.meta.strides[dim])


@declare(
    "view",
    "slice(Tensor(a) self, int dim=0, SymInt? start=None, SymInt? end=None, SymInt step=1) -> Tensor(a)",
    forms=Form.METHOD,
    reference=lambda input, dim, start, end, step: _along(dim, np.s_[start:end:step], input),
    samples=(Sample(Like("m 7"), 1, 1, -1, 2),),
    derivatives={
        "input": lambda grad, input_meta, dim, start, end, step: _scattered(
            grad, input_meta, lambda total: total.slice(dim, start, end, step)
        )
    },
)
def sliced(input: Tensor, dim: int, start: int | None, end: int | None, step: int = 1) -> Tensor:
    """`start:end:step` along a dim."""
    meta, dim = input.meta, existing_position(input.meta, dim, "slice")
    if step <= 0:
        raise OpError("argument", f"a slice's step must be positive, not {step}; to reverse, use flip()")
    kept = range(meta.shape[dim])[start:end:step]
    shape, strides = spliced(meta.shape, dim, len(kept)), spliced(meta.strides, dim, meta.strides[dim] * step)
    return view_of(input, shape, strides, input.offset + kept.start * meta.strides[dim], meta.names)


@declare(
    "view",
    "narrow(Tensor(a) self, int dim, SymInt start, SymInt length) -> Tensor(a)",
    reference=lambda input, dim, start, length: _along(
        dim, np.s_[:length], _along(dim, np.s_[start:], input)
    ),
    samples=(Sample(Like("m 5"), 1, 1, 3), Sample(Like("5 n"), 0, -2, 2)),
    composite=True,
)
def narrow(input: Tensor, dim: int, start: int, length: int) -> Tensor:
    """`length` indices along a dim, from `start`. Unlike a slice, they must all exist."""
    size = input.shape[existing_position(input.meta, dim, "narrow")]
    first = start + size if start < 0 else start
    if not 0 <= first <= first + length <= size:
        raise OpError("shape", f"dim {dim} has size {size}, so it has no {length} elements from {start} on")
    return input.slice(dim, first, first + length)


def check_count(count: int, op_name: str) -> None:
    if count > MAX_PIECES:
        raise OpError("limit", f"{op_name}() would make {count:,} tensors; the most is {MAX_PIECES:,}")


def as_piece(op_name: str, view: Tensor) -> Tensor:
    """Autograd lets no write touch the views of an op that gives several."""
    view._piece_of = op_name, view._version
    return view


def _pieces(op_name: str, input: Tensor, places: Iterable[tuple[TensorMeta, int]]) -> tuple[Tensor, ...]:
    """Views with these layouts and offsets, which lie within `input`. There may be thousands."""
    views, piece = tuple([unchecked_view(input, *place) for place in places]), (op_name, input._version)
    for view in views:
        view._piece_of, view._flips = piece, input._flips
    return views


def _split_reference(input: Any, split_size: int | Sequence[int], dim: int) -> Any:
    if isinstance(split_size, int):
        return tuple(np.split(input, range(split_size, input.shape[dim], split_size or 1), dim))
    return tuple(np.split(input, np.cumsum(split_size)[:-1], dim))


def _piece_gradients(grad: Any, shapes: Sequence[Shape]) -> list[Tensor]:
    """One for each piece, with zeros for those that were not used."""
    grads = grad if isinstance(grad, tuple) else (grad,)
    known = next(x for x in grads if x is not None)
    return [known.new_zeros(shape) if x is None else x for x, shape in zip(grads, shapes, strict=True)]


def _split_gradient(grad: Any, input_meta: TensorMeta, split_size: int | Sequence[int], dim: int) -> Tensor:
    dim = existing_position(input_meta, dim, "split")
    shapes = [spliced(input_meta.shape, dim, x) for x in _lengths(input_meta.shape[dim], split_size)]
    return FUNCTIONS["cat"](_piece_gradients(grad, shapes), dim)


def _lengths(size: int, split_size: int | Sequence[int]) -> Sequence[int]:
    if not isinstance(split_size, int):
        if min(split_size, default=0) < 0 or sum(split_size) != size:
            raise OpError("shape", f"cannot split a dim of size {size} into pieces of sizes {split_size}")
        return split_size
    if split_size < (1 if size else 0):
        raise OpError("shape", f"cannot split a dim of size {size} into pieces of size {split_size}")
    starts = range(0, size or 1, split_size or 1)
    check_count(len(starts), "split")
    return [min(split_size, size - start) for start in starts]


@declare(
    "view",
    "split(Tensor(a -> *) self, SymInt split_size, int dim=0) -> Tensor(a)[]",
    "split.sizes(Tensor(a -> *) self, SymInt[] split_size, int dim=0) -> Tensor(a)[]",
    reference=_split_reference,
    samples=(Sample(Like("5 n"), 2), Sample(Like("m 5"), (1, 0, 4), -1)),
    derivatives={"input": _split_gradient},
    aten_names=("split_with_sizes", "unsafe_split", "unsafe_split_with_sizes"),
)
def split(input: Tensor, split_size: int | Sequence[int], dim: int) -> tuple[Tensor, ...]:
    """Pieces along a dim: of one size, of which the last may fall short, or of the listed sizes."""
    meta, dim = input.meta, existing_position(input.meta, dim, "split")
    lengths = _lengths(meta.shape[dim], split_size)
    metas = {length: meta.replace(shape=spliced(meta.shape, dim, length)) for length in set(lengths)}
    offsets = accumulate((length * meta.strides[dim] for length in lengths), initial=input.offset)
    return _pieces("split", input, zip(map(metas.__getitem__, lengths), offsets, strict=False))


@declare(
    "view",
    "chunk(Tensor(a -> *) self, int chunks, int dim=0) -> Tensor(a)[]",
    reference=lambda input, chunks, dim: _split_reference(
        input, int(np.ceil(input.shape[dim] / chunks)) or [0] * chunks, dim
    ),
    samples=(Sample(Like("5 n"), 2), Sample(Like("m 6"), 4, 1)),
    composite=True,
)
def chunk(input: Tensor, chunks: int, dim: int) -> tuple[Tensor, ...]:
    """At most `chunks` pieces of one size along a dim, of which the last may fall short."""
    size = input.shape[existing_position(input.meta, dim, "chunk")]
    if chunks <= 0:
        raise OpError("argument", f"chunk() needs a positive number of chunks, not {chunks}")
    check_count(min(chunks, size or chunks), "chunk")
    return input.split(-(-size // chunks) if size else (0,) * chunks, dim)


def _unbind_gradient(grad: Any, input_meta: TensorMeta, dim: int) -> Tensor:
    dim = existing_position(input_meta, dim, "unbind")
    shapes = [spliced(input_meta.shape, dim)] * input_meta.shape[dim]
    return FUNCTIONS["stack"](_piece_gradients(grad, shapes), dim)


@declare(
    "view",
    "unbind(Tensor(a -> *) self, Dim dim=0) -> Tensor(a)[]",
    reference=lambda input, dim: tuple(np.asarray(piece) for piece in np.moveaxis(input, dim, 0)),
    samples=(Sample(Like("m 3"), 1),),
    derivatives={"input": _unbind_gradient},
)
def unbind(input: Tensor, dim: Dim) -> tuple[Tensor, ...]:
    """Every index along a dim, each as a tensor without that dim."""
    dim = existing_position(input.meta, dim, "unbind")
    check_count(size := input.shape[dim], "unbind")
    if not size:
        return ()
    meta, offsets = select(input, dim, 0).meta, count(input.offset, input.meta.strides[dim])
    return _pieces("unbind", input, zip(repeat(meta, size), offsets, strict=False))


@declare(
    "view",
    "diagonal(Tensor(a) self, int offset=0, int dim1=0, int dim2=1) -> Tensor(a)",
    "diagonal.named(Tensor(a) self, *, str outdim, str dim1, str dim2, int offset=0) -> Tensor(a)",
    reference=lambda input, offset, dim1, dim2, outdim=None: np.diagonal(input, offset, dim1, dim2),
    samples=(Sample(Like()), Sample(Like("4 m 5"), -1, 2, 0)),
    derivatives={
        "input": lambda grad, input_meta, offset, dim1, dim2: _scattered(
            grad, input_meta, lambda total: total.diagonal(offset, dim1, dim2)
        )
    },
)
def diagonal(
    input: Tensor, offset: int = 0, dim1: Dim = 0, dim2: Dim = 1, outdim: str | None = None
) -> Tensor:
    """A diagonal of two dims, as the last dim. A positive `offset` moves it along `dim2`."""
    shape, strides = input.shape, input.meta.strides
    rows, columns = distinct_positions(input.meta, (dim1, dim2), "diagonal")
    row, column = max(-offset, 0), max(offset, 0)
    length = max(min(shape[rows] - row, shape[columns] - column), 0)
    start = input.offset + (row * strides[rows] + column * strides[columns] if length else 0)
    others = [dim for dim in range(input.ndim) if dim not in (rows, columns)]
    return view_of(
        input,
        (*(shape[dim] for dim in others), length),
        (*(strides[dim] for dim in others), strides[rows] + strides[columns]),
        start,
        checked_names([*(input.names[dim] for dim in others), outdim], len(others) + 1),
    )


def _unfold_reference(input: Any, dimension: int, size: int, step: int) -> Any:
    if not input.ndim:
        return input.reshape(1)[:size]
    windows = np.lib.stride_tricks.sliding_window_view(input, size, dimension)
    return _along(dimension % input.ndim, np.s_[::step], windows)


@declare(
    "view",
    "unfold(Tensor(a) self, int dimension, int size, int step) -> Tensor(a)",
    forms=Form.METHOD,
    reference=_unfold_reference,
    samples=(Sample(Like("m 8"), 1, 3, 2), Sample(Like("7 n"), 0, 2, 3)),
    derivatives={
        "input": lambda grad, input_meta, dimension, size, step: _scattered(
            grad, input_meta, lambda total: total.unfold(dimension, size, step)
        )
    },
)
def unfold(input: Tensor, dimension: int, size: int, step: int) -> Tensor:
    """Windows of `size` that start every `step` along a dim. A new last dim walks each window."""
    refuse_names(input, "unfold")
    dim = wrap_dim(dimension, input.ndim)
    shape, strides = input.shape or (1,), input.meta.strides or (1,)
    if not 0 <= size <= shape[dim]:
        raise OpError("shape", f"a window of size {size} does not fit in dim {dim}, of size {shape[dim]}")
    if step <= 0:
        raise OpError("argument", f"unfold() needs a positive step, not {step}")
    if not input.ndim:
        return view_of(input, (size,), (1,))
    count = (shape[dim] - size) // step + 1
    return view_of(
        input,
        (*spliced(shape, dim, count), size),
        (*spliced(strides, dim, strides[dim] * step), strides[dim]),
    )


def _as_strided_gradient(
    grad: Tensor,
    input_meta: TensorMeta,
    input_offset: int,
    size: Shape,
    stride: Strides,
    storage_offset: int | None,
) -> Tensor:
    """Add the gradient into a model of the storage, then read that as the input does."""
    shift = 0 if storage_offset is None else storage_offset - input_offset
    read, written = (input_meta.shape, input_meta.strides, max(-shift, 0)), (size, stride, max(shift, 0))
    length = max(offset + extent(shape, strides) for shape, strides, offset in (read, written))
    total = grad.new_zeros(length)
    add_into(total.as_strided(*written), grad)
    if not overlaps_itself(input_meta):
        return total.as_strided(*read)
    # Input elements that are one in memory share its gradient equally.
    sharers = grad.new_zeros(length)
    add_into(sharers.as_strided(*read), grad.new_ones(input_meta.shape))
    return total.as_strided(*read) / sharers.as_strided(*read)


@declare(
    "view",
    "as_strided(Tensor(a) self, SymInt[] size, SymInt[] stride, SymInt? storage_offset=None) -> Tensor(a)",
    derivatives={"input": _as_strided_gradient},
    samples=(Sample(Like("12"), (3, 4), (2, 1)),),
    aten_names=("_reshape_alias",),
)
def as_strided(input: Tensor, size: Shape, stride: Strides, storage_offset: int | None = None) -> Tensor:
    """Any layout that stays inside the tensor's storage."""
    # It may reach past the tensor, so where that starts has a say even without `storage_offset`.
    start = input.storage_offset()
    return view_of(input, size, stride, start if storage_offset is None else storage_offset)
