"""The record builder for the layers of a network, and the checks and layouts that they share."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, TypeVar

from opscope.engine.core.dtypes import FLOATS, DType
from opscope.engine.core.errors import OpError
from opscope.engine.core.meta import tensor_meta
from opscope.engine.core.strides import MemoryFormat, Shape, format_strides, suggested_format
from opscope.engine.core.tensor import Tensor, allocate
from opscope.engine.dispatch.op import Form, Like, Op, Sample
from opscope.engine.dispatch.reduction import Reduction, Types
from opscope.engine.dispatch.results import check_same_device
from opscope.engine.dispatch.traits import Trait
from opscope.engine.ops.declare import define_op
from opscope.engine.ops.elementwise import result_type
from opscope.engine.ops.views.dims import refuse_names

Run = TypeVar("Run", bound=Callable[..., Any])

ROW_MAJOR = MemoryFormat.CONTIGUOUS
RANKS = (1, 2, 3)
EXACT: dict[str, Any] = {"tolerance_ulp": 0}
MOVES: dict[str, Any] = {"tolerance_ulp": 0, "traits": Trait.COPIES}

_DEFAULTS = {"forms": Form.FUNCTION, "dtypes": FLOATS, "tolerance_ulp": 16, "traits": Trait.REDUCES}


def define_layer(
    summary: str,
    schemas: str | Sequence[str],
    run: Callable[..., Any],
    reference: Callable[..., Any] | None,
    *samples: Sample,
    **fields: Any,
) -> Op:
    """`run` may count on tensors of one device, without names, the first of which has one of `dtypes`."""

    def checked(**arguments: Any) -> Any:
        tensors = {name: x for name, x in arguments.items() if isinstance(x, Tensor)}
        if (dtype := next(iter(tensors.values())).dtype) not in op.dtypes:
            raise OpError("dtype", f"{op.name} is not defined for {dtype} tensors")
        check_same_device(tensors)
        for tensor in tensors.values():
            refuse_names(tensor, op.name)
        results = run(**arguments)
        if op.composite:
            return results
        return tuple(map(_without_base, results)) if isinstance(results, tuple) else _without_base(results)

    schemas = [schemas] if isinstance(schemas, str) else schemas
    op = define_op("network", summary, schemas, checked, reference, samples=samples, **_DEFAULTS | fields)
    return op


def layer(
    *schemas: str, reference: Callable[..., Any] | None, samples: Sequence[Sample], **fields: Any
) -> Callable[[Run], Run]:
    """`define_layer` as a decorator. The summary is the docstring's first line."""

    def decorate(run: Run) -> Run:
        define_layer((run.__doc__ or "").partition("\n")[0], schemas, run, reference, *samples, **fields)
        return run

    return decorate


def _without_base(result: Tensor | None) -> Tensor | None:
    """A result is no view, though it was made as one of a scratch tensor."""
    return result if result is None else Tensor(result.storage, result.meta, result.offset)


def images(rank: int, lead: str = "m 2", sizes: Sequence[int] = (3, 4, 5), **fields: Any) -> Like:
    """For samples: the dims `lead`, then the last `rank` of `sizes`."""
    return Like(" ".join([*lead.split(), *map(str, sizes[-rank:])]), **fields)


def per_dim(values: int | Sequence[Any], rank: int, name: str, least: int | None = 1) -> tuple[Any, ...]:
    """A value for each of `rank` dims, from as many or from one."""
    values = (values,) if isinstance(values, int) else tuple(values)
    if len(values) not in (1, rank):
        raise OpError("argument", f"`{name}` needs one number, or one for each of {rank} dims, not {values}")
    if least is not None and min(values) < least:
        raise OpError("argument", f"`{name}` must be at least {least}, not {values}")
    return values * (rank // len(values))


def check_images(input: Tensor, rank: int, *, needs_channels: bool = True) -> None:
    """Channels and `rank` spatial dims, after a batch dim if there is one. Only that may be empty."""
    if input.ndim - rank not in (1, 2):
        raise OpError(
            "shape", f"`input` needs {rank + 1} dims, or {rank + 2} with a batch, not {input.shape}"
        )
    if 0 in input.shape[-rank - needs_channels :]:
        raise OpError("shape", f"only the batch dim of `input` may be empty, but its shape is {input.shape}")


def check_operand(tensor: Tensor | None, name: str, shape: Shape, *dtypes: DType) -> None:
    if tensor is not None and tensor.shape != shape:
        raise OpError("shape", f"`{name}` needs the shape {shape}, not {tensor.shape}")
    if tensor is not None and dtypes and tensor.dtype not in dtypes:
        wanted = " or ".join(dict.fromkeys(map(str, dtypes)))
        raise OpError("dtype", f"`{name}` must be {wanted}, not {tensor.dtype}")


def check_mask(output_mask: Sequence[bool]) -> None:
    if len(output_mask) != 3:
        raise OpError("argument", f"`output_mask` needs three flags, not {len(output_mask)}")


def wanted(results: Sequence[Any], output_mask: Sequence[bool]) -> tuple[Any, ...]:
    """For references, which leave out the gradients that are not asked for."""
    return tuple(x for x, is_wanted in zip(results, output_mask, strict=True) if is_wanted)


def gradients(gradient: Callable[..., Tensor], *names: str) -> dict[str, Callable[..., Tensor]]:
    """The derivatives of an op whose backward op gives several. `gradient` gets the position of one."""
    return {name: partial(gradient, position) for position, name in enumerate(names)}


def only(position: int) -> tuple[bool, ...]:
    """An `output_mask` that asks for one gradient."""
    return tuple(k == position for k in range(3))


def format_of(tensor: Tensor, rank: int | None = None) -> MemoryFormat:
    """The format that ATen suggests. With `rank` spatial dims, a tensor without a batch is row-major."""
    return (
        suggested_format(tensor.shape, tensor.meta.strides) if rank in (None, tensor.ndim - 2) else ROW_MAJOR
    )


def empty(like: Tensor, shape: Shape, memory_format: MemoryFormat, dtype: DType | None = None) -> Tensor:
    return allocate(
        tensor_meta(shape, format_strides(shape, memory_format), dtype or like.dtype, like.device)
    )


def wide(tensor: Tensor) -> Tensor:
    """In the dtype that arithmetic runs in, so that a half result is rounded only once."""
    return tensor.to(tensor.dtype.opmath) if tensor.dtype.is_half else tensor


def narrowed(values: Tensor, *operands: object) -> Tensor:
    """Undo `wide`, if the tensors among the operands promote to a half type."""
    dtype = result_type(*(x for x in operands if isinstance(x, Tensor)))
    return values.to(dtype) if dtype.is_half else values


def stored(values: Tensor, like: Tensor, memory_format: MemoryFormat = ROW_MAJOR) -> Tensor:
    """`values` as a result with the dtype of `like`, and with memory of its own."""
    is_laid_out = values.meta.strides == format_strides(values.shape, memory_format) and not values.offset
    if is_laid_out and values.dtype is like.dtype and values.storage is not like.storage:
        return values
    return empty(like, values.shape, memory_format).copy_(values)


def own_types(input: DType, _: DType | None) -> Types:
    """For a reduction whose operands were widened first."""
    return Types(input, input, input)


WEIGHTED_SUM = Reduction("weighted sum", "sum", own_types, lambda x, weight, **_: x * weight)
