"""Views that set dim names, or order dims by them."""

from collections.abc import Mapping, Sequence
from types import EllipsisType
from typing import Any

from opscope.engine.core.errors import OpError
from opscope.engine.core.meta import TensorMeta
from opscope.engine.core.names import Names, checked_names, dim_of_name
from opscope.engine.core.tensor import Tensor, view_of
from opscope.engine.dispatch.op import Form, Like, Sample
from opscope.engine.dispatch.registry import METHODS, PROPERTIES, add_method, add_property
from opscope.engine.dispatch.traits import Trait
from opscope.engine.ops.declare import declare
from opscope.engine.ops.views.dims import spliced

Pattern = Sequence[str | EllipsisType | None]


def _ellipsis_position(pattern: Pattern) -> int | None:
    found = [at for at, name in enumerate(pattern) if name in (..., "...")]
    if len(found) > 1:
        raise OpError("names", "a list of names may hold only one `...`")
    return found[0] if found else None


def _filled_in(pattern: Pattern, current: Names) -> Names:
    """`pattern`, with `...` standing for the current names of the dims that it covers."""
    names: tuple[Any, ...] = tuple(pattern)
    if (at := _ellipsis_position(pattern)) is not None:
        names = spliced(names, at, *current[at : at + max(len(current) - len(names) + 1, 0)])
    checked_names(names, len(current))
    return names


def _named(input: Tensor, names: Names | None) -> Tensor:
    return view_of(input, input.shape, input.meta.strides, names=names)


@declare(
    "view",
    "rename(Tensor(a) self, Dimname[] names=[], ...) -> Tensor(a)",
    forms=Form.METHOD,
    reference=lambda input, names, extra: input,
    samples=(Sample(Like(), ("N", None)),),
    derivatives={"input": lambda grad: grad},
    traits=Trait.NAMES_DIMS,
)
def rename(input: Tensor, names: Pattern, extra: Mapping[str, Any]) -> Tensor:
    """Other dim names: one for each dim, `old="new"` for some, or None for none at all."""
    if names and extra:
        raise OpError("argument", "rename() takes names by position or by keyword, not both")
    if tuple(names) == (None,):
        return _named(input, None)
    if extra:
        changes = {dim_of_name(old, input.names): new for old, new in extra.items()}
        names = [changes.get(dim, name) for dim, name in enumerate(input.names)]
    return _named(input, _filled_in(names, input.names))


def rename_(tensor: Tensor, /, *names: Any, **changes: Any) -> Tensor:
    """`rename`, in place. It writes no data, so the version stays."""
    tensor.meta = METHODS["rename"](tensor, *names, **changes).meta
    return tensor


add_method("rename_", rename_)
add_property("names", PROPERTIES["names"], rename_)


@declare(
    "view",
    "refine_names(Tensor(a) self, Dimname[] names=[]) -> Tensor(a)",
    forms=Form.METHOD,
    reference=lambda input, names: input,
    samples=(Sample(Like(), (..., "C")),),
    derivatives={"input": lambda grad: grad},
    traits=Trait.NAMES_DIMS,
)
def refine_names(input: Tensor, names: Pattern) -> Tensor:
    """Names for dims that have none. A dim that has a name must keep it."""
    refined = _filled_in(names, input.names)
    for dim, (old, new) in enumerate(zip(input.names, refined, strict=True)):
        if old is not None and new != old:
            raise OpError("names", f"dim {dim} is named {old!r}, so it cannot become {new!r}; use rename()")
    return _named(input, refined)


def _alignment(current: Names, pattern: Pattern) -> tuple[Names, list[int | None]]:
    """The names of the aligned tensor, and the dim that each of its dims comes from, unless it is new."""
    at = _ellipsis_position(pattern)
    names: tuple[Any, ...] = tuple(pattern) if at is None else spliced(tuple(pattern), at)
    checked_names(names, len(names))
    sources = tuple(current.index(name) if name and name in current else None for name in names)
    left_out = [dim for dim in range(len(current)) if dim not in sources]
    if at is None:
        for dim in left_out:
            problem = f"{current[dim]!r} is not among them" if current[dim] else f"dim {dim} has no name"
            raise OpError("names", f"cannot align {list(current)} to the names {list(names)}: {problem}")
        return names, list(sources)
    if None in names:
        raise OpError("names", "an order with `...` in it may not also hold None")
    names = spliced(names, at, *(current[dim] for dim in left_out), count=0)
    return names, list(spliced(sources, at, *left_out, count=0))


def _align_gradient(grad: Tensor, input_meta: TensorMeta, names: Pattern) -> Tensor:
    _, sources = _alignment(input_meta.all_names, names)
    kept = [dim for dim in sources if dim is not None]
    squeezed = grad.squeeze([at for at, dim in enumerate(sources) if dim is None])
    return squeezed.permute([kept.index(dim) for dim in range(len(kept))])


@declare(
    "view",
    "align_to(Tensor(a) self, Dimname[] names=[]) -> Tensor(a)",
    forms=Form.METHOD,
    samples=(Sample(Like(), ("N", ...)),),
    derivatives={"input": _align_gradient},
    traits=Trait.NAMES_DIMS,
)
def align_to(input: Tensor, names: Pattern) -> Tensor:
    """The dims in the order of `names`, with size 1 for a new name. `...` stands for the rest."""
    aligned, sources = _alignment(input.names, names)
    shape = tuple(1 if dim is None else input.shape[dim] for dim in sources)
    strides = tuple(0 if dim is None else input.meta.strides[dim] for dim in sources)
    return view_of(input, shape, strides, names=aligned)


@declare(
    "view",
    "align_as(Tensor(a) self, Tensor other) -> Tensor(a)",
    forms=Form.METHOD,
    samples=(Sample(Like(""), Like()),),
    composite=True,
    traits=Trait.NAMES_DIMS,
)
def align_as(input: Tensor, other: Tensor) -> Tensor:
    """`align_to` the names of `other`, so that the two broadcast by name."""
    return input.align_to(other.names)
