"""A foreach op as one call for each of its tensors."""

from collections.abc import Iterator
from typing import Any

from opscope.workbench.calls import Call, TensorSpec, map_tensors

PREFIX = "_foreach_"
Arguments = dict[str, Any]


def split_lists(args: Arguments, kwargs: Arguments) -> list[tuple[Arguments, Arguments]]:
    def item(arguments: Arguments, k: int) -> Arguments:
        return {name: value[k] if _is_list(value) else value for name, value in arguments.items()}

    count = min((len(value) for value in args.values() if _is_list(value)), default=0)
    return [(item(args, k), item(kwargs, k)) for k in range(count)]


def parts_of(call: Call) -> Iterator[Call]:
    """Each part numbers its storages afresh. Any other call is its own one part."""
    if not call.op.startswith(PREFIX):
        yield call
        return
    for k, (args, kwargs) in enumerate(split_lists(call.args, call.kwargs)):
        numbers: dict[int, int] = {}

        def renumbered(spec: TensorSpec, numbers: dict[int, int] = numbers) -> TensorSpec:
            return spec._replace(storage=numbers.setdefault(spec.storage, len(numbers)))

        first = next(iter(args.values()))  # what an in-place op gives
        results = call.results[k : k + 1] if call.results else (first,) * isinstance(first, TensorSpec)
        args, kwargs, results = (map_tensors(renumbered, part) for part in (args, kwargs, results))
        yield Call(call.op, args, kwargs, results, call.site)


def _is_list(value: object) -> bool:
    return type(value) in (list, tuple)
