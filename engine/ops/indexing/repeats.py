"""Each element several times over: repeat_interleave."""

from typing import Any

from opscope.engine.core import dtypes
from opscope.engine.core.errors import OpError
from opscope.engine.core.lazy import np
from opscope.engine.core.strides import MemoryFormat, wrap_dim
from opscope.engine.core.tensor import Tensor
from opscope.engine.dispatch.op import Like, Sample
from opscope.engine.dispatch.sizes import measured
from opscope.engine.dispatch.trace import label_of
from opscope.engine.dispatch.traits import Trait
from opscope.engine.ops.declare import declare
from opscope.engine.ops.elementwise import is_readable
from opscope.engine.ops.indexing.operands import INDEX_DTYPES, check_dtype, check_operands
from opscope.engine.ops.views.dims import spliced

_WHERE = "int? dim=None, *, SymInt? output_size=None"


def _check_size(output_size: int | None, total: int) -> None:
    if output_size not in (None, total):
        raise OpError("shape", f"`output_size` is {output_size}, but the repeats add up to {total}")


def _repeated_positions(repeats: Tensor, output_size: int | None) -> Tensor:
    """Position `i`, `repeats[i]` times. It goes up by one wherever a run ends."""
    label = label_of(repeats, "repeats")
    check_dtype(repeats, label, INDEX_DTYPES)
    if repeats.ndim != 1:
        raise OpError("shape", f"`{label}` must have one dim, not shape {repeats.shape}")
    if not len(repeats):
        return repeats.new_empty(0)
    if is_readable(repeats) and (least := repeats.amin().item()) < 0:
        raise OpError("argument", f"`{label}` may not hold a negative count, such as {least}")
    ends = repeats.cumsum(0)
    if output_size is None:
        output_size = measured(ends[-1], f"the sum of `{label}`", len(repeats))
    elif is_readable(repeats):
        _check_size(output_size, ends[-1].item())
    steps = repeats.new_zeros(output_size + 1).index_add_(0, ends, repeats.new_ones(()).expand(ends.shape))
    return steps[:-1].cumsum(0, dtype=repeats.dtype)


def _reference(repeats: Any, input: Any = None, dim: int | None = None, **_: object) -> Any:
    return np.repeat(np.arange(len(repeats)) if input is None else input, repeats, dim)


@declare(
    "indexing",
    f"repeat_interleave.self_Tensor(Tensor self, Tensor repeats, {_WHERE}) -> Tensor",
    f"repeat_interleave.self_int(Tensor self, SymInt repeats, {_WHERE}) -> Tensor",
    "repeat_interleave.Tensor(Tensor repeats, *, SymInt? output_size=None) -> Tensor",
    reference=_reference,
    samples=(Sample(Like(), 2), Sample(Like(), 3, 0), Sample(Like(), Like("n", dtypes.int64, 0, 2), 1)),
    composite=True,
    traits=Trait.COPIES | Trait.SIZED_BY_DATA,
)
def repeat_interleave(
    repeats: Tensor | int, output_size: int | None, input: Tensor | None = None, dim: int | None = None
) -> Tensor:
    """Each slice along a dim, or each element, repeated in its place: all alike, or each by its own count."""
    if input is None:
        assert isinstance(repeats, Tensor)
        return _repeated_positions(repeats, output_size)
    check_operands("repeat_interleave", input=input, repeats=repeats if isinstance(repeats, Tensor) else None)
    input, dim = (input.flatten(), 0) if dim is None else (input, wrap_dim(dim, input.ndim))
    length = input.size(dim)
    if isinstance(repeats, Tensor):
        if repeats.shape not in ((), (1,), (length,)):
            raise OpError(
                "shape",
                f"`{label_of(repeats, 'repeats')}` must have 1 count or {length}, not {repeats.shape}",
            )
        return input.index_select(dim, _repeated_positions(repeats.expand(length), output_size))
    if repeats < 0:
        raise OpError("argument", f"`repeats` may not be negative, as {repeats} is")
    _check_size(output_size, length * repeats)
    spread = input.unsqueeze(dim + 1).expand(spliced(input.shape, dim, length, repeats))
    return spread.clone(memory_format=MemoryFormat.CONTIGUOUS).flatten(dim, dim + 1)
