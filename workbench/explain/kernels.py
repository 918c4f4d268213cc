"""The generated code of a call's kernels."""

from collections.abc import Iterable
from typing import NamedTuple

from opscope.engine.backends import backend_of
from opscope.engine.core.device import CPU, CUDA, Device
from opscope.engine.core.errors import OpError, UsageError, suggestion
from opscope.engine.dispatch.trace import OpCall, Step


class Listing(NamedTuple):
    title: str  # of the step that launches it
    form: str
    code: str


def code_forms(device: Device) -> tuple[str, ...]:
    return backend_of(device).CODE_FORMS


def device_for(form: str) -> Device:
    """The device that a form of code implies."""
    forms = {name: device for device in (CUDA, CPU) for name in code_forms(device)}
    if form not in forms:
        hint = suggestion(form, forms) or f"; the forms are {', '.join(sorted(forms))}"
        raise UsageError(f"there is no kernel form `{form}`{hint}")
    return forms[form]


def listings_of(call: OpCall, form: str) -> list[Listing]:
    """One listing for each kernel that the call launches. Any form but `source` compiles it."""
    if not (listings := step_listings(call.steps, form)):
        raise OpError("unsupported", f"`{call.spelling}` launches no kernel here; choose another call")
    return listings


def step_listings(steps: Iterable[Step], form: str) -> list[Listing]:
    listings = []
    for step in steps:
        if not (step.job and step.device):
            continue
        if form not in (forms := code_forms(step.device)):
            raise UsageError(f"a {step.device} kernel has no `{form}`; choose from {', '.join(forms)}")
        listings.append(Listing(step.title, form, backend_of(step.device).code(step.job, form)))
    return listings
