"""Launches, autotuning and calls between kernels, run on the CPU one program after another."""

import dis
import inspect
import itertools
from functools import cache
from math import prod
from types import MethodType, SimpleNamespace
from typing import Any

import numpy as np
import triton.language as tl
from triton.runtime.autotuner import Autotuner
from triton.runtime.interpreter import InterpretedFunction, TensorHandle
from triton.runtime.jit import JITFunction, KernelParam, TensorWrapper, mangle_type
from triton.tools.tensor_descriptor import TensorDescriptor

from opscope.workbench.diagnose.triton import runs
from opscope.workbench.diagnose.triton.builder import numpy_dtype
from opscope.workbench.diagnose.triton.language import BUILDER, SEMANTIC, rebind_aliases
from opscope.workbench.diagnose.triton.memory import TRITON_FOLDER, Memory, is_machinery
from opscope.workbench.diagnose.triton.rewriting import plain, rewritten
from opscope.workbench.diagnose.triton.sightings import Location
from opscope.workbench.hosting.frames import OURS

_FRONT_END = (f"{TRITON_FOLDER}language", f"{TRITON_FOLDER}_utils.py")  # the compiler runs this code too
_MOST_PROGRAMS = (2**31 - 1, 65_535, 65_535)  # along each axis of a CUDA grid


def install() -> None:
    for kind in (JITFunction, InterpretedFunction):  # the second, if the user has set TRITON_INTERPRET
        kind.run = _launch
        kind.__call__ = lambda kernel, *args, **kwargs: _body(kernel.fn)(*args, **kwargs)
    JITFunction.__get__ = _as_method
    Autotuner.run = _run_untimed


def _as_method(kernel: Any, owner: Any, _: Any = None) -> Any:
    """As in `x.sum()`."""
    return MethodType(kernel, owner) if isinstance(owner, tl.core.base_value) else kernel


@cache
def _body(function: Any) -> Any:
    rebind_aliases(function)
    return rewritten(function)


@cache
def _parameters(function: Any) -> tuple[inspect.Signature, dict[str, Any]]:
    signature = inspect.signature(function)
    return signature, {name: KernelParam(0, x, False, False) for name, x in signature.parameters.items()}


def _launch(kernel: Any, *args: Any, grid: Any, warmup: bool, **kwargs: Any) -> Any:
    signature, parameters = _parameters(kernel.fn)
    for hook in kernel.pre_run_hooks:
        hook(*args, **kwargs)
    bound = signature.bind(*args, **{name: x for name, x in kwargs.items() if name in parameters})
    bound.apply_defaults()
    if not warmup:
        sizes = [int(size) for size in (grid(dict(bound.arguments)) if callable(grid) else grid)]
        if any(size > most for size, most in zip(sizes, _MOST_PROGRAMS, strict=False)):
            raise NotImplementedError(f"CUDA does not take a grid of {tuple(sizes)}")
        try:
            with np.errstate(all="ignore"):
                _run_programs(kernel.fn, bound.arguments, sizes)
        except (runs.GivenUp, MemoryError):
            raise
        except Exception as error:
            raise _blamed(error) from None
        runs.current.end_launch()
    return _Compiled(kernel, bound.arguments)


def _run_programs(function: Any, given: dict[str, Any], sizes: list[int]) -> None:
    run, parameters = runs.current, _parameters(function)[1]
    BUILDER.memory = memory = Memory(function.__name__)
    arguments = {
        name: plain(x) if parameters[name].is_constexpr else _value(name, x, parameters[name].annotation_type)
        for name, x in given.items()
    }
    run.seen.kernels.add(function.__name__)
    run.is_skimming = memory.is_blank
    axes = [range(size)[-1:] if run.is_skimming else range(size) for size in sizes]
    axes = [axis[::-1] for axis in axes] if run.orders.is_backwards else axes
    run.spend(prod(map(len, axes)))
    BUILDER.grid_dim, body = (*sizes, 1, 1)[:3], _body(function)
    for backwards in itertools.product(*reversed(axes)):  # a GPU steps along the first axis fastest
        run.mind_the_time()
        memory.enter(backwards[::-1])
        BUILDER.grid_idx = (*memory.program, 0, 0)[:3]
        body(**arguments)
    memory.find_races()


def _value(name: str, given: Any, annotation: str = "") -> Any:
    """An argument as the kernel sees it."""
    if isinstance(given, TensorDescriptor):
        shape, strides = ([_value(name, x) for x in part] for part in (given.shape, given.strides[:-1]))
        block = [tl.constexpr(size) for size in given.block_shape]
        base = _value(name, given.base)
        return SEMANTIC.make_tensor_descriptor(base, shape, [*strides, tl.constexpr(1)], block, given.padding)
    if isinstance(given, tuple):
        items = [_value(f"{name}[{k}]", item) for k, item in enumerate(given)]
        return type(given)(*items) if hasattr(given, "_fields") else tuple(items)
    if not isinstance(given, int | float) and not hasattr(given, "data_ptr"):
        return plain(given)
    kind = tl.str_to_ty(annotation or mangle_type(given), None)
    if hasattr(given, "data_ptr"):
        given = BUILDER.memory.pointer_to(name, given.base if isinstance(given, TensorWrapper) else given)
    return tl.tensor(TensorHandle(np.array([given]).astype(numpy_dtype(kind)), kind), kind)


def _blamed(error: Exception) -> Exception:
    """What Triton's compiler would have said too is a refusal. Anything else is the interpreter's trouble."""
    places, entry = [], error.__traceback__
    while entry:
        code, instruction = entry.tb_frame.f_code, entry.tb_lasti
        places.append(Location(code.co_filename, entry.tb_lineno))
        entry = entry.tb_next
    line = next((f" at {x}" for x in reversed(places) if not is_machinery(x.file)), "")
    is_deliberate = dis.opname[code.co_code[instruction]] == "RAISE_VARARGS"
    words = f"{type(error).__name__}: {' '.join(str(error).split())}".removesuffix(": ")
    if is_deliberate and code.co_filename.startswith(_FRONT_END) and "_semantic" not in words:
        return NotImplementedError(f"Triton cannot compile the line{line}: {words}")
    is_refusal = is_deliberate and code.co_filename.startswith(OURS)
    is_misspelt = isinstance(error, NameError) and not is_machinery(code.co_filename)
    if not (is_refusal or is_misspelt):
        runs.current.give_up(f"the interpreter failed{line} with {words[:200]}")
    return error


class _Compiled:
    """What a launch returns. Wrappers read its use of registers to size a grid, and launch it again."""

    n_regs, n_spills = 32, 0
    metadata = SimpleNamespace(shared=1024, num_warps=4)

    def __init__(self, kernel: Any, arguments: dict[str, Any]) -> None:
        parameters = _parameters(kernel.fn)[1]
        self._kernel = kernel
        self._constants = {name: x for name, x in arguments.items() if parameters[name].is_constexpr}

    def _init_handles(self) -> None:
        pass

    def __getitem__(self, grid: Any) -> Any:
        names = _parameters(self._kernel.fn)[1]
        return lambda *args, **_: self._kernel[grid](**dict(zip(names, args, strict=False)) | self._constants)


def _run_untimed(tuner: Any, *args: Any, **kwargs: Any) -> Any:
    """Any config may be the fastest on some GPU, so the harness asks for each in turn."""
    run = runs.current
    tuner.nargs = dict(zip(tuner.arg_names, args, strict=False))
    configs = tuner.prune_configs(kwargs) if tuner.configs[1:] else tuner.configs
    distinct = list({repr(_seen_by(tuner, config)): config for config in configs}.values())
    tuner.best_config = config = distinct[max(run.orders.tuning - 1, 0) % len(distinct)]
    arguments = tuner.nargs | kwargs | config.all_kwargs()
    if tuner.configs[1:]:
        run.seen.configs = max(run.seen.configs, len(distinct))
        if run.orders.tuning:
            settings = ", ".join(f"{name}={x}" for name, x in _seen_by(tuner, config).items())
            run.seen.chosen.append(f"`{tuner.base_fn.__name__}`{settings and f' with {settings}'}")
        if run.orders.tuning == 1:  # a kernel that adds to its output must be reset after it is timed
            tuner.do_bench = lambda call, quantiles: call()
            tuner._bench(*args, config=config, **kwargs)
            tuner.pre_hook(arguments, reset_only=True)
    if config.pre_hook:
        config.pre_hook(arguments)
    return tuner.fn.run(*args, **kwargs, **config.all_kwargs())


def _seen_by(tuner: Any, config: Any) -> dict[str, Any]:
    """Most configs differ only in warps and stages, which change no result."""
    return {name: x for name, x in config.all_kwargs().items() if name in tuner.arg_names}
