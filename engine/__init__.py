"""A tensor library that is spelled like PyTorch, plans like ATen, and computes with numba kernels."""

from typing import TYPE_CHECKING, Any

from opscope import _startup
from opscope._aliases import alias as _alias
from opscope.engine import autograd, cuda, nn
from opscope.engine import ops as _ops  # noqa: F401 (defines the ops)
from opscope.engine.autograd import enable_grad, is_grad_enabled, no_grad
from opscope.engine.backends.settings import get_num_threads, set_num_threads
from opscope.engine.core import dtypes as _dtypes
from opscope.engine.core.dtypes import Number as Scalar
from opscope.engine.core.errors import OpError, OverlapWarning, ResizeWarning, SchemaError
from opscope.engine.core.modes import default_device, plan_only
from opscope.engine.core.strides import MemoryFormat as _MemoryFormat
from opscope.engine.core.tensor import Tensor
from opscope.engine.dispatch import registry as _registry
from opscope.engine.dispatch.custom import register
from opscope.engine.dispatch.iterator_config import TensorIteratorConfig
from opscope.engine.dispatch.schema import parse_schema
from opscope.engine.dispatch.tensor_iterator import TensorIterator
from opscope.engine.fusion import compile
from opscope.engine.ops.interop.arrays import from_numpy
from opscope.engine.ops.interop.dlpack import from_dlpack

__all__ = [
    "OpError",
    "OverlapWarning",
    "ResizeWarning",
    "Scalar",
    "SchemaError",
    "Tensor",
    "TensorIterator",
    "TensorIteratorConfig",
    "autograd",
    "compile",
    "cuda",
    "default_device",
    "enable_grad",
    "from_dlpack",
    "from_numpy",
    "get_num_threads",
    "is_grad_enabled",
    "nn",
    "no_grad",
    "parse_schema",
    "plan_only",
    "register",
    "set_num_threads",
]


def _publish() -> None:
    functions = {name: function for name, function in _registry.FUNCTIONS.items() if name.isidentifier()}
    derived = {**_dtypes.BY_NAME, **{format_.value: format_ for format_ in _MemoryFormat}, **functions}
    __all__.extend(sorted(derived))
    globals().update(derived)


_registry.POSTPONED.append(_publish)
if _startup.postpones_ops:
    _registry.await_postponed()
else:
    _registry.load_postponed()

if __name__ == "engine":
    _alias(__name__)

if TYPE_CHECKING:

    def __getattr__(name: str) -> Any: ...
