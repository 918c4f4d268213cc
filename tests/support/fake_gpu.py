"""A stand-in for the CUDA driver and cuBLAS, so that the whole path of the device `cuda` runs with no GPU.

Each call is first made on the real bindings, which convert its arguments and then find no library.
Kernels run as PTX in an emulator, and a product is computed from cuBLAS's documented column-major rules.
"""

import ctypes
import os
import re
import threading
from itertools import count

import numpy as np
import pytest
from numpy.lib.stride_tricks import as_strided

from opscope.engine.backends import settings
from opscope.engine.backends.cuda import cublas, driver, gpu, memory, streams, toolchain
from opscope.engine.backends.cuda.planning import program_for
from opscope.engine.core import dtypes
from tests.support.ptx_emulator import Module

SM_90 = (9, 0)
needs_extra = pytest.mark.skipif(not toolchain.is_installed(), reason="needs the cuda extra")


def assert_lean(job):
    """Compile for sm_90: no spills or atomics, and the 128-bit accesses that the schedule promises."""
    program = program_for(job)
    for position, step in enumerate(program.steps()):
        ptx, (_, log) = toolchain.ptx(step.kernel, SM_90), toolchain.assemble(step.kernel, SM_90)
        assert set(re.findall(r"(\d+) bytes spill", log)) == {"0"}
        assert not re.search(r"\.extern|\b(atom|red)\.", ptx)
        if position == 0 and program.alignment_bytes:
            assert re.search(r"(ld|st)\.global\.(v4\.[buf]32|v2\.[buf]64)", ptx)


class _Checked:
    """Answers with the methods of `fake`, and takes its constants and signatures from `real`."""

    def __init__(self, real, fake):
        self._real, self._fake, self._seen = real, fake, set()

    def __getattr__(self, name):
        real = getattr(self._real, name)
        if isinstance(real, type):
            return real

        def call(*arguments):
            if (signature := (name, *map(type, arguments))) not in self._seen:
                with pytest.raises(RuntimeError, match=r"(?i)driver|not ?found|Failure finding"):
                    real(*arguments)  # a wrong argument would give TypeError or OverflowError
                self._seen.add(signature)
            return self._fake.answer(name, *arguments)

        return call


class FakeDriver:
    def __init__(self, api):
        self.api, self.calls, self.ptx_of_cubin = api, [], {}
        self.status, self.version, self.capacity_bytes = api.CUresult.CUDA_SUCCESS, 13000, 2**26
        self.blocks, self._modules, self.events, self._handles = {}, {}, set(), count(100)
        self.context, self.process, self._threads = None, os.getpid(), threading.local()
        self.module_bytes = self.cublas_bytes = self.ordinal = 0
        self.cublas_status = None

    @property
    def contexts(self):
        """This thread's stack of contexts."""
        return vars(self._threads).setdefault("contexts", [])

    def assert_in_context(self, name):
        assert self.contexts[-1:] == [self.context], f"{name} was called outside the engine's context"

    def has_room(self, size):
        return size + sum(length for length, _ in self.blocks.values()) <= self.capacity_bytes

    def answer(self, name, *arguments):
        self.calls.append((name, *arguments))
        if os.getpid() != self.process:
            failure = self.api.CUresult.CUDA_ERROR_NOT_INITIALIZED
            return (failure,) if name == "cuInit" else (failure, None)
        if not re.match("cu(Init|Driver|Device|CtxPush)", name):
            self.assert_in_context(name)
        result = getattr(self, name)(*arguments)
        if isinstance(result, self.api.CUresult):
            return result, None
        return (self.status,) if result is None else (self.status, result)

    def named(self, name):
        return [call[1:] for call in self.calls if call[0] == name]

    def is_allocated(self, address, size):
        return any(start <= address <= start + length - size for start, (length, _) in self.blocks.items())

    def _nothing(self, *arguments):
        pass

    cuInit = cuCtxSynchronize = cuStreamSynchronize = _nothing
    cuEventRecord = cuEventSynchronize = cuStreamWaitEvent = _nothing

    def cuDriverGetVersion(self):
        return self.version

    def cuDeviceGet(self, ordinal):
        return self.api.CUdevice(ordinal)

    def cuDeviceGetAttribute(self, attribute, device):
        return {"MAJOR": 9, "MINOR": 0}[attribute.name.rpartition("CAPABILITY_")[2]]

    def cuDeviceGetName(self, length, device):
        return b"Emulated GPU\0".ljust(length)

    def cuDevicePrimaryCtxRetain(self, device):
        self.context = next(self._handles)
        return self.api.CUcontext(self.context)

    def cuCtxPushCurrent(self, context):
        if not self.status:
            self.contexts.append(int(context))

    def cuCtxPopCurrent(self):
        return self.api.CUcontext(self.contexts.pop())

    def cuPointerGetAttribute(self, attribute, address):
        assert attribute.name.endswith("DEVICE_ORDINAL") and self.is_allocated(address, 1)
        return self.ordinal

    def cuMemAlloc(self, size):
        assert size > 0
        if not self.has_room(size):
            return self.api.CUresult.CUDA_ERROR_OUT_OF_MEMORY
        block = np.full(size + 256, 0xFF, np.uint8)
        address = -(-block.ctypes.data // 256) * 256
        self.blocks[address] = size, block
        return self.api.CUdeviceptr(address)

    def cuMemFree(self, address):
        del self.blocks[address]

    def cuMemcpyAsync(self, target, source, size, stream):
        assert self.is_allocated(target, size) or self.is_allocated(source, size)
        ctypes.memmove(target, source, size)

    def cuModuleLoadData(self, image):
        assert image.startswith(b"\x7fELF")
        if not self.has_room(self.module_bytes):
            return self.api.CUresult.CUDA_ERROR_OUT_OF_MEMORY
        self._modules[handle := next(self._handles)] = self.ptx_of_cubin[image]
        return self.api.CUmodule(handle)

    def cuModuleGetFunction(self, module, name):
        ptx = self._modules[int(module)]
        assert f".entry {name.decode()}(" in ptx
        self._modules[handle := next(self._handles)] = Module(ptx, self.is_allocated)
        return self.api.CUfunction(handle)

    def cuLaunchKernel(
        self, function, blocks, y, z, threads, block_y, block_z, shared, stream, pointers, extra
    ):
        assert (
            (y, z, block_y, block_z, shared, extra) == (1, 1, 1, 1, 0, 0)
            and blocks > 0
            and 0 < threads <= 256
        )
        self._modules[int(function)].launch(blocks, threads, pointers)

    def cuEventCreate(self, flags):
        self.events.add(handle := next(self._handles))
        return self.api.CUevent(handle)

    def cuEventDestroy(self, event):
        self.events.remove(int(event))

    def cuEventElapsedTime(self, start, end):
        return 2.5  # milliseconds


class FakeCublas:
    _DTYPES = {  # noqa: RUF012
        2: dtypes.float16, 14: dtypes.bfloat16, 0: dtypes.float32, 1: dtypes.float64, 4: dtypes.complex64,
        5: dtypes.complex128,
    }  # fmt: skip

    def __init__(self, device, api):
        self._device, self._api = device, api

    def answer(self, name, *arguments):
        self._device.calls.append((name, *arguments))
        self._device.assert_in_context(name)
        status = (
            self._device.cublas_status if self._device.has_room(self._device.cublas_bytes) else "ALLOC_FAILED"
        )
        if status and name in ("create", "gemm_strided_batched_ex"):
            error = self._api.cuBLASError.__new__(self._api.cuBLASError)  # its `__init__` needs the library
            error.status = self._api.Status[status].value
            raise error
        if name == "gemm_strided_batched_ex":
            return self._gemm(*arguments)
        return {"create": 1, "set_stream": None, "set_math_mode": None}[name]

    def _gemm(self, handle, a_op, b_op, m, n, k, alpha, *rest):
        a, b, beta, c, (batch, compute, _) = rest[:4], rest[4:8], rest[8], rest[9:13], rest[13:]
        dtype = self._DTYPES[c[1]]
        assert a[1] == b[1] == c[1] and compute == (70 if dtype.real is dtypes.float64 else 68)
        wide = dtype.opmath.numpy
        alpha, beta = (np.frombuffer(ctypes.string_at(at, wide.itemsize), wide)[0] for at in (alpha, beta))
        a = self._matrices(*a, batch, k, m).mT if a_op else self._matrices(*a, batch, m, k)
        b = self._matrices(*b, batch, n, k).mT if b_op else self._matrices(*b, batch, k, n)
        c = self._matrices(*c, batch, m, n)
        c[...] = alpha * (a.astype(wide) @ b.astype(wide)) + (beta * c.astype(wide) if beta else 0)

    def _matrices(self, address, data_type, leading, batch_stride, batch, rows, columns):
        dtype = self._DTYPES[data_type].numpy
        size = ((batch - 1) * batch_stride + (columns - 1) * leading + rows) * dtype.itemsize
        assert leading >= rows and address % dtype.itemsize == 0 and self._device.is_allocated(address, size)
        flat = np.frombuffer((ctypes.c_char * size).from_address(address), f"V{dtype.itemsize}")
        strides = [stride * dtype.itemsize for stride in (batch_stride, 1, leading)]
        return as_strided(flat, (batch, rows, columns), strides).view(dtype)


def _forget_device():
    for cached in (driver._look_for_gpu, memory.device_memory, gpu._function, cublas._library):
        cached.cache_clear()
    settings.forget_launches()


@pytest.fixture
def fake_gpu(monkeypatch):
    real = pytest.importorskip("cuda.bindings.driver", reason="needs the cuda extra")
    real_cublas = pytest.importorskip("nvmath.bindings.cublas", reason="needs the cuda extra")
    try:
        real.cuDriverGetVersion()
    except RuntimeError:
        pass
    else:
        pytest.skip("a real driver is installed, and must not be given made-up handles; tests/gpu covers it")
    fake, compile_cubin = FakeDriver(real), toolchain.cubin

    def cubin(kernel, capability):
        code = compile_cubin(kernel, capability)
        fake.ptx_of_cubin[code] = toolchain.ptx(kernel, capability)
        return code

    monkeypatch.setattr(toolchain, "cubin", cubin)
    monkeypatch.setattr(driver, "_bindings", lambda: _Checked(real, fake))
    monkeypatch.setattr(cublas, "_bindings", lambda: _Checked(real_cublas, FakeCublas(fake, real_cublas)))
    monkeypatch.setattr(streams, "current", 0)
    _forget_device()
    yield fake
    _forget_device()
