"""A kernel in its process, with the reference that it is held against."""

import re
import time
from collections.abc import Callable, Mapping
from dataclasses import replace
from importlib.util import find_spec
from typing import Any

from opscope.engine.core.errors import OpError, UsageError, suggestion
from opscope.workbench import files
from opscope.workbench.accuracy.any_kernel import AnyKernel
from opscope.workbench.accuracy.policies import Tolerance
from opscope.workbench.diagnose import libraries
from opscope.workbench.diagnose.child import Message
from opscope.workbench.diagnose.description import Description, describe_op, describe_signature
from opscope.workbench.diagnose.errors import InvalidCall, ReferenceRejected
from opscope.workbench.diagnose.examples.noise import is_noise
from opscope.workbench.diagnose.invoking import Invoker
from opscope.workbench.diagnose.loaded import LoadedCall
from opscope.workbench.diagnose.probes import Probe, placed
from opscope.workbench.diagnose.process import Ended, Function, KernelProcess
from opscope.workbench.diagnose.references import OpReference, UserReference
from opscope.workbench.diagnose.report import Request
from opscope.workbench.diagnose.trials import Symptom, Trial, judge
from opscope.workbench.diagnose.triton.directing import Interpreter


def start_process(
    request: Request, waiting: Callable[[], None] = lambda: None, live: Mapping[str, Any] | None = None
) -> KernelProcess:
    """Checks first what can be checked without it."""
    if request.arrays not in (None, "torch", "numpy"):
        raise UsageError(f"--arrays is torch or numpy, not `{request.arrays}`")
    if not request.like and not request.reference:
        raise UsageError("say what the kernel should compute: --like OP, or --reference FILE.py:FUNC")
    if request.device != "cpu" and request.arrays == "numpy":
        raise UsageError("NumPy arrays have no device; --device needs --arrays torch")
    if request.example and (request.like or not request.reference):
        raise UsageError("--example goes with --reference, and not with --like")
    if request.grad and not request.example:
        raise UsageError("--grad needs --example, whose call it differentiates")
    named = (x for x in (request.kernel, request.reference, request.example) if x and x not in (live or ()))
    source = b"".join([files.read_bytes(x.path) for x in map(Function.parse, named) if x.is_in_file][:1])
    if request.like:
        describe_op(request.like)
    if (request.arrays == "torch" or request.device != "cpu") and not find_spec("torch"):
        raise OpError("unsupported", "torch is not installed; `pip install torch` adds it")
    imports_torch = re.search(rb"^(import|from) torch\b", source, re.MULTILINE)
    preload_torch = bool(request.arrays == "torch" or imports_torch)
    return KernelProcess(preload_torch=preload_torch, device=request.device, waiting=waiting, live=live)


class Harness:
    """`request.arrays` must be settled. A call that gets no verdict raises InvalidCall."""

    def __init__(
        self, request: Request, process: KernelProcess, described: Description | None = None
    ) -> None:
        assert request.arrays
        self.request, self.arrays, self.timeout = request, request.arrays, request.timeout
        kernel = process.function(request.kernel)
        self.description = described = described or _described(request, process)
        self.kernel = Invoker(process, kernel, described, self.arrays)
        self.interpreter = Interpreter(self.kernel, request.programs)
        # What tells the shape of an `out`, and what tells the results.
        self._planner: OpReference | UserReference
        self.reference: OpReference | UserReference
        if described.reference:
            invoker = Invoker(process, described.reference, described, self.arrays)
            self._planner = self.reference = UserReference(invoker, request.timeout)
        if described.op:
            self._planner = OpReference(described, described.op)
            self.reference = self.reference if described.reference else self._planner
        self.calls = self.timeouts = 0
        self.stalls = 0  # timeouts that did not happen again
        self.slowest = 0.0

    def clock(self) -> float:
        """The work done so far. It stands still while other programs have the CPU."""
        return time.thread_time() + self.kernel.process.seconds

    def build(self, probe: Probe) -> LoadedCall:
        example, contract = self.description.example, self.request.contract
        if (example and not example.admits(probe)) or (contract.sizes and contract.broken_rule(probe.sized)):
            raise InvalidCall("shape", "the contract leaves out these sizes")
        tensors = {
            name: placed(x, probe.shape_of(name), x.dtype) for name, x in probe.inputs.items() if x.dtype
        }
        if outs := {name: x for name, x in probe.operands.items() if name not in tensors}:
            metas = self._planner.metas(self.description.call(probe.forward.given, tensors))
            if example:
                metas = tuple(metas[position] for position in example.form.grad_outputs.values())
            if len(outs) != len(metas):
                raise ReferenceRejected("shape", f"the reference gives {len(metas)} results")
            for (name, recipe), meta in zip(outs.items(), metas, strict=True):
                tensors[name] = placed(recipe, meta.shape, recipe.dtype or meta.dtype)
        for name, other in ((name, x.same_as) for name, x in probe.operands.items() if x.same_as):
            if (tensors[name].shape, tensors[name].dtype) != (tensors[other].shape, tensors[other].dtype):
                raise InvalidCall("shape", f"`{other}` cannot stand for `{name}`")
            tensors[name] = tensors[other]
        return self.description.call(probe.given, tensors)

    def expect(self, call: LoadedCall) -> AnyKernel:
        expectation, contract = self.reference.expect(call), self.request.contract
        expectation.tolerance, expectation.allows_tf32 = (
            Tolerance(contract.rtol, contract.atol),
            contract.tf32,
        )
        if objection := self.description.example and self.description.example.objection(call, expectation):
            raise ReferenceRejected("argument", objection)
        return expectation

    def run(self, call: LoadedCall) -> Trial:
        trial, example = self._run(call), self.description.example
        if example and example.is_delicate(call) and is_noise(trial, example.discrete, self._run):
            trial.symptoms.clear()
            trial.wrong.clear()
        return trial

    def _run(self, call: LoadedCall) -> Trial:
        expectation = self.expect(call)
        trial = self.interpreter.trial(call, lambda: self._trial(call, expectation, self.request.device))
        is_plain = (self.arrays, self.request.device) == ("torch", "cpu") and not call.is_huge
        if trial.error and is_plain and "storage" in trial.error["text"].lower():
            # Torch has stopped an overrun, or needs memory of its own. A copy has the guard band inside.
            copied = self._trial(call, expectation, "cpu:0")
            is_harmless_overrun = "out of bounds" in trial.error["text"] and not copied.symptoms
            return copied if copied.has_returned and not is_harmless_overrun else trial
        return trial

    def attempt(self, call: LoadedCall | Probe) -> Trial | None:
        try:
            return self.run(self.build(call) if isinstance(call, Probe) else call)
        except InvalidCall:
            return None

    def _trial(self, call: LoadedCall, expectation: AnyKernel, device: str) -> Trial:
        try:
            reply = self._reply(call, device)
        except Ended as ended:
            return Trial(call, expectation, {Symptom(ended.cause): f"The kernel {ended}."})
        self.slowest = max(self.slowest, reply["seconds"])
        return judge(call, expectation, reply, self.arrays, self.description.may_write)

    def _reply(self, call: LoadedCall, device: str, *, is_retry: bool = False) -> Message:
        """A first timeout counts only if it happens twice. Later ones then need not take as long."""
        self.calls += 1
        try:
            reply = self.kernel.run(call, device, self.timeout)
        except Ended as ended:
            if ended.cause != "timeout" or call.is_huge:  # to go through a huge storage is no hang
                raise
            if not (self.timeouts or is_retry):
                return self._reply(call, device, is_retry=True)
            self.timeouts += 1
            self.timeout = min(self.timeout, 1 + 3 * self.slowest)
            raise
        self.stalls += is_retry
        return reply


def _described(request: Request, process: KernelProcess) -> Description:
    kernel = process.function(request.kernel)
    reference = process.function(request.reference) if request.reference else None
    if request.like:
        described = describe_op(request.like, reference)
    else:
        assert reference
        described = describe_signature(kernel.name, process.load(kernel)["signature"], reference)
    for name in (x for x in request.contract.may_write if x not in described.tensor_names):
        hint = suggestion(name, described.tensor_names)
        raise UsageError(f"--may-write names `{name}`, which {described.name} does not take{hint}")
    return replace(described, may_write=frozenset(request.contract.may_write))


def harnesses(request: Request, process: KernelProcess) -> list[Harness]:
    """One for each library that the kernel may take."""
    functions = [process.load(process.function(name)) for name in (request.kernel, request.reference) if name]
    choices = libraries.candidates(request, functions)
    return [Harness(request._replace(arrays=arrays), process) for arrays in choices]
