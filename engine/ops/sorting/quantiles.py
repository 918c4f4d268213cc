"""Values at a share of the way along a sorted line: quantile and nanquantile."""

from typing import Any

from opscope.engine.core import dtypes
from opscope.engine.core.errors import OpError
from opscope.engine.core.lazy import np
from opscope.engine.core.tensor import Tensor
from opscope.engine.dispatch.op import Form, Like, Sample
from opscope.engine.dispatch.traits import Trait
from opscope.engine.ops.declare import define_op
from opscope.engine.ops.elementwise import is_readable, ops
from opscope.engine.ops.indexing.operands import check_defined, check_like
from opscope.engine.ops.reducing import count_of
from opscope.engine.ops.views.dims import spliced

_DTYPES = (dtypes.float32, dtypes.float64)
_ROUNDINGS = {"lower": "floor", "higher": "ceil", "nearest": "round"}
_INTERPOLATIONS = ("linear", "midpoint", *_ROUNDINGS)
_OPTIONS = "int? dim=None, bool keepdim=False, *, str interpolation='linear'"


def _shares(name: str, input: Tensor, q: Tensor | float, dim: int | None, interpolation: str) -> Tensor:
    """`q` as a tensor, once the call is checked."""
    check_defined(name, input, _DTYPES)
    if interpolation not in _INTERPOLATIONS:
        raise OpError("argument", f"`interpolation` is one of {_INTERPOLATIONS}, not {interpolation!r}")
    if not (input.numel() and count_of(input.meta, dim)):
        raise OpError("shape", f"{name}() needs a tensor with elements, not shape {input.shape}")
    shares = q if isinstance(q, Tensor) else input.new_full((), q)
    check_like(shares, "q", input)
    if shares.ndim > 1:
        raise OpError("shape", f"`q` must have one dim or none, not shape {shares.shape}")
    if is_readable(shares) and not ((shares >= 0) & (shares <= 1)).all():
        raise OpError("argument", "each `q` must be from 0 to 1")
    return shares


def _define(name: str, summary: str, *, skips_nan: bool) -> None:
    def run(input: Tensor, q: Tensor | float, dim: int | None, keepdim: bool, interpolation: str) -> Tensor:
        shares = _shares(name, input, q, dim, interpolation)
        lines = (input.flatten() if dim is None or not input.ndim else input.movedim(dim, -1)).sort().values
        last, nans = lines.shape[-1] - 1, lines.isnan().sum(-1, keepdim=True)
        if skips_nan:
            ranks = shares * (last - nans).clamp_min(0).to(input.dtype)
        else:
            ranks = ops.where(nans > 0, last, shares * last)  # NaN sorts last
        if interpolation in _ROUNDINGS:
            values = lines.gather(-1, getattr(ranks, _ROUNDINGS[interpolation])().long())
        else:
            below, above = (lines.gather(-1, x.long()) for x in (ranks.floor(), ranks.ceil()))
            values = below.lerp(above, 0.5 if interpolation == "midpoint" else ranks.frac())
        kept = (1,) * input.ndim if dim is None else spliced(input.shape, dim % max(input.ndim, 1), 1)
        shape = kept[: input.ndim] if keepdim else lines.shape[:-1]
        return values.reshape((*shape, len(shares))).movedim(-1, 0) if shares.ndim else values.reshape(shape)

    def reference(input: Any, q: Any, dim: int | None, keepdim: bool, interpolation: str) -> Any:
        function: Any = np.nanquantile if skips_nan else np.quantile
        return function(input, q, dim if input.ndim else None, method=interpolation, keepdims=keepdim)

    define_op(
        "sorting",
        summary,
        [
            f"{name}{overload}(Tensor self, {kind} q, {_OPTIONS}) -> Tensor"
            for overload, kind in (("", "Tensor"), (".scalar", "float"))
        ],
        run,
        reference,
        forms=Form.FUNCTIONAL,
        dtypes=_DTYPES,
        samples=(Sample(Like("3 5"), 0.3), Sample(Like("5 n"), 0.75, 0, True, interpolation="lower")),
        composite=True,
        traits=Trait.REDUCES,
        tolerance_ulp=16,
        rounds_midway=True,
    )


_define("quantile", "The value a share `q` of the way along a sorted dim, or all. NaN wins.", skips_nan=False)
_define("nanquantile", "quantile, which leaves NaN out.", skips_nan=True)
