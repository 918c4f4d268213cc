"""Which `nn.Module` is running, by its path in the largest model that holds it."""

import gc
import sys
import threading
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from types import FrameType
from typing import Any, NamedTuple
from weakref import WeakValueDictionary, ref


class ModulePath(NamedTuple):
    model: str  # the class of the outermost module
    path: str  # as in `named_modules`, or that class for the outermost itself


@dataclass(slots=True)
class Running:
    module: Any
    name: ModulePath
    frame: FrameType  # that which calls its `forward`
    is_recomputed: bool  # it was called by the backward pass, as under a checkpoint
    above: Any = None  # what `places` found in the stack above it


class _Stacks(threading.local):
    def __init__(self) -> None:
        self.running: list[Running] = []


class ModuleTracker:
    def __init__(self, torch: Any, undo: ExitStack, *, models_exist: bool) -> None:
        self._torch = torch
        self.thread = _Stacks()
        # By id(), since a module may define equality, and may die.
        self._names: dict[int, tuple[ref[Any], ModulePath]] = {}
        self._parents: WeakValueDictionary[int, Any] = WeakValueDictionary()
        self._guests: dict[int, str] = {}  # the paths of those that no model holds
        hooks = torch.nn.modules.module
        undo.enter_context(hooks.register_module_forward_pre_hook(self._enter))
        undo.enter_context(hooks.register_module_forward_hook(self._leave, always_call=True))
        undo.enter_context(hooks.register_module_module_registration_hook(self._adopt))
        for candidate in gc.get_objects() if models_exist else ():
            if issubclass(type(candidate), torch.nn.Module) and vars(candidate).get("_modules"):
                self._parents[id(candidate)] = candidate

    def _adopt(self, parent: Any, name: str, child: Any) -> None:
        self._parents[id(parent)] = parent

    def name_of(self, module: Any) -> ModulePath | None:
        if not isinstance(module, self._torch.nn.Module):
            return None
        if id(module) not in self._names:
            self._name(module)
        return self._names[id(module)][1]

    def _enter(self, module: Any, args: Any) -> None:
        if id(module) not in self._names:
            self._name(module)
        elif id(module) in self._guests and self.thread.running:
            self._move(module)
        is_recomputed = self._torch._C._current_autograd_node() is not None
        self.thread.running.append(
            Running(module, self._names[id(module)][1], sys._getframe(1), is_recomputed)
        )

    def _leave(self, module: Any, args: Any, result: Any) -> None:
        running = self.thread.running
        while running and running.pop().module is not module:  # an interrupt skips this hook
            pass

    def _name(self, module: Any) -> None:
        """Name it and all the others of its model. One that no model holds goes under its caller."""
        root = self._outermost(module)
        model, prefix = type(root).__name__, ""
        if root is module and self.thread.running:
            model, prefix = self._under_caller(module)
            self._guests[id(module)] = prefix
        for path, member in [*root.named_modules(prefix=prefix), (type(module).__name__, module)]:
            key = id(member)
            if key not in self._names:
                forget = ref(member, partial(self._forget, key))
                self._names[key] = forget, ModulePath(model, path or model)

    def _forget(self, key: int, _: Any) -> None:
        self._names.pop(key, None)
        self._guests.pop(key, None)

    def _under_caller(self, module: Any) -> ModulePath:
        model, caller = self.thread.running[-1].name
        return ModulePath(model, f"{caller}.{type(module).__name__}")

    def _move(self, guest: Any) -> None:
        """Every layer may call the same one, and its calls belong to the layer at hand."""
        old, (model, new) = self._guests[id(guest)], self._under_caller(guest)
        self._guests[id(guest)] = new
        for path, member in guest.named_modules():
            forget, name = self._names.get(id(member), (None, None))
            if forget and name and name.path == f"{old}.{path}".rstrip("."):
                self._names[id(member)] = forget, ModulePath(model, f"{new}.{path}".rstrip("."))

    def _outermost(self, module: Any) -> Any:
        """`generate` calls a model's encoder directly, and the path should still start at the model."""
        holders: dict[int, list[Any]] = {}
        for parent in list(self._parents.values()):
            for child in vars(parent).get("_modules", {}).values():
                holders.setdefault(id(child), []).append(parent)
        ancestors, pending = {id(module): module}, [module]
        while pending:
            found = {id(x): x for x in holders.get(id(pending.pop()), ()) if id(x) not in ancestors}
            ancestors |= found
            pending += found.values()
        return max(ancestors.values(), key=lambda ancestor: sum(1 for _ in ancestor.modules()))
