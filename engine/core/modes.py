"""The per-thread settings that PyTorch has too. `dispatch.interceptors` has what watches or alters calls."""

import threading
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from functools import cache, partial
from typing import Any

from opscope.engine.core.blocks import Block
from opscope.engine.core.device import CPU, CUDA, CUDA_SIM, Device, as_device


@cache
def _key(grad_enabled: bool, device: Device, is_fusing: bool = False) -> str:
    return device.type + " without grad" * (not grad_enabled) + " fusing" * is_fusing


class _Modes(threading.local):
    plan_only = False  # new storage has no data and no kernel runs
    grad_enabled = True
    default_device = CPU
    queue: Any = None  # the engine.fusion.waiting.Queue in which launches wait
    key: object = _key(True, CPU)  # all of these in one, since each costs time to read. None when planning

    def __setattr__(self, name: str, value: object) -> None:
        super().__setattr__(name, value)
        super().__setattr__(
            "key", None if self.plan_only else _key(self.grad_enabled, self.default_device, bool(self.queue))
        )


modes = _Modes()


@contextmanager
def assigned(owner: object, attribute: str, value: object) -> Iterator[None]:
    """Give an attribute a value for the length of a block."""
    before = getattr(owner, attribute)
    setattr(owner, attribute, value)
    try:
        yield
    finally:
        setattr(owner, attribute, before)


def plan_only(enabled: bool = True) -> Block:
    """Make tensors of metadata alone: calls are checked and planned, and touch no data."""
    return Block(partial(assigned, modes, "plan_only", enabled))


def grad_mode(enabled: bool) -> AbstractContextManager[None]:
    return assigned(modes, "grad_enabled", enabled)


def default_device(device: Device | str) -> Block:
    """Put the tensors of factories that name no device on `device`. cuda-sim also stands in for cuda."""
    return Block(partial(assigned, modes, "default_device", as_device(device)))


def chosen_device(device: Device | str) -> Device:
    """The device that a call gets when it asks for `device`."""
    named = as_device(device)
    return CUDA_SIM if named is CUDA and modes.default_device is CUDA_SIM else named
