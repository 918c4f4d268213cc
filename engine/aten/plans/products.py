"""Matrix products. BLAS needs no iterator, but it takes only matrices with one unit stride."""

from collections.abc import Callable
from math import prod

from opscope.engine.aten.declare import Unknown, as_engine, plan
from opscope.engine.aten.steps import BY_BLAS, kernel, on_cpu, own_loop, repeated, requires_grad
from opscope.engine.core.dtypes import Number
from opscope.engine.core.strides import MemoryFormat
from opscope.engine.core.tensor import Tensor
from opscope.engine.dispatch.trace import label_of, note
from opscope.engine.iterator.shapes import broadcast_shapes
from opscope.engine.ops.elementwise import ops

_SMALL_PRODUCT = 400  # multiply-adds: below this, a batch goes to a plain loop that takes any strides

as_engine("outer", "addr")
own_loop("dot", gpu=True)


def is_column_major(shape: tuple[int, ...], strides: tuple[int, ...]) -> bool:
    return strides[-2] == 1 and strides[-1] >= max(1, shape[-2])


def _suits_blas(x: Tensor) -> bool:
    shape, strides = x.shape[-2:], x.meta.strides[-2:]
    return is_column_major(shape, strides) or is_column_major(shape[::-1], strides[::-1])


def _for_blas(x: Tensor) -> Tensor:
    is_ready = _suits_blas(x) or (not on_cpu(x) and x.ndim == 2 and x.meta.is_dense)
    return x if is_ready else x.clone(memory_format=MemoryFormat.CONTIGUOUS)


def _start_from(result: Tensor, addend: Tensor | None, beta: Number) -> None:
    if addend is not None and (not beta or addend is result):
        label = f"`{label_of(addend, 'input')}`"
        why = f"beta is 0, so {label} is never read, and NaN in it cannot reach the result"
        note("copy", f"{label} is the result itself" if beta else why, skipped=True)
    elif addend is not None:
        result.copy_(addend.expand(result.shape))


def _gemm(result: Tensor, a: Tensor, b: Tensor) -> None:
    (rows, columns), (down, across) = result.shape, result.meta.strides
    by_columns = down == 1 and (columns == 1 or across >= max(1, rows))
    by_rows = not by_columns and across == 1 and (rows == 1 or down >= max(1, columns))
    target = result if by_columns or by_rows else result.t().contiguous().t()
    kernel(*map(_for_blas, (b, a) if by_rows else (a, b)), target, detail=BY_BLAS)
    result.copy_(target)


@plan("mm", gpu=True)
def _mm(input: Tensor, mat2: Tensor, result: Tensor) -> None:
    _addmm(None, input, mat2, result, 0)


@plan("addmm", gpu=True)
def _addmm(input: Tensor | None, mat1: Tensor, mat2: Tensor, result: Tensor, beta: Number) -> None:
    if not result.meta.numel:
        return
    # On a GPU, cuBLASLt adds a row of biases within the product.
    is_fused = not on_cpu(result) and input is not None and input.ndim == 1 and beta == 1
    _start_from(result, None if is_fused else input, beta)
    if mat1.shape[1]:
        _gemm(result, mat1, mat2)
    elif beta:
        ops.mul(2, result, out=result)
    else:
        result.zero_()


@plan("mv")
def _mv(input: Tensor, vec: Tensor, result: Tensor) -> None:
    _addmv(None, input, vec, result, 0)


@plan("addmv")
def _addmv(input: Tensor | None, mat: Tensor, vec: Tensor, result: Tensor, beta: Number) -> None:
    if not mat.meta.numel:
        ops.mul(input, 2, out=result) if beta else result.zero_()
        return
    _start_from(result, input, beta)
    (rows, columns), (down, across) = mat.shape, mat.meta.strides
    by_columns = down == 1 and (columns == 1 or across >= max(1, rows))
    by_rows = across == 1 and (rows == 1 or down >= max(1, columns))
    kernel(mat if by_columns or by_rows else mat.contiguous(), detail=BY_BLAS)


@plan("bmm", gpu=True)
def _bmm(input: Tensor, mat2: Tensor, result: Tensor) -> None:
    _baddbmm(None, input, mat2, result, 0)


@plan("baddbmm", gpu=True)
def _baddbmm(input: Tensor | None, batch1: Tensor, batch2: Tensor, result: Tensor, beta: Number) -> None:
    _start_from(result, input, beta)
    if not result.meta.numel:
        return
    if not batch1.shape[2]:
        ops.mul(2, result, out=result) if beta else result.zero_()
    elif not on_cpu(result):
        kernel(_for_blas(batch1), _for_blas(batch2), result, detail=BY_BLAS)
    elif prod(batch1.shape[1:]) * batch2.shape[2] < _SMALL_PRODUCT:
        kernel(detail="small matrices go to a plain loop, which takes any strides")
    else:
        with repeated(result.shape[0]):
            _gemm(result[0], batch1[0], batch2[0])


@plan("addbmm")
def _addbmm(input: Tensor, batch1: Tensor, batch2: Tensor, result: Tensor, beta: Number) -> None:
    _start_from(result, input, beta)
    if batch1.shape[0]:
        with repeated(batch1.shape[0]):
            _addmm(result, batch1[0], batch2[0], result, 1)


def _folds(a: Tensor, b: Tensor, *, has_out: bool) -> bool:
    """Whether a batch times one matrix becomes one tall product, be it at the cost of a copy."""
    batch, single = (a, b) if a.ndim >= b.ndim else (b.mT, a)
    if batch.ndim < 3 or single.ndim > 2:
        return False
    if requires_grad(single) and not has_out:
        return True
    shape, strides = batch.shape, batch.meta.strides
    runs_on = all(strides[dim] == strides[dim + 1] * shape[dim + 1] for dim in range(batch.ndim - 2))
    return a.ndim != 2 and (runs_on or not batch.meta.numel)


@plan("matmul", gpu=True)
def _matmul(input: Tensor, other: Tensor, out: Tensor | None) -> Tensor:
    a, b = input, other
    if a.ndim == b.ndim == 1:
        return a.dot(b)
    if a.ndim == 2 and b.ndim <= 2:
        return (ops.mm if b.ndim == 2 else ops.mv)(a, b, out=out)
    if (a.ndim, b.ndim) == (1, 2):
        if out is not None and not out.meta.is_contiguous:
            raise Unknown("of a vector, with a strided `out`")
        return ops.mm(a.unsqueeze(0), b, out=None if out is None else out.unsqueeze(0))
    if _folds(a, b, has_out=out is not None):
        is_swapped = b.ndim > a.ndim
        batch, single = (b.mT, a.t()) if is_swapped else (a, b)
        tall = batch.reshape(prod(batch.shape[:-1]), batch.shape[-1])
        product = _into(
            out, tall.shape[:1] + single.shape[1:], ops.mm if single.ndim == 2 else ops.mv, tall, single
        )
        if is_swapped and single.ndim == 2:
            return product.view(*batch.shape[:-1], single.shape[1]).mT.contiguous()
        return product
    if a.ndim == b.ndim == 3 and a.shape[0] != b.shape[0]:
        if a.shape[0] == 1 and requires_grad(a):
            return _matmul(a[0], b, out)
        if b.shape[0] == 1 and requires_grad(b):
            return _matmul(a, b[0], out)
    batches = broadcast_shapes([("", a.shape[:-2]), ("", b.shape[:-2])])
    left = _as_batch(a, batches, (1, *a.shape)[-2:])
    right = _as_batch(b, batches, b.shape[-2:])
    right = right.unsqueeze(2) if b.ndim == 1 else right
    return _into(out, (*left.shape[:2], right.shape[2]), ops.bmm, left, right)


def _as_batch(x: Tensor, batches: tuple[int, ...], item: tuple[int, ...]) -> Tensor:
    return x.expand(*batches, *item).reshape(prod(batches), *item)


def _into(
    out: Tensor | None, shape: tuple[int, ...], product: Callable[..., Tensor], a: Tensor, b: Tensor
) -> Tensor:
    if out is None:
        return product(a, b)
    target = product(a, b, out=out.reshape(shape))
    return out if target.storage is out.storage else out.copy_(target.view(out.shape))


@plan("linear", gpu=True)
def _linear(input: Tensor, weight: Tensor, bias: Tensor | None, out: Tensor | None) -> Tensor:
    if bias is not None and input.ndim == 2:
        return ops.addmm(bias, input, weight.t(), out=out)
    is_row = bias is not None and 1 in (bias.ndim, bias.squeeze().ndim) and bias.meta.is_contiguous
    if is_row and out is None and input.meta.is_contiguous:
        return ops.addmm(bias, input.reshape(prod(input.shape[:-1]), input.shape[-1]), weight.t())
    product = _matmul(input, weight.t(), out)
    return product if bias is None else product.add_(bias)
