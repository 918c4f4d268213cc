"""What plans are written with, besides public ops. Each function records steps, and computes nothing."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from opscope.engine.aten.declare import plan
from opscope.engine.core.device import CPU
from opscope.engine.core.dtypes import DType
from opscope.engine.core.meta import tensor_meta
from opscope.engine.core.tensor import Tensor, allocate, view_of
from opscope.engine.dispatch.lines import plan_lines
from opscope.engine.dispatch.planning import Input, operand_of, plan_or_raise
from opscope.engine.dispatch.reduction import at_full_rank
from opscope.engine.dispatch.registry import OPS
from opscope.engine.dispatch.trace import Step, label_of, labelled, record, running_trace
from opscope.engine.iterator.config import REDUCE, Config

GRAIN_SIZE = 32768  # elements: below this, most of ATen's kernels stay on one thread
BY_BLAS = "a BLAS routine multiplies, with no iterator"
MIXED = Config(check_all_same_dtype=False, resize_outputs=False)  # any dtypes, and outputs that exist


def iterate(config: Config, outputs: Sequence[Tensor | None], *inputs: Input) -> Tensor:
    """Build one iterator, and give its first output. An output that is None is allocated by the iterator."""
    operands = [operand_of(output, "write", "out") for output in outputs]
    operands += [operand_of(input, "read", f"input {k}") for k, input in enumerate(inputs, 1)]
    planning = plan_or_raise("", config, operands)
    record(Step("", stages=planning.stages))
    first = outputs[0] if outputs else inputs[0]
    meta = planning.plan.operands[0].meta
    assert meta
    return first if isinstance(first, Tensor) and first.meta is meta else allocate(meta)


def reduce(outputs: Sequence[Tensor], input: Tensor, dims: tuple[int, ...]) -> Tensor:
    """Build a reduction's iterator, and give the first output as that sees it: at the input's rank."""
    return iterate(REDUCE, [_at_rank(output, input.ndim, dims) for output in outputs], input)


def iterate_lines(
    outputs: Sequence[Tensor], inputs: Tensor | Sequence[Tensor], dim: int, *, check_overlap: bool = True
) -> None:
    """Build an iterator over the starts of the lines along `dim`. The kernel walks each line by itself."""
    inputs = [inputs] if isinstance(inputs, Tensor) else inputs
    input = inputs[-1] if inputs else outputs[0]
    operands = [operand_of(x.unsqueeze(dim) if x.ndim < input.ndim else x, "write", "out") for x in outputs]
    operands += [operand_of(x, "read", "input") for x in inputs]
    planning = plan_lines("", operands, dim, check_overlap)
    length = input.shape[dim] if input.ndim else 1
    detail = f"the iterator finds where each line starts, and the kernel walks its {length:,} elements"
    record(Step("", f"{detail} along dim {dim}", stages=planning.stages))


def as_the_engine(name: str, **arguments: Any) -> Any:
    """Take the engine's steps, for the calls of an op that ATen treats alike."""
    return OPS[name].run(**arguments)


def kernel(*tensors: Tensor | None, detail: str = "a loop of its own, with no iterator") -> None:
    """The op's own loop over these tensors, which no iterator describes."""
    operands = tuple(operand_of(x, "read", "temporary") for x in tensors if x is not None)
    record(Step("", detail, purpose="kernel", operands=operands))


def contiguous(*tensors: Tensor | None) -> list[Tensor]:
    """Those that are not None, made contiguous in this order."""
    return [tensor.contiguous() for tensor in tensors if tensor is not None]


def own_loop(*names: str, after_contiguous: Sequence[str] = (), gpu: bool = False) -> None:
    """Declare ops that build no iterator, but for those that make the named arguments contiguous."""

    @plan(*names, gpu=gpu)
    def _(**arguments: Tensor | None) -> None:
        kernel(*contiguous(*(arguments.get(name) for name in after_contiguous)))


def restrided(tensor: Tensor, shape: Sequence[int], strides: Sequence[int]) -> Tensor:
    """`as_strided` without a check of bounds, for an operand that the kernel adds offsets to."""
    view = Tensor(tensor.storage, tensor.meta.replace(shape=(*shape,), strides=(*strides,)), tensor.offset)
    return labelled(view, label_of(tensor, "temporary"))


def empty(like: Tensor, shape: Sequence[int] | None = None, dtype: DType | None = None) -> Tensor:
    """A contiguous temporary."""
    shape = like.shape if shape is None else tuple(shape)
    return allocate(tensor_meta(shape, None, dtype or like.dtype, like.device))


def requires_grad(tensor: Tensor) -> bool:
    """Whether the caller's tensor, of which this may be a view, does."""
    trace = running_trace()
    return trace.storage_id(tensor.storage) in trace.storages_with_grad


def on_cpu(tensor: Tensor) -> bool:
    return tensor.device is CPU


@contextmanager
def repeated(times: int) -> Iterator[None]:
    """A block whose steps are taken so many times, as in a loop over a list or a batch."""
    call = running_trace().current
    assert call
    start = len(call.steps)
    yield
    call.steps[start:] = [step._replace(times=step.times * times) for step in call.steps[start:] if times]


def _at_rank(result: Tensor, ndim: int, dims: tuple[int, ...]) -> Tensor:
    if result.ndim == ndim:
        return result
    meta = at_full_rank(result.meta, ndim, dims)
    return labelled(view_of(result, meta.shape, meta.strides), label_of(result, "out"))
