"""The CPU in place of a device that the script asks for, and the machine lacks.

A move to such a device is still a copy. The script's own code sees its tensors on that device, while
libraries see the CPU, and so take paths that can run.
"""

import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import cache
from importlib import import_module
from types import FrameType
from typing import Any
from weakref import WeakKeyDictionary

from opscope.workbench.trace.describing import tensors_in
from opscope.workbench.trace.device_stubs import LEGACY_TENSORS, stubs_of
from opscope.workbench.trace.frames import Owner, owner_of
from opscope.workbench.trace.threads import in_new_threads

_DEVICES = ("cuda", "mps", "xpu")


class _Depth(threading.local):
    modules = 0
    is_suspended = False


class StandIn:
    """For the rest of the process. `announce` hears of each device once."""

    def __init__(self, torch: Any, announce: Callable[[str], None]) -> None:
        self._torch, self._announce = torch, announce
        self._asked: set[str] = set()
        self._homes: WeakKeyDictionary[Any, Any] = WeakKeyDictionary()  # the device of each storage
        self._is_missing = cache(lambda kind: kind in _DEVICES and not getattr(torch, kind).is_available())
        self._defaults = import_module("torch.utils._device")
        tensor = torch.Tensor
        self._queries = {getattr(tensor, name).__get__: name for name in ("device", "is_cpu")}
        self._queries |= {getattr(tensor, f"is_{kind}").__get__: f"is_{kind}" for kind in _DEVICES}
        self._movers = {tensor.to, tensor.cuda, tensor.xpu, tensor.cpu, tensor.pin_memory, tensor.type}
        self._depth = _Depth()
        self._mode = _function_mode(torch, self._call)
        self._lasting = ExitStack()
        self._lasting.enter_context(self._in_mode())
        self._lasting.enter_context(in_new_threads(self._in_mode))
        hooks = torch.nn.modules.module
        hooks.register_module_forward_pre_hook(self._enter_module)
        hooks.register_module_forward_hook(self._leave_module, always_call=True)
        torch.serialization.register_package(0, lambda storage: None, self._load_storage)
        for kind in (*_DEVICES, "accelerator"):
            self._replace_functions(kind)
        self._replace_autocast()
        self._replace_generator()

    def takes(self, device: Any) -> Any:
        """The device, if it is one that the CPU now stands in for. Otherwise None."""
        if type(device) is int:
            device = f"cuda:{device}" if not self._torch.accelerator.is_available() else None
        kind, _, index = str(device).partition(":")
        if not isinstance(device, str | self._torch.device) or not self._is_missing(kind):
            return None
        if kind not in self._asked:
            self._asked.add(kind)
            self._announce(kind)
        return self._torch.device(f"{kind}:{index or 0}")

    # Calls of torch's functions

    @contextmanager
    def _in_mode(self) -> Iterator[None]:
        with self._mode:
            yield

    def _enter_module(self, module: Any, args: Any) -> None:
        """A mode costs time and turns fast paths off, so a model runs without it until it is needed."""
        depth, stack = self._depth, self._torch._C
        depth.modules += 1
        if depth.modules == 1 and not self._asked and (size := stack._len_torch_function_stack()):
            depth.is_suspended = stack._get_function_stack_at(size - 1) is self._mode
            if depth.is_suspended:
                stack._pop_torch_function_stack()

    def _leave_module(self, module: Any, args: Any, result: Any) -> None:
        depth = self._depth
        depth.modules -= 1
        if not depth.modules and depth.is_suspended:
            depth.is_suspended = False
            self._torch._C._push_on_torch_function_stack(self._mode)

    def _call(self, func: Any, types: Any, args: tuple[Any, ...] = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if func in self._movers:
            return self._move(func, args, dict(kwargs))
        if kwargs.get("pin_memory") and not self._torch.accelerator.is_available():
            kwargs = kwargs | {"pin_memory": False}
        device = kwargs.get("device")
        if device is None and self._defaults.CURRENT_DEVICE and func in self._defaults._device_constructors():
            device = self._defaults.CURRENT_DEVICE
        if device is not None and (home := self.takes(device)):
            result = func(*args, **kwargs | {"device": "cpu"})
            if any(result is x and self._home(x) != home for x in args):  # as from `as_tensor`
                result = result.clone()
            return self._settle(result, home)
        result = func(*args, **kwargs)
        return result if not self._asked or device is not None else self._follow(func, args, result)

    def _follow(self, func: Any, args: tuple[Any, ...], result: Any) -> Any:
        """What is computed from tensors on a device is on that device."""
        if query := self._queries.get(func):
            if (home := self._home(args[0])) and _is_from_user(sys._getframe()):
                return home if query == "device" else query == f"is_{home.type}"
        elif results := tensors_in(self._torch, [result]):
            operands = tensors_in(self._torch, args)
            if home := next(filter(None, map(self._home, operands)), None):
                given = set(map(self._storage, operands))
                self._settle([x for x in results if self._storage(x) not in given], home)
        return result

    def _move(self, func: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        torch, (tensor, *rest) = self._torch, args
        if func is torch.Tensor.pin_memory:
            return func(*args, **kwargs) if torch.accelerator.is_available() else tensor.clone()
        if func is torch.Tensor.type:
            kind, _, name = str(rest[0] if rest else "").removeprefix("torch.").partition(".")
            if name in LEGACY_TENSORS and (home := self.takes(kind)):
                return self._moved(tensor, home, getattr(torch, name).dtype)
        elif func is torch.Tensor.cpu:
            if self._home(tensor):
                return tensor.to(copy=True, **kwargs)
        elif func is not torch.Tensor.to:
            if home := self.takes(func.__name__):
                return self._moved(tensor, home, memory_format=kwargs.get("memory_format"))
        else:
            target = kwargs.get("device", rest[0] if rest else None)
            options = {name: value for name, value in kwargs.items() if name != "device"}
            if len(rest) > 1 and isinstance(rest[1], torch.dtype):
                options["dtype"] = rest[1]
            if isinstance(target, torch.Tensor) and (home := self._home(target)):
                return self._moved(tensor, home, target.dtype)
            if home := self.takes(target):
                return self._moved(tensor, home, **options)
            if self._home(tensor) and str(target) == "cpu" and _means_the_cpu(sys._getframe()):
                return tensor.to(**options | {"copy": True})
        result = func(*args, **kwargs)
        return self._follow(func, args[:1], result) if self._asked else result

    def _moved(self, tensor: Any, home: Any, dtype: Any = None, **options: Any) -> Any:
        options["copy"] = options.get("copy") or self._home(tensor) != home
        return self._settle(tensor.to("cpu", dtype, **options), home)

    def _storage(self, tensor: Any) -> Any:
        is_plain = tensor.layout is self._torch.strided and self._torch._C._has_storage(tensor)
        return tensor.untyped_storage() if is_plain else None

    def _home(self, tensor: Any) -> Any:
        return None if (storage := self._storage(tensor)) is None else self._homes.get(storage)

    def _settle(self, result: Any, home: Any) -> Any:
        for tensor in tensors_in(self._torch, [result]):
            if (storage := self._storage(tensor)) is not None:
                self._homes[storage] = home
        return result

    # What does not come through the mode

    def _load_storage(self, storage: Any, location: str) -> Any:
        if not (home := self.takes(location)):
            return None
        self._homes[storage] = home
        return storage

    def _is_for_us(self, frame: FrameType) -> bool:
        """A library that only looks at what the machine has must get the true answer."""
        owner = owner_of(frame)
        return owner is Owner.USER or (bool(self._asked) and owner is not Owner.TORCH)

    def _replace_functions(self, name: str) -> None:
        """Properties of the module's class hide its functions from outside, and leave its own use of them."""
        module, kind = getattr(self._torch, name), name if name in _DEVICES else "cuda"

        def replacement(attribute: str, stub: Any) -> property:
            def get(_: Any) -> Any:
                if self._is_for_us(sys._getframe(1)) and not module.is_available() and self.takes(kind):
                    return stub
                return vars(module)[attribute]

            return property(get, lambda _, value: vars(module).__setitem__(attribute, value))

        stubs = {key: stub for key, stub in stubs_of(self._torch).items() if key in vars(module)}
        members = {attribute: replacement(attribute, stub) for attribute, stub in stubs.items()}
        module.__class__ = type("module", (type(module),), members)

    def _replace_autocast(self) -> None:
        autocast = self._torch.autocast
        initialise = autocast.__init__

        def initialise_on_cpu(
            context: Any, device_type: str, dtype: Any = None, *args: Any, **kwargs: Any
        ) -> None:
            is_wanted = self._asked or _is_from_user(sys._getframe())
            if is_wanted and (args[0] if args else kwargs.get("enabled", True)) and self.takes(device_type):
                device_type, dtype = "cpu", dtype or self._torch.get_autocast_dtype(device_type)
            initialise(context, device_type, dtype, *args, **kwargs)

        autocast.__init__ = initialise_on_cpu

    def _replace_generator(self) -> None:
        """Compilers know this class by its identity, so only those who need it get another."""
        torch, takes = self._torch, self.takes
        real, look_up = vars(torch).pop("Generator"), torch.__getattr__

        class Lookalike(type(real)):  # type: ignore[misc]
            def __call__(cls, device: Any = "cpu") -> Any:
                return real("cpu" if takes(device) else device)

            def __instancecheck__(cls, value: object) -> bool:
                return isinstance(value, real)

        generator = Lookalike("Generator", (real,), {})

        def attribute(name: str) -> Any:
            if name != "Generator":
                return look_up(name)
            return generator if self._is_for_us(sys._getframe(1)) else real

        torch.__getattr__ = attribute


def _caller(frame: FrameType) -> FrameType:
    while frame.f_back and owner_of(frame) is Owner.OPSCOPE:
        frame = frame.f_back
    return frame


def _is_from_user(frame: FrameType) -> bool:
    return owner_of(_caller(frame)) is Owner.USER


def _means_the_cpu(frame: FrameType) -> bool:
    """A library that moves a tensor to the CPU may only be following another tensor's `device`."""
    return _is_from_user(frame) or _caller(frame).f_globals.get("__name__") == "torch.nn.modules.module"


def _function_mode(torch: Any, call: Any) -> Any:
    class Mode(torch.overrides.TorchFunctionMode):
        def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
            return call(func, types, args, kwargs)

    return Mode()
