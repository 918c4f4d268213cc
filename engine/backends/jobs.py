"""What the ops ask a back end to do. A job holds no data, so it can be scheduled and shown without any.

A back end turns a job into a `Launch`, which takes one address for each operand of the job and then
the job's scalars (Python ints or floats). Operands overlap only as `ArrayRef.same_as` says, every
address is a multiple of its element's part size, and a job with no output element is never launched.
"""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from math import prod
from typing import Literal

from opscope.engine.core.dtypes import DType
from opscope.engine.core.strides import Shape
from opscope.engine.iterator.coalescing import Loop
from opscope.engine.scalar.expression import Expression

Launch = Callable[..., object]


@dataclass(frozen=True)
class ArrayRef:
    """How a loop nest walks one operand."""

    dtype: DType  # as stored; expressions do their own casts
    stride_bytes: tuple[int, ...]  # one for each dim of the nest; negative only for an input of flip
    same_as: int | None = None  # for an input: the output with the same address, dtype and strides
    is_index: bool = False  # an int64 with no memory: its value is its "address" plus the strides walked


@dataclass(frozen=True)
class LoopNest:
    """The real tensors' loops, fastest dim first as ATen ordered them. A schedule may reorder them."""

    shape: Shape  # at least one dim
    outputs: tuple[ArrayRef, ...]
    inputs: tuple[ArrayRef, ...]

    @property
    def operands(self) -> tuple[ArrayRef, ...]:
        return self.outputs + self.inputs

    @property
    def numel(self) -> int:
        return prod(self.shape)

    def loops(self, dims: Iterable[int]) -> list[Loop]:
        """These dims, but for those of size 1, whose strides mean nothing."""
        strides = list(zip(*(operand.stride_bytes for operand in self.operands), strict=True))
        return [Loop(self.shape[dim], strides[dim], (dim,)) for dim in dims if self.shape[dim] != 1]

    def with_dims(self, dims: Sequence[int]) -> "LoopNest":
        """The nest with only these dims, in this order."""
        outputs, inputs = (
            tuple(replace(x, stride_bytes=tuple(x.stride_bytes[dim] for dim in dims)) for x in operands)
            for operands in (self.outputs, self.inputs)
        )
        return LoopNest(tuple(self.shape[dim] for dim in dims), outputs, inputs)

    def position(self, point: Sequence[int], dims: Sequence[int]) -> int:
        """Where a point comes in a walk over these dims, fastest first."""
        return linear_index([point[dim] for dim in dims], [self.shape[dim] for dim in dims])


def linear_index(point: Sequence[int], sizes: Sequence[int]) -> int:
    return sum(coordinate * prod(sizes[:dim]) for dim, coordinate in enumerate(point))


@dataclass(frozen=True)
class PointwiseJob:
    """`outputs = body(*inputs, *scalars)` at each point. There may be several outputs, and no input."""

    nest: LoopNest
    body: Expression
    scalars: tuple[DType, ...] = ()  # each int64 or float64


Combine = Literal["sum", "prod", "max", "min", "argmax", "argmin", "logaddexp"]
LineKind = Literal["cumsum", "cumprod", "cummax", "cummin", "logcumsumexp", "softmax", "log_softmax"]
_SCANS: dict[str, Combine] = {
    "cumsum": "sum", "cumprod": "prod", "cummax": "max", "cummin": "min", "logcumsumexp": "logaddexp",
}  # fmt: skip


@dataclass(frozen=True)
class ReductionJob:
    """`outputs = finish(combine(load(*inputs, *scalars) over the reduced dims), *scalars)`.

    `load` gives one value of dtype `accumulator` (never a half type), and for argmax and argmin an int64
    position as well; `finish` takes the same. engine.backends.combine defines each `combine`. A float32
    sum must be as accurate as a pairwise one, and a result never depends on timing. Inputs may be
    broadcast along reduced dims. No reduced dim is empty, and there may be none.
    """

    nest: LoopNest
    reduced: tuple[bool, ...]  # for each dim of the nest; outputs have stride 0 along these
    combine: Combine
    accumulator: DType
    load: Expression
    finish: Expression
    scalars: tuple[DType, ...] = ()


@dataclass(frozen=True)
class LineJob:
    """A scan or softmax along dim 0 of the nest, from one input to one output, which may be the same.

    `load` converts an element to `accumulator`, and `store` converts a result to the output's dtype.
    """

    nest: LoopNest
    kind: LineKind
    accumulator: DType
    load: Expression
    store: Expression

    @property
    def is_scan(self) -> bool:
        return self.kind in _SCANS

    @property
    def combine(self) -> Combine:
        """What a scan runs on with. A softmax has a sum."""
        return _SCANS.get(self.kind, "sum")


LONGEST_ROW = 1 << 16  # elements; a longer line would not stay in the cache from one sweep to the next


@dataclass(frozen=True)
class RowJob:
    """A pointwise job whose body may also reduce along dim 0 of the nest, as a norm does.

    An operand is either dense along that dim, or has stride 0 and so one value for each line.
    """

    nest: LoopNest
    body: Expression
    scalars: tuple[DType, ...] = ()


@dataclass(frozen=True)
class ProductJob:
    """`out[i] = alpha * a[i] @ b[i] + beta * out[i]` for each of `batch` matrices, with `k` above 0.

    The launch takes the addresses of out, a and b, then alpha and beta as Python numbers of the dtype's
    kind. Strides count elements, for (batch, row, column); those of a and b may be anything, 0 included.
    Half types accumulate in float32 and round once. Integers wrap. The dtype is never bool.
    """

    dtype: DType
    batch: int
    m: int
    n: int
    k: int
    out_strides: tuple[int, int, int]
    a_strides: tuple[int, int, int]
    b_strides: tuple[int, int, int]
    reads_out: bool  # False when beta is 0: `out` may then hold anything, NaN included


LEAST_PANEL_WORK = 1 << 18  # multiplications; for fewer, the CPU's own product is not worth compiling

Dims = tuple[tuple[int, int], ...]  # that are walked as one, fastest first, each as its size and stride


@dataclass(frozen=True)
class WindowsJob(ProductJob):
    """A product whose `a` is the windows of images, read where they lie. It is for floats on the CPU alone.

    The launch takes the addresses of out, a and b. With `reads_out`, it adds a bias in place of out, and
    takes that too: one dense row for each matrix.
    """

    rows: Dims  # these two stand for the last two of `a_strides`
    terms: Dims
    per_column: bool  # each column of out has its own `a`, one element on from the last one's


@dataclass(frozen=True)
class SweptJob:
    """One of `swept_jobs`. Each is written once for all devices, in `sweeps`."""

    nest: LoopNest


Job = PointwiseJob | ReductionJob | LineJob | RowJob | ProductJob | SweptJob


@dataclass(frozen=True)
class Schedule:
    """How a back end runs a job, in words for `explain`."""

    kernel: str  # the kernel variant, such as "contiguous" or "tiled transpose"
    facts: tuple[tuple[str, str], ...]  # such as ("threads", "2, since 1,048,576 elements pay for them")
    workers: int = 1  # CPU threads, or CUDA threads
    worker_of: Callable[[tuple[int, ...]], int] | None = None  # whose share a point of the nest is
