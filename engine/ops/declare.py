"""Making an op's record from its schemas, and from the function that runs it."""

from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from opscope.engine.dispatch.op import Family, Form, Like, Op, Sample
from opscope.engine.dispatch.registry import define

Run = TypeVar("Run", bound=Callable[..., Any])


def define_op(
    family: Family,
    summary: str,
    schemas: Sequence[str],
    run: Callable[..., Any],
    reference: Callable[..., Any] | None = None,
    *,
    samples: tuple[Sample, ...] = (Sample(Like()),),
    **fields: Any,
) -> Op:
    """The op takes its name from the first schema. `fields` are any others of `Op`."""
    name = schemas[0].partition("(")[0].partition(".")[0].removesuffix("_")
    return define(Op(name, family, summary, tuple(schemas), run, reference, samples=samples, **fields))


def declare(
    family: Family, *schemas: str, forms: Form = Form.FUNCTIONAL, **fields: Any
) -> Callable[[Run], Run]:
    """`define_op` as a decorator. The summary is the docstring's first line.

    The function comes back unchanged, so other ops can call it without dispatch or autograd.
    """

    def decorate(run: Run) -> Run:
        define_op(family, (run.__doc__ or "").partition("\n")[0], schemas, run, forms=forms, **fields)
        return run

    return decorate
