"""The graph that backward walks, and each tensor's place in it."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import count
from threading import Lock
from typing import NamedTuple

from opscope.engine.core.meta import TensorMeta
from opscope.engine.core.tensor import Tensor, alias_of

Gradients = Sequence[Tensor | None]

_creation_order = count()


class Edge(NamedTuple):
    """Where the gradient of one input goes: to a result of an earlier node, or to a leaf."""

    target: "Node | Tensor"
    output: int
    meta: TensorMeta  # the gradient must have this shape and dtype


class Node(ABC):
    """One recorded call. A node's edges always lead to nodes that were made before it."""

    def __init__(self, name: str, edges: Sequence[Edge | None], outputs: int = 1) -> None:
        self.name = name
        self.edges = edges
        self.outputs = outputs
        self.order = next(_creation_order)

    def __repr__(self) -> str:
        return f"<{self.name} backward>"

    @abstractmethod
    def backward(self, grads: Gradients) -> Gradients:
        """From a gradient for each result, one for each edge. None stands for zeros."""

    def release(self) -> None:  # noqa: B027
        """Drop the saved tensors, if there are any."""


@dataclass
class History:
    node: Node | None = None  # None for a leaf
    output: int = 0
    requires_grad: bool = True
    base_node: Node | None = None  # for a view: its base's node when `node` was made
    grad: Tensor | None = None
    accumulating: Lock = field(default_factory=Lock)  # several threads may add to one `grad`

    @staticmethod
    def unrecorded() -> "History":
        return History(requires_grad=False)


def attach(tensor: Tensor, node: Node, output: int = 0) -> None:
    base_node = None if tensor._base is None else node_of(tensor._base)
    tensor._history = History(node, output, base_node=base_node)
    tensor.storage.tracked = True


def node_of(tensor: Tensor) -> Node | None:
    return tensor._history.node if tensor._history else None


def requires_grad(tensor: Tensor) -> bool:
    if tensor._history:
        return bool(tensor._history.requires_grad)
    # A view gains a history when something differentiable is written into its base.
    return tensor._base is not None and node_of(tensor._base) is not None and tensor.dtype.is_inexact


def bare_alias(tensor: Tensor) -> Tensor:
    """The same memory with no history and no names: as in PyTorch, gradients ignore names."""
    return alias_of(tensor, tensor.meta.replace(names=None))
