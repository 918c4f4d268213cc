"""Reading and writing the elements that indices pick. Every indexing op comes down to a `Picked`."""

import ctypes
from collections.abc import Sequence
from functools import lru_cache
from typing import Literal, NamedTuple

from opscope.engine.backends.jobs import Combine, Launch
from opscope.engine.backends.swept_jobs import IndexedJob, Lookup
from opscope.engine.core import dtypes
from opscope.engine.core.device import Device
from opscope.engine.core.errors import OpError
from opscope.engine.core.memory import memory_of
from opscope.engine.core.meta import TensorMeta
from opscope.engine.core.storage import Storage
from opscope.engine.core.strides import Shape, Strides
from opscope.engine.core.tensor import Tensor, view_of
from opscope.engine.dispatch import grouping
from opscope.engine.dispatch.launch import begin_write, computes, perform, prepared_launch
from opscope.engine.dispatch.nests import merged, nest_of, ordered_loops
from opscope.engine.dispatch.trace import Step, current_trace, label_of, record, untraced
from opscope.engine.iterator.coalescing import coalesce
from opscope.engine.iterator.plan import listed

_PREPARES = "scatter beforehand"  # the title of a write that is not what the call is about
# A plain move needs only a kernel for each size of element.
_BITS = {dtype.itemsize: dtype for dtype in (dtypes.uint8, dtypes.int16, dtypes.int32, dtypes.int64)}


class Index(NamedTuple):
    """Positions along one dim of a tensor."""

    positions: Tensor  # they broadcast to the shape of what is picked
    label: str
    dim: int | Literal["flat"]  # as the user counts them
    size: int
    stride: int
    wraps: bool


class Picked(NamedTuple):
    """As in ATen, the tensor is restrided to the shape of what is picked: stride 0 where indices lead."""

    restrided: Tensor
    label: str
    indices: tuple[Index, ...]

    @staticmethod
    def of(tensor: Tensor, label: str, shape: Shape, strides: Strides, indices: Sequence[Index]) -> "Picked":
        for index in indices:
            if not index.size and index.positions.meta.numel:
                raise OpError("shape", f"`{index.label}` is out of range, since {_place(index, label)}")
        return Picked(view_of(tensor, shape, strides), label, tuple(indices))

    @property
    def shape(self) -> Shape:
        return self.restrided.shape

    def read(self, out: Tensor, title: str = "gather") -> Tensor:
        """Copy the elements to `out`, which has their shape and overlaps no input."""
        self._move(out, self.restrided, _Manner(scatters=False), title)
        first = self.indices[0]
        if not (out.meta.numel or first.wraps) and computes(first.positions):
            # index_select checks them even where it has nothing to copy.
            _refuse_stray_indices(self.indices, self.label)
        return out

    def write(
        self,
        source: Tensor,
        title: str = _PREPARES,
        *,
        combine: Combine | None = None,
        distinct: bool = False,
    ) -> None:
        """Overwrite the elements, or combine `source` with them. With `distinct`, any order will do."""
        if combine and source.dtype.is_storage_only:
            raise OpError(
                "unsupported", f"the engine only stores and casts {source.dtype}; convert with to() first"
            )
        if distinct or not grouping.pays(self.restrided.meta):
            self._move(
                self.restrided, source, _Manner(scatters=True, combine=combine, distinct=distinct), title
            )
            return
        if computes(self.restrided):
            _refuse_stray_indices(self.indices, self.label)
        indices = [(index.positions, index.size, index.stride) for index in self.indices]
        grouping.write(self.restrided, source, indices, combine, self._step(title))

    def _move(self, target: Tensor, source: Tensor, manner: "_Manner", title: str) -> None:
        itemsize, job = target.dtype.itemsize, None
        if target.meta.numel:
            lookups = tuple(
                [Lookup(x.size, x.stride * itemsize * (x.size > 1), x.wraps) for x in self.indices]
            )
            metas = tuple([x.positions.meta for x in self.indices])
            job = _job(target.meta, source.meta, metas, lookups, manner)
        if current_trace():
            record(self._step(title)._replace(job=job))
        begin_write(target)
        if job and computes(target):
            inputs = [source, *(index.positions for index in self.indices)]
            perform(_checked_launch(job, target.device, self.indices, self.label), [target], inputs)

    def _step(self, title: str) -> Step:
        return Step(title, self.describe(), device=self.restrided.device, is_main=title != _PREPARES)

    def describe(self) -> str:
        moves = listed(f"`{index.label}` × {index.stride:,}" for index in self.indices)
        layout = f"shape {self.shape} and strides {self.restrided.meta.strides}"
        return f"`{self.label}` is restrided to {layout}, and the kernel adds {moves}"


def _refuse_stray_indices(indices: Sequence[Index], label: str) -> None:
    for index in indices:
        if not index.positions.meta.numel:
            continue
        with untraced():
            ends = index.positions.amax().item(), index.positions.amin().item()
        lowest = -index.size if index.wraps else 0
        for stray in (end for end in ends if not lowest <= end < index.size):
            expected = f"expected {lowest} to {index.size - 1}, since" if index.size else "since"
            problem = f"index {stray} in `{index.label}` is out of range"
            raise OpError("shape", f"{problem}: {expected} {_place(index, label)}")


def _place(index: Index, label: str) -> str:
    if index.dim == "flat":
        return f"`{label}` has {index.size:,} elements"
    return f"dim {index.dim} of `{label}` has size {index.size:,}"


def along(tensor: Tensor, dim: int, index: Tensor, label: str = "input") -> Picked:
    """As `gather` picks: `index` has a position along `dim` for each element."""
    shape, strides = index.shape, tensor.meta.strides or (1,)
    picks = Index(
        index, label_of(index, "index"), dim, (tensor.shape or (1,))[dim], strides[dim], wraps=False
    )
    restrided = (*strides[:dim], 0, *strides[dim + 1 :]) if shape else ()
    return Picked.of(tensor, label_of(tensor, label), shape, restrided, [picks])


def slices(tensor: Tensor, dim: int, index: Tensor, label: str = "input", *, wraps: bool = False) -> Picked:
    """As `index_select` picks: a slice for each element of `index`, whose dims take the place of `dim`."""
    sizes, strides = tensor.shape or (1,), tensor.meta.strides or (1,)
    after = len(sizes) - dim - 1
    positions = view_of(index, index.shape + (1,) * after, index.meta.strides + (0,) * after)
    picks = Index(positions, label_of(index, "index"), dim, sizes[dim], strides[dim], wraps)
    shape = (*sizes[:dim], *index.shape, *sizes[dim + 1 :])
    restrided = (*strides[:dim], *[0] * index.ndim, *strides[dim + 1 :])
    return Picked.of(tensor, label_of(tensor, label), shape, restrided, [picks])


def flat(tensor: Tensor, index: Tensor, label: str = "input") -> Picked:
    """As `take` picks from a contiguous tensor: by position in row-major order."""
    assert tensor.meta.is_contiguous
    picks = Index(index, label_of(index, "index"), "flat", tensor.meta.numel, 1, wraps=True)
    return Picked.of(tensor, label, index.shape, (0,) * index.ndim, [picks])


class _Manner(NamedTuple):
    scatters: bool
    combine: Combine | None = None
    distinct: bool = False


@lru_cache(maxsize=4096)
def _job(
    target: TensorMeta,
    source: TensorMeta,
    indices: tuple[TensorMeta, ...],
    lookups: tuple[Lookup, ...],
    manner: _Manner,
) -> IndexedJob:
    flag = target.replace(shape=(), strides=(), dtype=dtypes.int32)
    loops = ordered_loops(target.shape, (target, flag, source, *indices))
    may_collide = [dim for dim in loops if manner.scatters and not (manner.distinct or target.strides[dim])]
    free = merged([loop for dim, loop in loops.items() if dim not in may_collide], 3 + len(indices))
    # Turns are taken in row-major order, so that the layouts do not decide which write is the last.
    turns = coalesce([loops[dim] for dim in sorted(may_collide, reverse=True)])
    walk = [*turns, *free] if turns and next(iter(loops)) in may_collide else [*free, *turns]
    dtype = target.dtype if manner.combine or target.dtype.is_complex else _BITS[target.dtype.itemsize]
    nest = nest_of(walk, (dtype, flag.dtype, dtype, *(meta.dtype for meta in indices)), outputs=2)
    in_turn = tuple(any(loop is turn for turn in turns) for loop in walk)
    return IndexedJob(nest, lookups, manner.scatters, in_turn, manner.combine)


def _checked_launch(job: IndexedJob, device: Device, indices: Sequence[Index], label: str) -> Launch:
    """A launch without the flag, which raises if that is set. It keeps no tensor's memory alive."""
    launch, memory = prepared_launch(job, device), memory_of(device)
    blanks = [index._replace(positions=_tensor_at(0, index.positions.meta)) for index in indices]

    def checked(target: int, source: int, *positions: int) -> None:
        on_host = ctypes.addressof(flag := ctypes.c_int32())
        if device.on_host:
            launch(target, on_host, source, *positions)
        else:
            on_device, _owner = memory.allocate(ctypes.sizeof(flag))
            memory.copy(on_device, on_host, ctypes.sizeof(flag))
            launch(target, on_device, source, *positions)
            memory.copy(on_host, on_device, ctypes.sizeof(flag))
        if flag:
            pairs = zip(blanks, positions, strict=True)
            given = [x._replace(positions=_tensor_at(address, x.positions.meta)) for x, address in pairs]
            _refuse_stray_indices(given, label)

    return checked


def _tensor_at(address: int, meta: TensorMeta) -> Tensor:
    return Tensor(Storage(meta.device, meta.extent_bytes, address, owner=address or None), meta)
