"""The slow path's stages: strides, the order of the loops, and the layout of new outputs."""

from opscope.engine.core.meta import TensorMeta
from opscope.engine.core.strides import Shape, packed_strides
from opscope.engine.iterator.ordering import KEEP, SWAP, UNDECIDED, sort_dims, vote
from opscope.engine.iterator.outputs import describe_new_outputs, needs_layout, set_output
from opscope.engine.iterator.plan import Operand, Plan, Result, listed


def broadcast_stride_bytes(meta: TensorMeta, shape: Shape) -> tuple[int, ...]:
    """Byte strides over `shape`. A dim of size 1 keeps its stride unless it is really expanded."""
    missing = len(shape) - meta.ndim
    return (0,) * missing + tuple(
        0 if own == 1 and size != 1 else stride * meta.dtype.itemsize
        for own, size, stride in zip(meta.shape, shape[missing:], meta.strides, strict=True)
    )


def compute_strides(plan: Plan) -> Result:
    operands, reasons = [], []
    for operand in plan.operands:
        if (meta := operand.iterated) and not operand.will_resize:
            if plan.config.static_shape is None:
                stride_bytes = broadcast_stride_bytes(meta, plan.shape)
            else:
                stride_bytes = tuple(stride * meta.dtype.itemsize for stride in meta.strides)
            operand = operand._replace(stride_bytes=stride_bytes)
            if zeros := [dim for dim, step in enumerate(stride_bytes) if step == 0 and plan.shape[dim] > 1]:
                dims = listed(plan.dim_label([dim]) for dim in zeros)
                reasons.append(f"{operand} has stride 0 in dim{'s' * (len(zeros) > 1)} {dims}")
        operands.append(operand)
    return Result(
        plan.with_operands(operands), "strides now count bytes, and are 0 where broadcast", tuple(reasons)
    )


def reorder_dimensions(plan: Plan) -> Result:
    linear = plan.config.enforce_linear_iteration
    order, deciders, reasons = (tuple(reversed(range(len(plan.shape)))), [], []) if linear else _sorted(plan)
    if len(order) < 2:
        summary = "there is nothing to sort"
    else:
        why = "iteration must be linear" if linear else "no operand decided, so row-major order stands"
        why = f"{listed(deciders)} decided the order" if deciders else why
        summary = (
            f"{why}: from the inner loop outwards, dims {', '.join(plan.dim_label([dim]) for dim in order)}"
        )
    operands = (
        op._replace(stride_bytes=op.stride_bytes and tuple(op.stride_bytes[dim] for dim in order))
        for op in plan.operands
    )
    after = plan._replace(
        operands=tuple(operands),
        shape=tuple(plan.shape[dim] for dim in order),
        dims=tuple((dim,) for dim in order),
        fastest_first=True,
    )
    return Result(after, summary, tuple(reasons))


def deciders(plan: Plan) -> list[Operand]:
    """The operands that settle the order of the dims, for a plan that has its strides but is not sorted."""
    return list({operand.label: operand for operand in _sorted(plan)[1]}.values())


def _sorted(plan: Plan) -> tuple[tuple[int, ...], list[Operand], list[str]]:
    """The dims from fastest to slowest, who decided each comparison, and why."""
    deciders: list[Operand] = []
    reasons: list[str] = []

    def compare(inner: int, outer: int) -> int:
        verdict, decider, why = _compare_dims(plan, inner, outer)
        faster, slower = (outer, inner) if verdict == SWAP else (inner, outer)
        first, second = plan.dim_label([faster]), plan.dim_label([slower])
        if decider:
            deciders.append(decider)
            reasons.append(f"dim {first} goes inside dim {second}: {why}")
        else:
            reasons.append(f"no operand has a say on dims {first} and {second}")
        return verdict

    return sort_dims(len(plan.shape), compare), deciders, reasons


def _compare_dims(plan: Plan, inner: int, outer: int) -> tuple[int, Operand | None, str]:
    """Ask each operand in turn; the first with an opinion decides."""
    for operand in plan.operands:
        if (strides := operand.stride_bytes) is None:
            continue
        low, high = sorted((strides[inner], strides[outer]))
        if plan.config.is_reduction and operand.is_output and low == 0 < high:
            why = f"{operand} has stride 0 there, and reduced dims go innermost"
            return (SWAP if strides[outer] == 0 else KEEP), operand, why
        if (verdict := vote(plan.shape, strides, inner, outer)) != UNDECIDED:
            if low == high:
                return verdict, operand, f"{operand} steps {low:,} bytes in both, and the shorter goes first"
            return verdict, operand, f"{operand} has byte strides {low:,} and {high:,}"
    return UNDECIDED, None, ""


def allocate_or_resize_outputs(plan: Plan) -> Result:
    assert plan.broadcast_shape is not None
    order = [dim for (dim,) in plan.dims]
    packed = packed_strides(plan.broadcast_shape, order)
    row_major = order == sorted(order, reverse=True)
    operands = list(plan.operands)
    for position, output in enumerate(plan.outputs):
        operands[position] = placed = set_output(plan, output, None if row_major else packed)
        if needs_layout(output) and placed.dtype:
            stride_bytes = tuple(packed[dim] * placed.dtype.itemsize for dim in order)
            operands[position] = placed._replace(stride_bytes=stride_bytes)
    after = plan.with_operands(operands)
    if new := describe_new_outputs(plan, after):
        return Result(after, f"{'; '.join(new)}, packed in loop order")
    return Result(after, "every output keeps its own strides")
