"""What the names of a program stand for, other than its variables. These tables are all that it can reach."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from opscope.engine.core import dtypes
from opscope.engine.core.errors import OpError, UsageError, suggestion
from opscope.engine.core.strides import MemoryFormat
from opscope.engine.dispatch.aten_names import FOREACH, public_name
from opscope.engine.dispatch.registry import FUNCTIONAL_NAMES, FUNCTIONS, METHODS, TAKEN_OVER
from opscope.engine.dispatch.torch_names import in_torch
from opscope.workbench.language import advice


@dataclass(frozen=True)
class Namespace:
    path: str

    def __repr__(self) -> str:
        return self.path


@dataclass(frozen=True)
class _Named:
    name: str

    def __repr__(self) -> str:
        return self.name


class Function(_Named):
    """A function of the op registry."""


class Method(_Named):
    """A method of the op registry that is called as a function, as in `torch.numel(x)`."""


class Builtin(_Named):
    """A function of the language itself."""


@dataclass(frozen=True)
class GradMode:
    """What `with` takes."""

    enabled: bool


@dataclass(frozen=True, repr=False)
class Record(_Named):
    """A value with named fields, such as the result of `finfo`."""

    fields: dict[str, Any]


def _builtins(*names: str, prefix: str = "") -> dict[str, Any]:
    return {name: Builtin(prefix + name) for name in names}


MATH_FUNCTIONS = {"sqrt": math.sqrt, "exp": math.exp, "log": math.log, "log2": math.log2}
_NUMBERS = {"nan": math.nan, "inf": math.inf, "pi": math.pi, "e": math.e}
# `torch.FloatTensor([1, 2])` takes values, and `torch.FloatTensor(1, 2)` sizes.
LEGACY_CONSTRUCTORS = {
    "Tensor": dtypes.float32, "FloatTensor": dtypes.float32, "DoubleTensor": dtypes.float64,
    "HalfTensor": dtypes.float16, "LongTensor": dtypes.int64, "IntTensor": dtypes.int32,
    "ByteTensor": dtypes.uint8, "BoolTensor": dtypes.bool_,
}  # fmt: skip
# Results are read only once they are ready, always repeat, and are printed in one way.
WITHOUT_EFFECT = ("synchronize", "empty_cache", "use_deterministic_algorithms", "set_printoptions")
_METHODS_IN_TORCH = (
    "numel", "is_floating_point", "is_complex", "detach",
    "relu_", "sigmoid_", "tanh_", "clamp_", "abs_", "neg_", "exp_", "fill_", "zero_",
)  # fmt: skip
# The words that ATen makes its overloads' names of, as in `sum.dim_IntList` and `pow.Tensor_Scalar`.
_OVERLOAD_WORDS = {
    "default", "Tensor", "Scalar", "self", "other", "out", "dim", "dims", "IntList", "int", "ints", "using",
    "dtype", "mode", "start", "step", "correction", "ScalarOpt",
}  # fmt: skip
_SPECIAL_ALIASES = {
    "expit": "sigmoid", "gammaln": "lgamma", "psi": "digamma", "multigammaln": "mvlgamma",
    "gammainc": "igamma", "gammaincc": "igammac",
}  # fmt: skip
_TORCH = Namespace("torch")
_ATEN = Namespace("torch.ops.aten")
_FUNCTIONAL = Namespace("torch.nn.functional")
MODULES = {
    "torch": _TORCH,
    "engine": _TORCH,
    "opscope": Namespace("opscope"),
    "math": Namespace("math"),
    "numpy": Namespace("numpy"),
}

_MEMBERS: dict[str, dict[str, Any]] = {
    "torch": {
        **dtypes.BY_NAME,
        **{format_.value: format_ for format_ in MemoryFormat},
        **_NUMBERS,
        **{
            name: Namespace(f"torch.{name}")
            for name in ("nn", "special", "linalg", "autograd", "ops", "cuda", "random")
        },
        **_builtins("device", "Size", "finfo", "iinfo", "load", *LEGACY_CONSTRUCTORS),
        **_builtins("no_grad", "enable_grad", "inference_mode", "set_grad_enabled"),
        **_builtins("is_tensor", "get_default_dtype", "use_deterministic_algorithms", "set_printoptions"),
        **{name: Method(name) for name in _METHODS_IN_TORCH},
        "strided": "strided",
        "newaxis": None,
        "__version__": "opscope",
    },
    "opscope": {"engine": _TORCH},
    "torch.nn": {"functional": _FUNCTIONAL, **_builtins("Parameter")},
    "torch.autograd": {**_builtins("Variable"), "grad": Function("autograd.grad")},
    "torch.special": {alias: Function(name) for alias, name in _SPECIAL_ALIASES.items()},
    "torch.ops": {"aten": _ATEN},
    "torch.random": {"manual_seed": Function("manual_seed")},
    "torch.cuda": {
        **_builtins("synchronize", "empty_cache", "is_available"),
        **dict.fromkeys(("manual_seed", "manual_seed_all"), Function("manual_seed")),
    },
    "math": {**_NUMBERS, **_builtins(*MATH_FUNCTIONS, prefix="math.")},
    "numpy": {**_NUMBERS, "newaxis": None},
}
_WITH_FUNCTIONS = {
    "torch",
    "torch.nn.functional",
    "torch.special",
    "torch.linalg",
    "torch.autograd",
    "torch.ops.aten",
}
_GLOBALS = {
    **_MEMBERS["torch"],
    **MODULES,
    **_builtins("print", "float", "int", "bool", "complex", "len", "range", "list", "tuple", "slice"),
    "F": _FUNCTIONAL,
    "nn": Namespace("torch.nn"),
    "aten": _ATEN,
    "np": MODULES["numpy"],
    "Ellipsis": ...,
}
del _GLOBALS["e"]  # far more often a variable that was never assigned

# As in PyTorch, where `dtype=float` is float64 and `torch.float` is float32.
PYTHON_DTYPES = {Builtin(kind.__name__): dtype for kind, dtype in dtypes.NUMBER_DTYPES.items()}


def global_value(name: str, variables: dict[str, Any]) -> Any:
    if name in _GLOBALS:
        return _GLOBALS[name]
    if name in FUNCTIONS:
        return Function(TAKEN_OVER.get(name, name))
    if name in _op_namespaces():
        return Namespace(f"torch.ops.{name}")
    hint = _as_method(name) or suggestion(name, variables)
    if not hint and in_torch(name, _TORCH.path, _FUNCTIONAL.path):
        raise OpError(
            "unsupported",
            f"`{name}` is not in the op set{advice.hint(name, (), _TORCH.path, _FUNCTIONAL.path)}",
        )
    hint = hint or advice.hint(name, [*_GLOBALS, *FUNCTIONS])
    raise UsageError(f"`{name}` is not defined{hint}")


def member(namespace: Namespace, name: str) -> Any:
    path = namespace.path
    if name in _MEMBERS.get(path, ()):
        return _MEMBERS[path][name]
    if path in _WITH_FUNCTIONS and name in TAKEN_OVER and namespace != _ATEN:
        return Function(TAKEN_OVER[name])
    if namespace == _FUNCTIONAL and name in FUNCTIONAL_NAMES:
        return Function(FUNCTIONAL_NAMES[name])
    if path in _WITH_FUNCTIONS and (prefixed := f"{path.removeprefix('torch.')}_{name}") in FUNCTIONS:
        return Function(prefixed)
    if path in _WITH_FUNCTIONS and name in FUNCTIONS:
        return Function(name)
    if namespace == _ATEN and name in METHODS:
        return Method(name)
    if namespace == _ATEN and (public := public_name(name)) != name and not name.startswith(FOREACH):
        return member(namespace, public)
    if path == "torch.ops" and name in _op_namespaces():
        return Namespace(f"torch.ops.{name}")
    if (qualified := f"{path.removeprefix('torch.ops.')}::{name}") in FUNCTIONS:
        return Function(qualified)
    homes = (path, _TORCH.path) if namespace == _ATEN else (path,)
    hint = (
        _as_method(name)
        or advice.hint(name, _member_names(path), *homes)
        or "; see `opscope ops` for what is"
    )
    raise OpError("unsupported", f"`{path}.{name}` is not in the op set{hint}")


def overloads(function: Function | Method, wanted: str) -> dict[str, Function | Method]:
    """`torch.ops.aten.add.Tensor` is `add`, which picks its own overload. A registered op's are apart."""
    prefix = f"{function.name}."
    registered = {name.removeprefix(prefix): Function(name) for name in FUNCTIONS if name.startswith(prefix)}
    is_atens = _OVERLOAD_WORDS.issuperset(wanted.split("_"))
    return {wanted if is_atens else "default": function, **registered}


def module(dotted_name: str) -> Any:
    first, *rest = dotted_name.split(".")
    found: Any = MODULES[first]
    for name in rest:
        if not isinstance(found, Namespace):
            raise UsageError(f"`{dotted_name}` is not a module")
        found = member(found, name)
    return found


def _op_namespaces() -> set[str]:
    return {name.partition("::")[0] for name in FUNCTIONS if "::" in name}


def _member_names(path: str) -> Iterator[str]:
    yield from _MEMBERS.get(path, ())
    if path in _WITH_FUNCTIONS:
        yield from FUNCTIONS
    elif path == "torch.ops":
        yield from _op_namespaces()
    else:
        prefix = f"{path.removeprefix('torch.ops.')}::"
        yield from (name.removeprefix(prefix) for name in FUNCTIONS if name.startswith(prefix))


def _as_method(name: str) -> str:
    return f"; it is a method: write x.{name}(...)" if name in METHODS and len(name) > 1 else ""
