"""The tensors in the sample calls of an op's record."""

from collections.abc import Callable
from typing import Any

from opscope.engine.dispatch.op import Like, Sample

Arguments = tuple[tuple[Any, ...], dict[str, Any]]


def map_likes(sample: Sample, make: Callable[[Like], Any]) -> Arguments:
    """The sample's args and kwargs, with `make(like)` in place of each tensor, called in order."""

    def filled(value: Any) -> Any:
        if isinstance(value, Like):
            return make(value)
        return type(value)(map(filled, value)) if type(value) in (tuple, list) else value

    return filled(sample.args), {name: filled(value) for name, value in sample.kwargs.items()}


def likes_of(sample: Sample) -> list[Like]:
    likes: list[Like] = []
    map_likes(sample, likes.append)
    return likes
