"""The builder of a `TensorIterator`, spelled as in ATen."""

from collections.abc import Callable, Sequence
from typing import Self

from opscope.engine.core.device import Device
from opscope.engine.core.dtypes import DType
from opscope.engine.core.errors import OpError
from opscope.engine.core.modes import chosen_device
from opscope.engine.core.strides import wrap_dim
from opscope.engine.core.tensor import Tensor
from opscope.engine.core.words import type_name
from opscope.engine.dispatch.tensor_iterator import TensorIterator
from opscope.engine.iterator.config import Config


def _flag(name: str) -> Callable[..., "TensorIteratorConfig"]:
    def set_flag(self: "TensorIteratorConfig", value: bool = True) -> "TensorIteratorConfig":
        return self._set(**{name: bool(value)})

    return set_flag


class TensorIteratorConfig:
    """Every method but `build` returns the config, so that calls can be chained."""

    def __init__(self) -> None:
        self._config = Config()
        self._outputs: list[Tensor | None] = []
        self._inputs: list[Tensor] = []

    def add_output(self, tensor: Tensor | None = None) -> Self:
        """None asks the iterator to allocate the output."""
        if self._inputs:
            raise OpError("argument", "add every output before the first input")
        self._outputs.append(tensor)
        return self

    def add_input(self, tensor: Tensor) -> Self:
        """An input is always read-only."""
        self._inputs.append(tensor)
        return self

    add_const_input = add_input
    check_mem_overlap = set_check_mem_overlap = _flag("check_mem_overlap")
    check_all_same_dtype = _flag("check_all_same_dtype")
    check_all_same_device = _flag("check_all_same_device")
    allow_cpu_scalars = _flag("allow_cpu_scalars")
    resize_outputs = _flag("resize_outputs")
    promote_inputs_to_common_dtype = _flag("promote_inputs_to_common_dtype")
    promote_integer_inputs_to_float = _flag("promote_integer_inputs_to_float")
    cast_common_dtype_to_outputs = _flag("cast_common_dtype_to_outputs")
    enforce_safe_casting_to_output = _flag("enforce_safe_casting_to_output")
    enforce_linear_iteration = _flag("enforce_linear_iteration")
    is_reduction = _flag("is_reduction")

    def declare_static_dtype(self, dtype: DType) -> Self:
        """The dtype of the outputs that the iterator allocates."""
        if not isinstance(dtype, DType):
            raise OpError("argument", f"expected a dtype, not {type_name(dtype)}")
        return self._set(static_dtype=dtype)

    def declare_static_device(self, device: Device | str) -> Self:
        return self._set(static_device=chosen_device(device))

    def declare_static_dtype_and_device(self, dtype: DType, device: Device | str) -> Self:
        return self.declare_static_dtype(dtype).declare_static_device(device)

    def declare_static_shape(self, shape: Sequence[int], squash_dims: Sequence[int] = ()) -> Self:
        """Iterate over `shape` with the operands' own strides. Squashed dims take one step only."""
        if not all(type(size) is int and size >= 0 for size in shape):
            raise OpError("shape", f"{shape} is not a shape")
        squashed = {wrap_dim(dim, len(shape)) for dim in squash_dims}
        return self._set(static_shape=tuple(1 if dim in squashed else size for dim, size in enumerate(shape)))

    def build(self) -> TensorIterator:
        return TensorIterator(self._config, self._outputs, self._inputs)

    def _set(self, **changes: object) -> Self:
        self._config = self._config._replace(**changes)  # type: ignore[arg-type]
        return self
