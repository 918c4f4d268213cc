"""The CPU in place of a device that the script asks for, and the machine lacks.

A move to such a device is still a copy. The script's own code sees its tensors on that device, while
libraries see the CPU, and so take paths that can run.
"""

import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, nullcontext
from functools import cache
from importlib import import_module
from types import FrameType, SimpleNamespace
from typing import Any
from weakref import WeakKeyDictionary

from opscope.workbench.hosting.device_stubs import LEGACY_TENSORS
from opscope.workbench.hosting.frames import Owner, caller_of, owner_of, owner_of_class
from opscope.workbench.hosting.tensors import tensors_in
from opscope.workbench.hosting.threads import in_new_threads

_DEVICES = ("cuda", "mps", "xpu")


class _Thread(threading.local):
    def __init__(self) -> None:
        self.is_off = False  # whether the mode is
        self.were_off: list[bool] = []  # as each running module began


class StandIn:
    """For the rest of the process. `announce` hears of each device once."""

    properties = SimpleNamespace(major=0, minor=0, multi_processor_count=0)

    def __init__(self, torch: Any, announce: Callable[[str], None]) -> None:
        self._torch, self._announce = torch, announce
        self.asked: set[str] = set()
        self._homes: WeakKeyDictionary[Any, Any] = WeakKeyDictionary()  # the device of each storage
        self._is_missing = cache(lambda kind: kind in _DEVICES and not getattr(torch, kind).is_available())
        self._defaults = import_module("torch.utils._device")
        tensor = torch.Tensor
        self._queries = {getattr(tensor, name).__get__: name for name in ("device", "is_cpu")}
        self._queries |= {getattr(tensor, f"is_{kind}").__get__: f"is_{kind}" for kind in _DEVICES}
        self._queries[tensor.get_device] = "index"
        self._attention = torch.nn.functional.scaled_dot_product_attention
        self._movers = {tensor.to, tensor.cuda, tensor.xpu, tensor.cpu, tensor.pin_memory, tensor.type}
        self._thread = _Thread()
        self._is_installed: Callable[[type], bool] = cache(
            lambda kind: owner_of_class(kind) is not Owner.USER
        )
        self._mode = _function_mode(torch, self._call)
        self.lasting = ExitStack()
        self.lasting.enter_context(self._in_mode())
        self.lasting.enter_context(in_new_threads(self._in_mode))
        hooks = torch.nn.modules.module
        hooks.register_module_forward_pre_hook(self._enter_module)
        hooks.register_module_forward_hook(self._leave_module, always_call=True)
        run_backward = torch.autograd._engine_run_backward

        def run_backward_in_mode(*args: Any, **kwargs: Any) -> Any:
            """`backward` came through the mode, which is off until it returns."""
            with self._in_mode() if self.asked else nullcontext():
                return run_backward(*args, **kwargs)

        torch.autograd._engine_run_backward = run_backward_in_mode

    @property
    def host(self) -> str:
        """Where the missing device's tensors really are."""
        return "cpu"

    def is_client(self, frame: FrameType) -> bool:
        """Whether this code is told that the device is there."""
        return owner_of(frame) is Owner.USER

    def takes(self, device: Any) -> Any:
        """The device, if it is one that the CPU now stands in for. Otherwise None."""
        if type(device) is int:
            device = f"cuda:{device}" if not self._torch.accelerator.is_available() else None
        kind, _, index = str(device).partition(":")
        if not isinstance(device, str | self._torch.device) or not self._is_missing(kind):
            return None
        if kind not in self.asked:
            self.asked.add(kind)
            self._announce(kind)
        return self._torch.device(f"{kind}:{index or 0}")

    @contextmanager
    def _in_mode(self) -> Iterator[None]:
        with self._mode:
            yield

    def _enter_module(self, module: Any, args: Any) -> None:
        """A mode costs time and turns fast paths off, so a library's module has it only once it is needed."""
        was_off = self._thread.is_off
        self._thread.were_off.append(was_off)
        if (is_off := not self.asked and self._is_installed(type(module))) != was_off:
            self._switch(is_off=is_off)

    def _leave_module(self, module: Any, args: Any, result: Any) -> None:
        thread = self._thread
        if thread.were_off and (was_off := thread.were_off.pop()) != thread.is_off:
            self._switch(is_off=was_off)

    def _switch(self, *, is_off: bool) -> None:
        stack = self._torch._C
        if not is_off:
            stack._push_on_torch_function_stack(self._mode)
        elif (size := stack._len_torch_function_stack()) and stack._get_function_stack_at(
            size - 1
        ) is self._mode:
            stack._pop_torch_function_stack()
        else:
            return
        self._thread.is_off = is_off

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
            result = func(*args, **kwargs | {"device": self.host})
            if any(result is x and self._home(x) != home for x in args):  # as from `as_tensor`
                result = result.clone()
            return self._settle(result, home)
        if not self.asked or device is not None:
            return func(*args, **kwargs)
        with self._any_attention() if func is self._attention else nullcontext():
            return self._follow(func, args, func(*args, **kwargs))

    def _any_attention(self) -> Any:
        """The script may have chosen a back end that only a GPU has."""
        attention = import_module("torch.nn.attention")
        is_flash = self._torch.backends.cuda.flash_sdp_enabled()
        return attention.sdpa_kernel(
            [attention.SDPBackend.MATH] + [attention.SDPBackend.FLASH_ATTENTION] * is_flash
        )

    def _follow(self, func: Any, args: tuple[Any, ...], result: Any) -> Any:
        """What is computed from tensors on a device is on that device."""
        if query := self._queries.get(func):
            if (home := self._home(args[0])) and _is_from_user(sys._getframe()):
                return {"device": home, "index": home.index}.get(query, query == f"is_{home.type}")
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
        return self._follow(func, args[:1], result) if self.asked else result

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

    def load_storage(self, storage: Any, location: str) -> Any:
        """For `torch.load`. None leaves the storage to torch."""
        if not (home := self.takes(location)):
            return None
        self._homes[storage] = home
        return storage


def _is_from_user(frame: FrameType) -> bool:
    return owner_of(caller_of(frame)) is Owner.USER


def _means_the_cpu(frame: FrameType) -> bool:
    """A library that moves a tensor to the CPU may only be following another tensor's `device`."""
    return _is_from_user(frame) or caller_of(frame).f_globals.get("__name__") == "torch.nn.modules.module"


def _function_mode(torch: Any, call: Any) -> Any:
    class Mode(torch.overrides.TorchFunctionMode):
        def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
            return call(func, types, args, kwargs)

    return Mode()
