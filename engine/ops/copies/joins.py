"""Joining tensors along a dim."""

from collections import Counter, deque
from collections.abc import Sequence
from copy import copy
from functools import lru_cache, partial, reduce
from itertools import accumulate
from typing import Any, NamedTuple

from opscope.engine.backends.jobs import Launch, PointwiseJob
from opscope.engine.core.errors import OpError
from opscope.engine.core.lazy import np
from opscope.engine.core.meta import TensorMeta, tensor_meta
from opscope.engine.core.modes import plan_only
from opscope.engine.core.names import Names, dim_of_name, unify_names
from opscope.engine.core.overlap import tensors_overlap
from opscope.engine.core.promotion import can_cast, promote_types
from opscope.engine.core.storage import Storage
from opscope.engine.core.strides import MemoryFormat, format_strides, suggested_format, wrap_dim
from opscope.engine.core.tensor import Tensor, allocate, view_of
from opscope.engine.dispatch import launch
from opscope.engine.dispatch.op import Form, Like, Sample
from opscope.engine.dispatch.planning import loop_nest
from opscope.engine.dispatch.tensor_iterator import TensorIterator
from opscope.engine.dispatch.trace import Step, current_trace, label_of, record, tracing
from opscope.engine.iterator import config
from opscope.engine.iterator.operands import refuse_repeated_writes
from opscope.engine.iterator.outputs import fitted_output
from opscope.engine.iterator.plan import listed
from opscope.engine.ops.declare import declare
from opscope.engine.ops.views.axes import unsqueeze
from opscope.engine.ops.views.dims import Dim, refuse_names, spliced
from opscope.engine.ops.views.shapes import view_strides
from opscope.engine.scalar.expression import copy_body

_LABELS_SHOWN = 4
_FEW = 4  # inputs, for which the iterator is rebound. For more, that is done to the addresses alone


def _takes_part(shape: Sequence[int]) -> bool:
    """PyTorch lets a tensor of shape (0,) stand beside tensors of any shape."""
    return tuple(shape) != (0,)


def _joined_names(metas: Sequence[TensorMeta]) -> Names | None:
    if not any(meta.names for meta in metas):
        return None
    return reduce(
        unify_names, [meta.all_names for meta in metas if _takes_part(meta.shape)] or [metas[0].all_names]
    )


def _position(metas: Sequence[TensorMeta], dim: Dim) -> int:
    if isinstance(dim, str):
        return dim_of_name(dim, metas[0].all_names)
    return next((wrap_dim(dim, meta.ndim) for meta in metas if _takes_part(meta.shape)), 0)


@lru_cache(maxsize=256)
def _joined_meta(metas: tuple[TensorMeta, ...], dim: int) -> TensorMeta:
    """The result has a channels-last format only if every input looks as if it had."""
    first = next((meta for meta in metas if _takes_part(meta.shape)), metas[0])
    length, counts = 0, Counter(metas)
    for meta, count in counts.items():
        if not meta.ndim:
            position = metas.index(meta)
            raise OpError("shape", f"cat() cannot join tensor {position}, which has no dims; use stack()")
        if meta.device is not first.device:
            raise OpError(
                "device", f"cannot join tensors on {first.device} and {meta.device}; move one with to()"
            )
        if _takes_part(meta.shape):
            if meta.ndim != first.ndim or spliced(meta.shape, dim) != spliced(first.shape, dim):
                raise OpError(
                    "shape",
                    f"tensor {metas.index(meta)} has shape {meta.shape}, which must match {first.shape} "
                    f"in every dim but {dim}",
                )
            length += count * meta.shape[dim]
    formats = {suggested_format(meta.shape, meta.strides) for meta in counts}
    shape = spliced(first.shape, dim, length)
    strides = format_strides(shape, formats.pop() if len(formats) == 1 else MemoryFormat.CONTIGUOUS)
    dtype = reduce(promote_types, (meta.dtype for meta in counts))
    return tensor_meta(shape, strides, dtype, first.device, _joined_names([*counts]))


def _result(
    meta: TensorMeta, tensors: Sequence[Tensor], out: Tensor | None
) -> tuple[Tensor, Sequence[Tensor]]:
    """The tensor to write, and inputs that are safe to read meanwhile."""
    if out is None:
        return allocate(meta), tensors
    if not can_cast(meta.dtype, out.dtype):
        raise OpError(
            "dtype", f"the result is {meta.dtype}, which cannot be cast to the {out.dtype} of `out`"
        )
    if out.device is not meta.device:
        raise OpError("device", f"`out` is on {out.device}, but the inputs are on {meta.device}")
    meta = fitted_output(out.meta, meta)
    refuse_repeated_writes(meta, "`out`")
    written = Tensor(out.storage, meta, out.offset)
    sources = [
        _copied_if_overlapping(x, f"tensors[{k}]", written)
        if x.storage is out.storage or x.storage.exposed
        else x
        for k, x in enumerate(tensors)
    ]
    launch.begin_write(out)
    launch.resize_output(out, meta)
    return out, sources


def _copied_if_overlapping(source: Tensor, label: str, out: Tensor) -> Tensor:
    if not tensors_overlap(source, out):
        return source
    label = label_of(source, label)
    if source.storage is out.storage and source.meta.is_dense and out.meta.is_dense:
        raise OpError(
            "overlap", f"`{label}` is read while `out` is written, and they overlap; clone() it first"
        )
    return launch.read_first(source, label, "out")


@lru_cache(maxsize=1024)
def _slice_copy(target: TensorMeta, source: TensorMeta, label: str) -> tuple[TensorIterator, PointwiseJob]:
    """An iterator that is planned on metadata alone, for its users to bind data to."""
    with plan_only(), tracing() as labels:
        written, read = allocate(target), allocate(source.replace(names=None))
        labels.label(written, "slice")
        labels.label(read, label)
        iterator = TensorIterator(config.COPY, [written], [read])
    return iterator, PointwiseJob(loop_nest(iterator.stages[-1].plan), copy_body(source.dtype, target.dtype))


class _Alike(NamedTuple):
    """Inputs that are laid out alike, and the slices that they go to."""

    source: TensorMeta
    target: TensorMeta
    positions: list[int]
    offsets_bytes: list[int]


@lru_cache(maxsize=64)
def _slices(
    result: TensorMeta, metas: tuple[TensorMeta, ...], dim: int, raises: bool = False
) -> list[_Alike]:
    """With `raises`, each input gains `dim` first."""
    groups = {}
    for meta in dict.fromkeys(metas):
        if meta.numel:
            source = _raised(meta, dim) if raises else meta
            groups[meta] = _Alike(source, result.replace(shape=source.shape, names=None), [], [])
    offset = 0
    for position, meta in enumerate(metas):
        if alike := groups.get(meta):
            alike.positions.append(position)
            alike.offsets_bytes.append(offset * result.dtype.itemsize)
            offset += alike.source.shape[dim] * result.strides[dim]
    return [*groups.values()]


def _raised(meta: TensorMeta, dim: int) -> TensorMeta:
    return unsqueeze(_blank(meta), dim).meta


def _blank(meta: TensorMeta) -> Tensor:
    return Tensor(Storage(meta.device, meta.extent_bytes, 0, None), meta)


def _copy_slices(result: Tensor, sources: Sequence[Tensor], slices: Sequence[_Alike], dim: int) -> None:
    """Inputs that are laid out alike share one plan, which is rebound to each of them and to its slice."""
    for source, target, positions, offsets in slices:
        members = (
            sources
            if len(slices) == 1 and len(positions) == len(sources)
            else [sources[k] for k in positions]
        )
        planned, job = _slice_copy(target, source, label_of(members[0], f"tensors[{positions[0]}]"))
        if current_trace():
            detail = _describe_slices([label_of(sources[k], f"tensors[{k}]") for k in positions], dim)
            record(Step("copy", detail, stages=planned.stages, job=job, device=result.device))
        if not launch.computes(result):
            continue
        run = launch.prepared_launch(job, result.device)
        if len(members) > _FEW:
            launch.perform(partial(_copy_each, run, offsets), [result], members)
            continue
        iterator = copy(planned)
        for member, offset in zip(members, offsets, strict=True):
            start = result.offset + offset // target.dtype.itemsize
            iterator.unsafe_replace_output(0, view_of(result, target.shape, target.strides, start))
            iterator.unsafe_replace_input(0, member)
            launch.perform(run, [iterator.output()], [iterator.input()])


def _copy_each(run: Launch, offsets_bytes: Sequence[int], result: int, *sources: int) -> None:
    deque(map(run, map(result.__add__, offsets_bytes), sources), maxlen=0)  # a loop with no bytecode in it


def _describe_slices(labels: Sequence[str], dim: int) -> str:
    if len(labels) == 1:
        return f"`{labels[0]}` is copied into its slice along dim {dim}"
    shown = [f"`{label}`" for label in labels[:_LABELS_SHOWN]] + ["more"] * (len(labels) > _LABELS_SHOWN)
    return f"one plan is rebound to {len(labels):,} slices along dim {dim}, for {listed(shown)}"


def _metas(tensors: Sequence[Tensor], op_name: str) -> tuple[TensorMeta, ...]:
    if not tensors:
        raise OpError("argument", f"{op_name}() needs at least one tensor")
    return tuple([tensor.meta for tensor in tensors])


def _cat_reference(tensors: Sequence[Any], dim: int) -> Any:
    kept = [array for array in tensors if array.shape != (0,)]
    return np.concatenate(kept, dim) if kept else tensors[0]


def _cat_gradient(grad: Tensor, tensors_meta: Sequence[TensorMeta], dim: Dim) -> list[Tensor]:
    dim = _position(tensors_meta, dim)
    lengths = [meta.shape[dim] if _takes_part(meta.shape) else 0 for meta in tensors_meta]
    return [
        grad.slice(dim, end - length, end) if meta.numel else grad.new_zeros(meta.shape)
        for meta, length, end in zip(tensors_meta, lengths, accumulate(lengths), strict=True)
    ]


@declare(
    "copy",
    "cat(Tensor[] tensors, Dim dim=0) -> Tensor",
    forms=Form.FUNCTION | Form.OUT,
    aliases=("concat", "concatenate"),
    reference=_cat_reference,
    samples=(Sample([Like("m n"), Like("k n"), Like("m n")]), Sample([Like("m n"), Like("m 2")], -1)),
    derivatives={"tensors": _cat_gradient},
)
def cat(tensors: Sequence[Tensor], dim: Dim, out: Tensor | None = None) -> Tensor:
    """Tensors joined along a dim that they have."""
    metas = _metas(tensors, "cat")
    dim = _position(metas, dim)
    result, sources = _result(_joined_meta(metas, dim), tensors, out)
    _copy_slices(result, sources, _slices(result.meta, metas, dim), dim)
    return result


@lru_cache(maxsize=64)
def _stacked_meta(metas: tuple[TensorMeta, ...], dim: int) -> TensorMeta:
    """ATen joins the inputs as they are and splits the joined dim, unless the new dim is the last."""
    for meta in (distinct := dict.fromkeys(metas)):
        refuse_names(_blank(meta), "stack", "align_to() and cat()")
        if meta.shape != metas[0].shape:
            problem = f"tensor {metas.index(meta)} has {meta.shape}, not {metas[0].shape}"
            raise OpError("shape", f"stack() needs one shape, but {problem}")
    if dim == metas[0].ndim:
        raised = {meta: _raised(meta, dim) for meta in distinct}
        return _joined_meta(tuple(map(raised.get, metas)), dim)
    joined, shape = _joined_meta(metas, dim), spliced(metas[0].shape, dim, len(metas), count=0)
    return joined.replace(shape=shape, strides=view_strides(joined, shape))


@declare(
    "copy",
    "stack(Tensor[] tensors, int dim=0) -> Tensor",
    forms=Form.FUNCTION | Form.OUT,
    reference=lambda tensors, dim: np.stack(tensors, dim),
    samples=(Sample([Like(), Like(), Like()]), Sample([Like(), Like()], -1), Sample([Like(""), Like("")])),
    derivatives={"tensors": lambda grad, dim: grad.unbind(dim)},
)
def stack(tensors: Sequence[Tensor], dim: int, out: Tensor | None = None) -> Tensor:
    """Tensors of one shape joined along a new dim."""
    metas = _metas(tensors, "stack")
    dim = wrap_dim(dim, metas[0].ndim + 1)
    result, sources = _result(_stacked_meta(metas, dim), tensors, out)
    _copy_slices(result, sources, _slices(result.meta, metas, dim, raises=True), dim)
    return result
