"""The `_foreach_` functions. Each calls an op of the registry once for each place in its lists."""

from collections.abc import Callable, Sequence
from functools import cache, partial
from typing import Any

from opscope.engine.core.errors import OpError
from opscope.engine.core.tensor import Tensor
from opscope.engine.dispatch.aten_names import FOREACH, public_name
from opscope.engine.dispatch.registry import FUNCTIONS, METHODS

_BOTH_WAYS = (
    "abs acos add addcdiv addcmul asin atan ceil clamp_max clamp_min cos cosh div erf erfc exp expm1 floor "
    "frac lerp lgamma log log10 log1p log2 maximum minimum mul neg pow reciprocal round rsqrt sigmoid sign "
    "sin sinh sqrt sub tan tanh trunc"
)
_ONE_WAY = "clone copy_ max mm norm zero_"

# A third or fourth argument that the op itself takes only by keyword.
_KEYWORD_AT = {"addcdiv": (3, "value"), "addcmul": (3, "value"), "norm": (2, "dtype")}
_KEYWORDS = {"scalar": "other", "scalars": "other", "tensors1": "end", "weights": "weight"}


def _foreach(name: str) -> Callable[..., Any]:
    title, is_in_place = FOREACH + name, name.endswith("_")
    position, keyword = _KEYWORD_AT.get(name.removesuffix("_"), (None, ""))
    op_name = cache(partial(public_name, title))

    def run(*args: Any, **kwargs: Any) -> Any:
        named = {_KEYWORDS.get(key, key): value for key, value in kwargs.items()}
        if position and (len(args) == position + 1 or "other" in named):
            last = named.pop("other") if "other" in named else args[position]
            args, named[keyword] = args[:position], last.tolist() if isinstance(last, Tensor) else last
        elif "other" in named:
            args = (*args, named.pop("other"))
        lengths = {len(x) for x in (*args, *named.values()) if isinstance(x, tuple | list)}
        receivers = args[0] if args and isinstance(args[0], tuple | list) else None
        if len(lengths) != 1 or 0 in lengths or (is_in_place and not _are_tensors(receivers)):
            raise OpError(
                "argument", f"{title}() needs lists of tensors that have one length, and are not empty"
            )
        if any(isinstance(x, Tensor) and x.ndim for x in args):
            raise OpError(
                "shape", f"{title}() shares a tensor among its lists' places only if it has no dims"
            )
        function, length = (METHODS if is_in_place else FUNCTIONS)[op_name()], lengths.pop()
        columns = [_column(x, length) for x in args]
        if named:
            rows = zip(*(_column(x, length) for x in named.values()), strict=True)
            options = [dict(zip(named, row, strict=True)) for row in rows]
            results = tuple(function(*row, **more) for *row, more in zip(*columns, options, strict=True))
        else:
            results = tuple(map(function, *columns))
        return receivers if is_in_place else results

    run.__name__ = run.__qualname__ = title
    run.__doc__ = f"`{name}` for each place in its lists. An argument that is no list serves every place."
    return run


def _are_tensors(values: Any) -> bool:
    return values is not None and all(isinstance(x, Tensor) for x in values)


def _column(value: Any, length: int) -> Sequence[Any]:
    return value if isinstance(value, tuple | list) else [value] * length


for _name in (*_ONE_WAY.split(), *(word + suffix for word in _BOTH_WAYS.split() for suffix in ("", "_"))):
    FUNCTIONS[FOREACH + _name] = _foreach(_name)
