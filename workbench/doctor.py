"""Facts about this installation, for `opscope doctor`."""

import platform
from importlib.metadata import PackageNotFoundError, version

from opscope.engine.backends import backend_of
from opscope.engine.core.device import CPU, CUDA

_PACKAGES = ("numpy", "numba", "llvmlite", "scipy", "textual", "torch", "numba-cuda")


def diagnose() -> dict[str, dict[str, str]]:
    """Facts by topic. Versions come from package metadata, so torch is not imported."""
    return {
        "versions": {
            "opscope": installed_version("opscope"),
            "python": f"{platform.python_version()} on {platform.system()} {platform.machine()}",
            **{name: installed_version(name) for name in _PACKAGES},
        },
        "cpu": backend_of(CPU).diagnose(),
        "cuda": backend_of(CUDA).diagnose(),
    }


def installed_version(package: str) -> str:
    try:
        return version(package)
    except PackageNotFoundError:
        return "not installed"
