"""Seeing each ATen call of the script, in its own process, and telling repeats from new calls."""

import hashlib
import io
import os
import sys
import sysconfig
import threading
from collections import OrderedDict
from collections.abc import Iterator
from functools import cache
from importlib import import_module
from itertools import count
from types import FrameType
from typing import Any

from opscope.workbench.record.journal import Captured, Operand, Phase, Site, first_line, repeat_line, span_of

_REMEMBERED_NODES = 200_000
# Scalars that choose another kernel, or let one skip an operand.
_TELLING_SCALARS = frozenset({0, 1, -1, 2, -2, 3, 0.5, -0.5, float("inf"), float("-inf")})
_POSITIONS = frozenset({"index", "start", "end", "storage_offset"})
_SCALAR_TYPES = ("number", "float", "Tensor", "Optional[number]", "Optional[float]", "List[number]")
_PLACEMENT = frozenset({"device", "pin_memory", "non_blocking", "generator", "implicit"})
_LIBRARIES = tuple(sysconfig.get_path(name) + os.sep for name in ("stdlib", "purelib", "platlib"))
_OURS = os.path.dirname(__file__) + os.sep


class _Indescribable(Exception):
    pass


class _Description:
    """One call's arguments, as they are before it runs."""

    def __init__(self, torch: Any, args: dict[str, Any], kwargs: dict[str, Any]) -> None:
        self._torch = torch
        self._numbers: dict[int, int] = {}
        self.storages: list[list[tuple[Any, Operand]]] = []  # the tensors over each
        self.args: dict[str, Any] = {}
        self.kwargs: dict[str, Any] = {}
        self.obstacle = ""
        try:
            self.args, self.kwargs = self._described(args), self._described(kwargs)
        except _Indescribable as error:
            self.obstacle = str(error)

    def _described(self, arguments: dict[str, Any]) -> dict[str, Any]:
        return {
            name: self._value(value)
            for name, value in arguments.items()
            if name not in _PLACEMENT and value is not self._torch.strided
        }

    def _value(self, value: Any) -> Any:
        if value is None or type(value) in (bool, int, float):
            return value
        if isinstance(value, self._torch.Tensor):
            layout = layout_of(self._torch, value)
            number = self._numbers.setdefault(value.untyped_storage()._cdata, len(self._numbers))
            if number == len(self.storages):
                self.storages.append([])
            self.storages[number].append((value, operand := Operand(*layout, number)))
            return operand
        if isinstance(value, list | tuple):
            return tuple(map(self._value, value))
        if isinstance(value, complex):
            return f"complex({value.real}, {value.imag})"
        if isinstance(value, str | self._torch.dtype | self._torch.memory_format):
            return repr(value)
        raise _Indescribable(f"an argument is a {type(value).__name__}")

    def likeness(self, value: Any, may_vary: bool) -> Any:
        """What repeats have in common. A step size or a batch's place in the data set is not part of it."""
        if isinstance(value, Operand):
            anchor = self.storages[value.storage][0][1].offset
            return value.dtype, value.shape, value.strides, value.storage, value.offset - anchor, anchor > 0
        if isinstance(value, tuple):
            return tuple(self.likeness(item, may_vary) for item in value)
        if type(value) in (int, float) and may_vary and value not in _TELLING_SCALARS:
            return type(value)
        return type(value), value

    def contents(self) -> list[Any]:
        """A copy of the part of each storage that the operands reach."""
        spans = [(group[0][0], span_of(operand for _, operand in group)) for group in self.storages]
        return [x.detach().as_strided((len(span),), (1,), span.start).clone() for x, span in spans]


def layout_of(torch: Any, tensor: Any) -> tuple[str, tuple[int, ...], tuple[int, ...], int]:
    if tensor.is_nested or tensor.layout is not torch.strided:
        raise _Indescribable("a tensor is nested or sparse")
    if tensor.is_meta:
        raise _Indescribable("a tensor is on the meta device")
    if tensor.is_conj() or tensor.is_neg():
        raise _Indescribable("a tensor is a lazily conjugated view")
    if type(tensor).__torch_dispatch__ is not torch.Tensor.__torch_dispatch__:
        raise _Indescribable(f"a tensor is a {type(tensor).__name__}")
    dtype = str(tensor.dtype).removeprefix("torch.")
    return dtype, tuple(tensor.shape), tensor.stride(), tensor.storage_offset()


class _Schema:
    def __init__(self, torch: Any, func: Any) -> None:
        arguments = func._schema.arguments
        name = func._schema.name.removeprefix("aten::")
        self.op = name.removeprefix("_foreach_")
        self.foreach = name if name != self.op else ""
        self.names = [argument.name for argument in arguments]
        self.outs = [argument.name for argument in arguments if argument.is_out]
        self.writes = func._schema.is_mutable
        self.scalars = {argument.name for argument in arguments if str(argument.type) in _SCALAR_TYPES}
        self.is_composite = name != func._schema.name and torch._C._dispatch_has_kernel_for_dispatch_key(
            func.name(), "CompositeImplicitAutograd"
        )

    def parts(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Iterator[tuple[Any, Any]]:
        """The positional and keyword arguments by name: once, or for each tensor of a foreach op."""
        named = dict(zip(self.names, args, strict=False))
        keywords = {name: value for name, value in kwargs.items() if name not in self.outs}
        if outs := [kwargs[name] for name in self.outs]:
            keywords["out"] = outs[0] if len(outs) == 1 else outs
        if not self.foreach:
            yield named, keywords
            return
        if hasattr(named.get("scalars"), "tolist"):
            named["scalars"] = named["scalars"].tolist()
        for k in range(next(len(value) for value in args if isinstance(value, list | tuple))):
            yield _item(named, k), _item(keywords, k)


def _item(arguments: dict[str, Any], k: int) -> dict[str, Any]:
    return {name: value[k] if isinstance(value, list | tuple) else value for name, value in arguments.items()}


def _watch_new_threads(mode: Any) -> None:
    """A mode holds for one thread."""
    start = threading.Thread.start

    def start_watched(thread: Any) -> None:
        run = thread.run

        def run_watched() -> None:
            del thread.run
            with mode:
                run()

        thread.run = run_watched
        start(thread)

    threading.Thread.start = start_watched  # type: ignore[method-assign, assignment]


class Watcher:
    def __init__(self, pipe: int, script: str, values_folder: str) -> None:
        self._pipe: int | None = pipe
        self._script, self._values_folder = script, values_folder
        self._seen: dict[Any, tuple[int, Any]] = {}  # a call's likeness: its number and its exact arguments
        self._forward_lines: OrderedDict[tuple[int, int], tuple[str, int]] = OrderedDict()
        self._numbers = count()
        self._lock = threading.Lock()
        os.register_at_fork(after_in_child=self._leave)

    def _leave(self) -> None:
        """A forked process, such as a data loader's, numbers its calls apart and so must keep quiet."""
        if self._pipe is not None:
            os.close(self._pipe)
        self._pipe = None

    def start(self, torch: Any) -> None:
        self._torch = torch
        self._schema = cache(lambda func: _Schema(torch, func))
        self._optimisers = os.path.join(os.path.dirname(torch.__file__), "optim", "")
        dispatch = self._dispatch

        class Mode(import_module("torch.utils._python_dispatch").TorchDispatchMode):  # type: ignore[misc]
            supports_higher_order_operators = True

            @classmethod
            def _should_skip_dynamo(cls) -> bool:
                return False  # it is switched off, and takes seconds to import

            def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
                return dispatch(func, args, kwargs or {})

        self._mode = Mode()
        self._mode.__enter__()
        self._first_thread = threading.get_ident()
        _watch_new_threads(self._mode)

    def _dispatch(self, func: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if self._pipe is None or func.namespace in ("profiler", "prim", "higher_order"):
            return func(*args, **kwargs)
        schema = self._schema(func)
        if schema.is_composite:  # inference mode lets `linear` and its kind through whole
            with self._mode:
                return func._op_dk(self._torch._C.DispatchKey.CompositeImplicitAutograd, *args, **kwargs)
        place = self._place()
        parts = [_Description(self._torch, *part) for part in schema.parts(args, kwargs)]
        before = [self._contents(part) if schema.writes else None for part in parts]
        try:
            result = func(*args, **kwargs)
        except Exception as error:
            self._tell(Captured(schema.op, place[0], obstacle=f"PyTorch raised {type(error).__name__}"))
            raise
        outcomes = (args[0] if result is None else result) if schema.foreach else [result]
        for part, contents, outcome in zip(parts, before, outcomes, strict=False):
            self._note(schema, place, part, contents, outcome)
        return result

    def _contents(self, part: _Description) -> list[Any] | None:
        return part.contents() if self._values_folder and not part.obstacle else None

    def _note(
        self, schema: _Schema, place: tuple[Site, Any], part: _Description, before: Any, outcome: Any
    ) -> None:
        call = Captured(schema.op, place[0], part.args, part.kwargs, (), schema.foreach, part.obstacle)
        listed = outcome if isinstance(outcome, list | tuple) else [outcome]
        tensors = [x for x in listed if isinstance(x, self._torch.Tensor)]
        try:
            call.results = tuple(Operand(*layout_of(self._torch, x), 0) for x in tensors)
        except _Indescribable as error:
            call.obstacle = str(error)
        if call.obstacle:
            self._tell(Captured(call.op, call.site, foreach=call.foreach, obstacle=call.obstacle))
            return
        arguments = tuple(
            (
                name,
                (name in _POSITIONS and type(value) is int) or part.likeness(value, name in schema.scalars),
            )
            for name, value in (part.args | part.kwargs).items()
        )
        likeness = (schema, place, arguments, tuple(result[:3] for result in call.results))
        if self._values_folder and likeness not in self._seen:
            call.storage_files = tuple(map(self._save, before or part.contents()))
            call.result_files = tuple(map(self._save, tensors))
        self._tell(call, likeness)

    def _tell(self, call: Captured, likeness: Any = None) -> None:
        likeness = likeness or (call.op, call.site, call.obstacle)
        exact = call.args, call.kwargs
        with self._lock:
            if known := self._seen.get(likeness):
                self._write(repeat_line(known[0], known[1] != exact))
            else:
                self._write(first_line(number := next(self._numbers), call))
                self._seen[likeness] = number, exact

    def _write(self, line: bytes) -> None:
        """Unbuffered, so that a crash loses nothing."""
        while line and self._pipe is not None:
            line = line[os.write(self._pipe, line) :]

    def _save(self, tensor: Any) -> str:
        """Write a .npy file that is named after its contents. What NumPy has no dtype for is widened."""
        tensor = tensor.detach().cpu()
        try:
            array = (tensor.float() if tensor.dtype is self._torch.bfloat16 else tensor).numpy()
        except TypeError:
            return ""  # the engine lacks this dtype too, so no case will name the file
        data = io.BytesIO()
        import_module("numpy").save(data, array.copy(order="C"))
        name = f"{hashlib.sha256(data.getbuffer()).hexdigest()[:16]}.npy"
        with open(os.path.join(self._values_folder, name), "wb") as file:
            file.write(data.getbuffer())
        return name

    def _place(self) -> tuple[Site, Any]:
        """The user's line, and the instruction that made the call, which may be deep in a library."""
        phase: Phase = "forward"
        line, instruction = ("", 0), None
        frame: FrameType | None = sys._getframe(1)
        while frame and not line[0]:
            file = frame.f_code.co_filename
            if not file.startswith((_OURS, "<")):
                instruction = instruction or (file, frame.f_lineno, frame.f_lasti)
                if file == self._script or not (file.startswith(_LIBRARIES) or "-packages" + os.sep in file):
                    line = file, frame.f_lineno or 0
                elif file.startswith(self._optimisers):
                    phase = "optimiser"
            frame = frame.f_back
        # Each thread numbers its nodes apart. Autograd's own threads, one for each GPU, make none.
        thread = threading.get_ident() if instruction else self._first_thread
        if node := self._torch._C._current_autograd_node():
            forward = self._forward_lines.get((thread, node._sequence_nr()), line)
            return Site(*forward, "backward", node.name().removeprefix("torch::autograd::")), instruction
        # Autograd makes an op's node just before the op arrives here.
        self._forward_lines.setdefault((thread, self._torch._C._autograd._get_sequence_nr() - 1), line)
        if len(self._forward_lines) > _REMEMBERED_NODES:
            self._forward_lines.popitem(last=False)
        return Site(*line, phase), instruction
