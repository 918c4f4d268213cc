"""The iterator's flags, with ATen's names and defaults, and its presets."""

from typing import NamedTuple

from opscope.engine.core import dtypes
from opscope.engine.core.device import Device
from opscope.engine.core.dtypes import DType
from opscope.engine.core.strides import Shape


class Config(NamedTuple):
    check_mem_overlap: bool = True
    check_all_same_dtype: bool = True  # has no effect beside a flag that casts
    check_all_same_device: bool = True
    allow_cpu_scalars: bool = False
    resize_outputs: bool = True
    promote_inputs_to_common_dtype: bool = False
    promote_integer_inputs_to_float: bool = False
    cast_common_dtype_to_outputs: bool = False
    enforce_safe_casting_to_output: bool = False
    enforce_linear_iteration: bool = False
    is_reduction: bool = False
    static_dtype: DType | None = None
    static_device: Device | None = None
    static_shape: Shape | None = None


UNARY = Config()
NULLARY = Config(check_all_same_dtype=False, resize_outputs=False)
COPY = Config(check_all_same_dtype=False, check_all_same_device=False, resize_outputs=False)
PROMOTING = Config(
    promote_inputs_to_common_dtype=True,
    cast_common_dtype_to_outputs=True,
    enforce_safe_casting_to_output=True,
)
UNARY_FLOAT = PROMOTING._replace(promote_integer_inputs_to_float=True)
BINARY = PROMOTING._replace(allow_cpu_scalars=True)
BINARY_FLOAT = BINARY._replace(promote_integer_inputs_to_float=True)
REDUCE = Config(check_mem_overlap=False, check_all_same_dtype=False, resize_outputs=False, is_reduction=True)


def comparison(out_dtype: DType | None) -> Config:
    """Compare in the promoted dtype. The result is bool unless `out` says otherwise."""
    return BINARY._replace(
        enforce_safe_casting_to_output=False,
        cast_common_dtype_to_outputs=out_dtype not in (None, dtypes.bool_),
        static_dtype=dtypes.bool_ if out_dtype is None else None,
    )
