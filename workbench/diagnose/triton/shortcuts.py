"""Triton works out the type of each value afresh. A compiler does that once, and we for every program."""

from math import prod
from operator import index
from typing import Any

from triton.language import core
from triton.language.semantic import TritonSemantic

_NEVER_WIDENED = ("int1", "int32", "int64", "fp32", "fp64")


class Semantic(TritonSemantic):
    def binary_op_type_checking_impl(self, lhs: Any, rhs: Any, *args: Any, **kwargs: Any) -> Any:
        if (
            type(lhs) is type(rhs) is core.tensor
            and lhs.type is rhs.type
            and lhs.dtype.name in _NEVER_WIDENED
        ):
            return lhs, rhs
        return super().binary_op_type_checking_impl(lhs, rhs, *args, **kwargs)

    def broadcast_impl_value(self, lhs: Any, rhs: Any) -> Any:
        return (lhs, rhs) if lhs.shape is rhs.shape else super().broadcast_impl_value(lhs, rhs)


def remember_types() -> None:
    """Equal block types become one object, and so do the equal shapes of tensors."""
    make_block, unwrap = core.block_type.__init__, core._unwrap_if_constexpr
    blocks: dict[Any, Any] = {}
    shapes: dict[tuple[int, ...], Any] = {}

    def shape_of(sizes: tuple[int, ...]) -> Any:
        if sizes not in shapes:
            shapes[sizes] = core.tuple([core.constexpr(size) for size in sizes]), core.constexpr(prod(sizes))
        return shapes[sizes]

    def block(kind: type, element_ty: Any, shape: Any) -> Any:
        sizes = shape.values if type(shape) is core.tuple else shape
        key = element_ty.name, getattr(element_ty, "const", False), *sizes
        if all(type(size) is int for size in sizes) and key in blocks:
            return blocks[key]
        made: Any = object.__new__(kind)
        make_block(made, element_ty, shape)
        made.of_tensors = shape_of(tuple(map(index, made.shape)))
        return blocks.setdefault((*key[:2], *made.shape), made)

    def tensor(made: Any, handle: Any, type: Any) -> None:
        made.handle, made.type, made.dtype = handle, type, type.scalar
        made.shape, made.numel = getattr(type, "of_tensors", scalar)

    scalar = shape_of(())
    core.block_type.__new__, core.block_type.__init__ = staticmethod(block), lambda *_, **__: None
    core.tensor.__init__ = tensor
    core._unwrap_if_constexpr = lambda x: x if type(x) in (core.tensor, int) else unwrap(x)
