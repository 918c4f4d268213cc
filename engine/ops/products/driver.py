"""Running `beta * addend + alpha * (a @ b)`: size the result, copy the addend unless beta is 0, multiply."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, NamedTuple

from opscope.engine.backends.jobs import ProductJob
from opscope.engine.core import dtypes
from opscope.engine.core.dtypes import DType, Number
from opscope.engine.core.errors import OpError
from opscope.engine.core.meta import TensorMeta, tensor_meta
from opscope.engine.core.names import unify_names
from opscope.engine.core.numbers import check_fits
from opscope.engine.core.tensor import Tensor, allocate, view_of
from opscope.engine.dispatch.launch import Kernel, computes
from opscope.engine.dispatch.planning import remembered
from opscope.engine.dispatch.pointwise import Pointwise
from opscope.engine.dispatch.results import (
    Result,
    check_same_device,
    is_same_view,
    placement,
    plan_result,
)
from opscope.engine.dispatch.trace import Step, current_trace, label_of, note, record
from opscope.engine.iterator.config import UNARY
from opscope.engine.iterator.operands import refuse_repeated_writes
from opscope.engine.ops.copies.writes import copy_into, fill
from opscope.engine.ops.products.contraction import Contraction, Factor, Matrices, check_addend

_SCALE = Pointwise("scale by beta", lambda x, beta: x * beta, ("out",), UNARY)


class _Prepared(NamedTuple):
    result: Result
    copies_addend: bool
    kernel: Kernel  # its job is None if the result is empty, or the inner dim is
    packed: tuple[tuple[int, Matrices], ...] = ()  # the factors whose dims have no one stride for each group
    scratch: TensorMeta | None = None  # where the product goes first, if that is so of `out`


@dataclass(frozen=True, eq=False)
class Product:
    name: str
    labels: tuple[str, ...]  # of the two factors, then of the addend if there is one
    ranks: tuple[tuple[int, ...] | None, ...]  # those that each factor may have; None is any but 0
    contract: Callable[[Factor, Factor], Contraction]

    def __call__(
        self,
        a: Tensor,
        b: Tensor,
        out: Tensor | None,
        addend: Tensor | None = None,
        beta: Number = 0,
        alpha: Number = 1,
    ) -> Tensor:
        dtype = a.meta.dtype
        alpha, beta = _factor(alpha, dtype, "alpha"), _factor(beta, dtype, "beta")
        inputs = [a, b] if addend is None else [a, b, addend]
        key = (self, not beta, out is None or placement([out], inputs), *[x.meta for x in inputs])
        prepared = remembered(key, self._prepare, inputs, out, bool(beta))
        if current_trace() and addend is not None:
            self._note_set_up(prepared, addend, out, beta)
        out = prepared.result.claim(out, inputs)
        target = out if prepared.scratch is None else allocate(prepared.scratch)
        if prepared.copies_addend:
            copy_into(target, inputs[2])
        if isinstance(job := prepared.kernel.job, ProductJob):
            for position, matrices in prepared.packed:
                inputs[position] = _packed(inputs[position], matrices, self.labels[position])
            if current_trace():
                record(Step(self.name, _describe(job, alpha, beta), job=job, device=out.device, is_main=True))
            if computes(target):
                prepared.kernel.run(target, inputs[:2], (alpha, beta))
        elif out.meta.numel:
            _without_terms(target, beta)
        else:
            note(self.name, "the result has no elements", skipped=True)
        return out if target is out else copy_into(out, target)

    def _prepare(self, inputs: list[Tensor], out: Tensor | None, reads_addend: bool) -> _Prepared:
        labelled = dict(zip(self.labels, inputs, strict=False))
        contraction, wanted = self._check(labelled, out)
        holds_addend = reads_addend and out is not None and is_same_view(out, inputs[2])
        copies_addend = reads_addend and not holds_addend
        result = plan_result(wanted, out, dict(list(labelled.items())[: 2 + copies_addend]))
        refuse_repeated_writes(result.meta, f"`{result.label}`")
        contraction = contraction.with_fewest_copies(result.meta)
        (batch, m, k), n = contraction.a.sizes, contraction.b.sizes[2]
        if not (wanted.numel and k):
            return _Prepared(result, copies_addend, Kernel(None))
        if wanted.dtype is dtypes.bool_:
            raise OpError("dtype", f"{self.name} is not defined for bool tensors")
        written = contraction.result(result.meta)
        out_strides, a_strides, b_strides = map(_strides_once_packed, (written, contraction.a, contraction.b))
        job = ProductJob(wanted.dtype, batch, m, n, k, out_strides, a_strides, b_strides, reads_addend)
        packed = tuple((at, factor) for at, factor in enumerate(contraction[:2]) if not factor.strides)
        return _Prepared(result, copies_addend, Kernel(job), packed, None if written.strides else wanted)

    def _check(self, inputs: dict[str, Tensor], out: Tensor | None) -> tuple[Contraction, TensorMeta]:
        """Apply the op's rules, and give the metadata of a new result."""
        a, b, *addends = factors = [Factor(f"`{label_of(x, name)}`", x.meta) for name, x in inputs.items()]
        for (label, meta), ranks in zip((a, b), self.ranks, strict=True):
            if meta.ndim not in ranks if ranks else not meta.ndim:
                wanted = " or ".join(map(str, ranks)) if ranks else "at least 1"
                raise OpError(
                    "shape", f"{self.name} needs {label} to have rank {wanted}, not shape {meta.shape}"
                )
        contraction = self.contract(a, b)
        names = contraction.names
        for addend in addends:
            check_addend(addend, contraction.shape, in_place=out is inputs[self.labels[2]])
            names = unify_names(names, addend.meta.all_names, ("the product", addend.label))
        for label, meta in factors:
            if meta.dtype is not a.meta.dtype:
                raise OpError(
                    "dtype",
                    f"{a.label} is {a.meta.dtype} but {label} is {meta.dtype}, and {self.name} does not cast",
                )
        check_same_device(inputs)
        return contraction, tensor_meta(contraction.shape, None, a.meta.dtype, a.meta.device, names)

    def _note_set_up(self, prepared: _Prepared, addend: Tensor, out: Tensor | None, beta: Number) -> None:
        result, shape = prepared.result, prepared.result.meta.shape
        sized = (
            "is allocated with" if out is None else "already has" if out.shape == shape else "is resized to"
        )
        note("size the result", f"`{result.label}` {sized} shape {shape}, and is not filled with zeros")
        label = f"`{label_of(addend, self.labels[2])}`"
        if not beta:
            why = (
                f"beta is 0, so {label} is never read: NaN in it or in a stale `out` cannot reach the result"
            )
            note("copy", why, skipped=True)
        elif not prepared.copies_addend:
            note("copy", f"{label} is the result itself, so its values are already there", skipped=True)


@lru_cache(maxsize=256, typed=True)
def _factor(number: Number, dtype: DType, label: str) -> Any:
    """`alpha` or `beta` as a number of the dtype's kind. For integers it is truncated, so 0.5 acts as 0."""
    check_fits(number, dtype.opmath, label)
    return complex(number) if dtype.is_complex else (float if dtype.is_inexact else int)(number.real)


def _without_terms(out: Tensor, beta: Number) -> None:
    outcome = "beta times what was copied" if beta else "zero"
    note("product", f"the inner dim is empty, so alpha is unused and the result is {outcome}", skipped=True)
    if not beta:
        fill(out, 0)
    elif beta != 1:
        _SCALE(out, out=out, beta=beta)


def _strides_once_packed(matrices: Matrices) -> tuple[int, int, int]:
    _, rows, columns = matrices.sizes
    return matrices.strides or (rows * columns, columns, 1)


def _packed(tensor: Tensor, matrices: Matrices, label: str) -> Tensor:
    note("pack", f"no one stride walks the batch of `{label_of(tensor, label)}`, so it is copied")
    shape, strides = zip(*(dim for group in matrices for dim in group), strict=True)
    source = view_of(tensor, shape, strides)
    return copy_into(allocate(source.meta.replace(strides=None)), source)


def _describe(job: ProductJob, alpha: Number, beta: Number) -> str:
    product = f"({job.m:,} × {job.k:,}) @ ({job.k:,} × {job.n:,})"
    terms = product if alpha == 1 else f"{alpha:g} * {product}"
    terms += f" + {beta:g} * out" if beta else ""
    return f"out = {terms}" + f", for each of {job.batch:,} matrices" * (job.batch > 1)
