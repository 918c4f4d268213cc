"""Program text that makes a call's operands, with their strides, offsets and aliasing."""

from collections.abc import Iterator
from typing import Any

from opscope.engine.core import dtypes
from opscope.engine.core.dtypes import DType
from opscope.engine.core.errors import OpError
from opscope.engine.core.strides import contiguous_strides
from opscope.engine.dispatch.op import Like, Op
from opscope.engine.dispatch.traits import Into, Role
from opscope.workbench.calls import Call, TensorSpec, span_of
from opscope.workbench.compare.samples import likes_of

LAZY_KINDS = {"conjugated": ".conj()", "negated": "._neg_view()"}  # and the calls that make such a view


def dtype_of(operand: TensorSpec) -> DType:
    if dtypes.BY_NAME.get(operand.dtype) not in dtypes.STORED:
        raise OpError("unsupported", f"the engine has no dtype {operand.dtype}")
    return dtypes.BY_NAME[operand.dtype]


def variables_of(arguments: dict[str, Any]) -> dict[TensorSpec, str]:
    """Each operand is named after its argument. One that is passed twice keeps its first name."""
    variables: dict[TensorSpec, str] = {}
    for name, value in arguments.items():
        if isinstance(value, TensorSpec):
            variables.setdefault(value, name)
        elif type(value) is tuple:
            for operand, item in variables_of({f"{name}{k}": x for k, x in enumerate(value)}).items():
                variables.setdefault(operand, item)
    return variables


def operand_lines(
    call: Call, op: Op | None, variables: dict[TensorSpec, str], files: tuple[str, ...]
) -> Iterator[str]:
    """An assignment for each variable. `files` hold the recorded values of each storage, if there are any."""
    domains = _domains(call, op)
    for storage in dict.fromkeys(operand.storage for operand in variables):
        group = [operand for operand in variables if operand.storage == storage]
        if len({dtype_of(operand) for operand in group}) > 1:
            raise OpError("unsupported", "operands of different dtypes share memory")
        first, span = group[0], span_of(group)
        order = _packed_order(first) if len(group) == 1 else None
        shape = (span.stop,) if order is None else tuple(first.shape[dim] for dim in order)
        if files:
            data = _loaded(files[storage], dtype_of(first), shape, span)
        else:
            narrowest = min((domains[operand] for operand in group), key=lambda like: like.high - like.low)
            data = _made_up(dtype_of(first), shape, narrowest)
        if order is not None:
            yield f"{variables[first]} = {data}{_permutation(order)}{LAZY_KINDS.get(first.kind, '')}"
            continue
        if len(group) > 1:
            yield f"memory{storage} = {data}"
            data = f"memory{storage}"
        for x in group:
            offset = f", {x.offset}" if x.offset else ""
            view = f"{data}.as_strided({x.shape}, {x.strides}{offset})"
            yield f"{variables[x]} = {view}{LAZY_KINDS.get(x.kind, '')}"


def _packed_order(operand: TensorSpec) -> list[int] | None:
    """The dims, slowest first, if the operand is exactly a fresh tensor permuted."""
    shape, strides = operand.shape, operand.strides
    order = sorted(range(len(shape)), key=lambda dim: (-strides[dim], shape[dim] == 1))
    packed = contiguous_strides(tuple(shape[dim] for dim in order))
    return order if not operand.offset and all(shape) and packed == tuple(strides[d] for d in order) else None


def _permutation(order: list[int]) -> str:
    if order == sorted(order):
        return ""
    return ".t()" if len(order) == 2 else f".permute{tuple(map(order.index, range(len(order))))}"


def _domains(call: Call, op: Op | None) -> dict[TensorSpec, Like]:
    """The range of each operand's made-up values: for floats, that of the op's own samples."""
    operands = list(call.operands.values())
    samples = [likes_of(sample) for sample in op.samples] if op else []
    likes = next((likes for likes in samples if len(likes) == len(operands)), [Like()] * len(operands))
    domains = dict(zip(operands, likes, strict=True))
    position_counts = {
        operand: _count_of(call.args, into)
        for name, into in (op.positions.items() if op else ())
        for operand in variables_of({name: call.args.get(name)})
    }
    for operand in operands:
        if dtype_of(operand).is_inexact:
            continue
        if operand in position_counts and operand.dtype != "bool":
            low, high = 0, position_counts[operand]
        elif op and op.arguments_with(Role.LABEL):
            low, high = 0, call.args["self"].shape[:2][-1]
        elif operand.dtype == "bool":
            low, high = int(bool(op and op.arguments_with(Role.DIVISOR))), 2
        else:
            low, high = 1, 5  # fit to be divisors, exponents and shifts
        domains[operand] = Like(low=low, high=high)
    return domains


def _count_of(arguments: dict[str, Any], into: Into) -> int:
    """How many positions are sure to be in range."""
    target = arguments.get(into.argument or "", 1)
    if isinstance(target, TensorSpec):
        dim, shape = arguments.get(into.dim) if isinstance(into.dim, str) else into.dim, target.shape or (1,)
        target = min(shape) if dim is None else shape[dim]
    return max(target, 1)


def _made_up(dtype: DType, shape: tuple[int, ...], like: Like) -> str:
    if dtype.is_storage_only:
        return (
            f"{_made_up(dtypes.float32 if dtype.is_inexact else dtypes.int64, shape, like)}.to(torch.{dtype})"
        )
    if not dtype.is_inexact:
        return f"randint({like.low}, {like.high}, {shape}, dtype=torch.{dtype})"
    arguments = _sizes(shape) + ("" if dtype is dtypes.float32 else f", dtype=torch.{dtype}")
    if like.low <= Like().low and like.high >= Like().high:
        return f"randn({arguments})"
    return f"empty({arguments}).uniform_({like.low}, {like.high})"


def _loaded(path: str, dtype: DType, shape: tuple[int, ...], span: range) -> str:
    data = f"load({path!r})" + (
        ".bfloat16()" if dtype is dtypes.bfloat16 else f".to(torch.{dtype})" * dtype.is_float8
    )
    if span.start:  # what lies before the operands was not saved
        return f"cat([zeros({span.start}, dtype=torch.{dtype}), {data}])"
    return data if len(shape) == 1 else f"{data}.view({_sizes(shape)})"


def _sizes(shape: tuple[int, ...]) -> str:
    return ", ".join(map(str, shape)) or "()"
