"""The iterator's state between stages, and the record that each stage leaves."""

from collections.abc import Iterable
from math import prod
from typing import Literal, NamedTuple

from opscope.engine.core.device import CPU, Device
from opscope.engine.core.dtypes import DType, float32
from opscope.engine.core.meta import TensorMeta
from opscope.engine.core.names import Names
from opscope.engine.core.strides import Shape
from opscope.engine.iterator.config import Config

Role = Literal["read", "write", "read-write"]
FastPath = Literal["contiguous", "channels_last", "non_overlapping_dense"]


class Operand(NamedTuple):
    label: str
    role: Role
    meta: TensorMeta | None  # the caller's tensor; None for an output that is not allocated yet
    offset: int = 0  # in elements
    storage_id: int | None = None  # equal for operands that share storage
    tensor_id: int | None = None  # equal for operands that are the very same tensor
    is_number: bool = False  # a Python number, wrapped as a 0-dim tensor
    is_mask: bool = False  # stays out of type promotion, like the condition of `where`
    will_resize: bool = False
    target_dtype: DType | None = None  # for an output that is not allocated yet
    temporary: TensorMeta | None = None  # the converted copy that ATen iterates over on the CPU
    stride_bytes: tuple[int, ...] | None = None  # one for each dim of the plan, once computed

    @property
    def is_output(self) -> bool:
        return self.role != "read"

    @property
    def iterated(self) -> TensorMeta | None:
        """The tensor that ATen's kernel would see."""
        return self.temporary or self.meta

    @property
    def dtype(self) -> DType | None:
        return self.iterated.dtype if self.iterated else self.target_dtype

    def __str__(self) -> str:
        return f"`{self.label}`"


class Plan(NamedTuple):
    config: Config
    operands: tuple[Operand, ...]  # outputs first
    broadcast_shape: Shape | None = None  # in the tensors' own dim order
    shape: Shape = ()  # what is iterated over
    dims: tuple[tuple[int, ...], ...] = ()  # for each entry of `shape`, its original dims, fastest first
    fastest_first: bool = False  # until the dims are reordered, `shape` is in the tensors' own order
    names: Names | None = None  # of the original dims
    common_dtype: DType | None = None
    device: Device = CPU
    fast_path: FastPath | None = None
    default_dtype: DType = float32  # ATen's is the process's; only a traced script can have another

    @property
    def outputs(self) -> tuple[Operand, ...]:
        return tuple(operand for operand in self.operands if operand.is_output)

    @property
    def inputs(self) -> tuple[Operand, ...]:
        return tuple(operand for operand in self.operands if not operand.is_output)

    @property
    def numel(self) -> int:
        return prod(self.shape)

    @property
    def shaping(self) -> list[tuple[Operand, TensorMeta]]:
        """The operands that take part in broadcasting, of shapes and of names."""
        resizing = self.config.resize_outputs
        return [(op, op.meta) for op in self.operands if op.meta and not (resizing and op.is_output)]

    @property
    def laid_out(self) -> list[tuple[Operand, TensorMeta]]:
        """The operands whose strides count, as ATen sees them."""
        return [(op, op.iterated) for op in self.operands if op.iterated and not op.will_resize]

    def with_operands(self, operands: Iterable[Operand]) -> "Plan":
        return self._replace(operands=tuple(operands))

    def dim_label(self, dims: Iterable[int]) -> str:
        """Original dims, given fastest first, as users write them: `2·3`, or `H·W` if they have names."""
        return "·".join((self.names and self.names[dim]) or str(dim) for dim in reversed(tuple(dims)))


class Result(NamedTuple):
    """What a stage function returns."""

    plan: Plan
    summary: str
    reasons: tuple[str, ...] = ()


class Stage(NamedTuple):
    name: str  # ATen's name for it
    outcome: Literal["changed", "unchanged", "skipped", "refused"]
    summary: str  # one line; operand labels are in backticks
    reasons: tuple[str, ...]
    plan: Plan  # after the stage


def listed(items: Iterable[object]) -> str:
    """`a, b and c`, without repeats."""
    *first, last = dict.fromkeys(map(str, items))
    return f"{', '.join(first)} and {last}" if first else last
