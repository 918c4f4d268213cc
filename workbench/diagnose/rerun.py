"""A kernel put to the last call of a program, as a scenario case asks."""

from dataclasses import replace
from typing import Any

import numpy as np

from opscope.engine.core.arrays import read_array
from opscope.engine.core.errors import OpError
from opscope.engine.core.meta import tensor_meta
from opscope.engine.core.tensor import Tensor
from opscope.engine.dispatch.binding import bind
from opscope.engine.dispatch.calls import tensors_in
from opscope.workbench import language
from opscope.workbench.compare.reference import widened
from opscope.workbench.diagnose.causes import Diagnosis, diagnose
from opscope.workbench.diagnose.memory import GUARD, Placed, place
from opscope.workbench.diagnose.report import Request
from opscope.workbench.diagnose.rig import Rig, start_process
from opscope.workbench.diagnose.subject import Call, Slot, Subject

_LARGE = 50


def rerun(request: Request, program: language.Program, seed: int) -> list[Diagnosis]:
    """What the kernel gets wrong. To refuse the call is wrong too, since the case says that it must work."""
    with start_process(request) as process, np.errstate(all="ignore"):
        rig = Rig(request, process)
        call = _last_call(rig.subject, program, seed)
        trials = []
        for arrays in rig.array_choices:
            rig.arrays = arrays
            trials.append(trial := rig.run(call))
            if not trial.error:
                return diagnose(rig, trial)
        rig.arrays = rig.array_choices[0]
        return diagnose(rig, trials[0])


def _last_call(subject: Subject, program: language.Program, seed: int) -> Call:
    calls: list[Call] = []

    def capture(call: language.Call) -> Any:
        if call.op is subject.op:
            calls[:] = [_captured(subject, _named(subject, call))]
        return call.run()

    run = language.run_program(program, seed=seed, hook=capture)
    if run.error:
        raise run.error
    if not subject.is_ours:
        names = [*subject.positions({}), *(["out"] if subject.form == "out" else [])]
        if len(names) != len(run.tensors):
            raise OpError("syntax", f"the program must end with the kernel's operands: {', '.join(names)}")
        return _captured(subject, dict(zip(names, run.tensors, strict=True)))
    if not calls:
        raise OpError("syntax", f"the program never calls {subject.op.name}, which the kernel stands in for")
    if (subject.form == "out") != bool(calls[0].outs):
        raise OpError("syntax", f"the program's call is not of the form {subject}")
    return calls[0]


def _named(subject: Subject, call: language.Call) -> dict[str, Any]:
    """The arguments that the call gives, under the schema's names."""
    kwargs = {name: value for name, value in call.kwargs.items() if name != "out"}
    schema, bound = bind(subject.op, call.args, kwargs, as_method=call.kind in ("method", "property"))
    arguments = {}
    for argument in schema.arguments:
        value = bound["input" if argument.name == "self" else argument.name]
        is_default = argument.default is not None and not list(tensors_in([value]))
        if not (is_default and argument.name not in kwargs and value == subject.default(argument.name)):
            arguments[argument.name] = value
    if (out := call.kwargs.get("out")) is not None:
        arguments["out"] = out
    return arguments


def _captured(subject: Subject, given: dict[str, Any]) -> Call:
    operands: dict[str, Placed] = {}
    memories: dict[tuple[int, str], Any] = {}

    def slot(name: str, value: Any) -> Any:
        if isinstance(value, Tensor):
            operand = _placed(value)
            if not operand.is_far:  # operands that share a storage go on sharing it
                key = (id(value.storage), value.dtype.name)
                operand = replace(operand, memory=memories.setdefault(key, operand.memory))
            operands[name] = operand
            return Slot(name)
        if isinstance(value, tuple | list):
            names = ("values", "indices") if name == "out" else [f"{name}{k}" for k in range(len(value))]
            return tuple(map(slot, names, value))
        return value

    arguments = {name: slot(name, value) for name, value in given.items()}
    return Call(arguments, operands, subject.written(arguments))


def _placed(tensor: Tensor) -> Placed:
    size = tensor.storage.nbytes // tensor.dtype.itemsize
    operand = place(tensor.dtype, tensor.shape, tensor.meta.strides, tensor.offset, size)
    if operand.is_far:
        operand.values[...] = read_array(tensor)
    else:
        whole = Tensor(tensor.storage, tensor_meta((size,), None, tensor.dtype, tensor.device))
        operand.memory[GUARD:-GUARD] = read_array(whole)
    return replace(operand, unusual=_unusual(widened(operand.values)))


def _unusual(values: Any) -> str:
    tests = {
        "NaN": np.isnan(values),
        "inf": np.isinf(values),
        "large values": np.abs(values * 1.0) > 2 * _LARGE,
    }
    return next((words for words, found in tests.items() if found.any()), "")
