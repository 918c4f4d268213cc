"""Giving outputs their final layout and names, on the fast path and on the slow one."""

from engine.core.errors import OpError
from engine.core.meta import tensor_meta
from engine.core.names import names_for_output
from engine.core.strides import Strides
from engine.iterator.plan import Operand, Plan


def needs_layout(operand: Operand) -> bool:
    return operand.meta is None or operand.will_resize


def set_output(plan: Plan, output: Operand, strides: Strides | None) -> Operand:
    """Name an output and, if it is new or resized, give it `strides` (None for contiguous)."""
    shape, meta = plan.broadcast_shape, output.meta
    assert shape is not None
    if meta is None:
        assert output.target_dtype
        return output._replace(meta=tensor_meta(shape, strides, output.target_dtype, plan.device, plan.names))
    if output.will_resize:
        if meta.names:
            raise OpError(
                "names", f"{output} has names, so it cannot be resized from {meta.shape} to {shape}"
            )
        meta = meta.replace(shape=shape, strides=strides)
        output = output._replace(temporary=output.temporary and meta.replace(dtype=output.temporary.dtype))
    if plan.names is not None:
        meta = meta.replace(names=names_for_output(meta.names, plan.names, str(output)))
    return output._replace(meta=meta)


def describe_new_outputs(before: Plan, after: Plan) -> list[str]:
    return [
        f"{new} is {'resized' if old.meta else 'allocated'} with strides {new.meta.strides}"
        for old, new in zip(before.outputs, after.outputs, strict=True)
        if needs_layout(old) and new.meta
    ]
