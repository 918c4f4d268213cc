"""The GPU that a Triton kernel's wrapper asks for. To such code, every tensor is on it.

Otherwise the wrapper would refuse the call, or quietly take its PyTorch path and leave the kernel untested.
"""

import re
import sys
from functools import wraps
from types import FrameType, SimpleNamespace
from typing import Any

import torch
import torch.utils._triton
import triton
from triton.backends.compiler import GPUTarget

from opscope.workbench.diagnose.triton import runs
from opscope.workbench.hosting.device_patches import patch_torch
from opscope.workbench.hosting.devices import StandIn
from opscope.workbench.hosting.frames import Owner, caller_of, owner_of
from opscope.workbench.hosting.importing import without_compiling

_DEVICE = torch.device("cuda:0")
_SHARED_BYTES = 166_912
_WARP = 32
_CUDA_RELEASE = "12.8"
_NOT_ON_THE_CPU = re.compile(r"Could not run '([^']+)' with arguments from the 'CPU' backend")
# A tensor without data has no value to read. These let a wrapper get past its checks, and on to the launch.
_GUESSES = {torch.Tensor.item: 1, torch.Tensor.__int__: 1, torch.Tensor.__bool__: True, torch.equal: False}
_ON_THE_CPU = ("CPU", "CompositeExplicitAutograd")


class Gpu(StandIn):
    # Like an A100, so that no path for special hardware is taken, but so small that persistent kernels loop.
    properties = SimpleNamespace(
        major=8,
        minor=0,
        multi_processor_count=4,
        warp_size=_WARP,
        shared_memory_per_block_optin=_SHARED_BYTES,
        shared_memory_per_multiprocessor=_SHARED_BYTES,
        max_threads_per_multi_processor=2048,
        regs_per_multiprocessor=2**16,
        shared_memory_per_block=49_152,
        L2_cache_size=40 * 2**20,
        is_integrated=0,
        gcnArchName="",
    )

    def __init__(self) -> None:
        super().__init__(torch, lambda _: None)
        self.asked.add("cuda")
        self.clients: set[str] = set()  # the packages that import Triton
        self._is_missing = lambda kind: kind == "cuda"  # type: ignore[assignment]

    def is_client(self, frame: FrameType) -> bool:
        package = str(frame.f_globals.get("__name__")).partition(".")[0]
        return package in self.clients or owner_of(frame) is Owner.USER

    @property
    def host(self) -> str:
        return "meta" if runs.current.orders.is_blank else "cpu"

    def _call(self, func: Any, types: Any, args: tuple[Any, ...] = (), kwargs: Any = None) -> Any:
        if func in _GUESSES and args[0].is_meta:
            return _GUESSES[func]
        if runs.current.orders.is_blank and (kernel := _python_kernel(func)):
            return self._in_mode()(kernel)(*args, **kwargs or {})  # on meta tensors the op launches nothing
        try:
            return super()._call(func, types, args, kwargs)
        except NotImplementedError as error:
            if missing := _NOT_ON_THE_CPU.search(str(error)):
                runs.current.give_up(f"the wrapper calls {missing[1]}, which has no kernel for the CPU")
            raise

    def _follow(self, func: Any, args: tuple[Any, ...], result: Any) -> Any:
        if (query := self._queries.get(func)) and self.is_client(caller_of(sys._getframe())):
            return {"device": _DEVICE, "index": 0}.get(query, query == "is_cuda")
        return result

    def _moved(self, tensor: Any, home: Any, dtype: Any = None, **options: Any) -> Any:
        return tensor.to(tensor.device, dtype, **options)

    def _settle(self, result: Any, home: Any) -> Any:
        return result

    def host_custom_ops(self) -> None:
        """An op's kernel for CUDA serves the CPU. It sees the GPU too, though a mode is off within an op."""
        register, on_cuda = torch.library.Library.impl, set()

        def impl(library: Any, op: Any, fn: Any, dispatch_key: str = "", **options: Any) -> None:
            key, name = dispatch_key or library.dispatch_key, (library.ns, str(op))
            if library.ns == "aten":
                register(library, op, fn, dispatch_key, **options)
            elif key == "CUDA":
                on_cuda.add(name)
                register(library, op, self._in_mode()(fn), "CPU", **options | {"allow_override": True})
            elif key != "CPU" or name not in on_cuda:
                register(
                    library, op, self._in_mode()(fn) if key in _ON_THE_CPU else fn, dispatch_key, **options
                )

        torch.library.Library.impl = impl
        for op in list(torch._library.custom_ops.OPDEFS.values()):  # those that were defined before now
            kernels = op._backend_fns
            kernels.update({device: self._in_mode()(kernel) for device, kernel in kernels.items()})
            if "cuda" in kernels:
                op.register_kernel("cpu")(kernels["cuda"])


def _python_kernel(func: Any) -> Any:
    packet = getattr(func, "overloadpacket", func)
    op = torch._library.custom_ops.OPDEFS.get(getattr(packet, "_qualified_op_name", ""))
    return op and (op._backend_fns.get("cuda") or op._backend_fns.get(None))


class _Driver:
    """What `triton.runtime.driver.active` is asked."""

    def __init__(self) -> None:
        self.utils = self

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        runs.current.give_up(f"the wrapper asks Triton's driver for `{name}`, which needs a GPU")

    def get_current_target(self) -> Any:
        return GPUTarget("cuda", 10 * Gpu.properties.major + Gpu.properties.minor, _WARP)

    def get_active_torch_device(self) -> Any:
        return _DEVICE

    def get_device_interface(self) -> Any:
        return torch.cuda

    def get_current_device(self) -> int:
        return 0

    def get_current_stream(self, device: Any = None) -> int:
        return 0

    def get_device_properties(self, device: Any) -> dict[str, int]:
        return {
            "multiprocessor_count": Gpu.properties.multi_processor_count,
            "max_shared_mem": _SHARED_BYTES,
            "max_num_regs": Gpu.properties.regs_per_multiprocessor,
            "warpSize": _WARP,
        }


def install() -> Gpu:
    gpu = Gpu()
    patch_torch(torch, gpu)
    gpu.host_custom_ops()
    torch.cuda._lazy_init = lambda: runs.current.give_up(
        "the wrapper asks torch.cuda for what only a GPU has"
    )
    built_for = torch.version.cuda
    release = property(lambda _: built_for or (_CUDA_RELEASE if gpu.is_client(sys._getframe(1)) else None))
    torch.version.__class__ = type("module", (type(torch.version),), {"cuda": release})
    has_triton = torch.utils._triton.has_triton
    torch.utils._triton.has_triton = wraps(has_triton)(
        lambda: gpu.is_client(sys._getframe(1)) or has_triton()
    )
    triton.runtime.driver.set_active(_Driver())
    gpu.lasting.enter_context(without_compiling(torch))
    return gpu
