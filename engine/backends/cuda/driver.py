"""The CUDA driver, and the one GPU that the engine uses."""

import os
from dataclasses import dataclass, field
from functools import cache
from typing import Any, cast

from opscope.engine.backends.cuda import toolchain
from opscope.engine.core.errors import OpError

_INSTEAD = "To run the same kernels with no GPU, use the device cuda-sim"
_FORKED = (
    "this process was forked after CUDA had started, which the driver does not allow; "
    'start it with multiprocessing\'s "spawn" method, or fork first'
)


@dataclass(frozen=True)
class Gpu:
    """Inside `with gpu:` its context is the thread's. Outside, PyTorch may have chosen another GPU."""

    api: Any  # cuda.bindings.driver
    context: Any  # the primary one, which PyTorch and CuPy use too
    name: str
    capability: toolchain.Capability
    driver_version: str
    process: int = field(default_factory=os.getpid)

    def call(self, function: str, *arguments: object) -> Any:
        """Call the driver from any thread, and give its result, if it has one."""
        with self:
            return checked(function, getattr(self.api, function)(*arguments))

    def ordinal_of(self, address: int) -> int:
        """Which GPU has this memory."""
        attribute = self.api.CUpointer_attribute.CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL
        return int(self.call("cuPointerGetAttribute", attribute, address))

    def __enter__(self) -> None:
        if self.process != os.getpid():
            raise _unavailable(_FORKED)
        checked("cuCtxPushCurrent", self.api.cuCtxPushCurrent(self.context))

    def __exit__(self, *_: object) -> None:
        self.api.cuCtxPopCurrent()


def checked(function: str, reply: tuple[Any, ...]) -> Any:
    """The bindings give a status, and then any results."""
    status = reply[0]
    if status:
        is_full = status.name == "CUDA_ERROR_OUT_OF_MEMORY"
        raise OpError("limit" if is_full else "device", f"{function} failed with {status.name}")
    return reply[1] if len(reply) > 1 else None


def gpu() -> Gpu:
    """The first visible GPU, or an error that says what is missing."""
    if reason := obstacle():
        raise _unavailable(reason)
    return cast(Gpu, _look_for_gpu())


def obstacle() -> str | None:
    """Why there is no usable GPU, if there is none."""
    found = _look_for_gpu()
    if isinstance(found, str):
        return found
    return None if found.process == os.getpid() else _FORKED


def _unavailable(reason: str) -> OpError:
    return OpError("device", f"the device cuda is not available: {reason}. {_INSTEAD}")


def _bindings() -> Any:
    from cuda.bindings import driver

    return driver


@cache
def _look_for_gpu() -> Gpu | str:
    if not toolchain.is_installed():
        return f"it needs an NVIDIA GPU and its driver; also {toolchain.INSTALL}"
    major = int(toolchain.versions()["cuda-bindings"].split(".")[0])
    try:
        api = _bindings()
    except ImportError as error:
        return f"the CUDA bindings do not load ({error}); {toolchain.INSTALL}"
    try:
        (status,) = api.cuInit(0)
    except (RuntimeError, OSError):  # the bindings could not load libcuda
        return f"no NVIDIA driver was found; it needs an NVIDIA GPU, so install its driver for CUDA {major}"
    if status == api.CUresult.CUDA_ERROR_NOT_INITIALIZED:  # another library started it in the parent
        return f"cuInit failed with {status.name}, most likely because {_FORKED}"
    if status:
        return (
            f"the NVIDIA driver found no usable GPU ({status.name}); see nvidia-smi and CUDA_VISIBLE_DEVICES"
        )
    try:
        return _open(api, major)
    except OpError as error:
        return str(error)


def _open(api: Any, major: int) -> Gpu | str:
    def ask(function: str, *arguments: object) -> Any:
        return checked(function, getattr(api, function)(*arguments))

    version = ask("cuDriverGetVersion")
    supported = f"{version // 1000}.{version % 1000 // 10}"
    if version // 1000 < major:
        return f"the NVIDIA driver is for CUDA {supported}; install one for CUDA {major} or later"
    device, attributes = ask("cuDeviceGet", 0), api.CUdevice_attribute
    capability = (
        ask("cuDeviceGetAttribute", attributes.CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, device),
        ask("cuDeviceGetAttribute", attributes.CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR, device),
    )
    name = ask("cuDeviceGetName", 256, device).split(b"\0")[0].decode(errors="replace")
    if major >= 13 and capability < (7, 5):
        return f"CUDA {major} needs compute capability 7.5 or later, which the {name} lacks"
    return Gpu(api, ask("cuDevicePrimaryCtxRetain", device), name, capability, supported)
