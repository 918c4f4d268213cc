"""The CPU back end: generated numba kernels, cached as object code and run on a pool of threads."""

from importlib import import_module
from typing import Any

from opscope.engine.backends.forking import delaying_fork
from opscope.engine.backends.jobs import (
    Job,
    Launch,
    LineJob,
    PointwiseJob,
    ProductJob,
    ReductionJob,
    RowJob,
    Schedule,
    WindowsJob,
)
from opscope.engine.core.device import Device

CODE_FORMS = ("source", "llvm", "asm")

_MODULES = {
    PointwiseJob: "pointwise",
    ReductionJob: "reduction",
    LineJob: "lines",
    RowJob: "rows",
    ProductJob: "product",
    WindowsJob: "product",
}


@delaying_fork
def _module_for(job: Job) -> Any:
    return import_module(f"{__name__}.{_MODULES.get(type(job), 'swept')}")


def schedule(job: Job, device: Device) -> Schedule:
    return _module_for(job).schedule(job)


@delaying_fork
def prepare(job: Job, device: Device) -> Launch:
    return _module_for(job).prepare(job)


def code(job: Job, form: str) -> str:
    return _module_for(job).code(job, form)


def diagnose() -> dict[str, str]:
    return import_module(f"{__name__}.diagnosis").facts()
