"""The stages that broadcast names and shapes, and decide which outputs are resized."""

from collections.abc import Iterable

from opscope.engine.core.errors import OpError
from opscope.engine.core.names import Names, unify_names
from opscope.engine.core.strides import Shape
from opscope.engine.iterator.plan import Plan, Result, listed


def compute_names(plan: Plan) -> Result:
    if not any(op.meta and op.meta.names for op in plan.operands):
        return Result(plan, "no operand has names")
    names: Names = ()
    for position, (operand, meta) in enumerate(plan.shaping):
        earlier = str(plan.shaping[0][0]) if position == 1 else "the result so far"
        names = unify_names(names, meta.all_names, (earlier, str(operand)))
    by_source: dict[str, list[str]] = {}
    for name in filter(None, names):
        sources = listed(op for op, meta in plan.shaping if name in meta.all_names)
        by_source.setdefault(sources, []).append(name)
    reasons = [
        f"{listed(own)} come{'s' * (len(own) == 1)} from {source}" for source, own in by_source.items()
    ]
    reasons += [f"dim {dim} has no name in any operand" for dim, name in enumerate(names) if not name]
    summary = f"names unify from the right to ({', '.join(name or '_' for name in names)})"
    return Result(plan._replace(names=names), summary, tuple(reasons))


def broadcast_shapes(labelled: Iterable[tuple[str, Shape]]) -> Shape:
    """The shape that all the shapes expand to. Their labels go into the error."""
    sizes: dict[int, tuple[int, str, Shape]] = {}
    for label, shape in labelled:
        for dim in range(-len(shape), 0):
            size, first_label, first_shape = sizes.get(dim, (1, label, shape))
            if size == 1:
                sizes[dim] = (shape[dim], label, shape)
            elif shape[dim] not in (1, size):
                raise OpError(
                    "shape",
                    f"{first_label} {first_shape} and {label} {shape} do not broadcast: "
                    f"dim {dim} has size {size} in one and {shape[dim]} in the other",
                )
    return tuple(sizes[dim][0] for dim in sorted(sizes))


def compute_shape(plan: Plan) -> Result:
    shape, reasons = plan.config.static_shape, []
    if shape is None:
        shape = broadcast_shapes((str(op), meta.shape) for op, meta in plan.shaping)
        reasons = [f"{op} expands from {meta.shape}" for op, meta in plan.shaping if meta.shape != shape]
        summary = f"the operands broadcast to {shape}" if reasons else f"every shape is {shape}"
    else:
        _check_within_operands(plan, shape)
        summary = f"the op declares the shape {shape}"
    dims = tuple((dim,) for dim in range(len(shape)))
    return Result(plan._replace(broadcast_shape=shape, shape=shape, dims=dims), summary, tuple(reasons))


def _check_within_operands(plan: Plan, shape: Shape) -> None:
    """ATen trusts a declared shape. Kernels do not check bounds, so this engine does not."""
    for operand, meta in plan.laid_out:
        steps = zip(shape, meta.shape, meta.strides, strict=False)
        if meta.ndim != len(shape) or any(size > own and (stride or not own) for size, own, stride in steps):
            raise OpError("shape", f"the declared shape {shape} does not fit in {operand} {meta.shape}")


def mark_resize_outputs(plan: Plan) -> Result:
    if plan.config.static_shape is not None:
        return Result(plan, "outputs are not resized under a declared shape")
    operands, reasons = list(plan.operands), []
    for position, output in enumerate(plan.outputs):
        if output.meta is None or output.meta.shape == plan.shape:
            continue
        mismatch = f"{output} has shape {output.meta.shape}, not {plan.shape}"
        if plan.config.resize_outputs and output.role == "write":
            operands[position] = output._replace(will_resize=True)
            reasons.append(f"{mismatch}: it will be resized, and its strides are ignored")
        elif plan.config.is_reduction:
            reasons.append(f"{mismatch}: the dims that differ are reduced")
        else:
            raise OpError("shape", f"{mismatch}, and a tensor that is written in place cannot be resized")
    return Result(plan.with_operands(operands), "; ".join(reasons) or "no output needs resizing")
