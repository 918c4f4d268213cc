"""The process that runs a user's kernel. It imports nothing of the engine.

It imports the array library once, and forks a worker for the user's code. A crash then costs no new import.
"""

import contextlib
import ctypes
import dis
import faulthandler
import functools
import gc
import importlib
import importlib.util
import inspect
import mmap
import os
import pickle
import re
import resource
import select
import signal
import socket
import struct
import sys
import sysconfig
import time
import traceback
import warnings
from collections.abc import Callable, Iterator
from inspect import Parameter, Signature
from itertools import takewhile
from multiprocessing.connection import Connection
from pathlib import Path
from types import CodeType
from typing import Any, NamedTuple

import numpy as np

from opscope.engine.core.collector import collector_paused
from opscope.workbench.calls import Symbol, TensorSpec, map_tensors
from opscope.workbench.diagnose.examples.forms import FlatCall, Form, read_example
from opscope.workbench.diagnose.triton import hooks, runs
from opscope.workbench.hosting.frames import OURS

POISON_BYTE = 0x7B  # fills fresh memory; a huge, finite number in every dtype
STATUS = struct.Struct("q")
Message = dict[str, Any]
STARTED: Message = {"started": True}  # the operands are made, so the kernel's time begins
LIVE: dict[tuple[str, str], Any] = {}  # functions of the caller's process, which are not imported

_M_PERTURB = -6
_MAP_NORESERVE = 0x4000 if sys.platform == "linux" else 0
_MOST_RESULT_ELEMENTS = 2**26
_HUGE_ALLOWANCE_BYTES = 2**30
_PLAIN_DTYPE = re.compile(r"bool|u?int(8|16|32|64)|b?float(16|32|64)|complex(64|128)")
_CPP_ORIGIN = re.compile(r"\nException raised from .* at (.+):\d+ ")  # see TORCH_SHOW_CPP_STACKTRACES
_PYTORCH_SOURCE = re.compile(r"(^|/)(aten/src|c10|torch/(csrc|include|headeronly)|third_party)/")
_ARRAY_LIBRARY = re.compile(r"-packages/(torch|triton|numpy|numba|llvmlite|scipy|einops|ml_dtypes)/")
_STANDARD_LIBRARY = sysconfig.get_path("stdlib")


class Pickled(NamedTuple):
    """For `LIVE`, where there can be no fork."""

    import_path: list[str]
    functions: bytes


class _Allocation(np.ndarray):
    """A storage. A kernel that follows `.base` ends here, as it would at an array that owns its memory."""

    base = None


class Block:
    """One storage, in a mapping with room on both sides for a kernel's strays."""

    def __init__(self, spec: Message, device: str) -> None:
        self.spec = spec
        self.mapping = mmap.mmap(-1, spec["room"] * 2 + spec["nbytes"], mmap.MAP_PRIVATE | _MAP_NORESERVE)
        self.bytes = np.frombuffer(self.mapping, np.uint8)
        self.address = self.bytes.ctypes.data + spec["room"]
        for window, data in zip(self._windows(), spec["windows"], strict=True):
            window[:] = data
        self.device = device
        self.moved: Any = None  # the storage, if it is on another device

    def _windows(self) -> list[Any]:
        spans = zip(self.spec["starts"], self.spec["windows"], strict=True)
        return [self.bytes[self.spec["room"] + start :][: len(data)] for start, data in spans]

    def array(self, view: TensorSpec) -> Any:
        dtype = numpy_dtype(view.dtype)
        size = dtype.itemsize
        root = _Allocation(max(self.spec["nbytes"] // size, 1), dtype, self.mapping, self.spec["room"])
        return np.ndarray(view.shape, dtype, root, view.offset * size, [step * size for step in view.strides])

    def tensor(self, view: TensorSpec) -> Any:
        import torch

        if self.device == "meta":
            blank = torch.empty(view.shape, dtype=getattr(torch, view.dtype), device="meta")
            self.address = blank.untyped_storage()._cdata  # it has no data to be known by
            return blank
        flat = torch.from_numpy(self._storage(self.spec["nbytes"]))
        if self.device != "cpu":
            if self.moved is None:
                tail = self.spec["starts"][-1] + len(self.spec["windows"][-1])
                self.moved = torch.from_numpy(self._storage(tail)).to(self.device, copy=True)
                self.address = self.moved.data_ptr()
            flat = self.moved
        blank = torch.empty(0, dtype=getattr(torch, view.dtype), device=flat.device)
        blank.set_(flat.untyped_storage(), view.offset, view.shape, view.strides)
        return blank.conj() if view.kind == "conjugated" else blank

    def _storage(self, nbytes: int) -> Any:
        return self.bytes[self.spec["room"] :][: max(nbytes, 1)]

    def holds(self, address: int) -> bool:
        return 0 <= address - self.address < self.spec["nbytes"]

    def contents(self) -> Any:
        if self.moved is not None:
            self._storage(len(self.moved))[:] = self.moved.cpu().numpy()
        return np.concatenate(self._windows())


def numpy_dtype(name: str) -> Any:
    return np.dtype(importlib.import_module("ml_dtypes").bfloat16 if name == "bfloat16" else name)


@functools.cache
def _module(file: str) -> Any:
    """Import a module by name, or a file as Python would from its folder or from above its package."""
    if not file.endswith(".py"):
        sys.path.insert(0, os.getcwd())
        return importlib.import_module(file)
    path = Path(file)
    root, parts = path.parent, [path.stem]
    while (root / "__init__.py").exists() and root.name.isidentifier():
        root, parts = root.parent, [root.name, *parts]
    sys.path[:0] = dict.fromkeys([str(path.parent), str(root), os.getcwd()])
    name = ".".join(parts) if path.stem.isidentifier() else "kernel"
    if getattr(sys.modules.get(name), "__file__", None) == file:
        return sys.modules[name]
    if name in sys.modules or name in sys.stdlib_module_names:
        name = f"{name}_{len(sys.modules)}"
    spec = importlib.util.spec_from_file_location(name, path)
    assert spec and spec.loader
    sys.modules[name] = module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def _function(file: str, name: str) -> Any:
    found = (
        LIVE[file, name]
        if (file, name) in LIVE
        else functools.reduce(getattr, name.split("."), _module(file))
    )
    is_autograd_function = isinstance(found, type) and hasattr(found, "setup_context")
    return found.apply if is_autograd_function else found


def describe(file: str, name: str) -> Message:
    """Load a function, and tell its parameters and the libraries that it seems to use."""
    try:
        with _forks_ending():
            module = sys if (file, name) in LIVE else _module(file)
    except BaseException as error:
        return {"error": _described(error, file)}
    try:
        function = _function(file, name)
    except AttributeError:
        function = None
    if not callable(function):
        return {"functions": [key for key, value in vars(module).items() if callable(value)]}
    _poison_fresh_memory()
    signature = None
    with contextlib.suppress(TypeError, ValueError):  # its defaults and annotations stay in this process
        listed = inspect.signature(function).parameters.values()
        signature = Signature(
            [Parameter(x.name, x.kind, default=x.default if x.default is x.empty else None) for x in listed]
        )
    uses = _libraries([function]) | _words(function, file, set())
    facts = {"signature": signature, "uses": uses, "imports": _libraries(vars(module).values())}
    return facts | {"is_autograd_function": hasattr(getattr(function, "__self__", None), "setup_context")}


def _unpickle(sent: Pickled) -> Message:
    sys.path[:0] = sent.import_path
    try:
        LIVE.update(pickle.loads(sent.functions))
    except Exception as error:
        return {"error": _described(error, "")}
    return {}


def _example(form: Form) -> Message:
    try:
        with _forks_ending():
            return read_example(form, _function)
    except BaseException as error:
        return {"error": _described(error, form.example[0])}


def _words(function: Any, file: str, seen: set[CodeType]) -> set[str]:
    """The names in its annotations and code, with their libraries, and those of the user's helpers."""
    function = inspect.unwrap(function)
    if not inspect.isfunction(function) or function.__code__ in seen:
        return set()
    if not _is_theirs(function.__code__, file):
        return set()
    seen.add(function.__code__)
    codes, names = [function.__code__], set(re.findall(r"\w+", str(function.__annotations__.values())))
    for code in codes:
        codes += [inner for inner in code.co_consts if isinstance(inner, CodeType)]
        names.update(code.co_names)
    named = [function.__globals__[name] for name in names if name in function.__globals__]
    return names.union(_libraries(named), *(_words(x, file, seen) for x in named if inspect.isfunction(x)))


def _libraries(values: Any) -> set[str]:
    homes = (x.__name__ if inspect.ismodule(x) else getattr(x, "__module__", None) for x in values)
    return {str(home).partition(".")[0] for home in homes}


@functools.cache
def _poison_fresh_memory() -> None:
    """What a kernel allocates and never writes must not hold an earlier, correct result by luck."""
    with contextlib.suppress(AttributeError, OSError):
        ctypes.CDLL(None).mallopt(_M_PERTURB, POISON_BYTE ^ 0xFF)
    if "numba" not in sys.modules:  # it knows these functions by identity
        for name in ("empty", "empty_like"):  # NumPy reuses small blocks without asking malloc
            setattr(np, name, _poisoning(getattr(np, name)))


def _poisoning(allocate: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(allocate)
    def poisoned(*args: Any, **kwargs: Any) -> Any:
        array = allocate(*args, **kwargs)
        if type(array) is np.ndarray and not array.dtype.hasobject and array.nbytes < 2**28:
            ctypes.memset(array.ctypes.data, POISON_BYTE, array.nbytes)
        return array

    return poisoned


def call(file: str, name: str, job: Message, starting: Callable[[], None]) -> Message:
    """Call a function on fresh storage. Tell what it returned, and what it left in memory."""
    is_torch = job["arrays"] == "torch"
    try:
        blocks = [Block(spec, job["device"]) for spec in job["blocks"]]
        view = Block.tensor if is_torch else Block.array
        operands = {spec: view(blocks[spec.storage], spec) for spec in job["call"].operands.values()}
    except Exception as error:
        return {"unbuilt": _described(error, file)["text"]}
    args, kwargs = (
        {
            key: _constant(x, is_torch=is_torch) if isinstance(x, Symbol) else map_tensors(operands.get, x)
            for key, x in given.items()
        }
        for given in (job["call"].args, job["call"].kwargs)
    )
    reply: Message = {"autograd": {}}
    function = _function(file, name)
    if job["form"]:
        function = FlatCall(job["form"], _function, reply["autograd"], is_kernel=job["is_kernel"])
    starting()
    runs.begin(job["orders"], [block.address for block in blocks])
    started, cpu_started = time.perf_counter(), time.process_time()
    try:
        with (
            _limited_memory() if any(x["is_huge"] for x in job["blocks"]) else contextlib.nullcontext(),
            _forks_ending(),
        ):
            returned = function(*args.values(), **kwargs)
        several = returned if isinstance(returned, tuple | list) else [returned]
        reply["results"] = [_result(value, blocks) for value in several]
        reply["shapes"] = {key: tuple(operand.shape) for key, operand in operands.items()}
    except BaseException as error:
        reply["error"] = _described(error, file)
    # A busy machine stretches the first, and threads the second.
    seconds = min(time.perf_counter() - started, time.process_time() - cpu_started)
    reply["interpreted"] = hooks.end_call()
    return reply | {"seconds": seconds, "memory": [b.contents() for b in blocks]}


def _constant(symbol: Symbol, *, is_torch: bool) -> Any:
    name = symbol.text.removeprefix("torch.")
    return getattr(sys.modules["torch"], name) if is_torch else numpy_dtype(name)


@contextlib.contextmanager
def _forks_ending() -> Iterator[None]:
    """If the user's code forks, the copy must not run on into ours, and answer too."""
    worker = os.getpid()
    try:
        yield
    finally:
        if os.getpid() != worker:
            os._exit(0)


@contextlib.contextmanager
def _limited_memory() -> Iterator[None]:
    """A kernel that copies a whole huge storage must fail, and not fill the machine."""
    before = resource.getrlimit(resource.RLIMIT_AS)
    with contextlib.suppress(OSError, ValueError):
        used = int(Path("/proc/self/statm").read_text().split()[0]) * mmap.PAGESIZE
        resource.setrlimit(resource.RLIMIT_AS, (used + _HUGE_ALLOWANCE_BYTES, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_AS, before)


def _result(value: Any, blocks: list[Block]) -> Message:
    torch = sys.modules.get("torch")
    if torch and isinstance(value, torch.Tensor):
        dtype, address, strides = str(value.dtype).removeprefix("torch."), value.data_ptr(), value.stride()
        data, stored_as = None, _stored_as(dtype)
        if value.numel() <= _MOST_RESULT_ELEMENTS and not value.is_meta:
            dense = torch.empty(value.shape, dtype=getattr(torch, stored_as)).copy_(value.detach())
            data = dense.view(-1).view(torch.uint8).numpy()
    elif isinstance(value, bool | int | float | complex) or hasattr(value, "__array__"):
        is_number, is_array = not hasattr(value, "__array__"), isinstance(value, np.ndarray)
        value = np.asarray(value)
        if is_number or value.dtype.kind in "OSUMm" or value.dtype.names:
            return {"number": value.item()} if is_number else {"other": f"an array of {value.dtype}"}
        dtype, address = value.dtype.name, value.ctypes.data if is_array else None
        strides = tuple(stride // value.itemsize for stride in value.strides)
        stored_as = _stored_as(dtype)
        value = value.astype(numpy_dtype(stored_as), copy=False)
        data = np.frombuffer(value.tobytes(), np.uint8) if value.size <= _MOST_RESULT_ELEMENTS else None
    else:
        return {"other": "None" if value is None else f"a {type(value).__name__}"}
    is_view = None if address is None else any(block.holds(address) for block in blocks)
    return {
        "dtype": dtype,
        "shape": tuple(value.shape),
        "strides": strides,
        "data": data,
        "stored_as": stored_as,
        "is_view": is_view,
    }


def _stored_as(dtype: str) -> str:
    """A result in an exotic dtype travels in a wide one."""
    return dtype if _PLAIN_DTYPE.fullmatch(dtype) else "complex128" if "complex" in dtype else "float64"


def _described(error: BaseException, file: str) -> Message:
    frames = list(traceback.walk_tb(error.__traceback__))
    theirs = [(frame.f_code.co_filename, line) for frame, line in frames if _is_theirs(frame.f_code, file)]
    last = error.__traceback__
    while last and last.tb_next:
        last = last.tb_next
    is_raise = last and dis.opname[last.tb_frame.f_code.co_code[last.tb_lasti]] == "RAISE_VARARGS"
    message, *origin = _CPP_ORIGIN.split(str(error))
    # TORCH_CHECK in the user's own C++, or torch._check straight from their Python.
    is_cpp_guard = bool(origin) and not _PYTORCH_SOURCE.search(origin[0])
    below = [
        frame.f_code.co_name
        for frame, _ in takewhile(lambda x: not _is_theirs(x[0].f_code, file), frames[::-1])
    ]
    is_python_guard = bool(theirs and below) and below[0] == "_check_with" and below[-1].startswith("_check")
    words = " ".join(message.split())
    return {
        "types": [base.__name__ for base in type(error).__mro__],
        "text": type(error).__name__ + (f": {words[:300]}" if words else ""),
        "place": f"{Path(theirs[-1][0]).name}:{theirs[-1][1]}" if theirs else "",
        "is_deliberate": bool(is_raise and _is_theirs(frames[-1][0].f_code, file)),
        "is_guard": is_cpp_guard or is_python_guard,
    }


def _is_theirs(code: CodeType, file: str) -> bool:
    path = code.co_filename
    is_python = path.startswith((_STANDARD_LIBRARY, "<")) and "-packages/" not in path
    return path == file or not (is_python or path.startswith(OURS) or _ARRAY_LIBRARY.search(path))


def _work(connection: Connection) -> None:
    faulthandler.enable()
    warnings.simplefilter("ignore")
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    while True:
        file, name, job = connection.recv()
        if isinstance(job, Form):
            connection.send(_example(job))
        elif isinstance(job, Pickled):
            connection.send(_unpickle(job))
        else:
            connection.send(
                call(file, name, job, lambda: connection.send(STARTED)) if job else describe(file, name)
            )


def _serve(control: socket.socket, preload: tuple[str, ...]) -> None:
    """For each connection that arrives, fork a worker, and tell its id and then its exit status."""
    with collector_paused():
        for name in preload:
            with contextlib.suppress(Exception):
                importlib.import_module(name)
        gc.freeze()  # or each worker's collections would walk all that was imported, and so copy its pages
    while descriptors := socket.recv_fds(control, 1, 1)[1]:
        if not (worker := os.fork()):
            try:
                control.close()
                os.set_inheritable(descriptors[0], False)
                _work(Connection(descriptors[0]))
            except Exception:
                traceback.print_exc()
            finally:
                os._exit(1)
        os.close(descriptors[0])
        control.sendall(STATUS.pack(worker))
        while not (ended := os.waitpid(worker, os.WNOHANG))[0]:
            if select.select([control], [], [], 0.02)[0]:  # only the parent's end makes it readable
                return
        control.sendall(STATUS.pack(os.waitstatus_to_exitcode(ended[1])))


def main(descriptor: int, device: str, *preload: str) -> None:
    if device.startswith("cpu"):
        hooks.interpret_once_imported()
    try:
        _serve(socket.socket(fileno=descriptor), preload)
    finally:
        os.killpg(os.getpid(), signal.SIGKILL)  # this process leads a session of its own
