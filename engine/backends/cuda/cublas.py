"""Matrix products through cuBLAS."""

import ctypes
import threading
from collections.abc import Sequence
from functools import cache
from typing import Any

from opscope.engine.backends.cuda import driver, streams, toolchain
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
        device.enter()
        with _lock:
            try:
                api.set_stream(handle, streams.current)
                api.gemm_strided_batched_ex(
                    handle, *operations, step.m, step.n, step.k, alpha, *a, *b, beta, *c,
                    step.batch, compute, api.GemmAlgo.DEFAULT,
                )  # fmt: skip
            except api.cuBLASError as error:
                raise OpError("device", f"cuBLAS failed: {error}") from None

    return launch


def _bindings() -> Any:
    from nvmath.bindings import cublas

    return cublas


@cache
def _library() -> tuple[Any, int]:
    driver.gpu().enter()
    try:
        api = _bindings()
        handle = api.create()
    except Exception as error:  # a missing package, a missing library and a failed start share no base
        raise toolchain.broken("cuBLAS did not load", error) from None
    # Half types are to be rounded once, at the end. This mode also leaves TF32 off.
    api.set_math_mode(handle, api.Math.DISALLOW_REDUCED_PRECISION_REDUCTION)
    return api, handle
