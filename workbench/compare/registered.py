"""Judging a call of a registered op by its NumPy reference.

The reference back end borrows shapes and dtypes from the op itself, which proves nothing about a user's op.
"""

import warnings
from collections.abc import Iterator, Sequence
from functools import cached_property
from numbers import Number
from typing import Any

from opscope.engine.core import dtypes
from opscope.engine.core.dtypes import DType
from opscope.engine.core.errors import OpError
from opscope.engine.core.lazy import np
from opscope.engine.core.tensor import Tensor
from opscope.engine.dispatch.binding import bind
from opscope.engine.dispatch.calls import tensors_in
from opscope.engine.dispatch.traits import Trait
from opscope.workbench.accuracy.floats import Array, epsilon, rounded, widened
from opscope.workbench.accuracy.one_call import OneCall
from opscope.workbench.compare.call_diff import CallJudge, quoted
from opscope.workbench.compare.conversions import contents_of, map_tensors
from opscope.workbench.compare.diff_report import Mismatch
from opscope.workbench.compare.lockstep import operands_of
from opscope.workbench.compare.values import compare_values
from opscope.workbench.language import Call


class OtherStructure(Exception):
    """The reference returned another number of results than the op."""


class Reference:
    """An op's reference for one call, as a function of the operands' values."""

    def __init__(self, call: Call) -> None:
        assert call.op
        self.op, self._operands = call.op, operands_of(call)
        kwargs = {
            name: value for name, value in call.kwargs.items() if name != "out" or not self.op.pointwise
        }
        schema, self._arguments = bind(self.op, call.args, kwargs)
        self.inputs = [contents_of(tensor).values for tensor in self._operands]
        declared = zip(schema.arguments, self._arguments.values(), strict=False)
        written = tensors_in([value for argument, value in declared if "!" in str(argument.type)])
        self.written = [k for k, tensor in enumerate(self._operands) if any(tensor is x for x in written)]

    def results(self, model: Any, arrays: Sequence[Array]) -> list[Any]:
        """One for each of `leaves(model)`, then the operands that the schema lets the op write."""
        if self.op.reference is None:
            raise OpError("unsupported", f"{self.op.name} has no reference; give `register` one")
        copies = [np.array(array) for array in arrays]
        by_id = dict(zip(map(id, self._operands), copies, strict=True))
        try:
            with np.errstate(all="ignore"), warnings.catch_warnings(action="ignore"):
                returned = self.op.reference(**map_tensors(self._arguments, lambda x: by_id[id(x)]))
        except Exception as error:
            raise OpError("unsupported", f"its reference raised {type(error).__name__}: {error}") from None
        if model is None and returned is not None and len(self.written) == 1:
            return [returned]  # what the op writes
        return [*_paired(model, returned), *(copies[k] for k in self.written)]


def leaves(result: Any) -> list[Any]:
    return list(_paired(result, result))


def _paired(model: Any, value: Any) -> Iterator[Any]:
    """The parts of `value` that stand where `model` has a tensor, a number or a string."""
    if isinstance(model, dict) and isinstance(value, dict) and model.keys() == value.keys():
        model, value = list(model.values()), [value[key] for key in model]
    if isinstance(model, tuple | list):
        if not (isinstance(value, tuple | list) or np.ndim(value)) or len(value) != len(model):
            raise OtherStructure(_counted(model), _counted(value))
        for pair in zip(model, value, strict=True):
            yield from _paired(*pair)
    elif (model is None) != (value is None) or isinstance(value, tuple):
        raise OtherStructure(_counted(model), _counted(value))
    elif model is not None:
        yield value


def _counted(result: Any) -> int:
    return len(result) if isinstance(result, tuple | list | dict) else int(result is not None)


class RegisteredJudge(CallJudge):
    """Its `twins` are the operands as they were, which the call must leave alone."""

    def judge_result(self, ours: Any, changed: list[Tensor]) -> None:
        reference, operands = self._reference, operands_of(self.call)
        self._model, written = ours, [operands[k] for k in reference.written]
        self._mine = mine = leaves(ours)
        labels = ["the result"] if len(mine) == 1 else [f"result {k}" for k in range(len(mine))]
        self._storages([*changed, *written])
        outs = tensors_in([self.call.kwargs.get("out")]) if reference.op.pointwise else []
        for tensor in changed:
            if not any(tensor.storage is x.storage for x in (*written, *outs)):
                message = f"it writes {self._label(tensor)}, which its schema does not mark with `!`"
                self.diff.mismatches.append(Mismatch("storage", message))
        try:
            self._exact = self._results({})
            for position, label in enumerate(labels):
                self._leaf(label, position, mine[position])
            for position, (k, tensor) in enumerate(zip(reference.written, written, strict=True), len(mine)):
                self._written(position, tensor, widened(reference.inputs[k]))
        except OtherStructure as counts:
            self._differ("shape", "the number of results", *counts.args)
        except OpError as error:
            self.comparison.leave_out(f"{quoted(self.call)} is not compared: {error}")
        if reference.op.has(Trait.OWN_REFERENCE):
            why = "has no reference of its own, so it is held only to its own Python function"
            self.comparison.leave_out(f"{quoted(self.call)} {why}; give `register` one")

    @cached_property
    def _reference(self) -> Reference:
        return Reference(self.before)

    def _results(self, changes: dict[int, Array]) -> list[Any]:
        inputs = [changes.get(k, widened(x)) for k, x in enumerate(self._reference.inputs)]
        return self._reference.results(self._model, inputs)

    def _is_known(self) -> bool:
        return False  # NumPy's own rules excuse nothing here

    def _written(self, position: int, tensor: Tensor, before: Array) -> None:
        if any(tensor is leaf for leaf in self._mine):
            return
        after = widened(contents_of(tensor).values)
        if _same(self._exact[position], before) and not _same(after, before):
            what = f"what {quoted(self.call)} writes to {self._label(tensor)}"
            self.comparison.leave_out(f"{what} is not compared: its reference does not write there")
        else:
            self._leaf(self._label(tensor), position, tensor)

    def _leaf(self, label: str, position: int, ours: Any) -> None:
        theirs = np.asarray(self._exact[position])
        if not isinstance(ours, Tensor | Number) or theirs.dtype.kind not in "biufc":
            if isinstance(ours, Tensor) or ours != self._exact[position]:
                self._differ(
                    "values", label, type(ours).__name__ if tensors_in([ours]) else repr(ours), theirs
                )
            return
        actual = contents_of(ours).values if isinstance(ours, Tensor) else np.asarray(ours)
        if actual.shape != theirs.shape:
            self._differ("shape", f"the shape of {label}", actual.shape, theirs.shape)
            return
        if isinstance(ours, Tensor):
            dtype, inputs = ours.dtype, dict(self._inputs(contents_of(ours)))
            if wanted := self._other_dtype(position, dtype):
                self._differ("dtype", f"the dtype of {label}", dtype, wanted)
                return
        else:
            dtype, inputs = self._dtype_of_number(actual), {}
        expected = rounded(theirs, dtype) if dtype.is_inexact or isinstance(ours, Tensor) else theirs
        allowed = self.tolerance.allowed(expected, dtype)
        is_telling = True
        if not self.tolerance.is_set and dtype.is_inexact:
            given, ulps = dict(enumerate(self._reference.inputs)), self._reference.op.tolerance_ulp
            policy = OneCall(given, lambda changes: self._results(changes)[position], theirs, dtype, ulps)
            allowed, is_telling = policy.judge(actual, expected)
        self._add(found := compare_values(label, dtype, actual, expected, allowed, inputs))
        if not (found.mismatched or is_telling):
            why = "differs as rounding could explain, but some elements would pass as zeros too"
            self.comparison.leave_out(f"{quoted(self.call)}: {label} {why}")

    def _dtype_of_number(self, number: Array) -> DType:
        """A float that a kernel returns was computed in the precision of its operands."""
        dtype = dtypes.from_numpy_dtype(number.dtype)
        given = [x.dtype.real for x in self.twins if x.dtype.is_inexact]
        floats = given or [dtypes.float32] * bool(self.twins)
        if not dtype.is_inexact or (coarsest := max(floats, key=epsilon, default=dtype.real)) is dtype.real:
            return dtype
        return dtypes.complex64 if dtype.is_complex else coarsest

    def _other_dtype(self, position: int, dtype: DType) -> str | None:
        """The reference's dtype for such operands, unless NumPy's promotion explains the difference."""
        op = self._reference.op
        if op.has(Trait.OWN_REFERENCE) or "out" in self.call.kwargs or position >= len(self._mine):
            return None
        try:
            native = np.asarray(self._reference.results(self._model, self._reference.inputs)[position]).dtype
        except OpError:
            native = np.asarray(self._exact[position]).dtype
        return None if native == dtype.numpy or self._is_numpys_own(native, dtype) else str(native)

    def _is_numpys_own(self, native: Any, dtype: DType) -> bool:
        """NumPy has wider defaults, and widens where PyTorch keeps the precision of the widest operand."""
        theirs = dtypes.from_numpy_dtype(native)
        is_default = theirs.real in (dtypes.int64, dtypes.float64)
        # A reference may well spell 1.0 as 1.
        if theirs.kind is not dtype.kind and not (theirs is dtypes.int64 and dtype.kind is dtypes.Kind.FLOAT):
            return False
        alike = [
            x
            for x in operands_of(self.before)
            if x.dtype.is_inexact == dtype.is_inexact and x.dtype is not dtypes.bool_
        ]
        if not alike:
            return dtype is dtypes.DEFAULT_OF_KIND[dtype.kind]
        widest = max(x.dtype.real.itemsize for x in [x for x in alike if x.ndim] or alike)
        is_given = any(x.dtype.real is dtype.real for x in alike)
        return widest <= dtype.real.itemsize <= theirs.real.itemsize and (is_given or is_default)


def _same(a: Array, b: Array) -> bool:
    return bool(np.array_equal(widened(a), widened(b), equal_nan=True))
