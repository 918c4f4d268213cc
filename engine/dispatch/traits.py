"""What kind of op a record describes. Tools ask these, and never go by an op's name or family."""

from collections.abc import Callable, Sequence
from enum import Enum, Flag, auto
from math import prod
from typing import NamedTuple

from opscope.engine.core.strides import Shape


class Trait(Flag):
    NONE = 0
    ELEMENTWISE = auto()  # an element comes from the same place in the broadcast inputs
    REDUCES = auto()  # an element comes from a line or a block of an input
    CONTRACTS = auto()  # an element is a sum of products
    COPIES = auto()  # values are moved or cast, and none is computed
    VIEWS = auto()  # the result shares the input's memory
    PICKS = auto()  # which elements meet depends on values: those of an index, a mask or the input
    CREATES = auto()  # no tensor's values are read
    USER_CODE = auto()  # its steps are unknown, and each may round
    OWN_REFERENCE = auto()  # its reference is its own function, uncompiled
    ASSIGNS = COPIES | ELEMENTWISE  # one tensor is copied onto another

    CONVERTS = auto()  # the result is the input itself, in another dtype, layout or device
    MAY_COPY = auto()  # a view where the strides allow one
    ANY_RANK = auto()  # an operand of another rank asks for another product, and is not just broadcast
    HOMOGENEOUS = auto()  # scaling the input scales the result alike
    LOG_OF_SUM = auto()  # the sum's relative error becomes an absolute one, however small the result
    COMPUTES_WEIGHTS = auto()  # a weight errs by as much as 1 would, so errors follow the largest input
    RANDOM = auto()
    UNINITIALISED = auto()
    ANY_OF_TIES = auto()  # PyTorch does not say which of several equal elements a position leads to
    SIZED_BY_DATA = auto()  # a size may depend on values, so planning alone can only assume one
    NAMES_DIMS = auto()  # it means nothing without named tensors
    MAY_NAME_DIMS = auto()  # a string among its arguments names a new dim


class Role(Enum):
    """What an argument or a result is for, and so which values it can hold."""

    OVERWRITTEN = auto()  # written and never read
    DIVISOR = auto()  # as an integer, never zero
    CHANCE = auto()  # a probability: unless it is 0, the call is random
    SCALE = auto()  # it scales another argument
    LABEL = auto()  # a class: an index into dim 1 of `self`, or into its only dim
    INDEX = auto()  # a result that holds positions
    SCRATCH = auto()  # what an op leaves for its backward op, in a form that is each library's own
    LOSS_REDUCTION = auto()  # a word in Python, and a number in ATen


class Into(NamedTuple):
    """What an argument that holds positions picks from. Made-up values stay within that."""

    argument: str | None  # a tensor, or an int that is the size itself; None if only 0 is sure to do
    dim: int | str | None = None  # a number, or the argument that gives one; None for whichever dim


FAMILY_TRAITS = {
    "unary": Trait.ELEMENTWISE,
    "binary": Trait.ELEMENTWISE,
    "ternary": Trait.ELEMENTWISE,
    "reduction": Trait.REDUCES,
    "product": Trait.CONTRACTS,
    "view": Trait.VIEWS,
    "copy": Trait.COPIES,
    "indexing": Trait.PICKS,
    "sorting": Trait.PICKS,
    "factory": Trait.CREATES,
    "network": Trait.NONE,  # each layer has its own
    "user": Trait.USER_CODE | Trait.ELEMENTWISE,  # presumed, as most are
}

# How many terms go into one element, from the tensor arguments' shapes, `dim`, and the result's size.
ReductionLength = Callable[[Sequence[Shape], object, int], int]


def line_or_block(shapes: Sequence[Shape], dim: object, numel: int) -> int:
    shape = shapes[0]
    if shape and isinstance(dim, int) and numel == prod(shape):
        return shape[dim]
    return prod(shape) // max(numel, 1)


def inner_size(shapes: Sequence[Shape], dim: object, numel: int) -> int:
    return shapes[-2][-1]


def inner_size_of_all_batches(shapes: Sequence[Shape], dim: object, numel: int) -> int:
    return shapes[-2][0] * shapes[-2][-1]
