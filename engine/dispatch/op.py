"""The op record: the one place that defines an op."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from enum import Flag, auto
from typing import Any, Literal, NamedTuple

from opscope.engine.core import dtypes
from opscope.engine.core.dtypes import DType
from opscope.engine.dispatch.schema import parse_schema
from opscope.engine.dispatch.traits import FAMILY_TRAITS, Into, ReductionLength, Role, Trait

Family = Literal[
    "unary", "binary", "ternary", "reduction", "product", "view", "copy", "factory", "user",
    "indexing", "sorting", "network",
]  # fmt: skip


class Form(Flag):
    """The ways in which an op can be called."""

    FUNCTION = auto()  # engine.add(a, b)
    METHOD = auto()  # a.add(b)
    INPLACE = auto()  # a.add_(b)
    OUT = auto()  # engine.add(a, b, out=o)
    PROPERTY = auto()  # a.T
    INPLACE_FLAG = auto()  # engine.relu(a, inplace=True), as torch.nn.functional spells it
    FUNCTIONAL = FUNCTION | METHOD
    ALL = FUNCTION | METHOD | INPLACE | OUT


class Like(NamedTuple):
    """A tensor argument of a sample call.

    `dims` has a word for each dim: a letter, for which the user of the sample picks any size (the
    same for the same letter), or a number. "" is a 0-dim tensor.
    """

    dims: str = "m n"
    dtype: DType | None = None  # None for the dtype under test
    low: float = -3.0  # the op is well conditioned between these
    high: float = 3.0


class Sample:
    """A valid call of an op's function form, with `Like` for each tensor, also inside a list."""

    def __init__(self, *args: object, **kwargs: object) -> None:
        self.args = args
        self.kwargs = kwargs


@dataclass(frozen=True, eq=False)
class Op:
    """An op. Its callable forms, listings and generic tests all derive from this record.

    A call is bound to the first of `schemas` that fits. `run` and `reference` get the bound arguments by
    keyword, with defaults filled in and `self` renamed `input`. For the `out=` and in-place forms `run`
    also gets `out`, which for in-place is `input` itself. A `reference` that has a parameter
    `result_dtype` or `result_metas` gets that too.

    `derivatives` maps an argument's name to a function that gives its gradient. That function names what
    it needs: `grad`, `result`, any argument, or `<argument>_meta` and `<argument>_offset` for metadata alone.
    `result1` is the second of several results. Only the tensors that it names are saved, without dim names.
    Autograd sums a gradient over broadcast dims and casts it to the argument's dtype.
    """

    name: str  # without the in-place underscore
    family: Family
    summary: str
    schemas: tuple[str, ...]  # in ATen's language, without `out`
    run: Callable[..., Any]
    reference: Callable[..., Any] | None = None  # NumPy, at float64; shares nothing with `run`
    forms: Form = Form.ALL
    dtypes: tuple[DType, ...] = dtypes.ALL  # the input dtypes that it accepts
    samples: tuple[Sample, ...] = ()
    derivatives: Mapping[str, Callable[..., Any]] = field(default_factory=dict)
    differentiable: bool = True  # if so, backward refuses an argument that has no derivative
    composite: bool = False  # `run` only calls other ops, and gradients flow through those
    tolerance_ulp: float = 0  # how far a floating-point result may be from the rounded reference
    rounds_midway: bool = False  # so its error follows the size of its terms, which may cancel
    aliases: tuple[str, ...] = ()
    operator: str | None = None  # "add" gives __add__, __radd__ and __iadd__
    pointwise: Any = None  # the engine.dispatch.pointwise.Pointwise behind `run`, if there is one
    traits: Trait = Trait.NONE  # those of its family are added
    roles: Mapping[str, Role] = field(default_factory=dict)  # by the schema's names; a lone result is "out"
    positions: Mapping[str, Into] = field(default_factory=dict)  # by the schema's names
    reduction_length: ReductionLength | None = None  # where it is not the usual one of its traits
    aten_names: tuple[str, ...] = ()  # the inner ops of ATen's that it stands for, such as `_softmax`
    functional_name: str | None = None  # in torch.nn.functional, where torch has none or another of its name
    updates: Callable[..., Mapping[str, Any]] | None = None  # a reference for the arguments that it writes
    foreach_name: str | None = None  # its name after `_foreach_`, if that is another

    def __post_init__(self) -> None:
        object.__setattr__(self, "traits", self.traits | FAMILY_TRAITS[self.family])

    def has(self, *traits: Trait) -> bool:
        """Whether it has any of these."""
        return any(trait in self.traits for trait in traits)

    def arguments_with(self, *roles: Role) -> list[str]:
        return [name for name, role in self.roles.items() if role in roles]

    @property
    def scratch_result(self) -> int | None:
        """The position of the result that no two libraries need agree on, if there is one."""
        names = self.arguments_with(Role.SCRATCH)
        returns = parse_schema(self.schemas[0]).returns if names else ()
        return next((k for k, returned in enumerate(returns) if returned.name in names), None)
