"""A tensor with one view of it replaced: the `_scatter` and `_backward` ops of select, slice and diagonal."""

from collections.abc import Callable
from functools import partial
from typing import Any

from opscope.engine.core.errors import OpError
from opscope.engine.core.lazy import np
from opscope.engine.core.strides import Shape
from opscope.engine.core.tensor import Tensor
from opscope.engine.dispatch.op import Form, Like, Sample
from opscope.engine.dispatch.trace import label_of
from opscope.engine.ops.copies.functional import copy_with_gaps
from opscope.engine.ops.declare import define_op

# The views in NumPy.
_PLACES: dict[str, Callable[..., Any]] = {
    "select": lambda x, dim, index: x.take(index, dim),
    "slice": lambda x, dim, start, end, step: x.take(np.arange(x.shape[dim])[start:end:step], dim),
    "diagonal": lambda x, offset, dim1, dim2: x.diagonal(offset, dim1, dim2),
}


def _reference(view: str, input: Any, src: Any, **where: Any) -> Any:
    result = input.flatten()
    result[_PLACES[view](np.arange(input.size).reshape(input.shape), **where)] = src
    return result.reshape(input.shape)


def _define(view: str, options: str, gradients: tuple[Callable[..., Tensor], ...], *samples: Sample) -> None:
    def run(input: Tensor, src: Tensor, **where: Any) -> Tensor:
        part = getattr(result := copy_with_gaps(input), view)(**where)
        if part.shape != src.shape:
            raise OpError(
                "shape", f"`{label_of(src, 'src')}` {src.shape} must have the {view}'s shape, {part.shape}"
            )
        part.copy_(src)
        return result

    summary = f"A copy of `input`, with `src` in place of what {view} would give."
    schema = f"{view}_scatter(Tensor self, Tensor src, {options}) -> Tensor"
    define_op(
        "copy",
        summary,
        [schema],
        run,
        partial(_reference, view),
        forms=Form.FUNCTIONAL,
        samples=samples,
        derivatives=dict(zip(("input", "src"), gradients, strict=True)),
    )


_define(
    "select",
    "int dim, SymInt index",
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
    (
        lambda grad, src_meta, offset, dim1, dim2: grad.diagonal_scatter(
            grad.new_zeros(src_meta.shape), offset, dim1, dim2
        ),
        lambda grad, offset, dim1, dim2: grad.diagonal(offset, dim1, dim2),
    ),
    Sample(Like("4 5 n"), Like("n 3"), 2),
)


def _define_backward(view: str, options: str, place: str, *samples: Sample) -> None:
    def run(grad_output: Tensor, input_sizes: Shape, **where: Any) -> Tensor:
        result = grad_output.new_zeros(input_sizes)
        getattr(result, view)(**where).copy_(grad_output)
        return result

    def reference(grad_output: Any, input_sizes: Shape, **where: Any) -> Any:
        return _reference(view, np.zeros(input_sizes, grad_output.dtype), grad_output, **where)

    summary = f"The gradient of {view}: zeros, with grad_output {place}."
    schema = f"{view}_backward(Tensor grad_output, SymInt[] input_sizes, {options}) -> Tensor"
    define_op("copy", summary, [schema], run, reference, forms=Form.FUNCTION, samples=samples, composite=True)


_define_backward(
    "select",
    "int dim, SymInt index",
    "at that index",
    Sample(Like("4 5"), (4, 3, 5), 1, -1),
    Sample(Like(""), (3,), 0, 1),
)
_define_backward(
    "slice",
    "int dim, SymInt start, SymInt end, SymInt step",
    "in that slice",
    Sample(Like("4 3"), (4, 7), 1, 1, -1, 2),
    Sample(Like("2 5"), (3, 5), 0, 1, 2**63 - 1, 1),
)
_define_backward(
    "diagonal", "int offset, int dim1, int dim2", "on that diagonal", Sample(Like("3 4"), (4, 3, 5), -1, 2, 0)
)
