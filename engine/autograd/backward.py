"""Walking the graph from a result to the leaves."""

from collections.abc import Iterator, Sequence
from contextlib import nullcontext
from heapq import heappop, heappush
from itertools import chain

from opscope.engine.autograd.graph import Edge, Gradients, Node, bare_alias
from opscope.engine.autograd.views import edge_for_use
from opscope.engine.core.errors import OpError
from opscope.engine.core.meta import TensorMeta
from opscope.engine.core.modes import assigned, grad_mode
from opscope.engine.core.strides import Strides, contiguous_strides
from opscope.engine.core.tensor import Tensor, allocate
from opscope.engine.core.words import type_name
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
    edge = edge_for_use(tensor)
    if edge is None:
        raise OpError("autograd", f"`{label_of(tensor, 'the tensor')}` does not require grad")
    trace = current_trace()
    with grad_mode(False), assigned(trace, "in_backward", True) if trace else nullcontext():
        _Walk(_seed(tensor, gradient)).run(edge, retain_graph=bool(retain_graph))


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
        raise OpError("argument", f"backward() needs `gradient` to be Tensor, not {type_name(gradient)}")
    if gradient.shape != tensor.shape:
        raise OpError("shape", f"the gradient has shape {gradient.shape}, but the result has {tensor.shape}")
    return gradient


class _Walk:
    def __init__(self, seed: Tensor) -> None:
        self.seed = bare_alias(seed)
        self.queue: list[tuple[int, Node]] = []
        self.pending: dict[Node, list[Tensor | None]] = {}
        self.leaves: dict[int, tuple[Tensor, list[Tensor | None]]] = {}
        self.kept_strides: dict[int, Strides | None] = {}  # by leaf, where PyTorch would make no copy

    def run(self, root: Edge, *, retain_graph: bool) -> None:
        self.send_all([root], [self.seed])
        # Newest first, so that a node runs only after everything that used its results.
        while self.queue:
            _, node = heappop(self.queue)
            grads = [x if x is None else labelled(x, "grad") for x in self.pending.pop(node)]
            self.send_all(node.edges, node.backward(grads))
            if not retain_graph:
                node.release()
        for key, (leaf, (grad,)) in self.leaves.items():
            assert grad is not None
            _accumulate(leaf, labelled(grad, "grad"), self.kept_strides[key])

    def send_all(self, edges: Sequence[Edge | None], grads: Gradients) -> None:
        sent = [(e, self.send(e, x)) for e, x in zip(edges, grads, strict=True) if e and x is not None]
        for position, (edge, total) in enumerate(sent):
            if not isinstance(edge.target, Tensor):
                continue
            # PyTorch makes the arriving tensor itself the `grad`, unless something else holds it.
            self.kept_strides[id(edge.target)] = None
            if _differs_in_size_one_dims(total.meta, edge.meta):
                held = self.held([x for _, x in sent[position + 1 :]])
                if all(total is not x for x in held):
                    self.kept_strides[id(edge.target)] = total.meta.strides

    def send(self, edge: Edge, grad: Tensor) -> Tensor:
        if isinstance(edge.target, Tensor):
            _, totals = self.leaves.setdefault(id(edge.target), (edge.target, [None]))
        else:
            if edge.target not in self.pending:
                self.pending[edge.target] = [None] * edge.target.outputs
                heappush(self.queue, (-edge.target.order, edge.target))
            totals = self.pending[edge.target]
        grad = _fitted(bare_alias(grad) if grad.has_names() else grad, edge.meta)
        so_far = totals[edge.output]
        totals[edge.output] = total = grad if so_far is None else self.added(so_far, grad)
        return total

    def added(self, so_far: Tensor, grad: Tensor) -> Tensor:
        """PyTorch adds in place where it can, so the sum may have the first term's strides."""
        total, meta = so_far + grad, so_far.meta
        if total.meta is meta or so_far._base is not None or not _differs_in_size_one_dims(meta, total.meta):
            return total
        holders = chain(self.held([grad]), *(totals for _, totals in self.leaves.values()))
        return total if sum(so_far is x for x in holders) > 1 else Tensor(total.storage, meta)

    def held(self, others: list[Tensor]) -> Iterator[Tensor | None]:
        return chain([self.seed], others, *self.pending.values())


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


def _accumulate(leaf: Tensor, grad: Tensor, kept_strides: Strides | None) -> None:
    history, label = leaf._history, f"{label_of(leaf, 'leaf')}.grad"
    if not history.requires_grad:
        return
    with history.accumulating:
        if history.grad is None:
            first = allocate(leaf.meta.replace(strides=kept_strides or _grad_strides(leaf.meta), names=None))
            history.grad = labelled(first, label).copy_(grad)
        else:
            labelled(history.grad, label).add_(grad)


def _grad_strides(leaf: TensorMeta) -> Strides:
    """PyTorch's layout contract."""
    return leaf.strides if leaf.is_dense else contiguous_strides(leaf.shape)


def _differs_in_size_one_dims(grad: TensorMeta, leaf: TensorMeta) -> bool:
    """Whether a gradient meets that contract with other strides. A dense leaf's may have no stride of 0."""
    wanted = _grad_strides(leaf)
    return grad.strides != wanted and all(
        stride == asked or (size == 1 and (stride or not leaf.is_dense))
        for size, stride, asked in zip(leaf.shape, grad.strides, wanted, strict=True)
    )
