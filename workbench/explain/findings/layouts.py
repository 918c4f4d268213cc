"""Remedies that convert one operand. A layout is first tried on the real planner."""

from collections.abc import Callable, Iterator
from typing import Literal

from opscope.engine.aten.iterators import AtenIterator
from opscope.engine.core.dtypes import DType
from opscope.engine.core.meta import TensorMeta
from opscope.engine.core.strides import CHANNEL_ORDERS, Shape, packed_strides
from opscope.engine.dispatch.registry import OPS
from opscope.engine.dispatch.traits import Trait
from opscope.engine.iterator.build import build
from opscope.engine.iterator.ordering import stride_order
from opscope.engine.iterator.plan import Operand, Plan
from opscope.workbench.explain.findings.loops import line_dim
from opscope.workbench.explain.findings.own_loops import has_channels_last
from opscope.workbench.explain.findings.work import Work, plan_of
from opscope.workbench.explain.remedies import Chain, Remedy, layout_chain, method, written

Order = tuple[int, ...]  # dims, the fastest first

KEEP_IT = "; make it once and keep it"

_SAME_COPY = "is that same copy, so it pays only if you keep it for several calls"
_LEAST_GAIN = 1.3
_AS_GOOD = 1.6  # of layouts whose costs are within this factor, the cheapest to make is chosen
_LONG_RUN = 64  # elements


def best_layouts(work: Work, iterator: AtenIterator, cost: Callable[[Plan], float]) -> list[Remedy]:
    """The best that only reorders an operand, and then the best that repeats a broadcast one."""
    first, final = iterator.stages[0].plan, plan_of(iterator)
    before, tried = cost(final), []
    for argument, operand, shape, order in _layouts_to_try(work, first, final):
        assert operand.meta
        target = operand.meta.replace(shape=shape, strides=packed_strides(shape, order), names=None)
        if (plan := _replanned(first, operand, target)) and _LEAST_GAIN * (after := cost(plan)) < before:
            # Of equals, a channels_last operand stays, since someone chose that layout.
            meta = work.meta(argument)
            is_chosen = not meta.is_contiguous and any(map(meta.has_format, CHANNEL_ORDERS))
            effort = (shape != meta.shape, target.extent_bytes, is_chosen, not target.is_contiguous, after)
            tried.append((after, effort, layout_remedy(work, argument, shape, order, _gain_words(plan))))
    least = min((after for after, _, _ in tried), default=0)
    good = [(effort, remedy) for after, effort, remedy in tried if after <= _AS_GOOD * least]
    best: dict[bool, Remedy] = {}
    for (expands, *_), remedy in sorted(good, key=lambda pair: pair[0]):
        best.setdefault(expands, remedy)
    return list(best.values())


def layout_remedy(work: Work, argument: str, shape: Shape, order: Order, gain: str) -> Remedy:
    return converted(
        "layout", work, argument, layout_chain(work.meta(argument), shape, order), gain + KEEP_IT
    )


def other_format(work: Work) -> Remedy:
    """For an image: channels_last in place of contiguous, or the reverse."""
    argument, meta = work.first
    order = plain_order(meta) if has_channels_last(meta) else (1, *plain_order(meta)[:-2], 0)
    chain = layout_chain(meta, meta.shape, order)
    if meta.ndim == 4 and meta.shape[2] == 1 and order[0] == 1:  # the user's may be a sequence, with 3 dims
        chain = method("movedim", 1, -1), method("contiguous"), method("movedim", -1, 1)
    return converted(
        "layout", work, argument, chain, "takes the faster loop; a whole model can stay in that format"
    )


def cast_beforehand(work: Work, argument: str | None, dtype: DType) -> list[Remedy]:
    if not (argument and work.results) or work.is_conversion or work.meta(argument).dtype is dtype:
        return []
    given = work.tensors[argument]
    own = (x for iterator in work.iterators if not iterator.inside for x in plan_of(iterator).inputs)
    is_promoted = any(x.temporary and x.storage_id == given.storage_id for x in own)
    # An op that converts its operand only for a step of its own would give another dtype, or refuse.
    keeps_result = not given.is_output and (is_promoted or work.results[0].dtype is dtype)
    return [converted("cast", work, argument, (method("to", dtype),), _SAME_COPY)] * keeps_result


def copy_beforehand(work: Work, argument: str, order: Order) -> Remedy:
    meta = work.meta(argument)
    return converted("layout", work, argument, layout_chain(meta, meta.shape, order), _SAME_COPY)


def cast_down(work: Work, argument: str, dtype: DType) -> Remedy:
    words = f"keeps the call and its result in {dtype}, if that is precise enough"
    return converted("cast", work, argument, (method("to", dtype),), words)


def converted(
    action: Literal["layout", "cast"], work: Work, argument: str, chain: Chain, words: str
) -> Remedy:
    advice = f"`{written(chain, work.text(argument), work.meta(argument).ndim)}` {words}"
    return Remedy(action, advice, argument, work.label(argument), chain)


def plain_order(meta: TensorMeta) -> Order:
    return tuple(reversed(range(meta.ndim)))


def _layouts_to_try(work: Work, first: Plan, final: Plan) -> Iterator[tuple[str, Operand, Shape, Order]]:
    whole = final.broadcast_shape or ()
    is_elementwise = not first.config.is_reduction and first.config.static_shape is None
    orders = _orders(work, final, whole)
    broadcasts = is_elementwise and work.name in OPS and OPS[work.name].has(Trait.ELEMENTWISE)
    seen = set()
    for operand in first.inputs + first.outputs * is_elementwise:
        argument = work.argument_of(operand)
        if not (argument and (meta := operand.meta) and meta.numel > 1) or argument in seen:
            continue
        is_cast = meta.dtype is not work.meta(argument).dtype
        if meta.shape != work.meta(argument).shape or (
            meta.strides != work.meta(argument).strides and not is_cast
        ):
            continue  # ATen made its own view or copy
        seen.add(argument)
        missing = len(whole) - meta.ndim
        for order in orders if missing >= 0 else ():
            yield argument, operand, meta.shape, tuple(dim - missing for dim in order if dim >= missing)
        if broadcasts and not operand.is_output and missing >= 0:
            looped = tuple(dim for dims in final.dims for dim in dims)
            for shape in _expansions((1,) * missing + meta.shape, whole, looped):
                yield argument, operand, shape, looped


def _orders(work: Work, final: Plan, whole: Shape) -> list[Order]:
    """Contiguous, as the loops run, as an input lies, and with the op's dims or the longest one innermost."""
    plain = tuple(reversed(range(len(whole))))
    looped = tuple(dim for dims in final.dims for dim in dims)
    orders = [plain, looped, *(stride_order(x.meta) for x in final.inputs if x.meta)]
    inner = [max(plain, key=whole.__getitem__)] if plain else []
    if final.config.is_reduction and (strides := final.outputs[0].stride_bytes):
        inner = [dim for dims, step in zip(final.dims, strides, strict=True) if not step for dim in dims]
        orders.append(tuple(sorted(plain, key=inner.__contains__)))
    elif final.config.static_shape is not None and (dim := line_dim(final)) is not None:
        inner, orders = [dim], []  # no other order makes the lines dense
    orders.append(tuple(sorted(plain, key=lambda dim: dim not in inner)))
    return [order for order in dict.fromkeys(orders) if len(order) == len(whole)]


def _expansions(shape: Shape, whole: Shape, fastest_first: Order) -> Iterator[Shape]:
    """A broadcast operand, repeated along just enough of the innermost dims to make a long loop."""
    sizes, run = list(shape), 1
    for dim in fastest_first:
        sizes[dim], run = whole[dim], run * whole[dim]
        if run >= _LONG_RUN or dim == fastest_first[-1]:
            yield from [tuple(sizes)] * (tuple(sizes) != shape)
            return


def _replanned(first: Plan, changed: Operand, target: TensorMeta) -> Plan | None:
    place = (changed.meta, changed.storage_id, changed.offset)
    operands = (
        x._replace(meta=target, offset=0, storage_id=-1) if (x.meta, x.storage_id, x.offset) == place else x
        for x in first.operands
    )
    planning = build(first.config, operands)
    return None if planning.error else planning.plan


def _gain_words(plan: Plan) -> str:
    if plan.config.is_reduction or plan.config.static_shape is not None:
        return "lets ATen read it densely"
    return f"gives {'one flat loop' if len(plan.shape) < 2 else 'dense inner loops'} of {plan.shape[0]:,}"
