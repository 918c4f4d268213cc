"""Requests for a missing device that come through no function mode: modules, classes and settings."""

import ast
import linecache
import sys
from collections.abc import Callable
from functools import cache, wraps
from importlib import import_module
from types import FrameType
from typing import Any

from opscope.workbench.hosting.device_stubs import LEGACY_TENSORS, WORK_WITHOUT_CUDA, stubs_of
from opscope.workbench.hosting.devices import StandIn
from opscope.workbench.hosting.frames import Owner, caller_of, owner_of

_PRESENT = {"is_available": True, "is_built": True, "device_count": 1}


def patch_torch(torch: Any, stand_in: StandIn) -> None:
    stubs = stubs_of(torch, stand_in.properties)
    needed_by_cuda = {name: stub for name, stub in stubs.items() if name not in WORK_WITHOUT_CUDA}
    _patch_module(torch.cuda, "cuda", needed_by_cuda, stand_in)
    _patch_module(torch.accelerator, "cuda", stubs, stand_in)
    _patch_module(torch.xpu, "xpu", stubs, stand_in)
    _patch_module(torch.mps, "mps", stubs, stand_in)
    _patch_module(torch.backends.mps, "mps", {}, stand_in)
    for patch in (_patch_autocast, _patch_generator, _patch_default_type, _patch_distributed, _patch_nvtx):
        patch(torch, stand_in)
    torch.serialization.register_package(0, lambda storage: None, stand_in.load_storage)


def _wrapping(owner: Any, name: str) -> Callable[[Callable[..., Any]], None]:
    """Put the decorated function in place of `owner.name`. It gets the original as its first argument."""
    original = getattr(owner, name)

    def install(wrapper: Callable[..., Any]) -> None:
        setattr(owner, name, wraps(original)(lambda *args, **kwargs: wrapper(original, *args, **kwargs)))

    return install


def _is_for_us(stand_in: StandIn, frame: FrameType) -> bool:
    """A library that only looks at what the machine has must get the true answer, and so must torch."""
    owner = owner_of(frame)
    is_client = owner is not Owner.TORCH or frame.f_globals.get("__name__") == "torch.random"
    return owner is Owner.USER or (bool(stand_in.asked) and is_client)


def _patch_module(module: Any, kind: str, stubs: dict[str, Any], stand_in: StandIn) -> None:
    """Properties of the module's class hide its functions from outside, and leave its own use of them."""
    real = vars(module)

    def stub_if_missing(attribute: str, stub: Any) -> Any:
        is_wanted = _is_for_us(stand_in, sys._getframe(2)) and not real["is_available"]()
        return stub if is_wanted and stand_in.takes(kind) else real[attribute]

    def answer_if_insisted(attribute: str, answer: object) -> Any:
        """A script that can do without the device is told the truth, unless it has already used it."""
        frame = sys._getframe(2)
        if not stand_in.is_client(frame):
            return real[attribute]

        def query() -> object:
            caller = sys._getframe(1)
            is_wanted = kind in stand_in.asked or caller.f_lineno in _demands(caller.f_code.co_filename)
            return real[attribute]() or (answer if is_wanted and stand_in.takes(kind) else real[attribute]())

        return query

    def replacement(get: Callable[[str, Any], Any], attribute: str, value: Any) -> property:
        return property(lambda _: get(attribute, value), lambda _, new: real.__setitem__(attribute, new))

    members = {
        name: replacement(get, name, value)
        for get, values in ((stub_if_missing, stubs), (answer_if_insisted, _PRESENT))
        for name, value in values.items()
        if name in real
    }
    module.__class__ = type("module", (type(module),), members)


@cache
def _demands(file: str) -> set[int]:
    """The lines of conditions without which the script gives up: `assert x`, and `if not x: exit()`."""
    lines: set[int] = set()
    for node in ast.walk(ast.parse("".join(linecache.getlines(file)))):
        match node:
            case ast.Assert(test=test) if not isinstance(test, ast.UnaryOp):
                pass
            case ast.If(test=ast.UnaryOp(op=ast.Not()) as test, body=body) if _gives_up(body):
                pass
            case _:
                continue
        lines.update(range(test.lineno, (test.end_lineno or test.lineno) + 1))
    return lines


def _gives_up(body: list[ast.stmt]) -> bool:
    match body:
        case [*_, ast.Raise()] | [*_, ast.Expr(value=ast.Call()), ast.Return(value=None)]:
            return True
        case [*_, ast.Expr(value=ast.Call(func=function))]:
            return ast.unparse(function).endswith(("exit", "quit"))
    return False


def _patch_autocast(torch: Any, stand_in: StandIn) -> None:
    """The CPU's autocast does the work, and the device's flags follow it for those who ask."""

    @_wrapping(torch.autocast, "__init__")
    def initialise(
        original: Any,
        context: Any,
        device_type: str,
        dtype: Any = None,
        enabled: bool = True,
        *rest: Any,
        **more: Any,
    ) -> None:
        is_wanted = stand_in.asked or (enabled and owner_of(caller_of(sys._getframe())) is Owner.USER)
        if is_wanted and stand_in.takes(device_type):
            vars(context)["_stands_for"] = device_type, []
            device_type, dtype = "cpu", dtype or torch.get_autocast_dtype(device_type)
        original(context, device_type, dtype, enabled, *rest, **more)

    @_wrapping(torch.autocast, "__enter__")
    def enter(original: Any, context: Any) -> Any:
        entered = original(context)
        if standing := vars(context).get("_stands_for"):
            kind, earlier = standing
            earlier.append((torch.is_autocast_enabled(kind), torch.get_autocast_dtype(kind)))
            set_flags(kind, torch.is_autocast_enabled("cpu"), torch.get_autocast_dtype("cpu"))
        return entered

    @_wrapping(torch.autocast, "__exit__")
    def leave(original: Any, context: Any, *failure: Any) -> Any:
        if standing := vars(context).get("_stands_for"):
            set_flags(standing[0], *standing[1].pop())
        return original(context, *failure)

    def set_flags(kind: str, is_enabled: bool, dtype: Any) -> None:
        torch.set_autocast_enabled(kind, is_enabled)
        torch.set_autocast_dtype(kind, dtype)


def _patch_generator(torch: Any, stand_in: StandIn) -> None:
    """Compilers know this class by its identity, so only those who may need it get another."""
    real = vars(torch).pop("Generator")

    class Lookalike(type(real)):  # type: ignore[misc]
        def __call__(cls, device: Any = "cpu") -> Any:
            return real("cpu" if stand_in.takes(device) else device)

        def __instancecheck__(cls, value: object) -> bool:
            return isinstance(value, real)

    generator = Lookalike("Generator", (real,), {"__module__": "torch"})

    @_wrapping(torch, "__getattr__")
    def attribute(original: Any, name: str) -> Any:
        if name != "Generator":
            return original(name)
        frame = caller_of(sys._getframe())
        # Pickling asks from the user's frame too, but does not name the class there.
        return generator if name in frame.f_code.co_names and _is_for_us(stand_in, frame) else real


def _patch_default_type(torch: Any, stand_in: StandIn) -> None:
    @_wrapping(torch, "set_default_tensor_type")
    def set_type(original: Any, kind: Any) -> None:
        device, _, name = str(kind).removeprefix("torch.").partition(".")
        original(f"torch.{name}" if name in LEGACY_TENSORS and stand_in.takes(device) else kind)


def _patch_distributed(torch: Any, stand_in: StandIn) -> None:
    if not torch.distributed.is_available():
        return

    @_wrapping(torch.distributed, "init_process_group")
    def initialise(original: Any, backend: Any = None, *args: Any, **kwargs: Any) -> Any:
        if "nccl" in str(backend).lower() and stand_in.takes("cuda"):
            backend = "gloo"
        if stand_in.takes(kwargs.get("device_id")):
            del kwargs["device_id"]
        return original(backend, *args, **kwargs)

    @_wrapping(torch.nn.parallel.DistributedDataParallel, "__init__")
    def replicate(
        original: Any,
        ddp: Any,
        module: Any,
        device_ids: Any = None,
        output_device: Any = None,
        *rest: Any,
        **more: Any,
    ) -> None:
        if device_ids and stand_in.takes(device_ids[0]):
            device_ids = output_device = None
        original(ddp, module, device_ids, output_device, *rest, **more)


def _patch_nvtx(torch: Any, stand_in: StandIn) -> None:
    """A build without CUDA raises where one with it marks a profile."""
    for name in () if torch.version.cuda else ("range_push", "range_pop", "range_start", "range_end", "mark"):
        setattr(import_module("torch.cuda.nvtx"), name, lambda *args: 0)
