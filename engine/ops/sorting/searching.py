"""Finding values in a sorted line: searchsorted, bucketize and isin."""

from math import inf
from typing import Any

from opscope.engine.core import dtypes
from opscope.engine.core.dtypes import NUMBER_DTYPES, Number
from opscope.engine.core.errors import OpError
from opscope.engine.core.lazy import np
from opscope.engine.core.tensor import Tensor
from opscope.engine.dispatch.op import Form, Like, Sample
from opscope.engine.dispatch.sorting import order, search
from opscope.engine.dispatch.trace import label_of
from opscope.engine.dispatch.traits import Into, Role
from opscope.engine.ops.declare import declare
from opscope.engine.ops.elementwise import REAL_NUMBERS, ops, result_type
from opscope.engine.ops.indexing.operands import (
    check_defined,
    check_dtype,
    check_operands,
    in_range,
    positions,
    private,
    result_for,
)

_FIELDS: dict[str, Any] = {"forms": Form.FUNCTION | Form.OUT, "dtypes": REAL_NUMBERS, "differentiable": False}


def _in_common_dtype(op_name: str, a: Tensor | Number, b: Tensor | Number) -> tuple[Tensor, Tensor]:
    tensors = {label: x for label, x in (("the values", a), ("the sequence", b)) if isinstance(x, Tensor)}
    check_operands(op_name, **tensors)
    dtype, like = result_type(a, b), next(iter(tensors.values()))
    a, b = (
        (x if isinstance(x, Tensor) else ops.tensor(x, dtype=NUMBER_DTYPES[type(x)], device=like.device)).to(
            dtype
        )
        for x in (a, b)
    )
    check_defined(op_name, a, REAL_NUMBERS)
    return a, b


def _search_reference(
    sorted_sequence: Any,
    input: Any,
    right: bool | None,
    side: str | None = None,
    sorter: Any = None,
    **_: object,
) -> Any:
    """It halves as PyTorch does, so the two agree even on a line that is not sorted."""
    length = sorted_sequence.shape[-1]
    lines = (
        sorted_sequence
        if sorter is None
        else np.take_along_axis(sorted_sequence, in_range(sorter, length), -1)
    )
    low, high = np.zeros(np.shape(input), np.int64), np.full(np.shape(input), length)
    for _step in range(length.bit_length()):
        middle = np.minimum((low + high) // 2, length - 1)
        found = lines[middle] if lines.ndim == 1 else np.take_along_axis(lines, middle, -1)
        is_before = found > input if right or side == "right" else found >= input
        low, high = (
            np.where(is_before | (low == high), low, middle + 1),
            np.where(is_before & (low < high), middle, high),
        )
    return low


_SEARCH_OPTIONS = "*, bool out_int32=False, bool? right=None, str? side=None, Tensor? sorter=None"


@declare(
    "sorting",
    f"searchsorted.Tensor(Tensor sorted_sequence, Tensor self, {_SEARCH_OPTIONS}) -> Tensor",
    f"searchsorted.Scalar(Tensor sorted_sequence, Scalar self, {_SEARCH_OPTIONS}) -> Tensor",
    positions={"sorter": Into("sorted_sequence", -1)},
    reference=_search_reference,
    samples=(
        Sample(Like("7"), Like()),
        Sample(Like("m 6"), Like(), right=True, out_int32=True),
        Sample(Like("5"), 1, side="left", sorter=positions("5", 5)),
    ),
    roles={"out": Role.INDEX},
    **_FIELDS,
)
def searchsorted(
    sorted_sequence: Tensor,
    input: Tensor | Number,
    out_int32: bool,
    right: bool | None,
    side: str | None = None,
    sorter: Tensor | None = None,
    out: Tensor | None = None,
) -> Tensor:
    """Where each value belongs in a sorted line: before its equals, or with `right` after them."""
    if side not in (None, "left", "right") or (right and side == "left"):
        raise OpError("argument", f"`side` must be 'left' or 'right', and agree with `right`; got {side!r}")
    label, shape = f"`{label_of(sorted_sequence, 'sorted_sequence')}`", sorted_sequence.shape
    values, lines = _in_common_dtype("searchsorted", input, sorted_sequence)
    if not shape:
        raise OpError("shape", f"{label} must have at least one dim")
    if len(shape) > 1 and (values.ndim != len(shape) or values.shape[:-1] != shape[:-1]):
        raise OpError(
            "shape",
            f"{label} {shape} must have one dim, or match the values {values.shape} in all but the last",
        )
    if sorter is not None:
        check_dtype(sorter, "sorter", [dtypes.int64])
        if sorter.shape != shape:
            raise OpError(
                "shape",
                f"`{label_of(sorter, 'sorter')}` {sorter.shape} must have the shape of {label} {shape}",
            )
        lines = lines.gather(-1, sorter)
    lines, values = private(lines, out), private(values, out)
    result = result_for(values, values.shape, out, dtypes.int32 if out_int32 else dtypes.int64)
    return search(lines, values, result, right=bool(right) or side == "right")


@declare(
    "sorting",
    "bucketize.Tensor(Tensor self, Tensor boundaries, *, bool out_int32=False, bool right=False) -> Tensor",
    "bucketize.Scalar(Scalar self, Tensor boundaries, *, bool out_int32=False, bool right=False) -> Tensor",
    reference=lambda boundaries, **rest: _search_reference(boundaries, **rest),
    samples=(Sample(Like(), Like("7")), Sample(Like(), Like("4"), right=True)),
    roles={"out": Role.INDEX},
    **_FIELDS,
)
def bucketize(boundaries: Tensor, **rest: Any) -> Tensor:
    """searchsorted in one line of boundaries, with the values first."""
    if boundaries.ndim != 1:
        raise OpError(
            "shape", f"`{label_of(boundaries, 'boundaries')}` must have one dim, not {boundaries.shape}"
        )
    return searchsorted(boundaries, **rest)


_ISIN_OPTIONS = "*, bool assume_unique=False, bool invert=False"


@declare(
    "sorting",
    f"isin.Tensor_Tensor(Tensor elements, Tensor test_elements, {_ISIN_OPTIONS}) -> Tensor",
    f"isin.Tensor_Scalar(Tensor elements, Scalar test_element, {_ISIN_OPTIONS}) -> Tensor",
    f"isin.Scalar_Tensor(Scalar element, Tensor test_elements, {_ISIN_OPTIONS}) -> Tensor",
    reference=lambda assume_unique, invert, **pair: np.isin(*pair.values()) != invert,
    samples=(Sample(Like(), Like("3")), Sample(Like(), 1, invert=True), Sample(0, Like("n"))),
    **_FIELDS,
)
def isin(assume_unique: bool, invert: bool, out: Tensor | None = None, **pair: Tensor | Number) -> Tensor:
    """Whether each element equals one of the test elements."""
    if any(type(x) is bool or getattr(x, "dtype", None) is dtypes.bool_ for x in pair.values()):
        raise OpError("dtype", "isin is not defined for bool tensors")
    values, tests = (private(x, out) for x in _in_common_dtype("isin", *pair.values()))
    result, tests = result_for(values, values.shape, out, dtypes.bool_), tests.reshape(-1)
    if not len(tests):
        return result.fill_(invert)
    tests = tests.gather(0, order(tests, 0))
    line = tests.masked_fill(tests.isnan(), inf) if tests.dtype.is_floating_point else tests
    places = search(line[:-1], values, result_for(values, values.shape, dtype=dtypes.int64), right=False)
    return (ops.ne if invert else ops.eq)(tests.take(places), values, out=result)
