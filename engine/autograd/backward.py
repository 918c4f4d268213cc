"""Walking the graph from a result to the leaves."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from heapq import heappop, heappush
from itertools import chain
from typing import Any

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
    with _differentiating(create_graph=create_graph):
        walk = _Walk([_root(tensor)], [_seed(tensor, gradient)])
        walk.run(retain_graph=bool(retain_graph))
        for key, (leaf, (total,)) in walk.leaves.items():
            assert total is not None
            _accumulate(leaf, labelled(total, "grad"), walk.kept_strides[key])


def grad(
    outputs: Tensor | Sequence[Tensor],
    inputs: Tensor | Sequence[Tensor],
    grad_outputs: Tensor | Sequence[Tensor | None] | None = None,
    retain_graph: bool | None = None,
    create_graph: bool = False,
    *,
    allow_unused: bool | None = None,
    materialize_grads: bool = False,
) -> tuple[Tensor | None, ...]:
    """The gradient of `outputs` for each of `inputs`, which need not be leaves. No `.grad` changes."""
    results, sources = _tensors(outputs, "outputs"), _tensors(inputs, "inputs")
    seeds: Any = grad_outputs if isinstance(grad_outputs, tuple | list) else [grad_outputs] * len(results)
    if len(seeds) != len(results) or (isinstance(grad_outputs, Tensor) and len(results) > 1):
        raise OpError(
            "argument", f"grad() needs one of `grad_outputs` for each of its {len(results)} outputs"
        )
    wanted = [*map(_root, sources)]
    with _differentiating(create_graph=create_graph):
        walk = _Walk([*map(_root, results)], [*map(_seed, results, seeds)], wanted)
        if not (allow_unused or materialize_grads):
            for source, edge in zip(sources, wanted, strict=True):
                if id(edge.target) not in walk.reached:
                    label = label_of(source, "an input")
                    raise OpError(
                        "autograd", f"no output depends on `{label}`; pass allow_unused=True for None"
                    )
        walk.run(retain_graph=bool(retain_graph))
        found = [walk.total_at(edge) for edge in wanted]
        if materialize_grads:
            found = [
                FUNCTIONS["zeros_like"](x) if g is None else g for x, g in zip(sources, found, strict=True)
            ]
    return tuple(found)


def _tensors(given: object, name: str) -> list[Tensor]:
    tensors: list[Any] = list(given) if isinstance(given, tuple | list) else [given]
    if not (tensors and all(isinstance(x, Tensor) for x in tensors)):
        raise OpError("argument", f"grad() needs `{name}` to be a tensor, or a list of one or more")
    return tensors


@contextmanager
def _differentiating(*, create_graph: bool) -> Iterator[None]:
    if create_graph:
        raise OpError("unsupported", "there are no second derivatives, so leave out create_graph")
    trace = current_trace()
    with grad_mode(False), assigned(trace, "in_backward", True) if trace else nullcontext():
        yield


def _root(tensor: Tensor) -> Edge:
    if (edge := edge_for_use(tensor)) is None:
        raise OpError("autograd", f"`{label_of(tensor, 'the tensor')}` does not require grad")
    return edge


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
    """From `roots` to every leaf, or only as far as the `wanted` edges need."""

    def __init__(self, roots: Sequence[Edge], seeds: Sequence[Tensor], wanted: Sequence[Edge] = ()) -> None:
        self.roots, self.seeds = roots, [*map(bare_alias, seeds)]
        self.arrived: dict[int, Gradients] = {id(edge.target): [] for edge in wanted}
        self.reached, self.needed = _survey(roots if wanted else (), set(self.arrived))
        self.queue: list[tuple[int, Node]] = []
        self.pending: dict[Node, list[Tensor | None]] = {}
        self.leaves: dict[int, tuple[Tensor, list[Tensor | None]]] = {}
        self.kept_strides: dict[int, Strides | None] = {}  # by leaf, where PyTorch would make no copy

    def run(self, *, retain_graph: bool) -> None:
        self.send_all(self.roots, self.seeds)
        # Newest first, so that a node runs only after everything that used its results.
        while self.queue:
            _, node = heappop(self.queue)
            grads = [x if x is None else labelled(x, "grad") for x in self.pending.pop(node)]
            if id(node) in self.arrived:
                self.arrived[id(node)] = grads
            if not self.arrived or node in self.needed:
                self.send_all(node.edges, node.backward(grads))
                if not retain_graph:
                    node.release()

    def total_at(self, edge: Edge) -> Tensor | None:
        key = id(edge.target)
        totals = self.leaves[key][1] if key in self.leaves else self.arrived[key]
        return totals[edge.output] if totals else None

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
        return chain(self.seeds, others, *self.pending.values())


def _survey(roots: Sequence[Edge], wanted: set[int]) -> tuple[set[int], set[Node]]:
    """The identities of all that lies behind `roots`, and the nodes that lead on to one of `wanted`."""
    targets: dict[int, Node | Tensor] = {}
    pending = [edge.target for edge in roots]
    while pending:
        if id(target := pending.pop()) not in targets:
            targets[id(target)] = target
            pending += [edge.target for edge in target.edges if edge] if isinstance(target, Node) else []
    needed: set[Node] = set()
    for node in sorted((x for x in targets.values() if isinstance(x, Node)), key=lambda node: node.order):
        if any(edge and id(edge.target) in wanted for edge in node.edges):
            needed.add(node)
            wanted.add(id(node))
    return set(targets), needed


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
