"""Walking the graph from a result to the leaves."""

from contextlib import nullcontext
from heapq import heappop, heappush

from opscope.engine.autograd.graph import Edge, Node, bare_alias
from opscope.engine.autograd.views import edge_of
from opscope.engine.core.errors import OpError
from opscope.engine.core.meta import TensorMeta
from opscope.engine.core.modes import assigned, grad_mode
from opscope.engine.core.tensor import Tensor, allocate
from opscope.engine.dispatch.registry import FUNCTIONS
from opscope.engine.dispatch.trace import current_trace, label_of, labelled


def backward(
    tensor: Tensor,
    gradient: Tensor | None = None,
    retain_graph: bool | None = False,
    create_graph: bool = False,
) -> None:
    """Add the gradient of `tensor` to `.grad` of every leaf that it was computed from."""
    if create_graph:
        raise OpError("unsupported", "there are no second derivatives, so leave out create_graph")
    edge = edge_of(tensor)
    if edge is None:
        raise OpError("autograd", f"`{label_of(tensor, 'the tensor')}` does not require grad")
    trace = current_trace()
    with grad_mode(False), assigned(trace, "in_backward", True) if trace else nullcontext():
        walk = _Walk()
        walk.send(edge, _seed(tensor, gradient))
        walk.run(bool(retain_graph))


def _seed(tensor: Tensor, gradient: Tensor | None) -> Tensor:
    if gradient is None:
        if tensor.numel() != 1 or tensor.dtype.is_complex:
            raise OpError(
                "autograd",
                f"backward() needs a gradient for a {tensor.dtype} result of shape {tensor.shape}; "
                "it can be left out only for one real number",
            )
        return FUNCTIONS["ones_like"](tensor)
    if not isinstance(gradient, Tensor):
        raise OpError("argument", f"backward() needs `gradient` to be Tensor, not {type(gradient).__name__}")
    if gradient.shape != tensor.shape:
        raise OpError("shape", f"the gradient has shape {gradient.shape}, but the result has {tensor.shape}")
    return gradient


class _Walk:
    def __init__(self) -> None:
        self.queue: list[tuple[int, Node]] = []
        self.pending: dict[Node, list[Tensor | None]] = {}
        self.leaves: dict[int, tuple[Tensor, list[Tensor | None]]] = {}

    def run(self, retain_graph: bool) -> None:
        # Newest first, so that a node runs only after everything that used its results.
        while self.queue:
            _, node = heappop(self.queue)
            grads = node.backward([x if x is None else labelled(x, "grad") for x in self.pending.pop(node)])
            for edge, grad in zip(node.edges, grads, strict=True):
                if edge is not None and grad is not None:
                    self.send(edge, grad)
            if not retain_graph:
                node.release()
        for leaf, (grad,) in self.leaves.values():
            assert grad is not None
            _accumulate(leaf, labelled(grad, "grad"))

    def send(self, edge: Edge, grad: Tensor) -> None:
        if isinstance(edge.target, Tensor):
            _, totals = self.leaves.setdefault(id(edge.target), (edge.target, [None]))
        else:
            if edge.target not in self.pending:
                self.pending[edge.target] = [None] * edge.target.outputs
                heappush(self.queue, (-edge.target.order, edge.target))
            totals = self.pending[edge.target]
        grad, so_far = _fitted(bare_alias(grad), edge.meta), totals[edge.output]
        totals[edge.output] = grad if so_far is None else so_far + grad


def _fitted(grad: Tensor, meta: TensorMeta) -> Tensor:
    """Undo broadcasting and promotion."""
    if grad.shape != meta.shape:
        added = max(grad.ndim - meta.ndim, 0)
        own = meta.shape[meta.ndim - grad.ndim + added :]
        dims = [*range(added), *(k for k, size in enumerate(own, added) if size == 1 != grad.shape[k])]
        if dims:
            grad = labelled(grad, "grad").sum(dims, keepdim=True)
        if added:
            grad = grad.view(grad.shape[added:])
        if grad.shape != meta.shape:
            grad = grad.expand(meta.shape)
    if grad.dtype.is_complex and not meta.dtype.is_complex:
        grad = grad.real
    if grad.dtype is not meta.dtype or grad.device is not meta.device:
        grad = grad.to(device=meta.device, dtype=meta.dtype)
    return grad


def _accumulate(leaf: Tensor, grad: Tensor) -> None:
    history = leaf._history
    if not history.requires_grad:
        return
    first = history.grad is None
    if first:
        # As in PyTorch, the gradient of a dense leaf has the leaf's strides.
        strides = leaf.meta.strides if leaf.meta.is_dense else None
        history.grad = allocate(leaf.meta.replace(strides=strides, names=None))
    labelled(history.grad, f"{label_of(leaf, 'leaf')}.grad")
    (history.grad.copy_ if first else history.grad.add_)(grad)
