"""A copy with one view of it replaced: select_scatter, slice_scatter and diagonal_scatter."""

from collections.abc import Callable
from typing import Any

from opscope.engine.core.errors import OpError
from opscope.engine.core.lazy import np
from opscope.engine.core.tensor import Tensor
from opscope.engine.dispatch.op import Form, Like, Sample
from opscope.engine.dispatch.trace import label_of
from opscope.engine.ops.copies.functional import copy_with_gaps
from opscope.engine.ops.declare import define_op


def _define(
    view: str,
    options: str,
    places: Callable[..., Any],
    gradients: tuple[Callable[..., Tensor], ...],
    *samples: Sample,
) -> None:
    """`places` is the view in NumPy."""

    def run(input: Tensor, src: Tensor, **where: Any) -> Tensor:
        part = getattr(result := copy_with_gaps(input), view)(**where)
        if part.shape != src.shape:
            raise OpError(
                "shape", f"`{label_of(src, 'src')}` {src.shape} must have the {view}'s shape, {part.shape}"
            )
        part.copy_(src)
        return result

    def reference(input: Any, src: Any, **where: Any) -> Any:
        result = input.flatten()
        result[places(np.arange(input.size).reshape(input.shape), **where)] = src
        return result.reshape(input.shape)

    summary = f"A copy of `input`, with `src` in place of what {view} would give."
    schema = f"{view}_scatter(Tensor self, Tensor src, {options}) -> Tensor"
    define_op(
        "copy",
        summary,
        [schema],
        run,
        reference,
        forms=Form.FUNCTIONAL,
        samples=samples,
        derivatives=dict(zip(("input", "src"), gradients, strict=True)),
    )


_define(
    "select",
    "int dim, SymInt index",
    lambda x, dim, index: x.take(index, dim),
    (
        lambda grad, src_meta, dim, index: grad.select_scatter(grad.new_zeros(src_meta.shape), dim, index),
        lambda grad, dim, index: grad.select(dim, index),
    ),
    Sample(Like("m 4"), Like("m"), 1, -1),
    Sample(Like("3 n"), Like("n"), 0, 1),
)
_define(
    "slice",
    "int dim=0, SymInt? start=None, SymInt? end=None, SymInt step=1",
    lambda x, dim, start, end, step: x.take(np.arange(x.shape[dim])[start:end:step], dim),
    (
        lambda grad, src_meta, dim, start, end, step: grad.slice_scatter(
            grad.new_zeros(src_meta.shape), dim, start, end, step
        ),
        lambda grad, dim, start, end, step: grad.slice(dim, start, end, step),
    ),
    Sample(Like("m 7"), Like("m 3"), 1, 1, None, 2),
)
_define(
    "diagonal",
    "int offset=0, int dim1=0, int dim2=1",
    lambda x, offset, dim1, dim2: x.diagonal(offset, dim1, dim2),
    (
        lambda grad, src_meta, offset, dim1, dim2: grad.diagonal_scatter(
            grad.new_zeros(src_meta.shape), offset, dim1, dim2
        ),
        lambda grad, offset, dim1, dim2: grad.diagonal(offset, dim1, dim2),
    ),
    Sample(Like("4 5 n"), Like("n 3"), 2),
)
