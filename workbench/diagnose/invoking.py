"""Handing a call to a function of the user's, in its process."""

from dataclasses import replace
from mmap import PAGESIZE

import numpy as np

from opscope.engine.core.strides import MemoryFormat
from opscope.workbench.calls import Symbol
from opscope.workbench.diagnose.child import Message
from opscope.workbench.diagnose.description import Description
from opscope.workbench.diagnose.errors import Unbuildable, Uncallable, Uninterpretable
from opscope.workbench.diagnose.loaded import CONSTANTS, LoadedCall
from opscope.workbench.diagnose.memory import Placed
from opscope.workbench.diagnose.process import Function, KernelProcess
from opscope.workbench.diagnose.triton.sightings import Orders


class Invoker:
    def __init__(
        self, process: KernelProcess, function: Function, description: Description, arrays: str
    ) -> None:
        self.process, self.function, self.description, self.arrays = process, function, description, arrays
        self.signature = process.load(function)["signature"]
        self.orders = Orders()  # for a Triton kernel

    def run(self, call: LoadedCall, device: str, seconds: float, *, with_out: bool = True) -> Message:
        """The child's reply, with each tensor as it was left under `after`. Raises InvalidCall or Ended."""
        arguments = {name: x for name, x in call.arguments.items() if with_out or name != "out"}
        try:
            handed = self.description.call_of(self.signature, arguments)
        except TypeError as error:
            whose = "reference" if self.function is self.description.reference else "kernel"
            raise Uncallable("argument", f"the {whose}'s signature does not fit: {error}") from None
        constants = (CONSTANTS.get(x) for x in arguments.values() if isinstance(x, Symbol))
        if self.arrays == "numpy" and any(isinstance(x, MemoryFormat) for x in constants):
            raise Unbuildable("unsupported", "NumPy has no memory formats")
        storages = {name: spec.storage for name, spec in call.specs.items()}
        blocks = {storages[name]: _block(tensor) for name, tensor in call.tensors.items()}
        job = {"call": handed, "arrays": self.arrays, "device": device, "blocks": list(blocks.values())}
        example, is_kernel = self.description.example, self.function is not self.description.reference
        job |= {"form": example and example.form, "is_kernel": is_kernel}
        job["orders"] = self.orders._replace(seconds=seconds / 2)
        reply = self.process.call(self.function, job, seconds)
        if (interpreted := reply.get("interpreted")) and interpreted.obstacle:
            raise Uninterpretable("unsupported", interpreted.obstacle)
        if "unbuilt" in reply:
            raise Unbuildable("device", f"cannot make the operands on {device}: {reply['unbuilt']}")
        after = {
            name: replace(x, memory=reply["memory"][storages[name]].view(x.dtype.numpy))
            for name, x in call.tensors.items()
        }
        after = {name: replace(x, memory=x.stored) for name, x in after.items()}
        return reply | {"after": after}


def _block(tensor: Placed) -> Message:
    size = tensor.dtype.itemsize
    # An offset that wraps to a negative number must still land in memory that nothing else uses.
    room = 2**31 * size if tensor.is_huge else 16 * tensor.memory.nbytes
    return {
        "is_huge": tensor.is_huge,
        "nbytes": tensor.size * size,
        "room": (room // PAGESIZE + 256) * PAGESIZE,
        "starts": [start * size for start in tensor.starts],
        "windows": list(tensor.stored.view(np.uint8).reshape(len(tensor.starts), -1)),
    }
