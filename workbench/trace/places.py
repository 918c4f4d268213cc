"""Where the call that is being dispatched comes from: its line, module and phase.

This runs for every call, so all that can be is worked out once for each code object or place.
"""

import sys
import threading
from contextlib import ExitStack
from dataclasses import dataclass, replace
from itertools import islice
from types import CodeType, FrameType
from typing import Any, NamedTuple

from opscope.workbench.calls import Phase, Site
from opscope.workbench.hosting.frames import Owner, owner_of, torch_folder
from opscope.workbench.trace.encoding import storable
from opscope.workbench.trace.modules import ModulePath, ModuleTracker, Running

_REMEMBERED_NODES = 2**18  # of each thread; the backward call of an older node gets the line of `backward`
# What a frame says of the calls beneath it.
_BUILDS, _OPTIMISES, _CALLS_CLOSURE, _RECOMPUTES, _IS_FORWARD = (2**bit for bit in range(5))
_BUILDING_FUNCTIONS = frozenset({"_apply", "apply", "load_state_dict", "reset_parameters"})
_BUILDING_IN_TORCH = frozenset({"_init_group", "__deepcopy__"})


@dataclass(frozen=True, eq=False)
class Place:
    """There is one instance for each, so that a call's likeness can hold it by identity."""

    site: Site
    caller: tuple[str, int]  # the innermost line of the user's own
    model: str
    instruction: int
    is_building: bool
    is_recomputed: bool  # under a checkpoint, in the backward pass
    span: tuple[int, ...]  # of the site's expression, as `co_positions` gives it


Position = tuple[int, int]  # the id() of a code object, and the offset of an instruction in it


class _Stack(NamedTuple):
    """The innermost position of each kind in a stretch of the stack."""

    inner: Position | None  # in torch, or outside it
    site: Position | None
    caller: Position | None
    activity: int
    module: ModulePath | None  # one whose `forward` was called directly, which no hook sees


class _Code(NamedTuple):
    is_skipped: bool
    is_site: bool
    is_users: bool
    activity: int
    code: CodeType  # kept, so that its id() stays its own


class _Thread(threading.local):
    def __init__(self) -> None:
        self.forward_places: list[Place | None] = []  # a ring, by the numbers of autograd's nodes
        self.next_node = -1
        self.last_place: Place | None = None


class Places:
    def __init__(self, torch: Any, undo: ExitStack, *, models_exist: bool) -> None:
        self._torch = torch
        self._tracker = ModuleTracker(torch, undo, models_exist=models_exist)
        self._modules = self._tracker.thread
        self._codes: dict[int, _Code] = {}
        self._places: dict[tuple[Any, ...], Place] = {}
        self._instructions: dict[tuple[Position | None, Position | None], int] = {}
        self._thread = _Thread()
        self._first_threads_places = self._thread.forward_places
        self._current_node = torch._C._current_autograd_node
        self._next_node = torch._C._autograd._get_sequence_nr

    def current(self) -> Place:
        thread, running = self._thread, self._modules.running
        stack = self._scan(sys._getframe(3), running, len(running))
        key = (running[-1].name if running else None, stack)
        if not (place := self._places.get(key)):
            place = self._places[key] = self._new_place(*key)
        if node := self._current_node():
            place = self._backward(place, node, is_recomputed=bool(running) and running[-1].is_recomputed)
        if (next_node := self._next_node()) != thread.next_node:
            self._note_nodes(place, next_node)
        thread.last_place = place
        return place

    def _scan(self, frame: FrameType | None, running: list[Running], depth: int) -> tuple[Any, ...]:
        """The fields of a `_Stack`. What lies above a running module is scanned once for all its calls."""
        codes, activity, inner, site, caller, direct = self._codes, 0, None, None, None, None
        module = running[depth - 1] if depth else None
        last = module and module.frame
        while frame is not last and frame:
            code = codes.get(key := id(frame.f_code)) or self._classify(frame)
            if not code.is_skipped:
                position = key, frame.f_lasti
                inner = inner or position
                if code.is_site:
                    site = site or position
                    caller = caller or (position if code.is_users else None)
                if code.activity and not running:
                    if code.activity & _CALLS_CLOSURE and site and not activity & _OPTIMISES:
                        break
                    if code.activity & _IS_FORWARD:
                        direct = direct or self._tracker.name_of(_receiver(frame))
                    activity |= code.activity
            frame = frame.f_back
        if module and frame and not caller:
            module.above = module.above or self._scan(frame.f_back, running, depth - 1)
            site, caller = site or module.above[1], module.above[2]
        return inner, site, caller, activity, direct

    def _new_place(self, module: ModulePath | None, fields: tuple[Any, ...]) -> Place:
        stack = _Stack(*fields)
        module = module or stack.module
        phase: Phase = "optimiser" if stack.activity & _OPTIMISES else "forward"
        return Place(
            Site(*self._line(stack.site), phase, "", module.path if module else None),
            self._line(stack.caller),
            module.model if module else "",
            self._instructions.setdefault((stack.site, stack.caller), len(self._instructions)),
            is_building=bool(stack.activity & _BUILDS),
            is_recomputed=bool(stack.activity & _RECOMPUTES),
            span=self._span(stack.site),
        )

    def _span(self, position: Position | None) -> tuple[int, ...]:
        if not position:
            return ()
        spans = islice(self._codes[position[0]].code.co_positions(), position[1] // 2, None)
        return tuple(number for number in next(spans, ()) if number is not None)

    def _line(self, position: Position | None) -> tuple[str, int]:
        if not position:
            return "", 0
        code, offset = self._codes[position[0]].code, position[1]
        line = next((line for start, end, line in code.co_lines() if start <= offset < end), None)
        return storable(code.co_filename), line or code.co_firstlineno

    def _classify(self, frame: FrameType) -> _Code:
        code, owner = frame.f_code, owner_of(frame)
        activity = self._activity(frame, owner)
        is_skipped = owner in (Owner.OPSCOPE, Owner.PYTHON)
        is_site = owner in (Owner.USER, Owner.PACKAGE)
        found = self._codes[id(code)] = _Code(is_skipped, is_site, owner is Owner.USER, activity, code)
        return found

    def _activity(self, frame: FrameType, owner: Owner) -> int:
        name, home = frame.f_code.co_name, frame.f_globals.get("__name__", "")
        activity = 0
        if name in ("__init__", "forward", *_BUILDING_FUNCTIONS):
            if isinstance(_receiver(frame), self._torch.nn.Module):
                activity = _IS_FORWARD if name == "forward" else _BUILDS
        elif owner is Owner.TORCH:
            if name in _BUILDING_IN_TORCH or home in ("torch.nn.init", "torch.serialization"):
                activity = _BUILDS
            elif name == "recompute_fn":
                activity = _RECOMPUTES
        if frame.f_code.co_filename.startswith(torch_folder("optim")):
            # An optimiser of the user's own runs under torch's wrapper. Other code beneath is a closure.
            activity |= _OPTIMISES | _CALLS_CLOSURE * (name != "wrapper")
        return activity

    def _backward(self, here: Place, node: Any, is_recomputed: bool) -> Place:
        # Autograd's own threads, one for each GPU, make no nodes.
        ring = self._thread.forward_places if here.site.file else self._first_threads_places
        number, forward = node._sequence_nr(), None
        is_forgotten = here.site.file and not 0 < self._next_node() - number <= _REMEMBERED_NODES
        if ring and number < 2**63 and not is_forgotten and not (is_recomputed or here.is_recomputed):
            forward = ring[number % _REMEMBERED_NODES]
        key = (here, forward, node.name())
        if not (place := self._places.get(key)):
            source = forward or here
            site = source.site._replace(phase="backward", node=node.name().removeprefix("torch::autograd::"))
            place = self._places[key] = replace(source, site=site, is_building=False)
        return place

    def _note_nodes(self, place: Place, next_node: int) -> None:
        """Autograd makes an op's node just before the op arrives. Any earlier one is the last op's doing."""
        thread = self._thread
        if thread.next_node >= 0:
            ring = thread.forward_places
            if not ring:
                ring += [None] * _REMEMBERED_NODES
            for number in range(max(thread.next_node, next_node - _REMEMBERED_NODES), next_node - 1):
                ring[number % _REMEMBERED_NODES] = thread.last_place
            ring[(next_node - 1) % _REMEMBERED_NODES] = place
        thread.next_node = next_node

    def start_thread(self) -> None:
        """Nodes that were made before now have no known place."""
        self._thread.next_node = self._next_node()


def _receiver(frame: FrameType) -> Any:
    """A method's `self`, whatever it calls it."""
    return frame.f_locals.get(frame.f_code.co_varnames[0]) if frame.f_code.co_argcount else None
