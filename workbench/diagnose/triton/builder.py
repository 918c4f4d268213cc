"""Triton's NumPy back end, mended where its arithmetic is not a GPU's, and with its memory watched."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import ml_dtypes
import numpy as np
import triton.language as tl
from triton._C.libtriton import ir
from triton.runtime.interpreter import InterpreterBuilder, TensorHandle

from opscope.workbench.accuracy.floats import Array
from opscope.workbench.diagnose.triton import libdevice
from opscope.workbench.diagnose.triton.memory import Memory, Wrap, here

_NUMPY_TYPES = {
    "int1": np.bool_, "fp16": np.float16, "fp32": np.float32, "fp64": np.float64, "bf16": ml_dtypes.bfloat16,
    "fp8e4nv": ml_dtypes.float8_e4m3fn, "fp8e5": ml_dtypes.float8_e5m2,
    "fp8e4b8": ml_dtypes.float8_e4m3fnuz, "fp8e5b16": ml_dtypes.float8_e5m2fnuz,
}  # fmt: skip
_ATOMICS: dict[str, Callable[[Array, Array], Array]] = {
    "ADD": np.add, "FADD": np.add, "MIN": np.minimum, "UMIN": np.minimum, "MAX": np.maximum,
    "UMAX": np.maximum, "AND": np.bitwise_and, "OR": np.bitwise_or, "XOR": np.bitwise_xor,
    "XCHG": lambda _, new: new,
}  # fmt: skip
_ATOMIC = "updates"


def numpy_dtype(kind: Any) -> Any:
    """Triton's own interpreter holds bfloat16 and float8 as integers, and so adds their bit patterns."""
    scalar = kind.scalar
    return np.dtype(np.uint64 if scalar.is_ptr() else _NUMPY_TYPES.get(scalar.name, scalar.name))


def _exact(handle: Any) -> Array:
    """What an integer or a pointer would be if no int32 step on the way had wrapped."""
    return handle.attr["exact"] if handle.attr else handle.data.astype(np.int64)


def _moving(method: Callable[..., Any], position: int = 0) -> Callable[..., Any]:
    """An op that only rearranges lanes does the same to their exact values."""

    def move(self: Any, *args: Any) -> Any:
        result, source = method(self, *args), args[position]
        if source.attr:
            exact = TensorHandle(source.attr["exact"], tl.int64)
            result.attr = source.attr | {
                "exact": method(self, *args[:position], exact, *args[position + 1 :]).data
            }
        return result

    return move


class Builder(InterpreterBuilder):
    options: Any

    def __init__(self) -> None:
        super().__init__()
        # Its own test for overflow costs ten ops for each one, and reports nothing.
        precisions = (*self.options.allowed_dot_input_precisions, "bf16x3", "bf16x6")
        self.options = replace(self.options, sanitize_overflow=False, allowed_dot_input_precisions=precisions)
        self.memory = Memory("")

    def get_bf16(self, value: float) -> Any:
        return TensorHandle(np.array([value], np.float32).astype(ml_dtypes.bfloat16), tl.bfloat16)

    def binary_op(self, lhs: Any, rhs: Any, op: Any) -> Any:
        data = op(lhs.data, rhs.data)
        if data.dtype == bool:
            return TensorHandle(data, tl.int1)
        return TensorHandle(data.astype(lhs.data.dtype, copy=False), lhs.dtype.scalar)

    def cast_impl(self, src: Any, dst_type: Any) -> Any:
        data, target = src.data, numpy_dtype(dst_type)
        if dst_type.scalar.is_fp8():  # a GPU saturates, here and below
            largest = float(ml_dtypes.finfo(target).max)
            data = np.clip(data.astype(np.float32), -largest, largest)
        elif src.dtype.scalar.is_floating() and target.kind in "iu":
            limits = np.iinfo(target)
            data = np.clip(
                np.nan_to_num(data.astype(np.float64)), limits.min, np.nextafter(limits.max + 1.0, 0)
            )
        elif src.dtype.scalar.is_fp8():
            data = data.astype(np.float32)
        return TensorHandle(data.astype(target), dst_type.scalar)

    def create_fp_to_fp(self, src: Any, dst_type: Any, rounding_mode: Any) -> Any:
        result = self.cast_impl(src, dst_type)
        if rounding_mode == ir.ROUNDING_MODE.RTZ:
            bits = result.data.view(f"u{result.data.itemsize}")
            bits -= np.abs(result.data.astype(np.float64)) > np.abs(src.data.astype(np.float64))
        return result

    def create_minnumf(self, lhs: Any, rhs: Any) -> Any:
        return self.binary_op(lhs, rhs, np.fmin)

    def create_maxnumf(self, lhs: Any, rhs: Any) -> Any:
        return self.binary_op(lhs, rhs, np.fmax)

    def create_clampf(self, arg: Any, low: Any, high: Any, propagate_nan: Any) -> Any:
        above, below = (
            (np.maximum, np.minimum) if propagate_nan == tl.PropagateNan.ALL else (np.fmax, np.fmin)
        )
        return self.binary_op(self.binary_op(arg, low, above), high, below)

    def create_fma(self, x: Any, y: Any, z: Any) -> Any:
        return libdevice.call("fma", [x, y, z], z.dtype.scalar, z.data.dtype)

    def create_erf(self, arg: Any) -> Any:
        return libdevice.call("erf", [arg], arg.dtype.scalar, arg.data.dtype)

    def create_extern_elementwise(
        self, _name: str, _path: str, symbol: str, args: Any, kind: Any, _pure: bool
    ) -> Any:
        return libdevice.call(libdevice.name_of(symbol), args, kind.scalar, numpy_dtype(kind))

    def create_inline_asm(
        self, text: str, _constraints: str, args: Any, kinds: Any, _pure: bool, pack: int
    ) -> Any:
        return libdevice.assemble(text, args, kinds[0].scalar, numpy_dtype(kinds[0]))

    def create_dot(self, a: Any, b: Any, total: Any, *_: Any) -> Any:
        # Products of int8 are exact in float64, for which NumPy has a fast kernel.
        wide = np.float32 if total.data.dtype in (np.float16, np.float32) else np.float64
        product = a.data.astype(wide, copy=False) @ b.data.astype(wide, copy=False)
        return TensorHandle((product + total.data).astype(total.data.dtype, copy=False), total.dtype.scalar)

    def create_histogram(self, values: Any, bins: int, mask: Any) -> Any:
        counted = (values.data >= 0) & (values.data < bins) & (True if mask is None else mask.data)
        return TensorHandle(
            np.bincount(values.data[counted].astype(int), minlength=bins).astype(np.int32), tl.int32
        )

    def create_print(self, *_: Any) -> None:
        pass

    def create_assume(self, condition: Any) -> None:
        if not condition.data.all():
            raise NotImplementedError(f"the kernel's tl.assume at {here()} does not hold")

    # Integers that wrap

    def create_add(self, lhs: Any, rhs: Any) -> Any:
        return self._integer_op(lhs, rhs, np.add)

    def create_sub(self, lhs: Any, rhs: Any) -> Any:
        return self._integer_op(lhs, rhs, np.subtract)

    def create_mul(self, lhs: Any, rhs: Any) -> Any:
        return self._integer_op(lhs, rhs, np.multiply)

    def _integer_op(self, lhs: Any, rhs: Any, op: Any) -> Any:
        result = self.binary_op(lhs, rhs, op)
        if lhs.attr or rhs.attr or result.data.dtype == np.int32:
            self._hold_against(result, op(_exact(lhs), _exact(rhs)), lhs.attr or rhs.attr)
        return result

    def create_int_cast(self, src: Any, dst_type: Any, is_signed: bool) -> Any:
        result = self.cast_impl(src, dst_type)
        is_cut = (src.data.dtype, result.data.dtype) == (np.int64, np.int32)
        if is_cut or (src.attr and result.data.dtype == np.int64):
            self._hold_against(result, _exact(src), src.attr)
        return result

    def create_addptr(self, pointer: Any, offset: Any) -> Any:
        result = super().create_addptr(pointer, offset)
        if attr := pointer.attr or offset.attr:
            size = numpy_dtype(pointer.get_element_ty()).itemsize
            result.attr = attr | {"exact": _exact(pointer) + size * _exact(offset)}
        return result

    def _hold_against(self, result: Any, exact: Array, inherited: dict[str, Any]) -> None:
        """To wrap is no fault in itself, as in a hash. It is one when the result becomes an address."""
        if (wrong := exact != result.data).any():
            lane = wrong.argmax()
            wrap = inherited.get("wrap") or Wrap(here(), int(exact.flat[lane]), int(result.data.flat[lane]))
            result.attr, self.memory.wrap = {"exact": exact, "wrap": wrap}, wrap

    create_splat = _moving(InterpreterBuilder.create_splat, 1)
    create_broadcast = _moving(InterpreterBuilder.create_broadcast)
    create_expand_dims = _moving(InterpreterBuilder.create_expand_dims)
    create_reshape = _moving(InterpreterBuilder.create_reshape)
    create_trans = _moving(InterpreterBuilder.create_trans)

    # Memory

    def _addresses(self, pointers: Any, live: Array) -> Array:
        """A wrap is reported and then undone, so that it is not reported again as wrong values."""
        addresses = pointers.data[live].view(np.int64)
        if not pointers.attr:
            return addresses
        exact = pointers.attr["exact"][live]
        if (wrong := exact != addresses).any():
            self.memory.note_wrap(pointers.attr["wrap"], int(exact[wrong.argmax()]))
        return exact

    def _base(self, pointer: Any) -> Any:
        return TensorHandle(self._addresses(pointer, np.ones(1, bool)).view(np.uint64), pointer.dtype)

    def create_make_block_ptr(self, base: Any, *rest: Any) -> Any:
        return super().create_make_block_ptr(self._base(base), *rest)

    def create_make_tensor_descriptor(self, base: Any, *rest: Any) -> Any:
        try:
            return super().create_make_tensor_descriptor(self._base(base), *rest)
        except AssertionError as error:
            raise NotImplementedError(f"for the tensor descriptor at {here()}, the {error}") from None

    def create_masked_load(self, pointers: Any, mask: Any, other: Any, *_: Any, **__: Any) -> Any:
        kind, live = pointers.get_element_ty(), _live(pointers, mask)
        values = np.zeros(live.shape, numpy_dtype(kind))
        if other is not None:
            values[...] = other.data
        values[live] = self.memory.load(self._addresses(pointers, live), values.dtype)
        return TensorHandle(values, kind)

    def create_masked_store(self, pointers: Any, values: Any, mask: Any, *_: Any) -> None:
        live = _live(pointers, mask)
        self.memory.store(self._addresses(pointers, live), np.broadcast_to(values.data, live.shape)[live])

    def create_atomic_rmw(self, op: Any, pointers: Any, values: Any, mask: Any, *_: Any) -> Any:
        return self._atomic(pointers, _live(pointers, mask), _ATOMICS[op.name], values)

    def create_atomic_cas(self, pointers: Any, expected: Any, values: Any, *_: Any) -> Any:
        live = np.ones(pointers.data.shape, bool)
        return self._atomic(
            pointers, live, lambda old, new, wanted: np.where(old == wanted, new, old), values, expected
        )

    def create_descriptor_reduce(self, op: Any, descriptor: Any, values: Any, offsets: Any) -> None:
        self._atomic(*descriptor.materialize_pointers(offsets), _ATOMICS[op.name], values)

    def _atomic(self, pointers: Any, live: Array, combine: Callable[..., Array], *operands: Any) -> Any:
        """Lanes that share an address take turns."""
        self.memory.is_ordered = True
        addresses, dtype = self._addresses(pointers, live), operands[0].data.dtype
        given = [np.broadcast_to(x.data, live.shape)[live] for x in operands]
        old, waiting = np.zeros(len(addresses), dtype), np.arange(len(addresses))
        while waiting.size:
            turn = np.sort(np.unique(addresses[waiting], return_index=True)[1])
            lanes, waiting = waiting[turn], np.delete(waiting, turn)
            old[lanes] = self.memory.load(addresses[lanes], dtype, _ATOMIC)
            self.memory.store(addresses[lanes], combine(old[lanes], *(x[lanes] for x in given)), _ATOMIC)
        result = np.zeros(live.shape, dtype)
        result[live] = old
        return TensorHandle(result, operands[0].dtype.scalar)


def _live(pointers: Any, mask: Any) -> Array:
    """A block pointer's mask is a bare array."""
    data = mask if isinstance(mask, np.ndarray) else mask.data
    return np.broadcast_to(data.astype(bool, copy=False), pointers.data.shape)
