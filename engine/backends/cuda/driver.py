"""The CUDA driver, and the one GPU that the engine uses."""

from dataclasses import dataclass
from functools import cache
from typing import Any

from opscope.engine.backends.cuda import toolchain
from opscope.engine.core.errors import OpError

_INSTEAD = "To run the same kernels with no GPU, use the device cuda-sim"


@dataclass(frozen=True)
class Gpu:
    api: Any  # cuda.bindings.driver
    context: Any  # the primary one, which PyTorch and CuPy use too
    name: str
    capability: toolchain.Capability
    driver_version: str

    def call(self, function: str, *arguments: object) -> Any:
        """Call the driver from any thread, and give its result, if it has one."""
        self.enter()
        return checked(function, getattr(self.api, function)(*arguments))

    def enter(self) -> None:
        checked("cuCtxSetCurrent", self.api.cuCtxSetCurrent(self.context))


def checked(function: str, reply: tuple[Any, ...]) -> Any:
    """The bindings give a status, and then any results."""
    status = reply[0]
    if status:
        is_full = status.name == "CUDA_ERROR_OUT_OF_MEMORY"
        raise OpError("limit" if is_full else "device", f"{function} failed with {status.name}")
    return reply[1] if len(reply) > 1 else None


def gpu() -> Gpu:
    """The first visible GPU, or an error that says what is missing."""
    found = _look_for_gpu()
    if isinstance(found, str):
        raise OpError("device", f"the device cuda is not available: {found}. {_INSTEAD}")
    return found


def obstacle() -> str | None:
    """Why there is no usable GPU, if there is none."""
    found = _look_for_gpu()
    return found if isinstance(found, str) else None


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
