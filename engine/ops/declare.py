"""A decorator that makes an op's record from the function that runs it."""

from collections.abc import Callable
from typing import Any, TypeVar

from opscope.engine.dispatch.op import Family, Form, Op
from opscope.engine.dispatch.registry import define

Run = TypeVar("Run", bound=Callable[..., Any])


def declare(
    family: Family, *schemas: str, forms: Form = Form.FUNCTIONAL, **fields: Any
) -> Callable[[Run], Run]:
    """The op takes its name from the first schema, and its summary from the docstring's first line.

    The function comes back unchanged, so other ops can call it without dispatch or autograd.
    """

    def decorate(run: Run) -> Run:
        name = schemas[0].partition("(")[0].partition(".")[0].removesuffix("_")
        summary = (run.__doc__ or "").partition("\n")[0]
        define(Op(name, family, summary, schemas, run, forms=forms, **fields))
        return run

    return decorate
