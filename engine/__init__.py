"""A tensor library that is spelled like PyTorch, plans like ATen, and computes with numba kernels."""

from typing import TYPE_CHECKING, Any

from engine import cuda
from engine import ops as _ops  # noqa: F401 (defines the ops)
from engine.autograd import enable_grad, is_grad_enabled, no_grad
from engine.backends.settings import get_num_threads, set_num_threads
from engine.core import dtypes as _dtypes
from engine.core.dtypes import Number as Scalar
from engine.core.errors import OpError, OverlapWarning, ResizeWarning, SchemaError
from engine.core.modes import default_device, plan_only
from engine.core.strides import MemoryFormat as _MemoryFormat
from engine.core.tensor import Tensor
from engine.dispatch import registry as _registry
from engine.dispatch.custom import register
from engine.dispatch.iterator_config import TensorIteratorConfig
from engine.dispatch.schema import parse_schema
from engine.dispatch.tensor_iterator import TensorIterator
from engine.ops.interop.arrays import from_numpy
from engine.ops.interop.dlpack import from_dlpack

_DERIVED = {**_dtypes.BY_NAME, **{format_.value: format_ for format_ in _MemoryFormat}, **_registry.FUNCTIONS}

__all__ = [
    "OpError",
    "OverlapWarning",
    "ResizeWarning",
    "Scalar",
    "SchemaError",
    "Tensor",
    "TensorIterator",
    "TensorIteratorConfig",
    "cuda",
    "default_device",
    "enable_grad",
    "from_dlpack",
    "from_numpy",
    "get_num_threads",
    "is_grad_enabled",
    "no_grad",
    "parse_schema",
    "plan_only",
    "register",
    "set_num_threads",
]
__all__ += sorted(_DERIVED)
globals().update(_DERIVED)

if TYPE_CHECKING:

    def __getattr__(name: str) -> Any: ...
