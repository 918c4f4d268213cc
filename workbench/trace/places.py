"""Where the call that is being dispatched comes from: its line, module and phase.

This runs for every call, so all that can be is worked out once for each code object or place.
"""

import sys
import threading
from contextlib import ExitStack
from dataclasses import dataclass, replace
from importlib import import_module
from types import CodeType, FrameType
from typing import Any, NamedTuple

from opscope.workbench.calls import Phase, Site
from opscope.workbench.trace.encoding import storable
from opscope.workbench.trace.frames import Owner, owner_of, torch_folder
from opscope.workbench.trace.modules import ModulePath, ModuleTracker, Running

_REMEMBERED_NODES = 2**18  # of each thread; the backward call of an older node gets the line of `backward`
_BUILDS, _OPTIMISES, _MAKES_STATE = 1, 2, 4
_BUILDING_FUNCTIONS = frozenset({"_apply", "apply", "load_state_dict", "reset_parameters"})


@dataclass(frozen=True, eq=False)
class Place:
    """There is one instance for each, so that a call's likeness can hold it by identity."""

    site: Site
    caller: tuple[str, int]  # the innermost line of the user's own
    model: str
    instruction: int
    is_building: bool


Position = tuple[int, int]  # the id() of a code object, and the offset of an instruction in it


class _Stack(NamedTuple):
    """The innermost position of each kind in a stretch of the stack."""

    inner: Position | None  # in torch, or outside it
    site: Position | None
    caller: Position | None
    activity: int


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
        self.is_stepping = False


class Places:
    def __init__(self, torch: Any, undo: ExitStack, *, models_exist: bool) -> None:
        self._torch = torch
        self._modules = ModuleTracker(torch, undo, models_exist=models_exist).thread
        self._codes: dict[int, _Code] = {}
        self._places: dict[tuple[Any, ...], Place] = {}
        self._instructions: dict[tuple[Position | None, Position | None], int] = {}
        self._thread = _Thread()
        self._first_threads_places = self._thread.forward_places
        self._current_node = torch._C._current_autograd_node
        self._next_node = torch._C._autograd._get_sequence_nr
        hooks = import_module("torch.optim.optimizer")
        undo.enter_context(hooks.register_optimizer_step_pre_hook(self._stepping(True)))
        undo.enter_context(hooks.register_optimizer_step_post_hook(self._stepping(False)))

    def _stepping(self, state: bool) -> Any:
        return lambda *_: setattr(self._thread, "is_stepping", state)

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
        codes, activity, inner, site, caller = self._codes, 0, None, None, None
        module = running[depth - 1] if depth else None
        last = module and module.frame
        while frame is not last and frame:
            code = codes.get(key := id(frame.f_code)) or self._classify(frame)
            if not code.is_skipped:
                position = key, frame.f_lasti
                inner, activity = inner or position, activity | code.activity
                if code.is_site:
                    site = site or position
                    if code.is_users:
                        caller = caller or position
                        # An optimiser of the user's own runs under torch's wrapper, further up.
                        if module or not self._thread.is_stepping:
                            return inner, site, caller, activity
            frame = frame.f_back
        if module and frame:
            module.above = module.above or self._scan(frame.f_back, running, depth - 1)
            site, caller = site or module.above[1], module.above[2]
        return inner, site, caller, activity

    def _new_place(self, module: ModulePath | None, fields: tuple[Any, ...]) -> Place:
        stack = _Stack(*fields)
        phase: Phase = "optimiser" if stack.activity & _OPTIMISES and not module else "forward"
        return Place(
            Site(*self._line(stack.site), phase, "", module.path if module else None),
            self._line(stack.caller),
            module.model if module else "",
            self._instructions.setdefault((stack.site, stack.caller), len(self._instructions)),
            bool(stack.activity & (_BUILDS | _MAKES_STATE)) and not module,
        )

    def _line(self, position: Position | None) -> tuple[str, int]:
        if not position:
            return "", 0
        code, offset = self._codes[position[0]].code, position[1]
        line = next((line for start, end, line in code.co_lines() if start <= offset < end), None)
        return storable(code.co_filename), line or code.co_firstlineno

    def _classify(self, frame: FrameType) -> _Code:
        code, owner = frame.f_code, owner_of(frame)
        activity = 0
        if code.co_filename.startswith(torch_folder("optim")):
            activity = _OPTIMISES | _MAKES_STATE * (code.co_name == "_init_group")
        elif code.co_name == "__init__" or code.co_name in _BUILDING_FUNCTIONS:
            activity = _BUILDS * isinstance(frame.f_locals.get("self"), self._torch.nn.Module)
        elif frame.f_globals.get("__name__") in ("torch.nn.init", "torch.serialization"):
            activity = _BUILDS
        is_skipped = owner in (Owner.OPSCOPE, Owner.PYTHON)
        is_site = owner in (Owner.USER, Owner.PACKAGE)
        found = self._codes[id(code)] = _Code(is_skipped, is_site, owner is Owner.USER, activity, code)
        return found

    def _backward(self, here: Place, node: Any, is_recomputed: bool) -> Place:
        # Autograd's own threads, one for each GPU, make no nodes.
        ring = self._thread.forward_places if here.site.file else self._first_threads_places
        number, forward = node._sequence_nr(), None
        is_forgotten = here.site.file and not 0 < self._next_node() - number <= _REMEMBERED_NODES
        if ring and number < 2**63 and not is_forgotten and not is_recomputed:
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
