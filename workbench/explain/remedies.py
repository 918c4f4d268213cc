"""Changes to one operand that would improve a plan. Each is first tried on the real planner."""

from collections.abc import Callable, Iterator
from typing import Any, Literal, NamedTuple

from opscope.engine.core.dtypes import DType
from opscope.engine.core.meta import TensorMeta
from opscope.engine.core.strides import CHANNEL_ORDERS, Shape, packed_strides
from opscope.engine.core.tensor import Tensor, allocate
from opscope.engine.iterator.build import build
from opscope.engine.iterator.plan import Plan
from opscope.workbench.explain.editing import with_method


class Remedy(NamedTuple):
    """What to do about a finding. `method` is program text to append to the operand's expression."""

    action: Literal["layout", "cast", "batch"]
    advice: str  # one line for people; code is in backticks
    operand: str | None = None  # the label of the operand to change; None for "batch"
    method: str = ""
    target: TensorMeta | None = None  # what the operand becomes

    def apply(self, tensor: Tensor) -> Tensor:
        """A copy of the operand with the remedy's layout and dtype."""
        assert self.target, "a remedy that changes no operand cannot be applied"
        copy: Tensor = allocate(self.target.replace(device=tensor.device, names=None)).copy_(tensor.detach())
        return copy

    def to_json(self) -> dict[str, Any]:
        return {"action": self.action, "advice": self.advice, "operand": self.operand, "method": self.method}


def layout_method(meta: TensorMeta, shape: Shape, fastest_first: tuple[int, ...]) -> str:
    """Program text that expands a tensor to `shape` and packs its dims in the given order."""
    slowest_first = fastest_first[::-1]
    expand = "" if shape == meta.shape else f".expand({_commas(shape)})"
    plain = tuple(range(len(shape)))
    formats = {order: memory_format for memory_format, order in CHANNEL_ORDERS.items()}
    if slowest_first == plain:
        return f"{expand}.contiguous()"
    if fastest_first in formats:
        return f"{expand}.contiguous(memory_format=torch.{formats[fastest_first]})"
    if meta.names:  # permute() and mT take no named tensors
        swaps = [f".transpose({a}, {b})" for a, b in _swaps_to(slowest_first)]
        return "".join([expand, *swaps, ".contiguous()", *reversed(swaps)])
    if slowest_first == (*plain[:-2], *plain[:-3:-1]):
        return f"{expand}.mT.contiguous().mT"
    back = tuple(slowest_first.index(dim) for dim in plain)
    return f"{expand}.permute({_commas(slowest_first)}).contiguous().permute({_commas(back)})"


def _swaps_to(order: tuple[int, ...]) -> Iterator[tuple[int, int]]:
    """The exchanges of two dims that bring them into `order`."""
    dims = sorted(order)
    for position, wanted in enumerate(order):
        if (found := dims.index(wanted)) != position:
            dims[position], dims[found] = wanted, dims[position]
            yield position, found


def best_layout(first: Plan, final: Plan, is_cured: Callable[[Plan], bool]) -> Remedy | None:
    """The cheapest change of one operand's layout after which the plan passes `is_cured`."""
    tried = []
    for label, meta, shape, order in _layouts_to_try(first, final):
        target = meta.replace(shape=shape, strides=packed_strides(shape, order), names=None)
        if (plan := _replanned(first, label, target)) and is_cured(plan):
            # A copy that only repeats a broadcast operand is the last resort.
            # Of equals, a channels_last operand stays, since someone chose that layout.
            is_chosen = not meta.is_contiguous and any(map(meta.has_format, CHANNEL_ORDERS))
            cost = (shape != meta.shape, len(plan.shape), target.extent_bytes, is_chosen)
            method = layout_method(meta, shape, order)
            advice = f"`{with_method(label, method)}` makes {_loops_in_words(plan)}"
            tried.append((cost, Remedy("layout", advice, label, method, target)))
    return min(tried, key=lambda pair: pair[0])[1] if tried else None


def cast_beforehand(label: str, temporary: TensorMeta) -> Remedy:
    method = cast_method(temporary.dtype)
    advice = f"keep it in {temporary.dtype}, or convert it once with `{with_method(label, method)}`"
    return Remedy("cast", advice, label, method, temporary)


def cast_method(dtype: DType) -> str:
    return f".to(torch.{dtype})"


def _layouts_to_try(first: Plan, final: Plan) -> Iterator[tuple[str, TensorMeta, Shape, tuple[int, ...]]]:
    shape = final.broadcast_shape or ()
    looped = tuple(dim for dims in final.dims for dim in dims)
    orders = dict.fromkeys([tuple(reversed(range(len(shape)))), looped])
    for operand in first.inputs if first.config.is_reduction else first.inputs + first.outputs:
        if not (meta := operand.meta) or meta.numel < 2:
            continue
        missing = len(shape) - meta.ndim
        for order in orders:
            own = tuple(dim - missing for dim in order if dim >= missing)
            if len(own) == meta.ndim:
                yield operand.label, meta, meta.shape, own
            # A fixed shape is no broadcast: it leaves out the dim that the op works along.
            if meta.shape != shape and not operand.is_output and first.config.static_shape is None:
                yield operand.label, meta, shape, order


def _replanned(first: Plan, label: str, target: TensorMeta) -> Plan | None:
    operands = (
        op._replace(meta=target, offset=0, storage_id=-1) if op.meta and op.label == label else op
        for op in first.operands
    )
    planning = build(first.config, operands)
    return None if planning.error else planning.plan


def _loops_in_words(plan: Plan) -> str:
    if len(plan.shape) < 2:
        return f"one flat loop of {plan.numel:,}"
    if plan.config.is_reduction:
        return "it dense"
    return f"a dense inner loop of {plan.shape[0]:,}"


def _commas(numbers: tuple[int, ...]) -> str:
    return ", ".join(map(str, numbers))
