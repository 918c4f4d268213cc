"""New tensors, and random numbers."""

from opscope.engine.aten.declare import as_engine, plan
from opscope.engine.aten.steps import iterate, kernel, own_loop
from opscope.engine.core.tensor import Tensor
from opscope.engine.iterator.config import NULLARY

as_engine("empty", "empty_like", "empty_strided", "new_empty", "new_empty_strided")
own_loop("tensor", "new_tensor", "scalar_tensor", "randperm", "tril_indices", "triu_indices")


@plan("ones", "ones_like", "new_ones", "full", "full_like", "new_full", gpu=True)
def _full(result: Tensor) -> None:
    result.fill_(1)


@plan("zeros", "zeros_like", "new_zeros", gpu=True)
def _zeros(result: Tensor) -> None:
    result.zero_()


@plan("eye")
def _eye(result: Tensor) -> None:
    kernel(result.zero_())


@plan("arange", "linspace")
def _range(result: Tensor) -> None:
    if result.meta.numel:
        target = result.contiguous()
        iterate(NULLARY, [target])
        result.copy_(target)


@plan("rand", "rand_like", "uniform", "randint", "randint_like", gpu=True)
def _uniform(result: Tensor) -> None:
    if result.meta.numel:
        iterate(NULLARY, [_real(result)])


@plan("randn", "randn_like", "normal")
def _normal(result: Tensor) -> None:
    values = _real(result)
    if values.meta.numel >= 16 and values.meta.is_contiguous:
        kernel(detail="values are drawn 16 at a time, with no iterator")
    elif values.meta.numel:
        iterate(NULLARY, [values])


def _real(tensor: Tensor) -> Tensor:
    """As `view_as_real` gives it."""
    if not tensor.dtype.is_complex:
        return tensor
    strides = (*(2 * stride for stride in tensor.meta.strides), 1)
    meta = tensor.meta.replace(shape=(*tensor.shape, 2), strides=strides, dtype=tensor.dtype.real)
    return Tensor(tensor.storage, meta, 2 * tensor.offset)
