"""What a live tensor holds."""

from math import inf
from typing import Any

from opscope.workbench.trace.numerics.records import Range

NAN, PLUS_INFINITY, MINUS_INFINITY = 1, 2, 4
HOLDS = {
    0: "",
    NAN: "NaN",
    PLUS_INFINITY: "inf",
    MINUS_INFINITY: "-inf",
    PLUS_INFINITY + MINUS_INFINITY: "±inf",
}


def is_readable(tensor: Any) -> bool:
    """Sparse and quantised tensors, and those that wrap others, are passed over."""
    try:
        tensor.untyped_storage()
    except (NotImplementedError, RuntimeError):  # as for sparse ones, and within `torch.func`
        return False
    is_special = tensor.is_meta or tensor.is_nested or tensor.is_quantized or tensor._is_zerotensor()
    return not (is_special or tensor._python_dispatch)


def is_inexact(tensor: Any) -> bool:
    return bool(tensor.dtype.is_floating_point or tensor.dtype.is_complex)


def dtype_name(tensor: Any) -> str:
    return str(tensor.dtype).removeprefix("torch.")


def as_reals(torch: Any, tensor: Any) -> Any:
    """In a dtype that has arithmetic."""
    if tensor.is_conj() or tensor.is_neg():
        tensor = tensor.clone()
    if tensor.dtype.is_complex:
        return torch.view_as_real(tensor)
    return tensor.float() if tensor.dtype.itemsize == 1 else tensor


def extremes(torch: Any, tensor: Any) -> tuple[float, float]:
    """In one pass. Both are NaN if any element is."""
    if not (is_inexact(tensor) and tensor.numel()):
        return 0.0, 0.0
    reals = as_reals(torch, tensor)
    if not reals.is_contiguous():  # in memory's order, a dense tensor needs no copy
        reals = reals.permute(sorted(range(reals.ndim), key=reals.stride, reverse=True))
    low, high = torch.aminmax(reals)
    return float(low), float(high)


def non_finite(low: float, high: float) -> int:
    """Which values there are between these extremes. A NaN hides any infinity."""
    return NAN if low != low else PLUS_INFINITY * (high == inf) + MINUS_INFINITY * (low == -inf)


def range_of(torch: Any, name: str, tensor: Any) -> Range:
    reals = as_reals(torch, tensor) if is_inexact(tensor) else tensor.long()
    finite, counts = reals, (0, 0, 0)
    if non_finite(*extremes(torch, reals)):
        finite = reals[reals.isfinite()]
        counts = int(reals.isnan().sum()), int(reals.isposinf().sum()), int(reals.isneginf().sum())
    low, high = map(float, torch.aminmax(finite)) if finite.numel() else (None, None)
    zeros = finite.numel() - int(torch.count_nonzero(finite))
    return Range(name, dtype_name(tensor), tuple(tensor.shape), low, high, zeros, *counts)
