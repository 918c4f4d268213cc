"""An example's call as flat, named operands, and back again. This runs in the kernel's process.

The rest of `check` sees a function of named tensors and numbers, which returns a list of arrays. With
gradients, each `grad_output` is one more operand, and each gradient one more result.
"""

import contextlib
import copy
import functools
import inspect
import keyword
import operator
import random
import re
import sys
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from math import prod
from typing import Any, NamedTuple

import numpy as np

from opscope.workbench.calls import Symbol
from opscope.workbench.diagnose.examples.modules import paired

Name = tuple[str, str]  # a function's file or module, and its name there
Resolver = Callable[[str, str], Any]
SAVED = "saved"  # stands for the tensors that a forward keeps for its backward
PLAIN_DTYPE = re.compile(r"bool|uint8|int(8|16|32|64)|bfloat16|float(16|32|64)|complex(64|128)")

_MOST_ELEMENTS_SENT = 2**20
_FLOATS = ("float16", "bfloat16", "float32", "float64")
_TAKEN = (
    "torch",
    "np",
    "out",
    "kernel",
    "result",
    "operand",
    "check",
    "copy",
    SAVED,
)  # in programs and repros


class Held(NamedTuple):
    """An argument that is passed as the example made it, such as a config object."""

    path: tuple[Any, ...]  # in what the example returns

    def __repr__(self) -> str:
        return "EXAMPLE" + "".join(f"[{key!r}]" for key in self.path)


class Given(NamedTuple):
    """A tensor of the example."""

    values: Any  # of a large one, only a corner
    dtype: str
    shape: tuple[int, ...]
    strides: tuple[int, ...]


@dataclass(frozen=True)
class Form:
    """How the functions are called. In `args` and `kwargs`, a Symbol names each tensor and number."""

    kernel: Name
    reference: Name
    example: Name
    args: tuple[Any, ...] = ()
    kwargs: dict[str, Any] = field(default_factory=dict)
    dtype: str | None = None  # of the first float, which the parameters of a module suit
    marked: tuple[str, ...] = ()  # the operands that require grad in the example
    written: tuple[str, ...] = ()  # by the reference
    buffers: tuple[str, ...] = ()  # which hold the results of a kernel that returns none
    differentiated: tuple[str, ...] = ()  # operands, and parameters as `kernel.weight`
    grad_outputs: dict[str, int] = field(default_factory=dict)  # with the position of each one's result


def read_example(form: Form, resolve: Resolver) -> dict[str, Any]:
    """The form with its arguments filled in, and the example's tensors and numbers."""
    made, (kernel, reference, shared) = _example(form.example, resolve), _functions(*_names(form), resolve)
    parameters = _parameter_names(kernel) or _parameter_names(reference)
    args, kwargs = _split(made, parameters)
    leaves: dict[str, Any] = {}
    unvaried: list[str] = []

    def slot(name: str, path: tuple[Any, ...], value: Any) -> Any:
        if type(value) is dict:
            return {key: slot(f"{name}_{key}", (*path, key), x) for key, x in value.items()}
        if type(value) in (tuple, list) or type(value).__name__ == "Size":
            items = [slot(f"{name}{k}", (*path, k), x) for k, x in enumerate(value)]
            return items if type(value) is list else tuple(items)
        if value is None or type(value) is str:
            return value
        if type(value) not in (bool, int, float) and not _is_plain(value):
            unvaried.extend([name] * _is_array(value))
            return Held(path)
        variable = re.sub(r"\W", "_", name)
        while variable in leaves or variable in _TAKEN or keyword.iskeyword(variable):
            variable += "_"
        leaves[variable] = value
        return Symbol(variable)

    names = [*parameters, *(f"arg{k}" for k in range(len(parameters), len(args)))]
    slots = tuple(slot(name, *each) for name, each in zip(names, args, strict=False))
    named = {name: slot(name, *each) for name, each in kwargs.items()}
    arrays = {name: x for name, x in leaves.items() if _is_array(x)}
    tensors = {name: _given(x) for name, x in arrays.items()}
    dtype = next((x.dtype for x in tensors.values() if re.search("float|complex", x.dtype)), None)
    marked = tuple(name for name, x in arrays.items() if getattr(x, "requires_grad", False))
    weights = dict(kernel.named_parameters()) if _is_module(kernel) else {}
    return {
        "form": Form(form.kernel, form.reference, form.example, slots, named, dtype, marked),
        "arguments": leaves | tensors,
        "arrays": "numpy" if any(isinstance(x, np.ndarray) for x in arrays.values()) else "torch",
        "parameters": [f"kernel.{name}" for name in shared if weights[name].requires_grad],
        "has_own_parameters": bool(weights and not shared and _is_module(reference)),
        "has_modules": _is_module(kernel),
        "unvaried": unvaried,
    }


def _names(form: Form) -> tuple[Name, Name, Name]:
    return form.kernel, form.reference, form.example


@functools.cache
def _example(name: Name, resolve: Resolver) -> Any:
    random.seed(0)
    np.random.seed(0)
    if torch := sys.modules.get("torch"):
        torch.manual_seed(0)
    return resolve(*name)()


@functools.cache
def _functions(kernel: Name, reference: Name, example: Name, resolve: Resolver) -> tuple[Any, Any, Any]:
    pair = resolve(*kernel), resolve(*reference)
    if "torch" not in sys.modules:
        return *pair, {}
    try:
        init_inputs = resolve(example[0], "get_init_inputs")
    except (AttributeError, ImportError, OSError):
        init_inputs = tuple
    return paired(*pair, init_inputs)


def _split(made: Any, parameters: list[str]) -> tuple[list[Any], dict[str, Any]]:
    """The positional and the keyword arguments, each with its path in what the example returned."""

    def listed(items: Any, *path: int) -> list[Any]:
        return [((*path, k), x) for k, x in enumerate(items)]

    def keyed(items: Any, *path: int) -> dict[str, Any]:
        return {str(key): ((*path, key), x) for key, x in items.items()}

    if isinstance(made, dict):
        return [], keyed(made)
    if not isinstance(made, tuple | list):
        return [((), made)], {}
    if made and type(made[-1]) is dict:
        if len(made) == 2 and type(made[0]) in (tuple, list):
            return listed(made[0], 0), keyed(made[1], 1)
        if len(made) > len(parameters) or made[-1].keys() <= set(parameters[len(made) - 1 :]):
            return listed(made[:-1]), keyed(made[-1], len(made) - 1)
    return listed(made), {}


def _parameter_names(function: Any) -> list[str]:
    if hasattr(function, "overloads"):  # of torch.ops
        function = getattr(function, function.overloads()[0])
    if schema := getattr(getattr(function, "_opoverload", function), "_schema", None):
        return [argument.name for argument in schema.arguments]
    owner = getattr(function, "__self__", None)
    is_apply = hasattr(owner, "setup_context")
    with contextlib.suppress(TypeError, ValueError):
        source = getattr(owner if is_apply else function, "forward", function)
        listed = inspect.signature(source).parameters.values()
        names = [x.name for x in listed if x.kind not in (x.VAR_POSITIONAL, x.VAR_KEYWORD)]
        return names[is_apply and not _sets_up_apart(owner) :]
    return []


def _sets_up_apart(function: Any) -> bool:
    """Whether an autograd.Function's forward takes no `ctx`."""
    return function.setup_context is not sys.modules["torch"].autograd.Function.setup_context


def _is_module(value: Any) -> bool:
    return "torch" in sys.modules and isinstance(value, sys.modules["torch"].nn.Module)


def _is_array(value: Any) -> bool:
    return isinstance(value, np.ndarray) or ("torch" in sys.modules and sys.modules["torch"].is_tensor(value))


def _is_plain(value: Any) -> bool:
    is_strided = _is_array(value) and str(getattr(value, "layout", "torch.strided")) == "torch.strided"
    return is_strided and bool(PLAIN_DTYPE.fullmatch(_dtype_name(value)))


def _dtype_name(array: Any) -> str:
    return str(array.dtype).removeprefix("torch.")


def _given(array: Any) -> Given:
    corner = list(array.shape)
    while prod(corner) > _MOST_ELEMENTS_SENT:
        dim = next(k for k, size in enumerate(corner) if size > 4 or k == len(corner) - 1)
        corner[dim] //= 2
    part = array[tuple(map(slice, corner))] if corner else array
    if isinstance(array, np.ndarray):
        return Given(np.array(part), _dtype_name(array), array.shape, array.strides)
    part = part.detach().cpu().resolve_conj()
    values = np.array((part.double() if part.is_floating_point() else part).numpy())
    return Given(values, _dtype_name(array), tuple(array.shape), array.stride())


class FlatCall:
    """The kernel or the reference, as a function of the flat operands. It adds what it sees to `reply`."""

    def __init__(self, form: Form, resolve: Resolver, reply: dict[str, Any], *, is_kernel: bool) -> None:
        self.form, self.resolve, self.reply = form, resolve, reply
        kernel, reference, shared = _functions(*_names(form), resolve)
        self.is_kernel = is_kernel
        self.function = kernel if self.is_kernel else reference
        self.parameters = {f"kernel.{key}": key if self.is_kernel else name for key, name in shared.items()}

    def __call__(self, **operands: Any) -> list[Any]:
        form, sources = self.form, {}
        for name in operands.keys() & {*form.marked, *form.differentiated}:
            if operands[name].is_floating_point() or operands[name].is_complex():
                sources[name], operands[name] = _tracked(operands[name], name in form.written + form.buffers)
        function = self.function
        if _is_module(function):
            first = next(filter(_is_array, operands.values()))
            floats = (x.dtype for x in operands.values() if _is_array(x) and _dtype_name(x) in _FLOATS)
            device = "meta" if first.is_meta else first.device  # under Triton, every tensor claims the GPU
            function = _converted(function, device, next(floats, None), form.dtype)
            sources |= {name: function.get_parameter(own) for name, own in self.parameters.items()}
        returned = function(*self._filled(form.args, operands), **self._filled(form.kwargs, operands))
        written = [operands[name] for name in form.written]
        results = {k: x for k, x in _leaves("result", returned) if not any(_is_same(x, y) for y in written)}
        if not results and not written and self.is_kernel:
            results = {name: operands[name] for name in form.buffers}
        outputs = [*written, *results.values()]
        self.reply["names"] = list(results)
        self.reply["tracked"] = [getattr(x, "requires_grad", False) for x in outputs]
        seeds = {position: operands[k] for k, position in form.grad_outputs.items() if k in operands}
        if not seeds or max(seeds) >= len(outputs):
            return list(results.values())
        if any(outputs[k].shape != seed.shape for k, seed in seeds.items()):
            return list(results.values())
        kept = [x.detach().clone() if _is_array(x) else x for x in results.values()]
        return kept + self._gradients(outputs, seeds, {name: sources[name] for name in form.differentiated})

    def _filled(self, value: Any, operands: Mapping[str, Any]) -> Any:
        if isinstance(value, Symbol):
            return operands[value.text]
        if isinstance(value, Held):
            return functools.reduce(operator.getitem, value.path, _example(self.form.example, self.resolve))
        if type(value) is dict:
            return {key: self._filled(x, operands) for key, x in value.items()}
        is_sequence = type(value) in (tuple, list)
        return type(value)(self._filled(x, operands) for x in value) if is_sequence else value

    def _gradients(self, outputs: list[Any], seeds: dict[int, Any], sources: dict[str, Any]) -> list[Any]:
        torch = sys.modules["torch"]
        seeds = {k: seed for k, seed in seeds.items() if outputs[k].requires_grad}
        roots, found = [outputs[k] for k in seeds], [None] * len(sources)
        # An operand's own memory is watched already. Autograd sees any write that moves a version.
        known = {x.untyped_storage().data_ptr() for x in sources.values()}
        saved = [x for x in (*roots, *_saved_tensors(roots)) if x.untyped_storage().data_ptr() not in known]
        before = [(x, x._version, x.detach().clone()) for x in saved if self.is_kernel]

        def backward() -> Any:
            inputs, given = list(sources.values()), list(seeds.values())
            return torch.autograd.grad(roots, inputs, given, retain_graph=True, allow_unused=True)

        if roots:
            found = [x if x is None else x.clone() for x in backward()]
        changed = [
            x for x, version, old in before if x._version == version and ((x != old) & (old == old)).any()
        ]
        if changed and (any(changed[0] is root for root in roots) or _is_allowed(backward)):
            self.reply["overwritten"] = tuple(changed[0].shape)
        pairs = list(zip(sources.items(), found, strict=True))
        self.reply["missing"] = [name for (name, _), gradient in pairs if gradient is None]
        return [torch.zeros_like(x) if gradient is None else gradient for (_, x), gradient in pairs]


@functools.cache
def _converted(module: Any, device: Any, dtype: Any, usual: str | None) -> Any:
    """In the example's dtype, a module keeps its own, which may be mixed."""
    module = copy.deepcopy(module).to(device)
    return module if dtype is None or str(dtype) == f"torch.{usual}" else module.to(dtype)


def _tracked(tensor: Any, is_written: bool) -> tuple[Any, Any]:
    """What to differentiate by, and the same memory as a tensor that requires grad."""
    if not is_written:
        leaf = tensor.detach().requires_grad_()
        return leaf, leaf
    torch = sys.modules["torch"]

    class Alias(torch.autograd.Function):  # type: ignore[name-defined]
        """No leaf may be written in place."""

        forward = staticmethod(lambda _, __: tensor.detach())
        backward = staticmethod(lambda _, gradient: gradient)

    anchor = torch.zeros_like(tensor, requires_grad=True)
    return anchor, Alias.apply(anchor)


def _is_allowed(second_backward: Callable[[], Any]) -> bool:
    """A function that refuses a second backward may use up what it saved."""
    with contextlib.suppress(RuntimeError, AssertionError):
        second_backward()
        return True
    return False


def _saved_tensors(roots: list[Any]) -> Iterator[Any]:
    """Those that custom autograd functions have saved."""
    nodes = [root.grad_fn for root in roots]
    for node in filter(None, nodes):
        nodes += [parent for parent, _ in node.next_functions if parent not in nodes]
        with contextlib.suppress(RuntimeError):
            yield from (x for x in getattr(node, "saved_tensors", ()) if x is not None)


def _leaves(name: str, value: Any) -> Iterator[tuple[str, Any]]:
    if isinstance(value, Mapping):
        for key in sorted(value, key=str):
            yield from _leaves(f"{name}[{key!r}]", value[key])
    elif isinstance(value, tuple | list):
        for position, item in enumerate(value):
            yield from _leaves(f"{name}[{position}]", item)
    elif value is not None:
        yield name, value


def _is_same(result: Any, operand: Any) -> bool:
    """Whether a result is only a written operand again."""
    if not _is_array(result) or prod(result.shape) != prod(operand.shape):
        return False
    if isinstance(result, np.ndarray):
        return bool(result.ctypes.data == operand.ctypes.data)
    return bool(result.data_ptr() == operand.data_ptr())
