"""Views of several tensors at once, and uneven splits."""

from itertools import pairwise
from typing import Any

from opscope.engine.core.errors import OpError
from opscope.engine.core.lazy import np
from opscope.engine.core.tensor import Tensor
from opscope.engine.dispatch.op import Form, Like, Sample
from opscope.engine.iterator.shapes import broadcast_shapes
from opscope.engine.ops.declare import declare
from opscope.engine.ops.views.dims import existing_position
from opscope.engine.ops.views.windows import check_count


@declare(
    "view",
    "broadcast_tensors(Tensor[] operands=[]) -> Tensor[]",
    forms=Form.FUNCTION,
    reference=lambda operands: tuple(np.broadcast_arrays(*operands)),
    samples=(Sample(Like("m 1"), Like("n"), Like("")),),
    composite=True,
)
def broadcast_tensors(operands: tuple[Tensor, ...]) -> tuple[Tensor, ...]:
    """Each tensor expanded to the shape that they all broadcast to."""
    shape = broadcast_shapes((f"tensor {k}", x.shape) for k, x in enumerate(operands))
    return tuple(x.expand(shape) for x in operands)


@declare(
    "view",
    "meshgrid(Tensor[] operands, *, str? indexing=None) -> Tensor[]",
    forms=Form.FUNCTION,
    reference=lambda operands, indexing: tuple(np.meshgrid(*operands, indexing=indexing or "ij")),
    samples=(
        Sample(Like("m"), Like("n"), indexing="ij"),
        Sample([Like("m"), Like(""), Like("n")], indexing="xy"),
    ),
    composite=True,
)
def meshgrid(operands: tuple[Tensor, ...], indexing: str | None) -> tuple[Tensor, ...]:
    """Each vector expanded along the dims of the others. With 'xy', the first two dims are swapped."""
    if not operands or indexing not in (None, "ij", "xy"):
        raise OpError(
            "argument", f"meshgrid() needs some tensors, and 'ij' or 'xy' as indexing: {indexing!r}"
        )
    for x in operands:
        if x.ndim > 1:
            raise OpError("shape", f"meshgrid() takes vectors and 0-dim tensors, not the shape {x.shape}")
        if (x.dtype, x.device) != (operands[0].dtype, operands[0].device):
            kind: Any = "device" if x.dtype is operands[0].dtype else "dtype"
            raise OpError(kind, f"meshgrid() needs tensors of one {kind}")
    order = list(range(len(operands)))
    if indexing == "xy":
        order[:2] = reversed(order[:2])
    shape = [operands[k].numel() for k in order]
    return tuple(
        x.view([x.numel() if other == k else 1 for other in order]).expand(shape)
        for k, x in enumerate(operands)
    )


def _tensor_split_reference(input: Any, dim: int, **cuts: Any) -> tuple[Any, ...]:
    (where,) = cuts.values()
    return tuple(np.array_split(input, np.asarray(where).tolist(), dim))


@declare(
    "view",
    "tensor_split(Tensor(a -> *) self, Tensor tensor_indices_or_sections, int dim=0) -> Tensor(a)[]",
    "tensor_split.sections(Tensor(a -> *) self, SymInt sections, int dim=0) -> Tensor(a)[]",
    "tensor_split.indices(Tensor(a -> *) self, SymInt[] indices, int dim=0) -> Tensor(a)[]",
    reference=_tensor_split_reference,
    samples=(Sample(Like("5 n"), 3), Sample(Like("m 5"), (1, 4, -3), 1)),
    composite=True,
)
def tensor_split(input: Tensor, dim: int, **cuts: Any) -> tuple[Tensor, ...]:
    """Pieces along a dim: so many, whose sizes differ by 1 at most, or cut at the listed indices."""
    size, (where,) = input.shape[existing_position(input.meta, dim, "tensor_split")], cuts.values()
    if isinstance(where, Tensor):
        if where.dtype.name != "int64" or where.ndim > 1:
            raise OpError("argument", "tensor_split() cuts by an int64 tensor of at most one dim")
        where = where.tolist()
    if isinstance(where, int):
        if where <= 0:
            raise OpError("argument", f"tensor_split() needs a positive number of sections, not {where}")
        check_count(where, "tensor_split")
        where = [k * (size // where) + min(k, size % where) for k in range(1, where)]
    return tuple(input.slice(dim, start, end) for start, end in pairwise([0, *where, size]))
