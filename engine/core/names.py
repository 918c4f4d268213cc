"""Dimension names, by the rules of PyTorch 2.12."""

from collections.abc import Sequence
from itertools import zip_longest

from opscope.engine.core.errors import OpError, suggestion

Names = tuple[str | None, ...]


def checked_names(names: Sequence[str | None] | None, ndim: int) -> Names | None:
    """Validated names as a tensor stores them: None if no dim has one."""
    if names is None:
        return None
    if len(names) != ndim:
        raise OpError("names", f"got {len(names)} names for a tensor of {ndim} dims: {list(names)}")
    given = [name for name in names if name is not None]
    for name in given:
        if not isinstance(name, str) or not name.isidentifier():
            raise OpError("names", f"{name!r} is not a valid dim name: it must be an identifier or None")
        if given.count(name) > 1:
            raise OpError("names", f"the name {name!r} appears twice in {list(names)}")
    return tuple(names) if given else None


def unify_names(a: Names, b: Names, labels: tuple[str, str] = ("one operand", "the other")) -> Names:
    """Match two name lists from the right. None is a wildcard."""
    both = f"{labels[0]} has {list(a)} and {labels[1]} has {list(b)}"
    unified = []
    for left, right in zip_longest(reversed(a), reversed(b)):
        if left and right and left != right:
            raise OpError("names", f"names {left!r} and {right!r} clash at the same dim: {both}")
        name = left or right
        if left != right and name in a and name in b:
            raise OpError("names", f"name {name!r} is misaligned, counting from the right: {both}")
        unified.append(name)
    return tuple(reversed(unified))


def names_for_output(existing: Names | None, inferred: Names | None, label: str = "`out`") -> Names | None:
    """The names that a written tensor ends with. Names that it already has must be the inferred ones."""
    if inferred is None:
        return existing
    if existing is not None and existing != inferred:
        raise OpError(
            "names",
            f"{label} is named {list(existing)} but the result is named {list(inferred)}; rename it first",
        )
    return inferred if any(inferred) else None


def dim_of_name(name: str, names: Names) -> int:
    if name not in names:
        hint = suggestion(name, filter(None, names))
        raise OpError("names", f"no dim is named {name!r} in {list(names)}{hint}")
    return names.index(name)
