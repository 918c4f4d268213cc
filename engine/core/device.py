"""Devices."""

from opscope.engine.core.errors import OpError, suggestion
from opscope.engine.core.words import type_name


class Device:
    """Where a tensor lives. There is one instance of each, so compare with `is`."""

    def __init__(self, name: str, *, on_host: bool) -> None:
        self.type = name
        self.on_host = on_host  # its addresses can be read by NumPy

    def __repr__(self) -> str:
        return self.type

    def __eq__(self, other: object) -> bool:
        return self is other or self.type == other

    def __hash__(self) -> int:
        return hash(self.type)

    def __reduce__(self) -> tuple[object, ...]:
        return as_device, (self.type,)


CPU = Device("cpu", on_host=True)
CUDA = Device("cuda", on_host=False)
CUDA_SIM = Device("cuda-sim", on_host=True)
META = Device("meta", on_host=False)
DEVICES = {device.type: device for device in (CPU, CUDA, CUDA_SIM, META)}


def as_device(value: "Device | str") -> Device:
    """The device that `value` names, such as "cpu" or "cuda:0"."""
    if isinstance(value, Device):
        return value
    if not isinstance(value, str):
        raise OpError("argument", f"a device is named by a string, not by {type_name(value)}")
    name, _, index = value.partition(":")
    if name not in DEVICES:
        hint = suggestion(name, DEVICES) or f"; the devices are {', '.join(DEVICES)}"
        raise OpError("device", f"unknown device {value!r}{hint}")
    if index not in ("", "0"):
        raise OpError("device", f"{value!r}: the engine uses one device of each type; write {name!r}")
    return DEVICES[name]
