"""Where a call's results go, and making an `out=` tensor ready to be written.

Reductions, scans and products lay out their own results. As in ATen's structured kernels, a new or resized
one is contiguous, and an `out=` must have its dtype.
"""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from opscope.engine.core.dtypes import DType
from opscope.engine.core.errors import OpError, OverlapWarning
from opscope.engine.core.meta import TensorMeta
from opscope.engine.core.overlap import byte_distance, overlaps_itself, views_overlap
from opscope.engine.core.tensor import Tensor, allocate
from opscope.engine.dispatch import launch
from opscope.engine.dispatch.planning import remembered
from opscope.engine.dispatch.trace import label_of, warn
from opscope.engine.iterator.outputs import fitted_output


def aliasing(out: Tensor, source: object) -> object:
    """For a cache key: how an input lies relative to the output."""
    if source is out or not isinstance(source, Tensor):
        return source is out
    distance = byte_distance(out, source)
    return distance is not None and (distance, source.storage is out.storage)


def placement(outs: Sequence[Tensor], inputs: Sequence[object]) -> tuple[object, ...]:
    """For a cache key: the layout of each `out=` tensor, and where the inputs lie relative to it."""
    return tuple([(out.meta, *[aliasing(out, x) for x in inputs]) for out in outs])


def check_same_device(tensors: Mapping[str, Tensor]) -> None:
    (first_label, first), *others = tensors.items()
    for label, tensor in others:
        if tensor.device is not first.device:
            raise OpError(
                "device",
                f"`{label_of(first, first_label)}` is on {first.device} but `{label_of(tensor, label)}` is "
                f"on {tensor.device}; move one with to()",
            )


def is_same_view(a: Tensor, b: Tensor) -> bool:
    layout_a, layout_b = ((x.shape, x.meta.strides, x.dtype) for x in (a, b))
    return layout_a == layout_b and byte_distance(a, b) == 0


class Result(NamedTuple):
    """One result of a call, and what must happen before it is written."""

    label: str
    meta: TensorMeta
    overlapping: tuple[tuple[int, str], ...] = ()  # the position and label of each input to read first
    writes_collide: bool = False

    def claim(self, out: Tensor | None, inputs: list[Any]) -> Tensor:
        """The tensor to write. Entries of `inputs` that it would overwrite are replaced by copies."""
        if out is None:
            return allocate(self.meta)
        launch.begin_write(out)
        if self.writes_collide:
            message = f"several elements of `{self.label}` share an address, so the result is undefined"
            warn(message, OverlapWarning)
        for position, label in self.overlapping:
            inputs[position] = launch.read_first(inputs[position], label, self.label)
        if out.meta is not self.meta:
            launch.resize_output(out, self.meta)
        return out


def plan_result(
    wanted: TensorMeta, out: Tensor | None, inputs: Mapping[str, Tensor], label: str = "out"
) -> Result:
    """Where a result like `wanted` goes, given the caller's `out` and the inputs that the kernel reads."""
    if out is None:
        return Result(label, wanted)
    label = label_of(out, label)
    meta = _fitted(wanted, out.meta, f"`{label}`")
    overlapping = tuple(
        (position, label_of(source, name))
        for position, (name, source) in enumerate(inputs.items())
        if (distance := byte_distance(out, source)) is not None and views_overlap(meta, source.meta, distance)
    )
    return Result(label, meta, overlapping, overlaps_itself(meta))


def claim_result(like: TensorMeta, dtype: DType, out: Tensor | None) -> Tensor:
    """The tensor for a last, pointwise step to write. That step sees to overlap itself."""
    result = remembered((like, dtype, out is None or out.meta), _plan_like, like, dtype, out)
    return result.claim(out, [])


def _plan_like(like: TensorMeta, dtype: DType, out: Tensor | None) -> Result:
    return plan_result(like.replace(dtype=dtype, strides=None), out, {})._replace(writes_collide=False)


def _fitted(wanted: TensorMeta, out: TensorMeta, label: str) -> TensorMeta:
    if out.dtype is not wanted.dtype:
        raise OpError("dtype", f"the result is {wanted.dtype} but {label} is {out.dtype}; they must be equal")
    if out.device is not wanted.device:
        raise OpError(
            "device", f"the result is on {wanted.device} but {label} is on {out.device}; move it with to()"
        )
    return fitted_output(out, wanted, label)
