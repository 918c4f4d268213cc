"""The backends that a comparison can name."""

import warnings
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import NamedTuple

from opscope import engine
from opscope.engine.core.device import CPU, CUDA, Device, as_device
from opscope.engine.core.errors import UsageError, suggestion
from opscope.engine.core.lazy import np
from opscope.engine.core.modes import default_device, modes
from opscope.engine.dispatch.trace import untraced
from opscope.workbench.compare.conversions import Library, MissingBackend, import_torch, torch_has_names
from opscope.workbench.compare.reference import reference_mode
from opscope.workbench.compare.torch_backend import TorchBackend
from opscope.workbench.language import Backend, EngineBackend
from opscope.workbench.language.chains import Compiler

BACKENDS = ("reference", "numpy", "torch", "cpu", "cuda", "cuda-sim")
TORCH_COMPILE = "compile"
RIVALS = (*BACKENDS, TORCH_COMPILE)  # in a benchmark


class Side(NamedTuple):
    name: str
    library: Library
    device: Device
    backend: Backend
    compiler: Compiler | None = None  # what a timed statement goes through

    @property
    def has_names(self) -> bool:
        return self.library == "engine" or (self.library == "torch" and torch_has_names())

    @contextmanager
    def active(self) -> Iterator[None]:
        """A block for this side's calls: quiet, untraced, and in the engine's present gradient mode."""
        with ExitStack() as stack:
            stack.enter_context(warnings.catch_warnings(action="ignore"))
            stack.enter_context(np.errstate(all="ignore"))
            stack.enter_context(self.backend.grad_mode(modes.grad_enabled))
            stack.enter_context(untraced())
            stack.enter_context(default_device(self.device))
            if self.name == "reference":
                stack.enter_context(reference_mode())
            yield


def backend_names(texts: Iterable[str], known: tuple[str, ...] = BACKENDS) -> tuple[str, ...]:
    """The names in lists such as "torch,numpy", each once."""
    names = tuple(dict.fromkeys(name.strip() for text in texts for name in text.split(",")))
    for name in names:
        if name in RIVALS and name not in known:
            raise UsageError(f"`{name}` takes a whole statement, so only `opscope bench` can run it")
        if name not in known:
            hint = suggestion(name, known) or f"; the backends are {', '.join(known)}"
            raise UsageError(f"there is no backend named `{name}`{hint}")
    return names


def side_named(name: str, beside: Device | str = CPU) -> Side:
    """`beside` is the engine's device in the comparison: torch joins it on a GPU."""
    backend_names([name], RIVALS)
    if name == TORCH_COMPILE:
        plain = side_named("torch", beside)
        return plain._replace(name=name, compiler=partial(import_torch().compile, dynamic=False))
    if name == "numpy":
        from opscope.workbench.compare.numpy_backend import NumpyBackend

        return Side(name, "numpy", CPU, NumpyBackend())
    if name == "torch":
        device = CUDA if as_device(beside) is CUDA else CPU
        if device is CUDA and not import_torch().cuda.is_available():
            raise MissingBackend("device", "this torch cannot use a GPU; compare on cpu or cuda-sim")
        return Side(name, "torch", device, TorchBackend())
    device = CPU if name == "reference" else as_device(name)
    if device is CUDA and not engine.cuda.is_available():
        raise MissingBackend("device", "there is no usable GPU (`opscope doctor` says why); try cuda-sim")
    return Side(name, "engine", device, EngineBackend())
