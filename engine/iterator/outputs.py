"""Giving outputs their final layout and names, on the fast path and on the slow one."""

from opscope.engine.core.errors import OpError
from opscope.engine.core.meta import TensorMeta, tensor_meta
from opscope.engine.core.names import names_for_output
from opscope.engine.core.strides import Shape, Strides
from opscope.engine.iterator.plan import Operand, Plan


def needs_layout(operand: Operand) -> bool:
    return operand.meta is None or operand.will_resize


def fitted_output(out: TensorMeta, wanted: TensorMeta, label: str = "`out`") -> TensorMeta:
    """What `out` becomes to hold a result like `wanted`: a well-shaped one keeps its strides."""
    if out.shape == wanted.shape:
        return out.replace(names=names_for_output(out.names, wanted.names, label))
    _refuse_to_resize_named(out, wanted.shape, label)
    return out.replace(shape=wanted.shape, strides=wanted.strides, names=wanted.names)


def _refuse_to_resize_named(out: TensorMeta, shape: Shape, label: str) -> None:
    if out.names:
        raise OpError("names", f"{label} has names, so it cannot be resized from {out.shape} to {shape}")


def set_output(plan: Plan, output: Operand, strides: Strides | None) -> Operand:
    """Name an output and, if it is new or resized, give it `strides` (None for contiguous)."""
    shape, meta = plan.broadcast_shape, output.meta
    assert shape is not None
    if meta is None:
        assert output.target_dtype
        return output._replace(meta=tensor_meta(shape, strides, output.target_dtype, plan.device, plan.names))
    if output.will_resize:
        _refuse_to_resize_named(meta, shape, str(output))
        meta = meta.replace(shape=shape, strides=strides)
        output = output._replace(temporary=output.temporary and meta.replace(dtype=output.temporary.dtype))
    if plan.names is not None:
        meta = meta.replace(names=names_for_output(meta.names, plan.names, str(output)))
    return output._replace(meta=meta)


def describe_new_outputs(before: Plan, after: Plan) -> list[str]:
    return [
        f"{new} is {'resized' if old.meta else 'allocated'} with element strides {new.meta.strides}"
        for old, new in zip(before.outputs, after.outputs, strict=True)
        if needs_layout(old) and new.meta
    ]
