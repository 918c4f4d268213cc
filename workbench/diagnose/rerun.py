"""A kernel put to the last call of a program, as a scenario case asks."""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from opscope.engine.core.arrays import read_array
from opscope.engine.core.errors import UsageError
from opscope.engine.core.meta import tensor_meta
from opscope.engine.core.tensor import Tensor
from opscope.engine.dispatch.binding import bind
from opscope.engine.dispatch.calls import tensors_in
from opscope.engine.dispatch.op import Op
from opscope.engine.dispatch.traits import Trait
from opscope.workbench import language
from opscope.workbench.accuracy.floats import widened
from opscope.workbench.diagnose.causes import Diagnosis, diagnose
from opscope.workbench.diagnose.description import Description
from opscope.workbench.diagnose.examples.learning import example_harness
from opscope.workbench.diagnose.harness import harnesses, start_process
from opscope.workbench.diagnose.loaded import TENSOR, LoadedCall
from opscope.workbench.diagnose.memory import GUARD, Placed, blank, place
from opscope.workbench.diagnose.probes import Probe
from opscope.workbench.diagnose.report import Request
from opscope.workbench.diagnose.trials import Trial
from opscope.workbench.diagnose.triton.giants import GIANT, is_giant, run_giant

_LARGE = 100


class Rerun(NamedTuple):
    faults: list[Diagnosis]
    gap: str | None  # why the lack of a fault shows little


def rerun(request: Request, program: language.Program, seed: int) -> Rerun:
    """What the kernel gets wrong. To refuse the call is wrong too, since the case says that it must work."""
    with start_process(request) as process, np.errstate(all="ignore"):
        choices = [example_harness(request, process)] if request.example else harnesses(request, process)
        call = _last_call(choices[0].description, program, seed)
        if is_giant(call):
            return Rerun(*run_giant(choices[0], call))
        trials = []
        for harness in choices:
            trials.append(trial := harness.run(call))
            if not trial.error:
                probe = _probe_like(harness.description, call)
                return Rerun(diagnose(harness, trial, probe), _gap(harness.description, trial))
        return Rerun(diagnose(choices[0], trials[0]), None)


def _probe_like(description: Description, call: LoadedCall) -> Probe | None:
    """An example's call at these sizes, with which others can be tried."""
    example = description.example
    for probe in (example.usual, *example.ranks) if example and example.usual else ():
        shapes = {x.dims or (): call.tensors[name].shape for name, x in probe.inputs.items()}
        if all(len(dims) == len(shape) for dims, shape in shapes.items()):
            sizes = {
                word: size for dims, shape in shapes.items() for word, size in zip(dims, shape, strict=True)
            }
            return probe.resized(**sizes)
    return None


def _gap(description: Description, trial: Trial) -> str | None:
    if trial.expectation.expected or description.has(Trait.UNINITIALISED):
        return None
    return f"the kernel's values were not compared, since {description.name} has no reference"


def _last_call(description: Description, program: language.Program, seed: int) -> LoadedCall:
    calls: list[LoadedCall] = []

    def capture(call: language.Call) -> Any:
        if call.op and call.op is description.op:
            calls[:] = [_captured(description, _named(description, call.op, call))]
        return call.run()

    run = language.run_program(program, seed=seed, hook=capture)
    if run.error:
        raise run.error
    if description.example:
        names = list(description.samples[0].arguments)
        if missing := [name for name in names if name not in run.variables]:
            raise UsageError(f"the program must set each of the kernel's arguments, but not `{missing[0]}`")
        return _captured(description, {name: run.variables[name] for name in names})
    if not description.op:
        names = [*description.positions({}), *(["out"] if description.output == "out" else [])]
        if len(names) != len(run.tensors):
            raise UsageError(f"the program must end with the kernel's operands: {', '.join(names)}")
        return _captured(description, dict(zip(names, run.tensors, strict=True)))
    if not calls:
        raise UsageError(f"the program never calls {description.name}, which the kernel stands in for")
    if (description.output == "out") != bool(calls[0].outs):
        raise UsageError(f"the program's call is not of the form {description}")
    return calls[0]


def _named(description: Description, op: Op, call: language.Call) -> dict[str, Any]:
    """The arguments that the call gives, under the schema's names."""
    kwargs = {name: value for name, value in call.kwargs.items() if name != "out"}
    schema, bound = bind(op, call.args, kwargs, as_method=call.kind in ("method", "property"))
    arguments = {}
    for argument in schema.arguments:
        value = bound["input" if argument.name == "self" else argument.name]
        is_default = argument.default is not None and not list(tensors_in([value]))
        if not (is_default and argument.name not in kwargs and value == description.defaults[argument.name]):
            arguments[argument.name] = value
    if (out := call.kwargs.get("out")) is not None:
        arguments["out"] = out
    return arguments


def _captured(description: Description, given: dict[str, Any]) -> LoadedCall:
    operands: dict[str, Placed] = {}
    memories: dict[tuple[int, str, bool], Any] = {}
    is_too_large = any(x.numel() >= GIANT and x.is_contiguous() for x in tensors_in(given.values()))

    def held(name: str, value: Any) -> Any:
        if isinstance(value, Tensor):
            operand = blank(value.dtype, value.shape) if is_too_large else _placed(value)
            if not operand.is_huge:  # operands that share a storage go on sharing it
                key = (id(value.storage), value.dtype.name, operand.is_conjugated)
                operand = replace(operand, memory=memories.setdefault(key, operand.memory))
            operands[name] = operand
            return TENSOR
        if isinstance(value, tuple | list):
            names = ("values", "indices") if name == "out" else [f"{name}{k}" for k in range(len(value))]
            return tuple(map(held, names, value))
        return value

    arguments = {name: held(name, value) for name, value in given.items()}
    return description.call(arguments, operands)


def _placed(tensor: Tensor) -> Placed:
    size = tensor.storage.nbytes // tensor.dtype.itemsize
    operand = place(tensor.dtype, tensor.shape, tensor.meta.strides, tensor.offset, size)
    if operand.is_huge:
        operand.values[...] = read_array(tensor)
    else:
        whole = Tensor(tensor.storage, tensor_meta((size,), None, tensor.dtype, tensor.device))
        operand.memory[GUARD:-GUARD] = read_array(whole)
        if tensor.is_conj():
            operand = replace(operand, memory=operand.memory.conj(), is_conjugated=True)
    return replace(operand, unusual=_unusual(widened(operand.values)))


def _unusual(values: Any) -> str:
    tests = {
        "NaN": np.isnan(values),
        "inf": np.isinf(values),
        "large values": np.abs(values * 1.0) > _LARGE,
    }
    return next((words for words, found in tests.items() if found.any()), "")
