"""Other ways to write a call, which give the same values through a faster loop of ATen's."""

from collections.abc import Callable, Iterator
from math import inf, prod

from opscope.engine.core import dtypes
from opscope.engine.core.dtypes import DType, Kind
from opscope.engine.iterator.ordering import stride_order
from opscope.workbench.explain.findings.kernels import INTEGER_SUM
from opscope.workbench.explain.findings.loops import SHORT, STRIDED
from opscope.workbench.explain.findings.work import Work
from opscope.workbench.explain.remedies import Chain, Method, Remedy, method, permuted, written

HIDDEN_COPY, CAST = "hidden-copy", "cast-temporary"

Spellings = Iterator[tuple[Chain, str]]  # each with the words that follow its text

_FEW_TERMS = 64  # below this, starting on an output costs more than its elements do
_LEAST_PART = 8
_INT16_STEP = INTEGER_SUM.step_bytes // 2


def spellings_of(work: Work, code: str) -> list[Remedy]:
    """Those that cure a finding with this code, the best first."""
    speller = _SPELLERS.get((work.name, code))
    if not speller or any(operand.is_output or work.meta(x).names for x, operand in work.tensors.items()):
        return []
    argument, remedies = work.first[0].partition("[")[0], []
    for chain, words in speller(work):
        text = written(chain, work.text(argument), work.first[1].ndim)
        remedies.append(Remedy("spelling", f"`{text}` {words}", argument, instead=chain, replacement=text))
    return remedies


def _along(name: str, work: Work, **keywords: object) -> Method:
    """A reduction along the same dims as the call's."""
    dims = work.dims
    given = () if work.scalars.get("dim") in (None, ()) else dims if len(dims) == 1 else (dims,)
    if work.scalars.get("keepdim"):
        given, keywords = given or (dims,), {"keepdim": True, **keywords}
    return method(name, *given, **keywords)


def _has_dense_dim(work: Work) -> bool:
    """With gaps between all its elements, a tensor gets no vectors from any spelling."""
    meta = work.first[1]
    return any(stride == 1 < size for size, stride in zip(meta.shape, meta.strides, strict=True))


def _values_alone(work: Work) -> Spellings:
    if len(work.tensors) == 1 and _has_dense_dim(work):
        words = "gives the same values with vectors"
        if len(work.results) > 1:
            words += ", if you need no indices; it takes the place of `.values` too"
        yield (_along(f"a{work.name}", work),), words


def _positions(work: Work) -> Spellings:
    meta = work.first[1]
    if work.scalars.get("dim") is not None and meta.shape[work.dims[0]] < _FEW_TERMS:
        chain = _along(work.name.removeprefix("arg"), work), Method("indices", kind="property")
        yield chain, "gives the same positions, and starts on each output sooner"


def _norm_in_parts(work: Work) -> Spellings:
    order = work.scalars.get("ord", work.scalars.get("p"))
    total = _along("sum", work)
    chains: dict[object, Chain] = {
        2: (method("square"), total, method("sqrt")),
        1: (method("abs"), total),
        inf: (method("abs"), _along("amax", work)),
    }
    chain = chains.get(2 if order in (None, "fro") else order)
    is_exact = work.first[1].dtype is work.results[0].dtype in (dtypes.float32, dtypes.float64)
    if chain and is_exact and _has_dense_dim(work):
        yield chain, "gives the same norm, up to rounding, with vectors"


def _most_terms(dtype: DType, total: DType) -> int:
    """How many values of one integer dtype can be added in another without overflow."""
    largest = 1 if dtype.kind is Kind.BOOL else 2 ** (8 * dtype.itemsize - dtype.is_signed)
    return int(2 ** (8 * total.itemsize - 1) // largest - (not dtype.is_signed))


def _narrow_sum(work: Work) -> Spellings:
    """ATen converts all of the input to the dtype of the total, so a narrower one needs a smaller copy."""
    meta, dims = work.first[1], work.dims
    if meta.dtype.is_inexact or work.results[0].dtype is not dtypes.int64 or not meta.ndim:
        return
    terms, widened = prod(meta.shape[dim] for dim in dims), method("long")
    exact = "gives the same total through a copy of {} the size, and cannot overflow"
    most = _most_terms(meta.dtype, dtypes.int16)
    if terms <= most and meta.dtype.itemsize < 2:
        yield (_along("sum", work, dtype=dtypes.int16), widened), exact.format("a quarter")
        return
    if meta.dtype.kind is Kind.BOOL and terms == meta.numel and not work.results[0].ndim:
        yield (method("count_nonzero"),), "gives the same total with no copy"
    dim = max(dims, key=lambda dim: (meta.strides[dim] == 1, meta.shape[dim]))
    fits_int32 = terms <= _most_terms(meta.dtype, dtypes.int32) and meta.dtype.itemsize < 4
    fitting = [n for n in range(min(most, meta.shape[dim]), _LEAST_PART, -1) if not meta.shape[dim] % n]
    # What a dense part has beyond whole steps goes without vectors, which costs more than int16 saves.
    whole = [n for n in fitting if meta.strides[dim] != 1 or n % _INT16_STEP <= n // 8]
    if part := next(iter(whole if whole or fits_int32 else fitting), 0) * (meta.dtype.itemsize < 2):
        parts = method("unflatten", dim, (-1, part)), method("sum", dim + 1, dtype=dtypes.int16)
        yield (*parts, _along("sum", work)), exact.format("a quarter")
    if fits_int32:
        yield (_along("sum", work, dtype=dtypes.int32), widened), exact.format("half")


def _softmax(work: Work, order: tuple[int, ...]) -> Chain:
    dim = order.index(work.dims[0])
    return permuted(order, method(work.name, dim - len(order) * (work.scalars.get("dim") != work.dims[0])))


def _in_memory_order(work: Work) -> Spellings:
    meta = work.first[1]
    if (
        len(work.dims) == 1
        and meta.is_dense
        and not meta.is_contiguous
        and meta.dtype is work.results[0].dtype
    ):
        yield (
            _softmax(work, stride_order(meta)[::-1]),
            "gives the same values with no copy, in the input's layout",
        )


def _longest_dim_last(work: Work) -> Spellings:
    meta = work.first[1]
    longest = max(range(meta.ndim), key=meta.shape.__getitem__)
    if len(work.dims) == 1 and meta.dtype is work.results[0].dtype:
        order = tuple(sorted(range(meta.ndim), key=lambda dim: dim == longest))
        yield _softmax(work, order), "gives the same values in long runs, though it makes a copy"


def _scan_of_a_copy(work: Work) -> Spellings:
    meta, dim = work.first[1], work.dims[0]
    if prod(meta.shape[dim + 1 :]) > 1 and work.scalars.get("dtype") is None and _has_dense_dim(work):
        order = tuple(sorted(range(meta.ndim), key=lambda other: other == dim))
        chain = permuted(order, method("contiguous"), method(work.name, -1))
        yield chain, "gives the same values along dense lines, though it makes a copy"


def _wider_rows(work: Work) -> Spellings:
    """Several rows as one give the vectors enough outputs."""
    meta, dims = work.first[1], work.dims
    width = prod(meta.shape[dims[0] + 1 :])
    if len(dims) == 1 and meta.is_contiguous and width > 1 and meta.dtype is work.results[0].dtype:
        fitting = (
            n for n in range(128, 1, -1) if not meta.shape[dims[0]] % n and 4 * n <= meta.shape[dims[0]]
        )
        if rows := min(fitting, key=lambda n: (n * width % 32 > 0, -n if n * width % 32 else n), default=0):
            parts = method("unflatten", dims[0], (-1, rows)), method(work.name, dims[0])
            rounding = ", up to rounding," * meta.dtype.is_inexact
            yield (*parts, _along(work.name, work)), f"gives the same values{rounding} with vectors"


def _stacked_in_front(work: Work) -> Spellings:
    chain = Method("stack", kind="function"), method("movedim", 0, work.scalars.get("dim", 0))
    yield chain, "gives the same values in long runs, though not contiguous"


def one_tensor(work: Work) -> Remedy:
    """For a long list. `cat` with a view gains nothing over `stack`."""
    advice = "keep the pieces in one tensor from the start, and work on its rows"
    joined = Method(work.name, (work.scalars.get("dim", 0),), kind="function")
    return Remedy("batch", advice, work.first[0].partition("[")[0], None, (joined,), (method("clone"),))


_BY_NAMES: dict[tuple[str, tuple[str, ...]], Callable[[Work], Spellings]] = {
    ("max min", (STRIDED, HIDDEN_COPY)): _values_alone,
    ("argmax argmin", (STRIDED, SHORT)): _positions,
    ("norm linalg_vector_norm", (STRIDED, SHORT)): _norm_in_parts,
    ("sum", (CAST,)): _narrow_sum,
    ("softmax log_softmax", (HIDDEN_COPY,)): _in_memory_order,
    ("softmax log_softmax", (SHORT,)): _longest_dim_last,
    ("cumsum cumprod", (STRIDED,)): _scan_of_a_copy,
    ("amax amin prod sum mean", (SHORT,)): _wider_rows,
    ("stack", (SHORT,)): _stacked_in_front,
}
_SPELLERS = {
    (name, code): speller
    for (names, codes), speller in _BY_NAMES.items()
    for name in names.split()
    for code in codes
}
