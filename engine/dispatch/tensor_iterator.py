"""The iterator for Python users: a plan that is bound to data, and can be rebound, narrowed and run."""

from collections.abc import Callable, Iterator, Sequence
from copy import copy
from functools import cached_property
from itertools import product
from typing import Any, NamedTuple
from weakref import ref

from opscope.engine.core.arrays import array_at, tensor_over
from opscope.engine.core.device import Device
from opscope.engine.core.dtypes import DType
from opscope.engine.core.errors import OpError
from opscope.engine.core.strides import Shape, extent
from opscope.engine.core.tensor import Tensor, allocate, read_address, write_address
from opscope.engine.dispatch import launch
from opscope.engine.dispatch.copying import COPY
from opscope.engine.dispatch.planning import operand_of, plan_or_raise
from opscope.engine.dispatch.trace import Step, record
from opscope.engine.iterator import config as presets
from opscope.engine.iterator import splitting
from opscope.engine.iterator.coalescing import coalesce, loops_of, with_loops
from opscope.engine.iterator.config import Config
from opscope.engine.iterator.plan import Operand, Role, Stage


class _Bound(NamedTuple):
    """Where an operand's first element is."""

    tensor: Tensor
    offset_bytes: int = 0
    copy_back_to: Tensor | None = None  # the caller's output, if `tensor` is its cast temporary


class _Loan:
    """Keeps memory alive for the arrays of one `for_each`, and lives exactly as long as they do."""

    owner: object


class TensorIterator:
    """Build one with `TensorIteratorConfig` or a preset. Operands count outputs first; dim 0 is fastest."""

    def __init__(self, config: Config, outputs: Sequence[Tensor | None], inputs: Sequence[Tensor]) -> None:
        given = [*outputs, *inputs]
        if not given or not all(
            isinstance(x, Tensor) for x in [*inputs, *(x for x in outputs if x is not None)]
        ):
            raise OpError("argument", "an iterator needs tensors as operands; only an output may be None")
        if any(x is not None and x._flips for x in outputs):
            raise OpError("argument", "an iterator cannot write to a lazily conjugated or negated tensor")
        inputs = [x.clone() if x._flips else x for x in inputs]
        given = [*outputs, *inputs]
        operands = [operand_of(x, "write", f"output {k}") for k, x in enumerate(outputs)]
        operands += [operand_of(x, "read", f"input {k}") for k, x in enumerate(inputs)]
        planning = plan_or_raise("iterator", config, operands)
        record(Step("iterator", stages=planning.stages))
        self.stages: tuple[Stage, ...] = planning.stages
        self.view_offsets = (0,) * len(planning.plan.shape)  # of a narrowed iterator within the whole
        self.should_accumulate = False  # an earlier piece of a split reduction wrote the same outputs
        self.is_final_output = True  # no later piece will
        self._plan = planning.plan
        # Never changed in place, so that a shallow copy of the iterator is independent.
        self._bound = tuple(
            _bind(_placed(x, op), op) for x, op in zip(given, self._plan.operands, strict=True)
        )

    @staticmethod
    def nullary_op(out: Tensor) -> "TensorIterator":
        return TensorIterator(presets.NULLARY, [out], [])

    @staticmethod
    def unary_op(out: Tensor | None, a: Tensor) -> "TensorIterator":
        return TensorIterator(presets.UNARY, [out], [a])

    @staticmethod
    def unary_float_op(out: Tensor | None, a: Tensor) -> "TensorIterator":
        return TensorIterator(presets.UNARY_FLOAT, [out], [a])

    @staticmethod
    def binary_op(out: Tensor | None, a: Tensor, b: Tensor) -> "TensorIterator":
        return TensorIterator(presets.BINARY, [out], [a, b])

    @staticmethod
    def binary_float_op(out: Tensor | None, a: Tensor, b: Tensor) -> "TensorIterator":
        return TensorIterator(presets.BINARY_FLOAT, [out], [a, b])

    @staticmethod
    def comparison_op(out: Tensor | None, a: Tensor, b: Tensor) -> "TensorIterator":
        return TensorIterator(presets.comparison(getattr(out, "dtype", None)), [out], [a, b])

    @staticmethod
    def reduce_op(out: Tensor, a: Tensor) -> "TensorIterator":
        """`out` has size 1 in each reduced dim."""
        return TensorIterator(presets.REDUCE, [out], [a])

    def __repr__(self) -> str:
        return f"TensorIterator(shape={self.shape}, strides={self._stride_table()})"

    @property
    def shape(self) -> Shape:
        return self._plan.shape

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def numel(self) -> int:
        return self._plan.numel

    @property
    def ntensors(self) -> int:
        return len(self._bound)

    @cached_property
    def noutputs(self) -> int:
        return len(self._plan.outputs)

    @property
    def ninputs(self) -> int:
        return len(self._bound) - self.noutputs

    @property
    def common_dtype(self) -> DType | None:
        return self._plan.common_dtype

    @property
    def is_contiguous(self) -> bool:
        return self.numel == 1 or all(self.element_strides(k) == (1,) for k in range(self.ntensors))

    def strides(self, index: int) -> tuple[int, ...]:
        """In bytes."""
        return self._plan.operands[_checked(index, self.ntensors, "operand")].stride_bytes or ()

    def element_strides(self, index: int) -> tuple[int, ...]:
        return tuple(stride // self.dtype(index).itemsize for stride in self.strides(index))

    def role(self, index: int) -> Role:
        return self._plan.operands[_checked(index, self.ntensors, "operand")].role

    def dtype(self, index: int = 0) -> DType:
        return self.tensor(index).dtype

    def device(self, index: int = 0) -> Device:
        return self.tensor(index).device

    def tensor(self, index: int) -> Tensor:
        """The tensor that is iterated over: a cast temporary, where ATen makes one."""
        return self._bound[_checked(index, self.ntensors, "operand")].tensor

    def input(self, index: int = 0) -> Tensor:
        return self.tensor(self.noutputs + _checked(index, self.ninputs, "input"))

    def output(self, index: int = 0) -> Tensor:
        """The tensor that holds the result after `for_each`; never a temporary."""
        bound = self._bound[_checked(index, self.noutputs, "output")]
        return bound.tensor if bound.copy_back_to is None else bound.copy_back_to

    def is_dim_reduced(self, dim: int) -> bool:
        size = self.shape[_checked(dim, self.ndim, "dim")]
        return size > 1 and any(self.strides(k)[dim] == 0 for k in range(self.noutputs))

    def unsafe_replace_input(self, index: int, data: Any) -> None:
        """Read input `index`, counting inputs only, from a tensor or array, with the planned strides."""
        self.unsafe_replace_operand(self.noutputs + _checked(index, self.ninputs, "input"), data)

    def unsafe_replace_output(self, index: int, data: Any) -> None:
        """Write output `index` to `data`, with the planned strides."""
        self.unsafe_replace_operand(_checked(index, self.noutputs, "output"), data)

    def unsafe_replace_operand(self, index: int, data: Any) -> None:
        """Rebind any operand, in its own role. Nothing is planned again, so overlap is not checked."""
        old, operand = self.tensor(index), self._plan.operands[index]
        new = data if isinstance(data, Tensor) else tensor_over(data)
        if new.dtype is not old.dtype:
            raise OpError("dtype", f"{operand} was planned as {old.dtype}, but the new data is {new.dtype}")
        if new.device is not old.device:
            raise OpError(
                "device", f"{operand} was planned on {old.device}, but the new data is on {new.device}"
            )
        if operand.is_output and new.storage.read_only:
            raise OpError("argument", f"{operand} is written, but the new data is read-only")
        needed = extent(self.shape, self.element_strides(index)) * new.dtype.itemsize
        if new.meta.extent_bytes < needed:
            raise OpError(
                "shape",
                f"{operand} spans {needed} bytes, but the new data spans only {new.meta.extent_bytes}",
            )
        self._bound = (*self._bound[:index], _Bound(new), *self._bound[index + 1 :])

    def for_each(self, loop: Callable[..., object]) -> None:
        """Call `loop(*outputs, *inputs)` for each innermost run, with 1-d arrays. Inputs are read-only."""
        if device := next(
            (bound.tensor.device for bound in self._bound if not bound.tensor.device.on_host), None
        ):
            raise OpError("device", f"for_each runs Python on the host, but an operand is on {device}")
        if not self.numel:
            return
        loans = [_Loan() for _ in self._bound]
        lent = [ref(loan) for loan in loans]
        try:
            self._call_on_rows(loop, loans)
        finally:
            loans.clear()
            for (tensor, _, _), loan in zip(self._bound[: self.noutputs], lent, strict=False):
                tensor.storage.exposed |= loan() is not None  # the loop kept an array, and may write later
        for temporary, _, target in self._bound:
            if target is not None:
                COPY(temporary, out=target)

    def _call_on_rows(self, loop: Callable[..., object], loans: Sequence[_Loan]) -> None:
        shape, arrays = self.shape[::-1] or (1,), []
        for k, (address, loan) in enumerate(zip(self.addresses(), loans, strict=True)):
            storage, dtype, strides = self.tensor(k).storage, self.dtype(k), self.strides(k)[::-1] or (0,)
            if address + extent(shape, strides) - 1 + dtype.itemsize > storage.address + storage.nbytes:
                raise OpError(
                    "shape", f"operand {k} has been given other data, which is too small for the plan"
                )
            loan.owner = storage.owner
            arrays.append(array_at(address, loan, dtype, shape, strides, writable=k < self.noutputs))
        for index in range(self.noutputs):
            self.output(index).storage.version += 1
        for position in product(*map(range, shape[:-1])):
            loop(*(array[position] for array in arrays))

    def addresses(self) -> list[int]:
        """Each operand's first element. This is write access to outputs, and read access to inputs."""
        for tensor, _, _ in self._bound[: self.noutputs]:
            launch.begin_write(tensor)
        return [
            (write_address if k < self.noutputs else read_address)(tensor) + offset_bytes
            for k, (tensor, offset_bytes, _) in enumerate(self._bound)
        ]

    def narrow(self, dim: int, start: int, size: int) -> None:
        """Keep `size` steps of a dim, from `start`."""
        length = self.shape[_checked(dim, self.ndim, "dim")]
        if not (type(start) is type(size) is int and 0 <= start < start + size <= length):
            raise OpError("shape", f"cannot keep {size} steps from {start} in a dim of size {length}")
        self._bound = tuple(
            bound._replace(offset_bytes=bound.offset_bytes + start * self.strides(k)[dim])
            for k, bound in enumerate(self._bound)
        )
        self.view_offsets = tuple(at + start * (k == dim) for k, at in enumerate(self.view_offsets))
        loops = loops_of(self._plan)
        loops[dim] = loops[dim]._replace(size=size)
        merges = size == 1 and not self._plan.config.is_reduction
        self._plan = with_loops(self._plan, coalesce(loops) if merges else loops)

    def split(self, dim: int) -> "TensorIterator":
        """Halve a dim. The lower half is returned, and this iterator keeps the upper one."""
        reduced, half = self.is_dim_reduced(dim), self.shape[dim] // 2
        lower = copy(self)
        lower.narrow(dim, 0, half)
        self.narrow(dim, half, self.shape[dim] - half)
        lower.is_final_output &= not reduced
        self.should_accumulate |= reduced
        return lower

    def can_use_32bit_indexing(self) -> bool:
        return splitting.can_use_32bit_indexing(self.shape, self._stride_table())

    def with_32bit_indexing(self) -> Iterator["TensorIterator"]:
        """Pieces that cover this iterator, each within reach of 32-bit offsets, in launch order."""
        rest = copy(self)
        while not rest.can_use_32bit_indexing():
            yield from rest.split(
                splitting.dim_to_split(rest.shape, rest._stride_table())
            ).with_32bit_indexing()
        yield rest

    def _stride_table(self) -> list[tuple[int, ...]]:
        return [self.strides(k) for k in range(self.ntensors)]


def _checked(index: int, count: int, what: str) -> int:
    if type(index) is not int or not 0 <= index < count:
        raise OpError("argument", f"there is no {what} {index!r}: the iterator has {count}")
    return index


def _placed(tensor: Tensor | None, operand: Operand) -> Tensor:
    assert operand.meta
    if tensor is None:
        return allocate(operand.meta)
    if operand.is_output:
        launch.resize_output(tensor, operand.meta)
    return tensor


def _bind(tensor: Tensor, operand: Operand) -> _Bound:
    if operand.temporary is None:
        return _Bound(tensor)
    temporary = COPY(tensor, out=allocate(operand.temporary.replace(names=None)))
    return _Bound(temporary, 0, tensor if operand.is_output else None)
