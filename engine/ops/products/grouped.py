"""One matrix product for each group of rows, columns or terms, as a mixture of experts needs."""

from collections.abc import Iterator
from itertools import pairwise
from typing import Any

from opscope.engine.core import dtypes
from opscope.engine.core.errors import OpError
from opscope.engine.core.lazy import np
from opscope.engine.core.strides import Shape, contiguous_strides
from opscope.engine.core.tensor import Tensor
from opscope.engine.dispatch.op import Form, Like, Sample
from opscope.engine.dispatch.traits import Trait
from opscope.engine.ops.declare import declare
from opscope.engine.ops.elementwise import is_readable, ops

_DTYPES = (dtypes.float16, dtypes.bfloat16, dtypes.float32)
_ROW_BYTES = 16  # each row of the result starts at a multiple of this


def _result_shape(a: Any, b: Any, offs: Any) -> Shape:
    groups = (len(offs if a.ndim == 2 else a),) if a.ndim == b.ndim else ()
    return (*groups, a.shape[-2], b.shape[-1])


def _groups(a: Any, b: Any, result: Any, ends: list[int]) -> Iterator[tuple[Any, Any, Any]]:
    """The two factors of each group, and its part of the result."""
    for k, (start, end) in enumerate(pairwise([0, *ends])):
        if a.ndim == b.ndim:
            yield a[:, start:end], b[start:end], result[k]
        elif a.ndim == 2:
            yield a[start:end], b[k], result[start:end]
        else:
            yield a[k], b[:, start:end], result[:, start:end]


def _reference(input: Any, mat2: Any, offs: Any, **_: object) -> Any:
    if offs is None:
        return input @ mat2
    result = np.zeros(_result_shape(input, mat2, offs))
    for a, b, part in _groups(input, mat2, result, offs.tolist()):
        part[...] = a @ b
    return result


def _check(a: Tensor, b: Tensor, offs: Tensor | None) -> None:
    if (
        a.dtype not in _DTYPES
        or b.dtype is not a.dtype
        or (offs is not None and offs.dtype is not dtypes.int32)
    ):
        raise OpError(
            "dtype", "_grouped_mm() needs two factors of float32 or one half type, and int32 `offs`"
        )
    if not {a.ndim, b.ndim} <= {2, 3} or a.shape[-1] != b.shape[-2]:
        raise OpError("shape", f"_grouped_mm() cannot multiply the shapes {a.shape} and {b.shape}")
    if (offs is None) != (a.ndim == b.ndim == 3):
        raise OpError("argument", "_grouped_mm() needs `offs` if a factor has 2 dims, and only then")
    if offs is not None and (offs.ndim != 1 or any(x.ndim == 3 and len(x) != len(offs) for x in (a, b))):
        raise OpError("shape", f"`offs` must have one end for each group, and has the shape {offs.shape}")


def _gradient_of_input(grad: Tensor, mat2: Tensor, offs: Tensor | None) -> Tensor:
    return ops._grouped_mm(grad, mat2.mT, offs)


def _gradient_of_mat2(grad: Tensor, input: Tensor, offs: Tensor | None) -> Tensor:
    return ops._grouped_mm(input.mT, grad, offs)


_ENDS = Like("1", dtypes.int32, 8, 8)


@declare(
    "product",
    "_grouped_mm(Tensor self, Tensor mat2, Tensor? offs=None) -> Tensor",
    forms=Form.FUNCTION,
    reference=_reference,
    dtypes=_DTYPES,
    samples=(Sample(Like("8 16"), Like("1 16 8"), _ENDS), Sample(Like("2 8 16"), Like("2 16 8"))),
    derivatives={"input": _gradient_of_input, "mat2": _gradient_of_mat2},
    tolerance_ulp=8,
    reduction_length=lambda shapes, dim, numel: shapes[0][-1],
    traits=Trait.ANY_RANK,
)
def grouped_mm(input: Tensor, mat2: Tensor, offs: Tensor | None) -> Tensor:
    """A product for each group. `offs` has where each ends, in a factor with 2 dims. Zeros follow."""
    _check(input, mat2, offs)
    shape, multiple = _result_shape(input, mat2, offs), _ROW_BYTES // input.dtype.itemsize
    strides = contiguous_strides((*shape[:-1], -(-shape[-1] // multiple) * multiple))
    result = ops.empty_strided(shape, strides, dtype=input.dtype, device=input.device)
    if offs is None:
        return ops.bmm(input, mat2, out=result)
    result.zero_()
    for a, b, part in _groups(input, mat2, result, offs.tolist() if is_readable(offs) else []):
        ops.mm(a, b, out=part)
    return result
