"""The stage that skips stride analysis when all operands are dense and laid out alike."""

from opscope.engine.core.strides import MemoryFormat, format_strides
from opscope.engine.iterator.ordering import stride_order
from opscope.engine.iterator.outputs import describe_new_outputs, set_output
from opscope.engine.iterator.plan import FastPath, Plan, Result

_SUMMARIES: dict[FastPath, str] = {
    "contiguous": "every operand is contiguous",
    "channels_last": "every operand is channels_last",
    "non_overlapping_dense": "every operand is dense, with the same strides",
}


def fast_set_up(plan: Plan) -> Result:
    if obstacle := _obstacle(plan):
        return Result(plan, f"declined: {obstacle}")
    metas = [meta for _, meta in plan.laid_out]
    kind: FastPath
    if all(meta.is_contiguous for meta in metas):
        kind, strides, order = "contiguous", None, tuple(reversed(range(len(plan.shape))))
    elif _all_channels_last(plan):
        kind, strides = "channels_last", format_strides(plan.shape, MemoryFormat.CHANNELS_LAST)
        order = stride_order(metas[-1].replace(strides=strides))
    else:
        kind, strides = "non_overlapping_dense", metas[-1].strides
        order = tuple(sorted(range(len(strides)), key=lambda dim: (strides[dim], -dim)))
    operands = (set_output(plan, op, strides) if op.is_output else op for op in plan.operands)
    flat = bool(plan.shape)  # a 0-dim plan stays 0-dim
    after = plan._replace(
        operands=tuple(op._replace(stride_bytes=(op.dtype.itemsize,) * flat) for op in operands if op.dtype),
        shape=(plan.numel,) * flat,
        dims=(order,) * flat,
        fastest_first=True,
        fast_path=kind,
    )
    summary = f"{_SUMMARIES[kind]}: one flat loop of {plan.numel:,}"
    return Result(after, summary, tuple(describe_new_outputs(plan, after)))


def _all_channels_last(plan: Plan) -> bool:
    return all(meta.has_format(MemoryFormat.CHANNELS_LAST) for _, meta in plan.laid_out)


def _obstacle(plan: Plan) -> str | None:
    """Why no fast path applies, if none does."""
    if plan.config.is_reduction:
        return "reductions have no fast path"
    if plan.config.static_shape is not None:
        return "a declared shape has no fast path"
    for operand, meta in plan.shaping:
        if meta.shape != plan.shape:
            return f"{operand} has shape {meta.shape}, and the fast path needs every shape to be {plan.shape}"
    scattered = [operand for operand, meta in plan.laid_out if not meta.is_contiguous]
    if not scattered:
        return None
    if plan.config.enforce_linear_iteration:
        return f"{scattered[0]} is not contiguous, and iteration must be linear"
    if _all_channels_last(plan):
        return None
    last, last_meta = plan.laid_out[-1]
    for operand, meta in plan.laid_out:
        if not meta.is_dense:
            return f"{operand} is not dense: its element strides {meta.strides} leave gaps or repeat elements"
    for operand, meta in plan.laid_out:
        if meta.strides != last_meta.strides:
            return f"{operand} has element strides {meta.strides} but {last} has {last_meta.strides}"
    return None
