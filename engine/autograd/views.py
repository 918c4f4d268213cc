"""Gradients for tensors that share memory, when one of them is written in place.

A write through a view is recorded on the view's base. Each other view of that base then finds its
history out of date, and gets a new one that leads to the base by position in memory.
"""

from typing import NamedTuple

from opscope.engine.autograd.graph import Edge, Gradients, Node, attach, node_of, requires_grad
from opscope.engine.core.errors import OpError
from opscope.engine.core.meta import TensorMeta
from opscope.engine.core.overlap import byte_distance, overlaps_itself
from opscope.engine.core.strides import ceil_div
from opscope.engine.core.tensor import CONJUGATED, NEGATED, Tensor, allocate, flipped, view_of
from opscope.engine.dispatch.trace import label_of


class _Placement(NamedTuple):
    """Where a view lies within its base."""

    base: TensorMeta
    view: TensorMeta
    distance_bytes: int
    flips: int  # of the view's values, relative to the base's

    @staticmethod
    def of(view: Tensor, base: Tensor) -> "_Placement":
        flips = view._flips ^ base._flips
        if flips & CONJUGATED and not view.dtype.is_complex:  # only imaginary parts change their sign
            flips = (flips & NEGATED) ^ (NEGATED * (view.offset % 2))
        return _Placement(base.meta.replace(names=None), view.meta, byte_distance(base, view) or 0, flips)

    def zeros(self) -> tuple[Tensor, Tensor]:
        """A tensor laid out like the base, and the view's window on it."""
        view, itemsize = self.view, self.base.dtype.itemsize
        # as_strided can reach storage on either side of its base.
        start = min(0, self.distance_bytes // itemsize)
        end = max(self.base.extent_bytes, self.distance_bytes + view.extent_bytes)
        memory = allocate(self.base.replace(shape=(ceil_div(end, itemsize) - start,), strides=None)).zero_()
        offset = (self.distance_bytes - start * itemsize) // view.dtype.itemsize
        window = flipped(view_of(memory, view.shape, view.strides, offset, dtype=view.dtype), self.flips)
        return view_of(memory, self.base.shape, self.base.strides, -start), window


class _ViewOfBase(Node):
    def __init__(self, view: Tensor, base: Tensor) -> None:
        super().__init__("view", [edge_of(base)])
        self.placement = _Placement.of(view, base)

    def backward(self, grads: Gradients) -> Gradients:
        whole, window = self.placement.zeros()
        assert grads[0] is not None
        add_into(window, grads[0])
        return [whole]


class WriteThroughView(Node):
    """The base after `write` changed a view of it. The first edge of `write` is that of the view."""

    def __init__(self, view: Tensor, base: Tensor, write: Node) -> None:
        super().__init__(write.name, [edge_of(base), *write.edges[1:]])
        self.placement = _Placement.of(view, base)
        self.write = write

    def backward(self, grads: Gradients) -> Gradients:
        whole, window = self.placement.zeros()
        whole.copy_(grads[0])
        before_write, *others = self.write.backward([window.clone()])
        if before_write is None:
            window.zero_()
        else:
            window.copy_(before_write)
        return [whole, *others]

    def release(self) -> None:
        self.write.release()


def add_into(window: Tensor, grad: Tensor) -> None:
    """`window += grad`, where several elements of the window may share an address."""
    if not overlaps_itself(window.meta):
        window.add_(grad)
        return
    size, dim = min((size, dim) for dim, size in enumerate(window.shape) if size > 1)
    for index in range(size):
        add_into(window.select(dim, index), grad.select(dim, index))


def edge_of(tensor: Tensor) -> Edge | None:
    """Where `tensor`'s gradient goes, if it needs one."""
    if not requires_grad(tensor):
        return None
    base = tensor._base
    if base is not None and node_of(base) is not (tensor._history and tensor._history.base_node):
        attach(tensor, _ViewOfBase(tensor, base))
    return Edge(tensor._history.node or tensor, tensor._history.output, tensor.meta)


def edge_for_use(tensor: Tensor) -> Edge | None:
    """`edge_of` a tensor that is about to be differentiated through."""
    edge, piece = edge_of(tensor), tensor._piece_of
    if edge and piece and tensor._base is not None and piece[1] != tensor._version:
        raise OpError(
            "autograd",
            f"`{label_of(tensor, 'a tensor')}` is one of several views that {piece[0]}() made, and their "
            f"base has since been written in place; call {piece[0]}() after the write",
        )
    return edge
