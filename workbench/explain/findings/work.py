"""What the rules know of a call. A program's call and a traced one both come to this."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property
from typing import Any

from opscope.engine.aten.iterators import COPY_OP, AtenIterator, purpose_of
from opscope.engine.core.meta import TensorMeta
from opscope.engine.core.strides import wrap_dim
from opscope.engine.dispatch.aten_names import public_name
from opscope.engine.iterator.plan import Operand, Plan

_LONGEST_NAME = 40


@dataclass(frozen=True)
class Work:
    op: str
    tensors: dict[str, Operand]  # by the op's name for each argument, and labelled with the user's
    scalars: dict[str, Any]
    results: tuple[TensorMeta, ...]
    iterators: Sequence[AtenIterator]  # ATen's, each with a plan
    expressions: dict[str, str]  # the source text of each argument, where it is known
    is_conversion: bool = False  # the call is itself a copy into another layout or dtype

    @property
    def name(self) -> str:
        return plain_name(self.op)

    @property
    def first(self) -> tuple[str, TensorMeta]:
        """The first tensor argument."""
        argument = next(iter(self.tensors))
        return argument, self.meta(argument)

    @property
    def dims(self) -> tuple[int, ...]:
        """Those of the first tensor that the op works along. With no `dim`, that is all."""
        meta, given = self.first[1], self.scalars.get("dim")
        chosen = given if isinstance(given, tuple) else () if given is None else (given,)
        dims = [meta.all_names.index(x) if isinstance(x, str) else wrap_dim(x, meta.ndim) for x in chosen]
        return tuple(dims or range(meta.ndim))

    def meta(self, argument: str) -> TensorMeta:
        meta = self.tensors[argument].meta
        assert meta
        return meta

    def label(self, argument: str) -> str:
        return self.tensors[argument].label

    def text(self, argument: str) -> str:
        """How to write an argument, which may be a list of tensors."""
        return self.expressions.get(argument) or (
            self.label(argument) if argument in self.tensors else argument
        )

    def name_for(self, argument: str) -> str:
        """An argument's text, unless that is too long to stand in a sentence."""
        return text if len(text := self.text(argument)) <= _LONGEST_NAME else self.label(argument)

    def name_of(self, iterator: AtenIterator) -> str:
        """The op whose kernel runs an iterator."""
        return plain_name(iterator.inside[-1] if iterator.inside else self.op)

    def argument_of(self, operand: Operand) -> str | None:
        """The argument that an iterator's operand is, or is a view or a hidden copy of."""
        sharing = self._by_storage.get(operand.storage_id, [])
        if not sharing and (source := self._copied.get(operand.storage_id)):
            operand, sharing = source, self._by_storage.get(source.storage_id, [])
        exact = (
            x for x in sharing if (self.meta(x), self.tensors[x].offset) == (operand.meta, operand.offset)
        )
        return next(exact, sharing[0] if sharing else None)

    def words_for(self, operand: Operand) -> str:
        """ATen's temporaries have no name that the user would know."""
        if argument := self.argument_of(operand):
            is_copy = operand.storage_id not in self._by_storage
            return "the copy of " * is_copy + f"`{self.name_for(argument)}`"
        return "the result" if operand.is_output else "an intermediate result"

    @cached_property
    def _by_storage(self) -> dict[int | None, list[str]]:
        found: dict[int | None, list[str]] = {}
        for argument, operand in self.tensors.items():
            found.setdefault(operand.storage_id, []).append(argument)
        return found

    @cached_property
    def _copied(self) -> dict[int | None, Operand]:
        """The source of each hidden copy, by the copy's storage."""
        ends = (plan_of(x).operands for x in self.iterators if is_hidden(x))
        return {target.storage_id: source for target, source in ends if target.storage_id is not None}


def plan_of(iterator: AtenIterator) -> Plan:
    assert iterator.plan
    return iterator.plan


def is_hidden(iterator: AtenIterator) -> bool:
    return iterator.purpose in ("copy", "cast")


def as_hidden(iterators: Sequence[AtenIterator]) -> list[AtenIterator]:
    """For a call that is itself a copy which nobody asked for."""
    inside = (COPY_OP,)
    return [
        replace(x, purpose=purpose_of(inside, plan_of(x), has_temporary=True))
        if x.inside[-1:] == inside
        else x
        for x in iterators
    ]


@cache
def plain_name(op: str) -> str:
    """One name for all the forms of an op: `softmax` for `_softmax`, `add` for `_foreach_add_`."""
    return public_name(op).removesuffix(".out").strip("_").removeprefix("functional_")
