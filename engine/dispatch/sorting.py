"""Putting lines in order, and searching them. Every sorting op comes down to `order` or `search`."""

from functools import lru_cache
from math import isqrt, prod

from opscope.engine.backends import settings
from opscope.engine.backends.jobs import ArrayRef, Job, LoopNest
from opscope.engine.backends.swept_jobs import (
    MOST_RANKED,
    MOST_SELECTED,
    POSITION_BITS,
    SearchJob,
    SelectionJob,
    SortJob,
)
from opscope.engine.core import dtypes
from opscope.engine.core.device import CPU, Device
from opscope.engine.core.meta import TensorMeta, tensor_meta
from opscope.engine.core.strides import ceil_div, contiguous_strides
from opscope.engine.core.tensor import Tensor, allocate, view_of
from opscope.engine.dispatch.copying import COPY
from opscope.engine.dispatch.launch import launch
from opscope.engine.dispatch.nests import nest_over
from opscope.engine.dispatch.pointwise import Pointwise
from opscope.engine.dispatch.registry import FUNCTIONS
from opscope.engine.dispatch.trace import Step, note, record, untraced
from opscope.engine.iterator.config import Config
from opscope.engine.scalar.expression import argument, flatten
from opscope.engine.scalar.maths import isnan
from opscope.engine.scalar.value import Value, where

_LEAST_PIECE = 1 << 14  # that is worth a thread
_LEAST_BLOCK = 8  # with shorter blocks, leaving some out saves nothing


def _key_dtype(dtype: dtypes.DType) -> dtypes.DType:
    return dtypes.int64 if dtype.itemsize == 8 else dtypes.int32


def _key(x: Value, direction: str) -> Value:
    """An integer that sorts as the value does. NaN is above all else, and the two zeros are equal."""
    dtype = _key_dtype(x.dtype)
    if x.dtype.is_floating_point:
        x, highest = x.to(x.dtype.opmath), dtype.bounds[1]
        size = x.view(dtype) & highest
        key = where(isnan(x), highest, where(x < 0, -size, size))
    else:
        key = x.to(dtype)
    return ~key if direction == "descending" else key


def _packed_key(x: Value, position: Value, direction: str) -> Value:
    return _key(x, direction).to(dtypes.int64) << POSITION_BITS | position


_AS_THEY_ARE = Config(check_all_same_dtype=False)
_KEYS = Pointwise("sort keys", _key, ("input",), _AS_THEY_ARE, masks=("input",), converts=False)
_PACKED_KEYS = Pointwise(
    "sort keys", _packed_key, ("input", "position"), _AS_THEY_ARE, masks=("input", "position"), converts=False
)
_POSITIONS = Pointwise("sort keys", lambda key: key & (1 << POSITION_BITS) - 1, ("key",), _AS_THEY_ARE)


def order(input: Tensor, dim: int, *, descending: bool = False, first: int | None = None) -> Tensor:
    """The positions that sort each line along `dim`, or the `first` few of them. Equals keep their order."""
    meta, direction = input.meta, "descending" if descending else "ascending"
    if not (meta.numel and meta.ndim) or first == 0:
        shape = [first if d == dim and first is not None else size for d, size in enumerate(meta.shape)]
        return input.new_zeros(shape, dtype=dtypes.int64)
    lines = view_of(input, _moved(meta.shape, dim, meta.ndim), _moved(meta.strides, dim, meta.ndim))
    if (
        first is not None
        and not _is_few(first, meta.device)
        and (block := isqrt(meta.shape[dim] // first)) >= _LEAST_BLOCK
    ):
        places = _first_by_blocks(lines, direction, first, block)
    else:
        places = _sorted_positions(lines, direction, first)
    return view_of(places, _moved(places.shape, -1, dim), _moved(places.meta.strides, -1, dim))


def _is_few(first: int, device: Device) -> bool:
    return device is CPU and first <= MOST_SELECTED


def _moved(items: tuple[int, ...], source: int, target: int) -> tuple[int, ...]:
    moved = list(items)
    moved.insert(target, moved.pop(source))
    return tuple(moved)


def _sorted_positions(lines: Tensor, direction: str = "ascending", first: int | None = None) -> Tensor:
    (*others, length), numel, device = lines.shape, lines.meta.numel, lines.device
    if first and _is_few(first, device):
        return _selected_positions(lines, direction, first)
    job = _sort_job(length, numel // length, lines.dtype, settings.get_num_threads() * (device is CPU))
    memory = allocate(tensor_meta(((4 if job.carries else 2) * numel + 1,), None, dtypes.int64, device))

    def plane(number: int, size: int = length) -> Tensor:
        return view_of(memory, (*others, size), contiguous_strides(lines.shape), number * numel)

    with untraced():
        own = FUNCTIONS["arange"](length, device=device)
        if job.carries:
            _KEYS(lines, out=plane(0), direction=direction)
            COPY(own, out=plane(2))
        else:
            _PACKED_KEYS(lines, own, out=plane(0), direction=direction)
    _record_sort(direction, job, device)
    launch(job, [memory], [])
    result = plane(job.levels % 2 + 2 * job.carries, first or length)
    with untraced():
        return result if job.carries else _POSITIONS(result, out=result)


@lru_cache(maxsize=1024)
def _sort_job(length: int, lines: int, dtype: dtypes.DType, cpu_threads: int) -> SortJob:
    nest = LoopNest((length, lines), (ArrayRef(dtypes.int64, (8, 8 * length)),), ())
    carries = _key_dtype(dtype) is dtypes.int64 or length > 1 << POSITION_BITS
    if not cpu_threads:
        return SortJob(nest, carries, run=8)
    if length <= MOST_RANKED:
        return SortJob(nest, carries, run=4096, by_ranks=True)
    # Each line is cut into pieces, so that every thread has one.
    pieces = min(ceil_div(cpu_threads, lines), ceil_div(length, _LEAST_PIECE))
    levels = (ceil_div(length, pieces) - 1).bit_length()
    return SortJob(nest, carries, run=4096, radix_levels=levels)


def _selected_positions(lines: Tensor, direction: str, few: int) -> Tensor:
    places = allocate(tensor_meta((*lines.shape[:-1], few), None, dtypes.int64, lines.device))
    job = _selection_job(places.meta, lines.meta, direction)
    _record_sort(direction, job, lines.device)
    launch(job, [places], [lines])
    return places


@lru_cache(maxsize=1024)
def _selection_job(places: TensorMeta, lines: TensorMeta, direction: str) -> SelectionJob:
    nest = nest_over(*(meta.replace(shape=(*meta.shape[:-1], 1)) for meta in (places, lines)))
    key = flatten("key", [_key(argument(0, lines.dtype), direction)])
    return SelectionJob(
        nest, lines.shape[-1], lines.strides[-1] * lines.dtype.itemsize, key, places.shape[-1]
    )


def _record_sort(direction: str, job: Job, device: Device) -> None:
    record(
        Step("sort", f"{direction} and stable, with NaN as the largest", job=job, device=device, is_main=True)
    )


def _first_by_blocks(lines: Tensor, direction: str, first: int, block: int) -> Tensor:
    """The first few of a line all lie in as many blocks, which are those with the least keys."""
    *others, length = lines.shape
    block = 1 << block.bit_length() - 1
    blocks, dtype = -(-length // block), _key_dtype(lines.dtype)
    note(
        "leave out blocks",
        f"only the best {first:,} of each line's {blocks:,} blocks of {block:,} are sorted",
    )
    with untraced():
        keys = lines.new_empty((prod(others), blocks * block), dtype=dtype)
        _KEYS(lines, out=keys[:, :length].view(lines.shape), direction=direction)
        keys[:, length:].fill_(dtype.bounds[1])
        chosen = _sorted_positions(keys.view(-1, blocks, block).amin(-1), first=first)
        chosen = chosen.gather(1, _sorted_positions(chosen))  # in their own order, so that equals keep theirs
        places = (
            FUNCTIONS["arange"](block, device=lines.device).add(chosen.unsqueeze(-1), alpha=block).flatten(1)
        )
        candidates = keys.gather(1, places)
    best = _sorted_positions(candidates, first=first)
    with untraced():
        return places.gather(1, best).view(*others, first)


def search(lines: Tensor, values: Tensor, out: Tensor, *, right: bool) -> Tensor:
    """Where each value belongs in its sorted line, which is the only one or that at the same leading dims."""
    if not (out.meta.numel and lines.shape[-1]):
        return out.zero_()
    job = _search_job(out.meta, values.meta, lines.meta, right)
    record(Step("search", job=job, device=out.device, is_main=True))
    launch(job, [out], [values, lines])
    return out


@lru_cache(maxsize=1024)
def _search_job(out: TensorMeta, values: TensorMeta, lines: TensorMeta, right: bool) -> SearchJob:
    *others, length = lines.shape
    starts = lines.replace(shape=(*others, 1)) if others else lines.replace(shape=(), strides=())
    stride_bytes = lines.strides[-1] * lines.dtype.itemsize * (length > 1)
    return SearchJob(nest_over(out, values, starts), length, stride_bytes, right)
