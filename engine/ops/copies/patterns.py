"""Copies that keep a part of a tensor, tile it, or set it among zeros."""

from opscope.engine.core.errors import OpError
from opscope.engine.core.lazy import np
from opscope.engine.core.strides import Shape
from opscope.engine.core.tensor import Tensor
from opscope.engine.dispatch.op import Form, Like, Sample
from opscope.engine.dispatch.pointwise import Pointwise
from opscope.engine.dispatch.results import claim_result
from opscope.engine.iterator.config import Config
from opscope.engine.ops.declare import declare, define_op
from opscope.engine.ops.elementwise import ops
from opscope.engine.ops.views.dims import refuse_names
from opscope.engine.scalar.value import where

_TRIANGLE = Pointwise(
    "triangle",
    lambda x, first, second: where(first <= second, x, 0),
    ("input", "first", "second"),
    Config(check_all_same_dtype=False),
    masks=("first", "second"),
    converts=False,
)


def _define_triangle(name: str, zeros: str) -> None:
    def run(input: Tensor, diagonal: int, out: Tensor | None = None) -> Tensor:
        if input.ndim < 2:
            raise OpError("shape", f"{name}() needs at least 2 dims, not the shape {input.shape}")
        refuse_names(input, name)
        height, width = input.shape[-2:]
        shift = max(-height, min(diagonal, width))
        rows = ops.arange(shift, shift + height, device=input.device).unsqueeze(1)
        columns = ops.arange(width, device=input.device)
        ordered = (columns, rows) if name == "tril" else (rows, columns)
        return _TRIANGLE(input, *ordered, out=claim_result(input.meta, input.dtype, out))

    define_op(
        "copy",
        f"Each matrix with zeros {zeros} a diagonal. A positive `diagonal` lies above the main one.",
        [f"{name}(Tensor self, int diagonal=0) -> Tensor"],
        run,
        lambda input, diagonal: getattr(np, name)(input, diagonal),
        samples=(Sample(Like()), Sample(Like("2 m n"), 1), Sample(Like(), diagonal=-2)),
        derivatives={"input": lambda grad, diagonal: getattr(grad, name)(diagonal)},
    )


_define_triangle("tril", zeros="above")
_define_triangle("triu", zeros="below")


@declare(
    "copy",
    "repeat(Tensor self, SymInt[] repeats) -> Tensor",
    forms=Form.METHOD,
    reference=lambda input, repeats: np.tile(input, repeats),
    samples=(Sample(Like(), (2, 3)), Sample(Like("n"), (2, 1, 2)), Sample(Like(), (0, 1))),
    composite=True,
)
def repeat(input: Tensor, repeats: Shape) -> Tensor:
    """The tensor tiled along each dim. Further counts add dims in front."""
    refuse_names(input, "repeat")
    if len(repeats) < input.ndim or min(repeats, default=0) < 0:
        raise OpError(
            "shape", f"repeat() needs a count of 0 or more for each dim of {input.shape}: {repeats}"
        )
    pairs = list(zip(repeats, (1,) * (len(repeats) - input.ndim) + input.shape, strict=True))
    result = input.new_empty([count * size for count, size in pairs])
    tiles = result.view([size for pair in pairs for size in pair])
    tiles.copy_(input.view([length for _, size in pairs for length in (1, size)]))
    return result


@declare(
    "copy",
    "tile(Tensor self, SymInt[] dims) -> Tensor",
    reference=lambda input, dims: np.tile(input, dims),
    samples=(Sample(Like(), (2,)), Sample(Like("n"), (2, 1, 2))),
    composite=True,
)
def tile(input: Tensor, dims: Shape) -> Tensor:
    """`repeat`, with 1 for the first counts if they are left out."""
    return input.repeat((1,) * (input.ndim - len(dims)) + dims)


@declare(
    "copy",
    "roll(Tensor self, SymInt[1] shifts, int[1] dims=[]) -> Tensor",
    reference=lambda input, shifts, dims: np.roll(input, shifts, dims or None),
    samples=(Sample(Like(), 2, 1), Sample(Like("b m n"), (1, -7), (0, -1)), Sample(Like(), 4)),
    composite=True,
)
def roll(input: Tensor, shifts: Shape, dims: Shape) -> Tensor:
    """A copy that is shifted round along some dims, or with none in row-major order."""
    refuse_names(input, "roll")
    if len(shifts) != (len(dims) or 1):
        raise OpError("argument", f"roll() needs one shift for each dim of {dims}, not {shifts}")
    if not dims:
        return input.contiguous().view(-1).roll(shifts, 0).view(input.shape)
    if not input.numel():
        return input.clone()
    for shift, dim in zip(shifts, dims, strict=True):
        size = input.size(dim)
        start = -shift % size
        input = ops.cat([input.narrow(dim, start, size - start), input.narrow(dim, 0, start)], dim)
    return input
