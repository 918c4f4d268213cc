"""Launches compiled kernels through the driver, with arguments that are packed once."""

import ctypes
import struct
import threading
from collections.abc import Sequence
from functools import cache
from typing import Any

from opscope.engine.backends.cuda import driver, streams, toolchain
from opscope.engine.backends.cuda.memory import with_room
from opscope.engine.backends.cuda.program import ENTRY, BoundStep, Kernel, Step
from opscope.engine.core import dtypes

# Each parameter lies at the start of an 8-byte slot.
_FORMATS = {
    dtypes.int32: "i4x", dtypes.uint32: "I4x", dtypes.int64: "q", dtypes.float32: "f4x", dtypes.float64: "d",
}  # fmt: skip
_SLOT_BYTES = 8


class Arguments:
    """A step's parameters as the driver takes them: an array of pointers to their values."""

    def __init__(self, step: Step) -> None:
        formats = [_FORMATS[dtype] for dtype in step.kernel.parameters]
        changing = len(step.places) + len(step.kernel.scalars)
        self._step = step
        self._slots = ctypes.create_string_buffer(_SLOT_BYTES * len(formats))
        self._pack = struct.Struct("=" + "".join(formats[:changing])).pack_into
        self._rounded = [dtype is dtypes.float32 for dtype in step.kernel.scalars]
        struct.pack_into(
            "=" + "".join(formats[changing:]), self._slots, _SLOT_BYTES * changing, *step.geometry
        )
        first = ctypes.addressof(self._slots)
        self._pointers = (ctypes.c_void_p * len(formats))(
            *range(first, first + len(self._slots), _SLOT_BYTES)
        )
        self.address = ctypes.addressof(self._pointers)

    def fill(self, addresses: Sequence[int], scalars: Sequence[Any]) -> None:
        # c_float overflows to infinity, as a cast in the kernel would; struct would raise.
        pairs = zip(scalars, self._rounded, strict=False)
        numbers = [ctypes.c_float(scalar).value if rounded else scalar for scalar, rounded in pairs]
        self._pack(self._slots, 0, *self._step.addresses(addresses), *numbers)


def bind(step: Step) -> BoundStep:
    device, function = driver.gpu(), _function(step.kernel)
    arguments, lock = Arguments(step), threading.Lock()
    shape = (step.blocks, 1, 1, step.threads, 1, 1)

    def launch(addresses: Sequence[int], scalars: Sequence[Any]) -> None:
        with lock:  # the driver has copied the arguments by the time that it returns
            arguments.fill(addresses, scalars)
            with_room(
                device.call, "cuLaunchKernel", function, *shape, 0, streams.current, arguments.address, 0
            )

    return launch


@cache
def _function(kernel: Kernel) -> Any:
    device = driver.gpu()
    module = with_room(device.call, "cuModuleLoadData", toolchain.cubin(kernel, device.capability))
    return with_room(device.call, "cuModuleGetFunction", module, ENTRY.encode())
