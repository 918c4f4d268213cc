"""Merging neighbouring dims into longer loops."""

from collections.abc import Sequence
from typing import NamedTuple

from opscope.engine.core.words import counted
from opscope.engine.iterator.plan import Plan, Result, listed


class Loop(NamedTuple):
    size: int
    stride_bytes: tuple[int, ...]  # one for each operand
    dims: tuple[int, ...] = ()  # the original dims that it walks, fastest first


def objector(inner: Loop, outer: Loop) -> int | None:
    """The first operand that cannot walk the two loops as one."""
    if 1 in (inner.size, outer.size):
        return None
    steps = zip(inner.stride_bytes, outer.stride_bytes, strict=True)
    return next((k for k, (near, far) in enumerate(steps) if inner.size * near != far), None)


def coalesce(loops: Sequence[Loop]) -> list[Loop]:
    """One pass from the fastest loop outwards."""
    merged = list(loops[:1])
    for outer in loops[1:]:
        inner = merged[-1]
        if objector(inner, outer) is None:
            strides = (outer if inner.size == 1 else inner).stride_bytes
            merged[-1] = Loop(inner.size * outer.size, strides, inner.dims + outer.dims)
        else:
            merged.append(outer)
    return merged


def loops_of(plan: Plan) -> list[Loop]:
    """The loops of a plan whose strides are all computed."""
    by_dim = zip(*(operand.stride_bytes or () for operand in plan.operands), strict=True)
    return [Loop(*fields) for fields in zip(plan.shape, by_dim, plan.dims, strict=True)]


def with_loops(plan: Plan, loops: Sequence[Loop]) -> Plan:
    return plan._replace(
        shape=tuple(loop.size for loop in loops),
        dims=tuple(loop.dims for loop in loops),
        operands=tuple(
            operand._replace(stride_bytes=tuple(loop.stride_bytes[k] for loop in loops))
            for k, operand in enumerate(plan.operands)
        ),
    )


def coalesce_dimensions(plan: Plan) -> Result:
    loops = loops_of(plan)
    if len(loops) < 2:
        return Result(plan, "there is nothing to merge")
    merged, reasons = loops[:1], []
    for outer in loops[1:]:
        reasons.append(_describe(plan, merged[-1], outer))
        merged[-1:] = coalesce([merged[-1], outer])
    outcome = f"{len(loops)} dims need {counted(len(merged), 'loop')}"
    if len(merged) == len(loops):
        outcome = "no dims merge, so each has its own loop"
    elif len(merged) > 1:
        joined = (loop for loop in merged if len(loop.dims) > 1)
        outcome += ": " + "; ".join(f"{_dims(plan, x)} merge into one of {x.size:,} steps" for x in joined)
    else:
        outcome = f"the {len(loops)} dims merge into one loop of {counted(merged[0].size, 'step')}"
    return Result(with_loops(plan, merged), outcome, tuple(reasons))


def _dims(plan: Plan, loop: Loop) -> str:
    return f"dims {listed(plan.dim_label([dim]) for dim in reversed(loop.dims))}"


def _describe(plan: Plan, inner: Loop, outer: Loop) -> str:
    pair = f"dims {plan.dim_label(inner.dims)} and {plan.dim_label(outer.dims)}"
    if (position := objector(inner, outer)) is None:
        why = (
            "one has size 1"
            if 1 in (inner.size, outer.size)
            else "every operand runs on from one to the next"
        )
        return f"{pair} merge: {why}"
    near, far = inner.stride_bytes[position], outer.stride_bytes[position]
    needed = f", not {inner.size:,} × {near:,}" if near and far else ""
    operand = plan.operands[position]
    return f"{pair} stay apart: {operand} steps {near:,} bytes along one and {far:,} along the other{needed}"
