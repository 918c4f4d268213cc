"""What to do about a finding, as method calls that can be printed, and run in any backend."""

import ast
from collections.abc import Iterator
from contextlib import suppress
from typing import Any, Literal, NamedTuple

from opscope.engine.core.device import META
from opscope.engine.core.dtypes import DType, complex64
from opscope.engine.core.errors import OpError
from opscope.engine.core.meta import TensorMeta, tensor_meta
from opscope.engine.core.strides import CHANNEL_ORDERS, MemoryFormat, Shape
from opscope.engine.core.tensor import Tensor, allocate
from opscope.engine.dispatch.registry import METHODS, PROPERTIES, SPELLINGS
from opscope.engine.dispatch.trace import OpCall, untraced
from opscope.engine.dispatch.traits import Trait
from opscope.workbench.explain.editing import change_operand, replace_call, with_method
from opscope.workbench.language import Backend, Program
from opscope.workbench.language.backend import CallKind


class Method(NamedTuple):
    """One link of a chain such as `.mT.contiguous()`. A function takes what came before it first."""

    name: str
    args: tuple[Any, ...] = ()
    keywords: tuple[tuple[str, Any], ...] = ()
    kind: CallKind = "method"

    def written_after(self, text: str) -> str:
        if self.kind == "property":
            return with_method(text, f".{self.name}")
        given = [*map(_text, self.args), *(f"{name}={_text(value)}" for name, value in self.keywords)]
        if self.kind == "function":
            return f"torch.{self.name}({', '.join([text, *given])})"
        return with_method(text, f".{self.name}({', '.join(given)})")


Chain = tuple[Method, ...]

_SWAP = Method("mT", kind="property")


def method(name: str, *args: Any, **keywords: Any) -> Method:
    return Method(name, args, tuple(keywords.items()))


def written(chain: Chain, text: str = "", ndim: int = 0) -> str:
    """Program text for the chain, after `text`. Given its `ndim`, a link that undoes its last one cancels."""
    if ndim > 1 and chain and (last := _last_link(text)):
        order, then = _order_after(last[1], ndim), _order_after(chain[0], ndim)
        if order and then and [order[dim] for dim in then] == sorted(order) != order:
            text, chain = last[0], chain[1:]
    for link in chain:
        text = link.written_after(text)
    return text


def _last_link(text: str) -> tuple[str, Method] | None:
    """With the text before it, if the text ends in a property, or in a method of plain values."""
    with suppress(SyntaxError, ValueError):
        match ast.parse(text, mode="eval").body:
            case ast.Attribute(value=before, attr=name):
                return ast.unparse(before), Method(name, kind="property")
            case ast.Call(func=ast.Attribute(value=before, attr=name), args=args, keywords=[]):
                return ast.unparse(before), method(name, *map(ast.literal_eval, args))
    return None


def _order_after(link: Method, ndim: int) -> list[int] | None:
    """The order in which a link leaves the dims, if that is all it changes. A probe's strides number them."""
    op, table = SPELLINGS.get(link.name), {"property": PROPERTIES, "method": METHODS}.get(link.kind, {})
    if op and op.has(Trait.VIEWS) and link.name in table:
        with suppress(OpError), untraced():
            probe = allocate(tensor_meta((2,) * ndim, tuple(range(ndim)), complex64, META))
            view = table[link.name](probe, *link.args)
            if isinstance(view, Tensor) and view.shape == probe.shape and not view.is_conj():
                return list(view.stride()) if sorted(view.stride()) == list(range(ndim)) else None
    return None


def run_chain(chain: Chain, value: Any, backend: Backend) -> Any:
    def converted(given: Any) -> Any:
        return backend.convert(given) if isinstance(given, DType | MemoryFormat) else given

    for link in chain:
        keywords = {name: converted(given) for name, given in link.keywords}
        value = backend.resolve(link.kind, link.name)(value, *map(converted, link.args), **keywords)
    return value


def _text(value: object) -> str:
    return f"torch.{value}" if isinstance(value, DType | MemoryFormat) else repr(value)


class Remedy(NamedTuple):
    """It changes one argument beforehand, or spells the call otherwise, or is advice alone."""

    action: Literal["layout", "cast", "spelling", "batch"]
    advice: str  # one line for people; code is in backticks
    argument: str | None = None  # the op's name for the argument that the chains start from
    operand: str | None = None  # its label, if all there is to do is to append `method` to it
    prepare: Chain = ()  # what is done to it beforehand
    instead: Chain = ()  # what is then done to it in place of the call
    replacement: str = ""  # program text to put in the call's place

    @property
    def method(self) -> str:
        return written(self.prepare) if self.operand else ""

    @property
    def key(self) -> str:
        """What it does, whatever the user calls the operands."""
        return written(self.prepare + self.instead, self.argument or "")

    def to_json(self) -> dict[str, Any]:
        return {key: getattr(self, key) for key in ("action", "advice", "operand", "method", "replacement")}


def with_remedy(program: Program, call: OpCall, remedy: Remedy) -> str:
    """The program's text, with a remedy that has an operand or a replacement."""
    if remedy.operand:
        return change_operand(program, call, remedy.operand, remedy.method)
    return replace_call(program, call, remedy.replacement)


def layout_chain(meta: TensorMeta, shape: Shape, fastest_first: tuple[int, ...]) -> Chain:
    """Expands a tensor to `shape`, and packs its dims in the given order."""
    slowest_first = fastest_first[::-1]
    expand = (method("expand", *shape),) * (shape != meta.shape)
    formats = {order: memory_format for memory_format, order in CHANNEL_ORDERS.items()}
    if fastest_first in formats:
        return (*expand, method("contiguous", memory_format=formats[fastest_first]))
    if meta.names:  # permute() and mT take no named tensors
        swaps = [method("transpose", a, b) for a, b in _swaps_to(slowest_first)]
        return (*expand, *swaps, method("contiguous"), *reversed(swaps))
    return (*expand, *permuted(slowest_first, method("contiguous")))


def permuted(order: tuple[int, ...], *chain: Method) -> Chain:
    """The chain, applied with the dims in this order, and then the dims put back."""
    plain = tuple(range(len(order)))
    if order == plain:
        return chain
    if order == (*plain[:-2], *plain[:-3:-1]):
        return (_SWAP, *chain, _SWAP)
    return (method("permute", *order), *chain, method("permute", *map(order.index, plain)))


def _swaps_to(order: tuple[int, ...]) -> Iterator[tuple[int, int]]:
    """The exchanges of two dims that bring them into `order`."""
    dims = sorted(order)
    for position, wanted in enumerate(order):
        if (found := dims.index(wanted)) != position:
            dims[position], dims[found] = wanted, dims[position]
            yield position, found


def layout_method(meta: TensorMeta, shape: Shape, fastest_first: tuple[int, ...]) -> str:
    return written(layout_chain(meta, shape, fastest_first))


def cast_method(dtype: DType) -> str:
    return written((method("to", dtype),))
