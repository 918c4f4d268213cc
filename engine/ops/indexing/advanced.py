"""What `x[i, j]` calls when it holds tensors: index and index_put. Also take and put, which ignore dims."""

from collections.abc import Callable, Sequence
from typing import Any

from opscope.engine.core import dtypes
from opscope.engine.core.device import CPU
from opscope.engine.core.errors import OpError
from opscope.engine.core.lazy import np
from opscope.engine.core.meta import TensorMeta
from opscope.engine.core.overlap import overlaps_itself
from opscope.engine.core.strides import Shape, Strides
from opscope.engine.core.tensor import Tensor, view_of
from opscope.engine.dispatch import indexed
from opscope.engine.dispatch.indexed import Index, Picked
from opscope.engine.dispatch.lines import cast_first
from opscope.engine.dispatch.op import Form, Like, Sample
from opscope.engine.dispatch.planning import operand_of, plan_or_raise, remembered
from opscope.engine.dispatch.trace import label_of, labelled, note, warn
from opscope.engine.dispatch.traits import Into, Trait
from opscope.engine.iterator.config import Config
from opscope.engine.iterator.ordering import preserved_strides
from opscope.engine.iterator.shapes import broadcast_shapes
from opscope.engine.ops.declare import declare
from opscope.engine.ops.elementwise import ops
from opscope.engine.ops.indexing import combining
from opscope.engine.ops.indexing.masks import MASK, coordinates, flat_positions
from opscope.engine.ops.indexing.operands import (
    INDEX_DTYPES,
    apart_from,
    check_dtype,
    check_like,
    check_operands,
    in_range,
    positions,
    result_for,
    row_major_copy,
    starting_as,
    written_in_row_major,
    written_reference,
)
from opscope.engine.ops.views.dims import spliced
from opscope.engine.ops.views.shapes import view_strides

Indices = Sequence[Tensor | None]
Coordinates = Callable[[Tensor, int], Tensor]  # of a mask, given the count that planning would assume

MASK_DTYPES = (dtypes.bool_, dtypes.uint8)


def indices_by_dim(input: Tensor, indices: Indices) -> dict[int, Tensor]:
    """Each index, by the first dim that it applies to. A mask applies to as many as it has."""
    found, dim = {}, 0
    for k, index in enumerate(indices):
        span = index.ndim if index is not None and index.dtype in MASK_DTYPES else 1
        if max(dim + span, k + 1) > input.ndim:
            raise OpError(
                "shape", f"there are too many indices for `{label_of(input, 'input')}` {input.shape}"
            )
        if index is not None:
            label = label_of(index, f"indices[{k}]")
            check_dtype(index, label, INDEX_DTYPES + MASK_DTYPES)
            index = index.to(input.device) if index.device is CPU is not input.device else index
            check_operands("index", input=input, indices=index)
            if index.dtype in MASK_DTYPES and index.shape != input.shape[dim : dim + span]:
                raise OpError(
                    "shape",
                    f"the mask `{label}` {index.shape} does not match `{label_of(input, 'input')}` "
                    f"{input.shape}, from dim {dim} on",
                )
            if index.dtype is dtypes.uint8:
                warn(f"`{label}` is uint8, so it is a mask and holds no positions; make it bool", UserWarning)
            if span:
                found[dim] = labelled(index, label)
        dim += span
    if not found:
        raise OpError("argument", "at least one of the indices must be a tensor")
    return found


def _coordinates(mask: Tensor, assumed: int) -> Tensor:
    flat = flat_positions(mask, "mask", assumed)
    return view_of(flat, (len(flat), 1), (1, len(flat))) if mask.ndim == 1 else coordinates(flat, mask.shape)


def _without_masks(
    by_dim: dict[int, Tensor], likely: Sequence[int], coordinates: Coordinates
) -> dict[int, Tensor]:
    """A mask becomes the coordinates at which it holds. Planning assumes a count that fits the rest."""
    others = [size for x in by_dim.values() if x.dtype in INDEX_DTYPES for size in x.shape[-1:]]
    fewest = min((x.numel() for x in by_dim.values() if x.dtype in MASK_DTYPES), default=0)
    assumed = next((size for size in (*others, *likely) if size != 1), fewest)
    expanded = {}
    for first, index in by_dim.items():
        if index.dtype in INDEX_DTYPES:
            expanded[first] = index
            continue
        label = label_of(index, "mask")
        columns = coordinates(index, assumed)
        for k in range(index.ndim):
            expanded[first + k] = labelled(columns.select(1, k), f"nonzero({label})[:, {k}]")
    return expanded


def pick(
    tensor: Tensor,
    label: str,
    by_dim: dict[int, Tensor],
    likely: Shape = (),
    coordinates: Coordinates = _coordinates,
) -> Picked:
    """The indices' shape takes the place of their dims if those are neighbours, and otherwise comes first."""
    covered = [d + k for d, x in by_dim.items() for k in range(x.ndim if x.dtype in MASK_DTYPES else 1)]
    kept = [dim for dim in range(tensor.ndim) if dim not in covered]
    before = kept[: covered[0]] if covered[-1] - covered[0] < len(covered) else []
    after = kept[len(before) :]
    by_dim = _without_masks(by_dim, likely[: max(len(likely) - len(after), 0)][-1:], coordinates)
    labels = {dim: label_of(index, "indices") for dim, index in by_dim.items()}
    joint = broadcast_shapes((f"the index `{labels[dim]}`", index.shape) for dim, index in by_dim.items())
    if len(covered) > 1 and not before and covered[-1] >= len(covered):
        note(
            "transpose to front",
            f"dims {covered} are not neighbours, so the indices' shape {joint} comes first",
        )
    sizes, strides = tensor.shape, tensor.meta.strides
    indices = [
        Index(
            _spread(index, joint, len(before), len(after)),
            labels[dim],
            dim,
            sizes[dim],
            strides[dim],
            wraps=True,
        )
        for dim, index in by_dim.items()
    ]
    shape = (*(sizes[dim] for dim in before), *joint, *(sizes[dim] for dim in after))
    restrided = (*(strides[dim] for dim in before), *[0] * len(joint), *(strides[dim] for dim in after))
    return Picked.of(tensor, label, shape, restrided, indices)


def _with_flat_mask(tensor: Tensor, by_dim: dict[int, Tensor]) -> tuple[Tensor, dict[int, Tensor]]:
    """If the dims under a lone mask can be viewed as one, its positions need not become coordinates."""
    (first, mask), *others = by_dim.items()
    if others or mask.dtype not in MASK_DTYPES or mask.ndim < 2 or not mask.meta.is_contiguous:
        return tensor, by_dim
    shape = spliced(tensor.shape, first, mask.numel(), count=mask.ndim)
    if not tensor.numel() or (strides := view_strides(tensor.meta, shape)) is None:
        return tensor, by_dim
    after = first + mask.ndim  # the strides of other dims have a say in the result's, even at size 1
    strides = (*tensor.meta.strides[:first], strides[first], *tensor.meta.strides[after:])
    flat = labelled(view_of(mask, (mask.numel(),), (1,)), label_of(mask, "mask"))
    return view_of(tensor, shape, strides), {first: flat}


def _spread(index: Tensor, joint: Shape, before: int, after: int) -> Tensor:
    """The index at the rank of what is picked. Its strides, even of size 1, have a say in the result's."""
    index = index if index.shape == joint else index.expand(joint)
    shape = (1,) * before + joint + (1,) * after
    strides = view_strides(index.meta, shape)
    assert strides is not None
    return view_of(index, shape, strides) if before or after else index


def _result_strides(picked: Picked) -> Strides:
    """ATen's iterator lays the result out, from the restrided tensor and the indices."""
    operands = [operand_of(None, "write", "out"), operand_of(picked.restrided, "read", picked.label)]
    operands += [cast_first(operand_of(x.positions, "read", x.label), dtypes.int64) for x in picked.indices]
    config = Config(check_mem_overlap=False, check_all_same_dtype=False, static_dtype=picked.restrided.dtype)
    meta = plan_or_raise("index", config, operands).plan.outputs[0].meta
    assert meta
    return meta.strides


def _numpy_key(input: Any, indices: Sequence[Any]) -> tuple[Any, ...]:
    key: list[Any] = []
    for index in indices:
        if index is None:
            key.append(slice(None))
        elif index.dtype.kind in "bu":
            key += np.nonzero(index) if index.ndim else []
        else:
            key.append(in_range(index, input.shape[len(key)], wraps=True))
    return tuple(key)


def _index_gradient(grad: Tensor, input_meta: TensorMeta, indices: Indices) -> Tensor:
    return grad.new_zeros(input_meta.shape).index_put_(indices, grad, accumulate=True)


_ROWS, _COLUMNS = Like("m", dtypes.int64, -4, 3), positions("n", 3, dtypes.int32)


@declare(
    "indexing",
    "index.Tensor(Tensor self, Tensor?[] indices) -> Tensor",
    forms=Form.FUNCTION | Form.OUT,
    positions={"indices": Into("self")},
    reference=lambda input, indices: input[_numpy_key(input, indices)],
    samples=(
        Sample(Like("4 n"), (_ROWS,)),
        Sample(Like("m 3"), (None, _COLUMNS)),
        Sample(Like("4 2 3"), (_ROWS._replace(dims="m 1"), None, _COLUMNS)),
        Sample(Like(), (MASK,)),
    ),
    derivatives={"input": _index_gradient},
    traits=Trait.COPIES | Trait.SIZED_BY_DATA,
    aten_names=("_unsafe_index",),
)
def index(input: Tensor, indices: Indices, out: Tensor | None = None) -> Tensor:
    """`input[indices]`, with a tensor of positions, a mask, or None for a whole dim."""
    label, by_dim = label_of(input, "input"), indices_by_dim(input, indices)
    if out is not None:
        check_like(out, "out", input)
        input, by_dim = (
            apart_from(out, input, label),
            {d: apart_from(out, x, "indices") for d, x in by_dim.items()},
        )
    input, by_dim = _with_flat_mask(input, by_dim)
    picked = pick(input, label, by_dim)
    metas = (picked.restrided.meta, *(x.positions.meta for x in picked.indices))
    strides = remembered((index, *metas), _result_strides, picked)
    return picked.read(result_for(input, picked.shape, out, strides=strides), "index")


def _put_reference(input: Any, indices: Sequence[Any], values: Any, accumulate: bool, **_: object) -> Any:
    key = _numpy_key(input, indices)
    places = [grid[key] for grid in np.indices(input.shape)]
    return written_reference(input, places, values, "sum" if accumulate else None)


def _overwritten_gradient(grad: Tensor, indices: Indices, accumulate: bool) -> Tensor:
    return grad if accumulate else grad.index_put(indices, grad.new_zeros(()))


def filling_mask(result: Tensor, by_dim: dict[int, Tensor], values: Tensor) -> Tensor | None:
    """One value at one mask is a masked_fill, for which nothing has to be counted."""
    (first, mask), *others = by_dim.items()
    if others or mask.dtype not in MASK_DTYPES or values.meta.numel != 1 or values.device is not CPU:
        return None
    return mask.bool().view(mask.shape + (1,) * (result.ndim - first - mask.ndim))


@declare(
    "indexing",
    "index_put(Tensor self, Tensor?[] indices, Tensor values, bool accumulate=False, bool unsafe=False)"
    " -> Tensor",
    forms=Form.FUNCTIONAL | Form.INPLACE,
    positions={"indices": Into("self")},
    reference=_put_reference,
    samples=(
        Sample(Like("4 n"), (_ROWS._replace(dims="5"),), Like("5 n"), accumulate=True),
        Sample(Like("4 3 n"), (_ROWS._replace(dims="1"), _COLUMNS._replace(dims="1")), Like("n")),
        Sample(Like(), (MASK,), Like("")),
    ),
    derivatives={"input": _overwritten_gradient, "values": lambda grad, indices: ops.index(grad, indices)},
    aten_names=("_index_put_impl", "_unsafe_index_put"),
    **combining.accumulating(Trait.SIZED_BY_DATA),
)
def index_put(
    input: Tensor, indices: Indices, values: Tensor, accumulate: bool, unsafe: bool, out: Tensor | None = None
) -> Tensor:
    """`input[indices] = values`, where the last of repeated indices wins; or with `accumulate`, `+=`."""
    label, by_dim = label_of(input, "input"), indices_by_dim(input, indices)
    result = input if out is not None else starting_as(input, None, preserved_strides(input.meta))
    if not accumulate and (mask := filling_mask(result, by_dim, values)) is not None:
        return result.masked_fill_(mask, values.reshape(()))
    values = values if values.ndim else values.to(input.device)
    check_operands("index_put", input=input, values=values)
    check_like(values, "values", input)
    values, by_dim = (
        apart_from(out, values, "values"),
        {d: apart_from(out, x, "indices") for d, x in by_dim.items()},
    )
    target, by_dim = _with_flat_mask(result, by_dim)
    picked = pick(target, label, by_dim, values.shape)
    pairs = zip(reversed(values.shape), reversed(picked.shape), strict=False)
    if values.ndim > len(picked.shape) or any(size not in (1, wanted) for size, wanted in pairs):
        raise OpError(
            "shape",
            f"`{label_of(values, 'values')}` {values.shape} does not expand to the picked {picked.shape}",
        )
    by_masks = all(x.dtype in MASK_DTYPES for x in by_dim.values()) and not overlaps_itself(result.meta)
    picked.write(values, "index_put", combine="sum" if accumulate else None, distinct=by_masks)
    return result


def _take_gradient(grad: Tensor, input: Tensor, index: Tensor) -> Tensor:
    return ops.zeros_like(input).put_(index, grad, accumulate=True)


_ANYWHERE = Like("m n", dtypes.int64, -12, 11)


@declare(
    "indexing",
    "take(Tensor self, Tensor index) -> Tensor",
    forms=Form.FUNCTIONAL | Form.OUT,
    positions={"index": Into("self")},
    reference=lambda input, index: input.ravel()[in_range(index, input.size, wraps=True)],
    samples=(Sample(Like("3 4"), _ANYWHERE),),
    derivatives={"input": _take_gradient},
    traits=Trait.COPIES,
)
def take(input: Tensor, index: Tensor, out: Tensor | None = None) -> Tensor:
    """The elements at some positions in row-major order, in the shape of `index`."""
    check_operands("take", input=input, index=index)
    check_dtype(index, "index", [dtypes.int64])
    result = result_for(
        input, index.shape, out, strides=None if out is None else preserved_strides(index.meta)
    )
    index = apart_from(out, index, "index")
    picked = indexed.flat(row_major_copy(apart_from(out, input, "input")), index, label_of(input, "input"))
    return picked.read(result, "take")


def _flat_put_reference(input: Any, index: Any, source: Any, accumulate: bool) -> Any:
    places = [in_range(index.ravel(), input.size, wraps=True)]
    return written_reference(input.ravel(), places, source.ravel(), "sum" if accumulate else None).reshape(
        input.shape
    )


@declare(
    "indexing",
    "put(Tensor self, Tensor index, Tensor source, bool accumulate=False) -> Tensor",
    forms=Form.FUNCTIONAL | Form.INPLACE,
    positions={"index": Into("self")},
    reference=_flat_put_reference,
    samples=(
        Sample(Like("3 4"), _ANYWHERE._replace(dims="2 3"), Like("6"), accumulate=True),
        Sample(Like("3 4"), _ANYWHERE._replace(dims="1"), Like("")),
    ),
    derivatives={
        "input": lambda grad, index, accumulate: (
            grad if accumulate else grad.put(index, grad.new_zeros(index.shape))
        ),
        "source": lambda grad, index, source: grad.take(index).reshape(source.shape),
    },
    **combining.accumulating(),
)
def put(input: Tensor, index: Tensor, source: Tensor, accumulate: bool, out: Tensor | None = None) -> Tensor:
    """`input`, with the elements of `source` put, or added, at some positions in row-major order."""
    check_operands("put", input=input, index=index, source=source)
    check_dtype(index, "index", [dtypes.int64])
    check_like(source, "source", input)
    if source.numel() != index.numel():
        raise OpError(
            "shape", f"put() needs an element for each of {index.numel():,} indices, not {source.numel():,}"
        )
    label, source = label_of(index, "index"), apart_from(out, source, "source")
    index = labelled(apart_from(out, index, label).reshape(source.shape), label)
    result = starting_as(input, out, preserved_strides(input.meta))
    with written_in_row_major(result) as target:
        picked = indexed.flat(target, index, label_of(input, "input"))
        picked.write(source, "put", combine="sum" if accumulate else None)
    return result
