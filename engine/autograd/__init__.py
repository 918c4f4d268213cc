"""Reverse-mode automatic differentiation. Importing this package attaches it to tensors and calls."""

from collections.abc import Callable
from typing import Any

from opscope.engine.autograd.backward import backward, grad
from opscope.engine.autograd.graph import History, Node, node_of, requires_grad
from opscope.engine.autograd.recording import Autograd
from opscope.engine.autograd.views import edge_of
from opscope.engine.core.blocks import Block
from opscope.engine.core.errors import OpError
from opscope.engine.core.modes import grad_mode, modes
from opscope.engine.core.tensor import Tensor, alias_of
from opscope.engine.core.words import type_name
from opscope.engine.dispatch import registry
from opscope.engine.dispatch.interceptors import on_tracked_storage


def no_grad(function: Callable[..., Any] | None = None) -> Any:
    """A block, or a decorated function, in which calls are not recorded."""
    return _block_or_decorated(function, enabled=False)


def enable_grad(function: Callable[..., Any] | None = None) -> Any:
    return _block_or_decorated(function, enabled=True)


def _block_or_decorated(function: Callable[..., Any] | None, *, enabled: bool) -> Any:
    block = Block(lambda: grad_mode(enabled))
    return block(function) if function else block


def is_grad_enabled() -> bool:
    return modes.grad_enabled


def _detach(tensor: Tensor) -> Tensor:
    """The same memory and version counter, with no history."""
    return alias_of(tensor)


def _grad_fn(tensor: Tensor) -> Node | None:
    edge_of(tensor)  # brings a view's history up to date
    return node_of(tensor)


def _requires_grad_(tensor: Tensor, requires_grad: bool = True) -> Tensor:
    """Make a leaf collect gradients, or stop it."""
    if not isinstance(requires_grad, bool):
        raise OpError("argument", f"requires_grad must be True or False, not {type_name(requires_grad)}")
    if _grad_fn(tensor):
        if not requires_grad:
            raise OpError(
                "autograd", "only a leaf can stop requiring grad; use detach() on a computed tensor"
            )
        return tensor
    if requires_grad and not tensor.dtype.is_inexact:
        raise OpError(
            "autograd", f"only floating-point and complex tensors can require grad, not {tensor.dtype}"
        )
    tensor._history = History(requires_grad=requires_grad, grad=_grad(tensor))
    if requires_grad:
        tensor._base = None  # a leaf is the base of its own views
        tensor.storage.tracked = True
    return tensor


def _grad(tensor: Tensor) -> Tensor | None:
    return tensor._history.grad if tensor._history else None


def _set_grad(tensor: Tensor, grad: Tensor | None) -> None:
    wanted = (tensor.shape, tensor.dtype, tensor.device)
    if grad is not None and (not isinstance(grad, Tensor) or (grad.shape, grad.dtype, grad.device) != wanted):
        raise OpError(
            "autograd", f"grad must be None, or a tensor whose shape, dtype and device are {wanted}"
        )
    if not _grad_fn(tensor):
        tensor._history = tensor._history or History(requires_grad=False)
    tensor._history.grad = grad


def _set_data(tensor: Tensor, data: Tensor) -> None:
    """Give a leaf other values, unseen by autograd. `leaf.data -= step` ends with this."""
    if not isinstance(data, Tensor):
        raise OpError("argument", f"data must be a Tensor, not {type_name(data)}")
    if all(getattr(data, x) == getattr(tensor, x) for x in ("storage", "meta", "offset", "_flips")):
        return
    if _grad_fn(tensor) or (data.shape, data.dtype, data.device) != (
        tensor.shape,
        tensor.dtype,
        tensor.device,
    ):
        raise OpError(
            "unsupported", "only a leaf can be given other data, of its own shape, dtype and device"
        )
    tensor._flips = data._flips
    data.storage.tracked |= tensor.storage.tracked
    tensor.storage, tensor.meta, tensor.offset, tensor._base = data.storage, data.meta, data.offset, None


on_tracked_storage.append(Autograd())
registry.FUNCTIONS["autograd.grad"] = grad
registry.add_method("backward", backward)
registry.add_method("detach", _detach)
registry.add_method("requires_grad_", _requires_grad_)
registry.add_property("requires_grad", requires_grad, _requires_grad_)
registry.add_property("grad", _grad, _set_grad)
registry.add_property("grad_fn", _grad_fn)
registry.add_property("is_leaf", lambda tensor: _grad_fn(tensor) is None)
registry.add_property("data", _detach, _set_data)
