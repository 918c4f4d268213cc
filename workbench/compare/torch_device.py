"""A program's last statement on a PyTorch device, against PyTorch's CPU, call by call from the same bytes.

A young back end has few ops, so this asks it for no more than copies to and from the CPU, and `as_strided`.
"""

import re
import warnings
from dataclasses import dataclass, field, replace
from typing import Any

from opscope.engine.core.errors import OpError
from opscope.engine.core.lazy import np
from opscope.engine.core.words import counted
from opscope.engine.dispatch.traits import Trait
from opscope.workbench.accuracy.policies import Tolerance
from opscope.workbench.compare.bounds import Bounds
from opscope.workbench.compare.call_diff import quoted, stray_offsets
from opscope.workbench.compare.conversions import (
    Copier,
    MissingBackend,
    contents_of,
    import_torch,
    storage_key,
    tensors_within,
)
from opscope.workbench.compare.diff_report import ALL_NAN
from opscope.workbench.compare.lockstep import is_drawn, run_call, with_tensors
from opscope.workbench.compare.mirror import ENGINE_ONLY, moving_strides
from opscope.workbench.compare.sides import side_named
from opscope.workbench.compare.torch_backend import TorchBackend
from opscope.workbench.compare.values import compare_values
from opscope.workbench.language import Call, Program, ProgramError
from opscope.workbench.language.interpreter import Interpreter
from opscope.workbench.language.running import preamble_length

_MISSING_OP = re.compile(r"Could not run '([^']+)'|The operator '([^']+)' is not")
_OF_AUTOGRAD = ("backward", "grad", "requires_grad", "requires_grad_", "is_leaf")
_NO_AUTOGRAD = "autograd is not followed; `opscope record` makes a case of each backward op"


@dataclass
class DeviceCall:
    """One call on both sides."""

    call: Call
    differences: list[str] = field(default_factory=list)
    elements: list[str] = field(default_factory=list)  # the worst ones
    gap: str = ""  # why it was not compared
    remark: str = ""  # why its values were not


def require_device(name: str) -> None:
    torch = import_torch()
    try:
        arrived = torch.ones(1).to(name).cpu().tolist()
    except Exception as error:
        why = str(error).strip().partition("\n")[0][:200]
        hint = "a back end that is not built in needs --plugin FILE.py, which imports it"
        raise MissingBackend("device", f"PyTorch cannot copy to `{name}` and back ({why}); {hint}") from None
    if arrived != [1]:
        raise MissingBackend("device", f"a 1 that is copied to `{name}` and back arrives as {arrived}")


def compare_on_device(program: Program, device: str, seed: int) -> list[DeviceCall]:
    """Raises ProgramError if the CPU cannot run the statements before the last."""
    calls: list[DeviceCall] = []

    def on_both(call: Call) -> Any:
        if call.name in ENGINE_ONLY:
            return run_call(call)
        calls.append(compared := DeviceCall(call))
        return _Comparison(compared, device).run()

    torch, interpreter = import_torch(), Interpreter(TorchBackend(), run_call)
    preamble, last = program.split(preamble_length(program))
    with warnings.catch_warnings(action="ignore"), np.errstate(all="ignore"):
        torch.default_generator.manual_seed(seed)
        interpreter.run(preamble)
        interpreter.hook = on_both
        try:
            interpreter.run(last)
        except ProgramError as error:
            if error.is_malformed or not calls or calls[-1].call.span != error.span:
                raise
    # A random input is not what the statement is about.
    return [x for x in calls if x is calls[-1] or not is_drawn(x.call)]


class _Comparison:
    def __init__(self, found: DeviceCall, device: str) -> None:
        self._found, self._call, self._device = found, found.call, device
        self._torch = import_torch()
        self._storages: dict[tuple[int, Any], tuple[Any, Any]] = {}  # flat: the CPU's, and the device's
        self._twins: dict[int, Any] = {}

    def run(self) -> Any:
        """The CPU's result, with which the program goes on."""
        call, found = self._call, self._found
        if call.name in _OF_AUTOGRAD:
            found.gap = _NO_AUTOGRAD
            return run_call(call)
        before = with_tensors(call, Copier("engine"))
        theirs, refusal = self._on_device()
        try:
            ours = run_call(call)
        except OpError as error:
            if error.kind == "unsupported":
                found.gap = f"the CPU cannot run {quoted(call)}: {error}"
            elif any(x.requires_grad for x in tensors_within([call.args, call.kwargs])):
                found.gap = _NO_AUTOGRAD
            elif not (refusal or found.gap):
                found.differences.append(f"{self._device} accepts what the CPU refuses: {error}")
            raise
        if refusal:
            found.differences.append(f"{self._device} refuses what the CPU accepts: {refusal}")
        elif not found.gap:
            try:
                self._judge(ours, theirs, Bounds(before, side_named("torch"), Tolerance()))
            except RuntimeError as error:
                self._lacks(error, f"{self._device} cannot hand back the result")
        return ours

    def _on_device(self) -> tuple[Any, OpError | None]:
        try:
            call = with_tensors(self._call, self._twin)
        except Exception as error:
            self._lacks(error, f"{self._device} cannot hold the operands")
            return None, None
        if call.has(Trait.CREATES) and not self._twins:
            call = replace(call, kwargs=call.kwargs | {"device": self._device})
        try:
            return run_call(call), None
        except OpError as error:
            if error.kind != "unsupported":
                return None, error
            self._lacks(error, f"{self._device} cannot run `{call.name}`")
            return None, None

    def _lacks(self, error: Exception, otherwise: str) -> None:
        line = str(error).strip().partition("\n")[0]
        named = _MISSING_OP.search(line)
        self._found.gap = (
            f"{self._device} lacks {named[1] or named[2]}" if named else f"{otherwise}: {line[:160]}"
        )

    def _twin(self, tensor: Any) -> Any:
        """The whole storage goes over, with its gaps."""
        if id(tensor) not in self._twins:
            key = storage_key(tensor), tensor.dtype
            if key not in self._storages:
                flat = self._torch.empty(0, dtype=tensor.dtype).set_(tensor.untyped_storage())
                self._storages[key] = flat, flat.to(self._device, copy=True)
            layout = tensor.shape, tensor.stride(), tensor.storage_offset()
            self._twins[id(tensor)] = self._storages[key][1].as_strided(*layout)
        return self._twins[id(tensor)]

    def _judge(self, ours: Any, theirs: Any, bounds: Bounds) -> None:
        operands = list(tensors_within([self._call.args, self._call.kwargs]))
        mine, other = _results(ours, self._torch), _results(theirs, self._torch)
        if self._call.name == "setitem":
            mine, other = operands[:1], [self._twin(operands[0])]
        if len(mine) != len(other):
            self._differ("the number of results", len(mine), len(other))
            return
        for position, (tensor, twin) in enumerate(zip(mine, other, strict=True)):
            self._judge_result(
                f"result {position}" if mine[1:] else "the result", position, tensor, twin, bounds
            )
        for flat, twin in self._storages.values():
            self._judge_storage(flat, twin.cpu(), mine, operands)

    def _judge_result(self, label: str, position: int, tensor: Any, twin: Any, bounds: Bounds) -> None:
        found = self._found
        for aspect, read in (("shape", lambda x: tuple(x.shape)), ("dtype", lambda x: x.dtype)):
            if read(tensor) != read(twin):
                self._differ(f"the {aspect} of {label}", read(tensor), read(twin))
                return
        ours, theirs = contents_of(tensor), contents_of(twin.cpu())
        if moving_strides(ours) != moving_strides(ours._replace(strides=twin.stride())):
            self._differ(f"the strides of {label}", tensor.stride(), twin.stride())
        if is_drawn(self._call):
            found.remark = "they are random or uninitialised"
            return
        allowed = 0
        if not np.array_equal(ours.values, theirs.values):  # either may be the one that is nearer the truth
            allowed = np.maximum(
                bounds.allowed(position, ours, theirs.values), bounds.allowed(position, theirs, ours.values)
            )
        values = compare_values(label, ours.dtype, theirs.values, ours.values, allowed)
        if values.mismatched:
            found.differences.append(values.summary)
            found.elements += [
                f"at {list(x.position)}: {x.actual:.9g} on {self._device}, {x.expected:.9g} on the CPU"
                for x in values.worst
            ]
        elif values.is_all_nan:
            found.remark = f"{label} {ALL_NAN}"

    def _judge_storage(self, flat: Any, twin: Any, results: list[Any], operands: list[Any]) -> None:
        """Inputs, and the gaps in an output, must hold the very bits that they do on the CPU."""
        results = [result for result in results if storage_key(result) == storage_key(flat)]
        if any(result.dtype is not flat.dtype for result in results):
            return  # each dtype has a copy of its own on the device
        offsets = stray_offsets(flat, contents_of(twin).memory[: twin.nbytes], results)
        if count := offsets.size:
            number = 1 + next(k for k, x in enumerate(operands) if storage_key(x) == storage_key(flat))
            where = f"of the storage of operand {number}, from offset {offsets[0]}"
            self._found.differences.append(f"it changes {counted(count, 'element')} {where}, and should not")

    def _differ(self, what: str, ours: object, theirs: object) -> None:
        self._found.differences.append(f"{what}: {theirs} on {self._device}, {ours} on the CPU")


def _results(value: Any, torch: Any) -> list[Any]:
    """A number, as from `item()`, counts as a tensor."""
    return [torch.tensor(value)] if isinstance(value, int | float | complex) else list(tensors_within(value))
