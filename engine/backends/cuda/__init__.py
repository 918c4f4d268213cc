"""The back end of the devices `cuda` and `cuda-sim`, which run the same generated numba kernels.

planning, products   a job as a `Program` of launches
kernels/             the source of each launch
toolchain            source to PTX to cubin, with no GPU; `intrinsics` gives the source's names
launching            runs a program: through `gpu` and `cublas`, or through `simulator`
driver, memory, streams   the device itself
"""

from itertools import islice

from opscope.engine.backends.cuda import cublas, driver, toolchain
from opscope.engine.backends.cuda.launching import prepare
from opscope.engine.backends.cuda.planning import program_for
from opscope.engine.backends.cuda.program import Step
from opscope.engine.backends.cuda.streams import elapsed_seconds, stream, synchronize
from opscope.engine.backends.jobs import Job, Schedule
from opscope.engine.core.device import CUDA_SIM, Device
from opscope.engine.core.errors import OpError

__all__ = [
    "CODE_FORMS", "code", "diagnose", "elapsed_seconds", "is_available", "prepare", "schedule", "stream",
    "synchronize",
]  # fmt: skip

CODE_FORMS = ("source", "ptx", "sass")
_LISTED_STEPS = 8  # the pieces of a split repeat the same few kernels


def schedule(job: Job, device: Device) -> Schedule:
    program = program_for(job, use_cublas=device is not CUDA_SIM)
    return Schedule(program.name, program.facts, program.threads, program.worker_of)


def code(job: Job, form: str) -> str:
    """Each kernel that the job launches, once. For a product it is the tiled one: cuBLAS has no listing."""
    if form not in CODE_FORMS:
        raise OpError("argument", f"a CUDA kernel can be shown as {', '.join(CODE_FORMS)}, not as {form!r}")
    steps = islice(program_for(job).steps(), _LISTED_STEPS)
    kernels = dict.fromkeys(step.kernel for step in steps if isinstance(step, Step))
    if form == "source":
        return "\n\n".join(kernel.source for kernel in kernels)
    listing = toolchain.ptx if form == "ptx" else toolchain.sass
    return "\n\n".join(listing(kernel, toolchain.LISTED_FOR) for kernel in kernels)


def is_available() -> bool:
    """Whether the device `cuda` can be used."""
    return driver.obstacle() is None


def diagnose() -> dict[str, str]:
    installed = ", ".join(f"{name} {version}" for name, version in toolchain.versions().items())
    facts = {"CUDA packages": installed if toolchain.is_installed() else f"missing; {toolchain.INSTALL}"}
    if reason := driver.obstacle():
        facts["GPU"] = f"not available: {reason}"
    else:
        found = driver.gpu()
        major, minor = found.capability
        facts["GPU"] = f"{found.name}, sm_{major}{minor}, driver for CUDA {found.driver_version}"
    return facts | {"cuBLAS": cublas.diagnosis()}
