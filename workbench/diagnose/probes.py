"""A probe: a call described by sizes, dtypes, layouts and values, which can be varied and shrunk."""

from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass, field, replace
from fractions import Fraction
from functools import cached_property
from math import prod
from typing import Any, NamedTuple

import numpy as np

from opscope.engine.core.dtypes import DType, float32
from opscope.engine.core.strides import Shape, ceil_div
from opscope.engine.dispatch.op import Like
from opscope.workbench.accuracy.floats import rounded
from opscope.workbench.calls import TensorSpec
from opscope.workbench.diagnose.errors import InvalidCall
from opscope.workbench.diagnose.layouts import CONTIGUOUS, Arrangement, Layout
from opscope.workbench.diagnose.loaded import TENSOR, count_tensors
from opscope.workbench.diagnose.memory import GUARD, SENTINEL, Placed, place
from opscope.workbench.diagnose.values import Values

# Unequal, so that a mixed-up dim shows.
_SIZES = {"m": 3, "n": 5, "k": 4, "b": 2, "c": 6}
FIXED = "="  # begins the letter of a dim whose size a sample gives
_MOST_AT_ONCE = 3  # dims that grow together
_BLOCK = 32  # a multiple of the usual vector widths


class Dim(NamedTuple):
    """An argument, or an item of one, that is a dim's size: the 6 of `layer_norm(x, (6,))`."""

    letter: str


class Axis(NamedTuple):
    operand: str
    dim: int  # from the end, so that it is the same at any rank


class Link(NamedTuple):
    """A size that follows another, as half of a head's does."""

    letter: str
    factor: Fraction
    addend: int = 0


class TensorRecipe(NamedTuple):
    dims: (
        tuple[str, ...] | None
    )  # letters and numbers; None for an `out` or a `grad_output`, shaped as a result
    dtype: DType | None  # None for an `out` of the result's dtype
    values: Values
    layout: Layout = CONTIGUOUS
    follows: bool = True  # whether its dtype is the one under test
    indexes: str | None = None  # the dim whose positions it holds
    same_as: str | None = None  # an earlier operand, which is passed again in its place
    is_conjugated: bool = False


@dataclass(frozen=True, eq=False)
class Probe:
    arguments: dict[str, Any]  # with TENSOR for each tensor, and Dim for sizes
    operands: dict[str, TensorRecipe]  # in the same order
    sizes: dict[str, int]
    group: str = "plain"  # what kind of thing sets it apart from its parent
    label: str = "a plain call"
    parent: "Probe | None" = field(default=None, repr=False)
    links: dict[str, Link] = field(default_factory=dict)  # letters that have no size of their own
    outside: str = ""  # if the contract leaves it out, the option that would take it in

    @property
    def forward(self) -> "Probe":
        """Without the operands that take their shapes from the results."""
        return replace(self.without("out", *self.operands.keys() - self.inputs), operands=self.inputs)

    @property
    def inputs(self) -> dict[str, TensorRecipe]:
        return {name: operand for name, operand in self.operands.items() if operand.dims is not None}

    @property
    def options(self) -> list[str]:
        """The arguments that hold no tensor."""
        return [name for name, value in self.arguments.items() if not count_tensors(value)]

    @property
    def given(self) -> dict[str, Any]:
        """The arguments with their sizes filled in."""
        return _each_dim(self.arguments, lambda dim: [self.sizes[dim.letter]])

    @property
    def sized(self) -> dict[str, Any]:
        """The arguments, with the shape of each input."""
        return self.given | {name: TensorSpec("", self.shape_of(name), ()) for name in self.inputs}

    @cached_property
    def letters(self) -> list[str]:
        """Those that only arguments have come first."""
        dims: list[Dim] = []
        _each_dim(self.arguments, lambda dim: dims.append(dim) or [dim])  # type: ignore[func-returns-value]
        words = [word for operand in self.operands.values() for word in operand.dims or ()]
        words[:0] = [dim.letter for dim in dims if dim.letter not in words]
        return list(dict.fromkeys(word for word in words if not word.isdigit() and word not in self.links))

    @property
    def inner_letters(self) -> list[str]:
        """As many as can be large at once."""
        return self.letters[-_MOST_AT_ONCE:]

    @property
    def axes(self) -> dict[Axis, int]:
        shapes = {name: self.shape_of(name) for name in self.inputs}
        return {Axis(name, dim): x[dim] for name, x in shapes.items() for dim in range(-len(x), 0)}

    def word_at(self, axis: Axis) -> str:
        return (self.operands[axis.operand].dims or ())[axis.dim]

    @property
    def layouts(self) -> set[str]:
        """As --layouts names them."""
        shapes = [self.shape_of(name) for name in self.inputs]
        holds = {
            "broadcast": self.group == "broadcast",
            "0-dim": () in shapes,
            "empty": any(0 in shape for shape in shapes),
            "conjugated": any(x.is_conjugated for x in self.operands.values()),
        }
        names = {x.layout.name for x in self.operands.values() if x.layout != CONTIGUOUS}
        return names | {name for name in holds if holds[name]} or {CONTIGUOUS.name}

    @property
    def is_possible(self) -> bool:
        """Whether each input's layout suits its shape."""
        return all(x.layout.arrange(self.shape_of(name)) for name, x in self.inputs.items())

    @property
    def work(self) -> int:
        return max(1, prod(self.sizes[letter] for letter in self.letters))

    @property
    def dtype(self) -> DType | None:
        return next((operand.dtype for operand in self.inputs.values() if operand.follows), None)

    def shape_of(self, name: str) -> Shape:
        return tuple(int(w) if w.isdigit() else self.sizes[w] for w in self.operands[name].dims or ())

    def labelled(self, group: str, label: str) -> "Probe":
        return replace(self, group=group, label=label)

    def varying(self, parent: "Probe | None", group: str, label: str) -> "Probe":
        return replace(self, parent=parent, group=group, label=label)

    def changing(self, *names: str, **fields: Any) -> "Probe":
        changed = {name: self.operands[name]._replace(**fields) for name in names}
        return replace(self, operands=self.operands | changed)

    def base_letters(self, words: Iterable[str]) -> list[str]:
        """The letters that decide the sizes of these dims, each once."""
        bases = (self.links[word].letter if word in self.links else word for word in words)
        return [word for word in dict.fromkeys(bases) if word in self.letters]

    def resized(self, **sizes: int) -> "Probe":
        sizes |= {
            k: int(sizes[x.letter] * x.factor) + x.addend for k, x in self.links.items() if x.letter in sizes
        }
        indices = {
            name: x._replace(values=x.values._replace(high=sizes[x.indexes] - 1))
            for name, x in self.operands.items()
            if x.indexes and x.indexes in sizes
        }
        return replace(self, sizes=self.sizes | sizes, operands=self.operands | indices)

    def with_options(self, **options: Any) -> "Probe":
        outs = {name: value for name, value in self.arguments.items() if name == "out"}
        return replace(self, arguments=self.without("out").arguments | options | outs)

    def without(self, *names: str) -> "Probe":
        return replace(self, arguments={name: x for name, x in self.arguments.items() if name not in names})

    def in_dtype(self, dtype: DType) -> "Probe":
        probe = self.changing(*(name for name, x in self.inputs.items() if x.follows), dtype=dtype)
        return probe.with_options(input_dtype=dtype) if "input_dtype" in self.arguments else probe

    def respelled(self, spelling: dict[str, tuple[str, ...]]) -> "Probe":
        """With other dims, or none, in place of some."""
        inputs = {
            name: x._replace(dims=tuple(new for word in x.dims or () for new in spelling.get(word, (word,))))
            for name, x in self.inputs.items()
        }
        arguments = _each_dim(self.arguments, lambda dim: [*map(Dim, spelling.get(dim.letter, dim))])
        return replace(self, arguments=arguments, operands=self.operands | inputs)

    def aligned(self, block: int = _BLOCK, *, lengthwise: bool = False) -> "Probe":
        """With no empty dim, and no tail after the last block: of the inner dims, or of the last two."""
        probe = self.respelled({"0": (str(_BLOCK),)})
        letters = probe.letters[-2:] if lengthwise else probe.inner_letters
        return probe.resized(**{x: max(1, ceil_div(probe.sizes[x], block)) * block for x in letters})


def _each_dim(arguments: dict[str, Any], convert: Callable[[Dim], list[Any]]) -> dict[str, Any]:
    """In a tuple, a dim may become several or none. A lone one stays one."""

    def items(value: Any) -> list[Any]:
        if type(value) is tuple:
            return [tuple(item for part in value for item in items(part))]
        return convert(value) if isinstance(value, Dim) else [value]

    return {name: (items(value) or [value])[0] for name, value in arguments.items()}


def sample_probe(given: dict[str, Any], outs: list[str], size_names: Collection[str] = ()) -> Probe:
    """A probe in float32, from arguments with a `Like` for each tensor.

    A dim that the sample fixes gets a letter too, which it shares with that size among `size_names`.
    """
    operands: dict[str, TensorRecipe] = {}
    sizes = dict(_SIZES)

    def lettered(word: str) -> str:
        if not word.isdigit() or int(word) < 2:  # 0 and 1 mean something of their own
            return word
        sizes[f"{FIXED}{word}"] = int(word)
        return f"{FIXED}{word}"

    def held(name: str, value: Any, *, is_size: bool) -> Any:
        if isinstance(value, Like):
            values = Values(value.low, value.high, len(operands))
            dims = tuple(map(lettered, value.dims.split()))
            operands[name] = TensorRecipe(dims, value.dtype or float32, values, follows=value.dtype is None)
            return TENSOR
        if type(value) in (tuple, list):
            return tuple(held(f"{name}{k}", item, is_size=is_size) for k, item in enumerate(value))
        return Dim(lettered(str(value))) if is_size and type(value) is int and value > 1 else value

    arguments = {name: held(name, value, is_size=name in size_names) for name, value in given.items()}
    if outs:
        operands |= dict.fromkeys(outs, TensorRecipe(None, None, Values(SENTINEL, SENTINEL)))
        arguments["out"] = (TENSOR,) * len(outs) if outs[1:] else TENSOR
    probe = Probe(arguments, operands, {})
    return probe.resized(**dict.fromkeys(probe.letters, 3) | sizes)


def arrangement(operand: TensorRecipe, shape: Shape) -> Arrangement:
    if (arranged := operand.layout.arrange(shape)) is None or (0 in shape and operand.layout != CONTIGUOUS):
        raise InvalidCall("shape", f"a tensor of shape {shape} cannot be {operand.layout.description}")
    return arranged


def placed(operand: TensorRecipe, shape: Shape, dtype: DType) -> Placed:
    """The operand in memory. Gaps and guard bands hold more values of the same kind."""
    arranged, values = arrangement(operand, shape), operand.values
    result = place(dtype, shape, arranged.strides, arranged.offset, prod(arranged.base))
    if result.is_huge:
        result.values[...] = values.cells(dtype, 0, prod(shape)).reshape(shape)
    elif values.is_constant:
        result.memory[GUARD:-GUARD] = values.cells(dtype, 0, 1)
    else:
        result.memory[:] = values.cells(dtype, -GUARD, len(result.memory))
    if values.pattern and 0 not in shape:
        if values.high < values.low:
            raise InvalidCall("shape", "no index lies in an empty dim")
        result.values[...] = rounded(
            values.pattern.fill(np.random.default_rng(values.salt), shape, values), dtype
        )
    if values.mark and 0 not in shape:
        result.values[values.marked_index(shape)] = rounded(np.asarray(values.mark[0]), dtype)
    return replace(result, unusual=values.unusual, is_conjugated=operand.is_conjugated)
