"""Matrix products through cuBLAS."""

import ctypes
import threading
from collections.abc import Sequence
from functools import cache
from typing import Any

from opscope.engine.backends.cuda import driver, streams, toolchain
from opscope.engine.backends.cuda.memory import with_room
from opscope.engine.backends.cuda.program import BoundStep, GemmStep
from opscope.engine.core import dtypes
from opscope.engine.core.errors import OpError

_DATA_TYPES = {
    dtypes.float16: "CUDA_R_16F", dtypes.bfloat16: "CUDA_R_16BF", dtypes.float32: "CUDA_R_32F",
    dtypes.float64: "CUDA_R_64F", dtypes.complex64: "CUDA_C_32F", dtypes.complex128: "CUDA_C_64F",
}  # fmt: skip

_lock = threading.Lock()  # there is one handle, and it holds the stream


def bind(step: GemmStep) -> BoundStep:
    api, handle = _library()
    from nvmath import CudaDataType

    device, data = driver.gpu(), CudaDataType[_DATA_TYPES[step.dtype]]
    is_double = step.dtype.real is dtypes.float64
    compute = api.ComputeType.COMPUTE_64F if is_double else api.ComputeType.COMPUTE_32F
    part = ctypes.c_double if is_double else ctypes.c_float
    operations = [api.Operation.T if matrix.transposed else api.Operation.N for matrix in (step.a, step.b)]

    def launch(addresses: Sequence[int], scalars: Sequence[Any]) -> None:
        factors = (part * len(scalars))(*scalars)  # alpha, then beta; cuBLAS reads them before it returns
        alpha = ctypes.addressof(factors)
        beta = alpha + ctypes.sizeof(factors) // 2
        a, b, c = ((addresses[x.buffer], data, x.leading, x.batch_stride) for x in (step.a, step.b, step.c))
        product = (*operations, step.m, step.n, step.k, alpha, *a, *b, beta, *c, step.batch)
        with device, _lock:
            _call(api, "set_stream", handle, streams.current)
            with_room(_call, api, "gemm_strided_batched_ex", handle, *product, compute, api.GemmAlgo.DEFAULT)

    return launch


def _bindings() -> Any:
    from nvmath.bindings import cublas

    return cublas


def _call(api: Any, function: str, *arguments: object) -> Any:
    try:
        return getattr(api, function)(*arguments)
    except api.cuBLASError as error:
        status = api.Status(error.status).name
        # The second is what `create` says when its own start runs out of memory.
        if status == "ALLOC_FAILED" or (status, function) == ("NOT_INITIALIZED", "create"):
            problem = f"cuBLAS's {function} failed with {status}: the GPU's memory may be full"
            raise OpError("limit", problem) from None
        raise OpError("device", f"cuBLAS's {function} failed with {status}") from None


@cache
def _library() -> tuple[Any, int]:
    with driver.gpu():
        try:
            api = _bindings()
            handle = with_room(_call, api, "create")
        except OpError:
            raise
        except Exception as error:  # a missing package and a missing library share no base
            raise toolchain.broken("cuBLAS did not load", error) from None
        # Half types are to be rounded once, at the end. This mode also leaves TF32 off.
        _call(api, "set_math_mode", handle, api.Math.DISALLOW_REDUCED_PRECISION_REDUCTION)
    return api, handle


def diagnosis() -> str:
    if "nvmath-python" not in toolchain.versions():
        return f"not available: nvmath-python is missing; {toolchain.INSTALL}"
    if driver.obstacle():
        return "not tested, as there is no GPU"
    try:
        _library()
    except OpError as error:
        return f"not available: {error}"
    return "starts"
