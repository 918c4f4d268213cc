"""A call that has just run, with its operands as they were, to be run again on other values."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import Any
from warnings import catch_warnings

from opscope.workbench.trace.describing import Schema, tensors_in
from opscope.workbench.trace.inspecting import LiveCall
from opscope.workbench.trace.numerics.facts import Fact
from opscope.workbench.trace.numerics.ranges import is_inexact, is_readable
from opscope.workbench.trace.numerics.records import When

Arguments = dict[str, Any]


@dataclass(eq=False)
class Operation:
    """A call; or one part of it, if it works on lists of tensors side by side."""

    torch: Any
    call: LiveCall
    facts: Fact
    when: When
    arguments: Arguments
    results: list[Any]
    copies: dict[int, Any]  # of the operands that it wrote to, by their id()

    @cached_property
    def written(self) -> list[str]:
        return written_names(self.call.schema, self.facts, self.arguments)

    @cached_property
    def inputs(self) -> list[tuple[str, Any]]:
        """The readable tensors that it reads."""
        if self.facts & (Fact.CREATES | Fact.TAKES_CONSTANT):
            return []
        skipped = self.written if Fact.OVERWRITES in self.facts else ()
        return [
            (name, x)
            for name, value in self.arguments.items()
            if name not in skipped
            for x in tensors_in(self.torch, [value])
            if is_readable(x)
        ]

    @cached_property
    def outputs(self) -> list[Any]:
        """The readable tensors that it returns or writes to."""
        return self._outputs(self.results, self.arguments)

    @property
    def numbers(self) -> list[float]:
        values = (x for value in self.arguments.values() for x in (value if type(value) is list else [value]))
        return [x for x in values if type(x) is float]

    def before(self, tensor: Any) -> Any:
        return self.copies.get(id(tensor), tensor)

    def again(
        self, change: Callable[[Any], Any], change_number: Callable[[Any], Any] = lambda x: x
    ) -> list[Any] | None:
        """The outputs, if `change` gives a private value for each operand. None if it cannot be told."""
        return self._run(self._map(change, change_number))

    def in_float64(
        self, change: Callable[[Any], Any] | None = None, change_number: Callable[[Any], Any] = lambda x: x
    ) -> list[Any] | None:
        """The same, on the CPU and unrounded."""
        torch = self.torch

        def widened(tensor: Any) -> Any:
            values = change(tensor) if change else self.before(tensor)
            dtype = wider_dtype(torch, values.dtype)
            return values.to("cpu", copy=dtype is values.dtype).to(dtype)

        arguments = self._map(widened, change_number)
        for name, value in arguments.items():
            if isinstance(value, torch.dtype):
                arguments[name] = wider_dtype(torch, value)
            elif isinstance(value, torch.device):
                arguments[name] = torch.device("cpu")
        return self._run(arguments | ({"half_to_float": False} if "half_to_float" in arguments else {}))

    def _map(self, change: Callable[[Any], Any], change_number: Callable[[Any], Any]) -> Arguments | Any:
        # It must not call itself: that cycle would keep the script's tensors alive.
        def changed(name: str, value: Any) -> Any:
            if isinstance(value, self.torch.Tensor):
                return change(value) if is_readable(value) else value
            is_number = self.call.schema.is_scalar(name) and type(value) in (int, float)
            return change_number(value) if is_number else value

        return {
            name: [changed(name, item) for item in x] if isinstance(x, list | tuple) else changed(name, x)
            for name, x in self.arguments.items()
        }

    def _run(self, arguments: Arguments) -> list[Any] | None:
        torch, tensors = self.torch, tensors_in(self.torch, arguments.values())
        may_draw_elsewhere = arguments.get("generator") or not all(x.is_cpu for x in tensors)
        if Fact.HAS_EFFECTS in self.facts or (Fact.SEEDED in self.facts and may_draw_elsewhere):
            return None
        if not all(map(is_readable, tensors)):
            return None
        state, outputs = torch.get_rng_state(), None
        with suppress(Exception), catch_warnings(action="ignore"):  # there may be no kernel for float64
            outputs = self._outputs(tensors_in(torch, [self.call.schema.func(**arguments)]), arguments)
        if not torch.equal(state, torch.get_rng_state()):
            torch.set_rng_state(state)
            return None
        return outputs if outputs and len(outputs) == len(self.outputs) else None

    def _outputs(self, results: list[Any], arguments: Arguments) -> list[Any]:
        written = tensors_in(self.torch, map(arguments.get, self.written))
        return [x for x in {id(x): x for x in (*results, *written)}.values() if is_readable(x)]


def arguments_of(call: LiveCall) -> Arguments:
    return dict(zip(call.schema.freedoms, call.args, strict=False)) | call.kwargs


def written_names(schema: Schema, facts: Fact, arguments: Arguments) -> list[str]:
    if Fact.KEEPS_STATISTICS in facts and not schema.outs:
        return ["running_mean", "running_var"] if arguments["training"] else []
    return [name for name in schema.written if name != "out" or not schema.outs] + schema.outs


def parts_of(
    schema: Schema, arguments: Arguments, results: list[Any]
) -> Iterator[tuple[Arguments, list[Any]]]:
    """A foreach op or a fused optimiser, tensor by tensor, so that each output has only its own inputs."""
    first = next(iter(arguments.values()), None)
    is_parallel = schema.is_foreach or (type(first) is list and schema.written and "::" not in schema.op)
    if not is_parallel or type(first) is not list or len(results) not in (0, len(first)):
        yield arguments, results
        return
    for k in range(len(first)):
        yield {name: _part(name, x, k, len(first)) for name, x in arguments.items()}, results[k : k + 1]


def _part(name: str, value: Any, k: int, count: int) -> Any:
    is_listed = (type(value) is list or name == "scalars") and len(value) == count
    return value[k : k + 1] if is_listed else value


def wider_dtype(torch: Any, dtype: Any) -> Any:
    return torch.complex128 if dtype.is_complex else torch.float64 if dtype.is_floating_point else dtype


def inexact_inputs(operation: Operation) -> list[Any]:
    return [x for _, x in operation.inputs if is_inexact(x)]
