"""The rig: a kernel in its process, with the reference that it is held against."""

import re
from collections.abc import Callable
from dataclasses import replace
from importlib.util import find_spec
from mmap import PAGESIZE
from typing import Any

import numpy as np

from opscope.engine.core import dtypes
from opscope.engine.core.device import CPU
from opscope.engine.core.dtypes import DType
from opscope.engine.core.errors import OpError
from opscope.engine.core.meta import TensorMeta, tensor_meta
from opscope.engine.core.strides import MemoryFormat
from opscope.workbench import files
from opscope.workbench.compare.reference import Array, rounded, widened
from opscope.workbench.diagnose.child import Message
from opscope.workbench.diagnose.expecting import Expectation, op_expectation, planned
from opscope.workbench.diagnose.memory import Placed
from opscope.workbench.diagnose.probes import Probe, inputs_of, placed
from opscope.workbench.diagnose.process import Ended, Function, KernelProcess
from opscope.workbench.diagnose.report import Request
from opscope.workbench.diagnose.subject import Call, Parameters, Slot, Subject
from opscope.workbench.diagnose.trials import Symptom, Trial, array_of, judge, memory_after


class Uncallable(OpError):
    """The kernel's signature does not take these arguments."""


def start_process(request: Request, waiting: Callable[[], None] = lambda: None) -> KernelProcess:
    """Checks first what can be checked without it."""
    if request.arrays not in (None, "torch", "numpy"):
        raise OpError("syntax", f"--arrays is torch or numpy, not `{request.arrays}`")
    if not request.like and not request.reference:
        raise OpError("syntax", "say what the kernel should compute: --like OP, or --reference FILE.py:FUNC")
    if request.device != "cpu" and request.arrays == "numpy":
        raise OpError("syntax", "NumPy arrays have no device; --device needs --arrays torch")
    source = files.read_bytes(Function.parse(request.kernel).path)
    if request.reference:
        Function.parse(request.reference)
    if request.like:
        Subject.like(request.like)
    if (request.arrays == "torch" or request.device != "cpu") and not find_spec("torch"):
        raise OpError("unsupported", "torch is not installed; `pip install torch` adds it")
    imports_torch = re.search(rb"^(import|from) torch\b", source, re.MULTILINE)
    return KernelProcess(bool(request.arrays == "torch" or imports_torch), waiting)


class Rig:
    def __init__(self, request: Request, process: KernelProcess) -> None:
        self.request, self.process = request, process
        self.kernel = Function.parse(request.kernel)
        self.reference = Function.parse(request.reference) if request.reference else None
        description = process.load(self.kernel)
        self.parameters = description["parameters"]
        self.reference_parameters = process.load(self.reference)["parameters"] if self.reference else None
        self.subject = (
            Subject.like(request.like)
            if request.like
            else Subject.from_signature(self.kernel.name, self.parameters)
        )
        self.array_choices = _array_choices(request, description)
        self.arrays = self.array_choices[0]
        self.timeout = request.timeout
        self.calls = self.timeouts = 0
        self.slowest = 0.0

    def build(self, probe: Probe) -> Call:
        """Raises OpError for a probe that is no valid call."""
        call = inputs_of(probe, self.subject)
        if self.subject.form != "out":
            return call
        metas = planned(self.subject, call) if self.subject.is_ours else self._reference_metas(call)
        outs = {name: operand for name, operand in probe.operands.items() if operand.dims is None}
        if len(outs) != len(metas):
            raise OpError("shape", f"the reference gives {len(metas)} results")
        pairs = zip(outs.items(), metas, strict=True)
        operands = {name: placed(x, meta.shape, x.dtype or meta.dtype) for (name, x), meta in pairs}
        return Call(probe.arguments, call.operands | operands, tuple(outs))

    def metas(self, call: Call) -> tuple[TensorMeta, ...]:
        """Of the results."""
        return self._reference_metas(call) if self.reference else planned(self.subject, call)

    def expect(self, call: Call) -> Expectation:
        """Raises OpError for a call that the reference refuses."""
        if not self.reference:
            return op_expectation(self.subject, call)
        metas = self._reference_metas(call)

        def exact(changes: dict[str, Array]) -> tuple[Array, ...]:
            wide = {name: x.packed().cast(_wide(x.dtype)) for name, x in call.operands.items()}
            wide |= {name: wide[name].holding(values) for name, values in changes.items()}
            try:
                return self._referred(call.changing(wide))
            except OpError:  # a reference for one dtype only
                return self._referred(
                    call.changing({k: x.cast(call.operands[k].dtype) for k, x in wide.items()})
                )

        expected = tuple(rounded(x, meta.dtype) for x, meta in zip(exact({}), metas, strict=True))
        return Expectation(self.subject, call, metas, expected, exact)

    def run(self, call: Call) -> Trial:
        """Raises OpError for a call that is not valid, or that cannot be made here."""
        expectation = self.expect(call)
        job = self._job(call, self.parameters)
        trial = self._trial(expectation, job)
        if trial.error and self._is_about_storage(trial.error["text"]) and not job["is_far"]:
            # Torch has stopped an overrun, or needs memory of its own. A copy has the guard band inside.
            copied = self._trial(expectation, job | {"device": "cpu:0"})
            is_harmless_overrun = "out of bounds" in trial.error["text"] and not copied.symptoms
            return copied if copied.has_returned and not is_harmless_overrun else trial
        return trial

    def _is_about_storage(self, message: str) -> bool:
        return (self.arrays, self.request.device) == ("torch", "cpu") and "storage" in message.lower()

    def attempt(self, call: Call) -> Trial | None:
        try:
            return self.run(call)
        except OpError as error:
            if error.kind == "syntax":
                raise
            return None

    def _trial(self, expectation: Expectation, job: Message) -> Trial:
        self.calls += 1
        try:
            reply = self.process.call(self.kernel, job, self.timeout)
        except Ended as ended:
            if ended.cause == "timeout":
                self.timeouts += 1
                self.timeout = min(self.timeout, 1 + 3 * self.slowest)
            symptom = Symptom("timeout" if ended.cause == "timeout" else "crash")
            return Trial(expectation.call, expectation, {symptom: f"The kernel {ended}."})
        if "unbuilt" in reply:
            raise OpError("device", f"cannot make the operands on {self.request.device}: {reply['unbuilt']}")
        self.slowest = max(self.slowest, reply["seconds"])
        return judge(expectation, reply, self.arrays)

    def _reference_metas(self, call: Call) -> tuple[TensorMeta, ...]:
        if call.written:
            self._referred(call)
            return tuple(
                tensor_meta(x.shape, None, x.dtype, CPU) for x in map(call.operands.get, call.written) if x
            )
        if self.subject.form == "out" and self._reference_takes_out:
            shape = np.broadcast_shapes(*(x.shape for x in call.operands.values()))
            dtype = max((x.dtype for x in call.operands.values()), key=lambda x: (x.kind, x.itemsize))
            return (tensor_meta(shape, None, dtype, CPU),)
        results = self._referred(call)
        return tuple(tensor_meta(x.shape, None, dtypes.from_numpy_dtype(x.dtype), CPU) for x in results)

    @property
    def _reference_takes_out(self) -> bool:
        return any(name == "out" and must for name, _, must in self.reference_parameters or ())

    def _referred(self, call: Call) -> tuple[Array, ...]:
        """The results of the user's reference, which gets contiguous operands on the CPU."""
        assert self.reference
        call = call.changing({name: operand.packed() for name, operand in call.operands.items()})
        if not self._reference_takes_out:
            call = replace(call, arguments={k: x for k, x in call.arguments.items() if k != "out"})
        job = self._job(call, self.reference_parameters, "reference") | {"device": "cpu"}
        try:
            reply = self.process.call(self.reference, job, self.request.timeout)
        except Ended as ended:
            raise OpError("syntax", f"the reference {ended}") from None
        if "results" not in reply:
            raise OpError(
                "argument", f"the reference raised {reply.get('unbuilt') or reply['error']['text']}"
            )
        if any("other" in result for result in reply["results"]):
            if not call.written:
                raise OpError("argument", "the reference returned no array")
            return tuple(memory_after(call, reply)[name].values for name in call.written)
        results = tuple(map(array_of, reply["results"]))
        if call.written and [x.shape for x in results] != [call.operands[k].shape for k in call.written]:
            raise OpError("shape", "the reference's result does not have the shape of the output")
        return results

    def _job(self, call: Call, parameters: Parameters, whose: str = "kernel") -> Message:
        try:
            args, kwargs = self.subject.handed(call.arguments, parameters)
        except TypeError as error:
            kind = Uncallable if whose == "kernel" else OpError
            raise kind("argument", f"the {whose}'s signature does not fit: {error}") from None
        blocks = _blocks(call)
        index = {id(operand.memory): position for position, operand in enumerate(blocks)}
        return {
            "arrays": self.arrays,
            "device": self.request.device,
            "blocks": [_block(operand) for operand in blocks],
            "operands": {
                name: (index[id(x.memory)], x.shape, x.strides, x.offset) for name, x in call.operands.items()
            },
            "args": [self._wired(value) for value in args],
            "kwargs": {name: self._wired(value) for name, value in kwargs.items()},
            "is_far": any(operand.is_far for operand in blocks),
        }

    def _wired(self, value: Any) -> Any:
        if isinstance(value, Slot):
            return {"operand": value.name}
        if isinstance(value, MemoryFormat) and self.arrays == "numpy":
            raise OpError("unsupported", "NumPy has no memory formats")
        if isinstance(value, DType | MemoryFormat):
            return {"constant": str(value)}
        return tuple(map(self._wired, value)) if isinstance(value, tuple) else value


def _array_choices(request: Request, description: Message) -> list[str]:
    """The likelier library first: the one that the function names, or else its module."""
    if request.arrays or request.device != "cpu":
        return [request.arrays or "torch"]
    if not find_spec("torch"):
        return ["numpy"]
    for libraries in (description["uses"], description["imports"]):
        if libraries & {"torch", "triton"}:
            return ["torch", "numpy"]
        if libraries & {"numpy", "numba"}:
            return ["numpy", "torch"]
    return ["torch", "numpy"]


def _wide(dtype: DType) -> DType:
    return dtypes.from_numpy_dtype(widened(np.empty(0, dtype.numpy)).dtype)


def _blocks(call: Call) -> list[Placed]:
    """One operand for each storage."""
    return list({id(operand.memory): operand for operand in call.operands.values()}.values())


def _block(operand: Placed) -> Message:
    size = operand.dtype.itemsize
    # An offset that wraps to a negative number must still land in memory that nothing else uses.
    room = 2**31 * size if operand.is_far else 16 * operand.memory.nbytes
    return {
        "dtype": operand.dtype.name,
        "nbytes": operand.size * size,
        "room": (room // PAGESIZE + 256) * PAGESIZE,
        "starts": [start * size for start in operand.starts],
        "windows": list(operand.memory.view(np.uint8).reshape(len(operand.starts), -1)),
    }
