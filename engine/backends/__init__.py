"""Back ends run jobs. Each is a package, imported on first use, that has the functions of `Backend`."""

from importlib import import_module
from typing import Protocol, cast

from opscope.engine.backends.forking import delaying_fork
from opscope.engine.backends.jobs import Job, Launch, Schedule
from opscope.engine.core import memory
from opscope.engine.core.device import CPU, CUDA, Device


class Backend(Protocol):
    CODE_FORMS: tuple[str, ...]

    def schedule(self, job: Job, device: Device) -> Schedule:
        """Describe how the job would run. Imports neither numba nor NumPy, and needs no GPU."""

    def prepare(self, job: Job, device: Device) -> Launch:
        """Compile the job's kernels, or load them from the cache, and pack its arguments."""

    def code(self, job: Job, form: str) -> str:
        """The job's kernel in one of `CODE_FORMS`. Needs no GPU."""

    def diagnose(self) -> dict[str, str]:
        """Facts for `doctor`. Never raises."""


@delaying_fork
def backend_of(device: Device) -> Backend:
    return cast(
        Backend,
        import_module("opscope.engine.backends.cpu" if device is CPU else "opscope.engine.backends.cuda"),
    )


memory.PROVIDERS[CUDA] = lambda: import_module("opscope.engine.backends.cuda.memory").device_memory()
