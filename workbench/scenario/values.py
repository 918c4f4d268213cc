"""Holding a tensor's values against expected ones."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from opscope.engine.core.arrays import read_array
from opscope.engine.core.dtypes import DType
from opscope.engine.core.errors import OpError
from opscope.engine.core.lazy import np
from opscope.engine.core.tensor import Tensor
from opscope.workbench.accuracy.floats import Array, distance, mismatches, widened
from opscope.workbench.accuracy.policies import Tolerance, dtype_default
from opscope.workbench.language import Call, Run
from opscope.workbench.language.arrays import load_array
from opscope.workbench.scenario.case import Problem
from opscope.workbench.scenario.document import Key

TOLERANCE_KEYS = ("rtol", "atol", "tolerance")
_WORST_SHOWN = 5


def check_values(tensor: Tensor, run: Run, expect: dict[str, Any], key: Key, folder: Path) -> Problem | None:
    """`tensor` is a result of `run`. `expect` has `values`, and may have the `TOLERANCE_KEYS`."""
    try:
        wanted = _expected_array(expect["values"], tensor, folder)
    except OpError as error:
        return Problem(key, str(error))
    got = read_array(tensor).reshape(-1)
    default, adds_rounding = dtype_default(tensor.dtype), "tolerance" in expect and tensor.dtype.is_inexact
    rtol, atol = expect.get("rtol", default.rtol), expect.get("atol", 0 if adds_rounding else default.atol)
    with np.errstate(all="ignore"):
        got, wanted = widened(got), _rounded(widened(wanted), tensor.dtype)
    allowed = Tolerance(rtol, atol).allowed(wanted, tensor.dtype)
    wrong = np.flatnonzero(mismatches(got, wanted, allowed))
    for rounding in _rounding_bounds(tensor, run) if adds_rounding and wrong.size else ():
        if not (wrong := np.flatnonzero(mismatches(got, wanted, allowed + rounding))).size:
            break
    errors = distance(got, wanted)
    if not wrong.size:
        return None
    worst = wrong[np.argsort(-errors[wrong], kind="stable")[:_WORST_SHOWN]]
    detail = tuple(
        f"at {[int(i) for i in np.unravel_index(k, tensor.shape)]}: "
        f"expected {_shown(wanted[k], tensor.dtype)}, got {_shown(got[k], tensor.dtype)}, "
        f"error {errors[k]:.3g}"
        for k in worst
    )
    bound = f"rtol {rtol:g}, atol {atol:g}{', and rounding' * adds_rounding}"
    return Problem(key, f"{wrong.size:,} of {got.size:,} elements differ ({bound})", detail)


def is_all_nan(tensor: Tensor) -> bool:
    has_floats = tensor.dtype.is_inexact and tensor.numel() and tensor.storage.has_data
    return bool(has_floats and np.isnan(read_array(tensor)).all())


def _rounding_bounds(tensor: Tensor, run: Run) -> Iterator[Array]:
    from opscope.workbench.compare.rounding import Disturbing, rounding_bounds

    position = next(k for k, result in enumerate(run.tensors) if result is tensor)

    def observe(disturbing: Disturbing) -> dict[int, Array]:
        with disturbing():
            results = run.again(Call.run).tensors
        return {k: read_array(result) for k, result in enumerate(results) if k == position}

    for bounds in rounding_bounds({position: read_array(tensor)}, observe):
        yield np.broadcast_to(bounds[position], tensor.shape).reshape(-1)


def _expected_array(values: Any, tensor: Tensor, folder: Path) -> Array:
    """The expected values, flat. If they are nested, it must be in the tensor's shape."""
    if isinstance(values, str) and values.endswith(".npy"):
        array = load_array(folder / values)
    else:
        try:
            array = np.array(_numbers(values))
        except ValueError:
            raise OpError("shape", "these lists differ in length, so they are no tensor") from None
        if tensor.dtype.is_complex and array.shape in ((*tensor.shape, 2), (tensor.numel(), 2)):
            array = np.ascontiguousarray(array, np.float64).view(np.complex128)[..., 0]
    if array.size != tensor.numel():
        raise OpError("shape", f"expected {array.size:,} values, but the shape is {list(tensor.shape)}")
    if array.ndim > 1 and array.size and array.shape != tensor.shape:
        raise OpError("shape", f"expected values of shape {list(array.shape)}, got {list(tensor.shape)}")
    return array.reshape(-1)


def _numbers(values: Any) -> Any:
    if isinstance(values, list):
        return [_numbers(item) for item in values]
    return float(values) if isinstance(values, str) else values


def _rounded(wanted: Array, dtype: DType) -> Array:
    """`0.1` stands for the nearest number of the dtype, but nothing finite stands for an infinity."""
    if not dtype.is_inexact or (wanted.dtype.kind == "c" and not dtype.is_complex):
        return wanted
    rounded = widened(wanted.astype(dtype.numpy))
    return np.where(np.isfinite(rounded), rounded, wanted)


def shortest(number: Any, dtype: DType) -> Any:
    """The float with the fewest digits that is the same number in `dtype`. Anything else stays as it is."""
    if not isinstance(number, float) or not dtype.is_inexact:
        return number
    convert = dtype.real.numpy.type
    with np.errstate(all="ignore"):
        candidates = (float(f"{number:.{digits}g}") for digits in range(4, 10))
        return next((short for short in candidates if float(convert(short)) == number), number)


def _shown(number: Any, dtype: DType) -> str:
    return str(shortest(number.item(), dtype))
