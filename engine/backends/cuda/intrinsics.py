"""What the names in a kernel's source mean on the GPU. Every use of numba-cuda's extension API is here."""

from collections.abc import Callable, Sequence
from functools import cache
from math import inf, nan
from typing import Any

from llvmlite import ir
from numba import cuda
from numba.cuda import cgutils, types
from numba.cuda.extending import intrinsic

from opscope.engine.backends.bfloat16 import from_bfloat16, to_bfloat16
from opscope.engine.backends.cuda.program import Access, Kernel
from opscope.engine.backends.cuda.user_code import plain_functions
from opscope.engine.backends.printer import TYPE_NAMES, type_name
from opscope.engine.core import dtypes
from opscope.engine.core.dtypes import DType
from opscope.engine.scalar.expression import MATHS

I8, I16, I32, I64, F32 = ir.IntType(8), ir.IntType(16), ir.IntType(32), ir.IntType(64), ir.FloatType()
_GLOBAL = 1  # the address space; naming it spares each access a test of where the pointer leads

device = cuda.jit(device=True, forceinline=True)


def numba_type(dtype: DType) -> Any:
    part = getattr(types, type_name(dtype))
    return types.UniTuple(part, 2) if dtype.is_complex else part


def namespace(kernel: Kernel) -> dict[str, Any]:
    """The globals for a kernel's source."""
    accesses = {access.name: _accessor(access) for access in kernel.accesses}
    users = {name: cuda.jit(function, device=True) for name, function in plain_functions(kernel).items()}
    return _common_names() | accesses | users


def _intrinsic(arity: int, typer: Callable[..., Any], build: Callable[..., Any]) -> Any:
    """`typer` maps argument types to a signature; `build` gets the IR builder and the converted arguments."""

    def typed(*arguments: Any) -> Any:
        return typer(*arguments), lambda context, builder, signature, args: build(builder, *args)

    # numba reads the number of parameters from the Python signature.
    by_arity = (
        lambda typing, a: typed(a),
        lambda typing, a, b: typed(a, b),
        lambda typing, a, b, c: typed(a, b, c),
    )
    return intrinsic(by_arity[arity - 1])


def _fixed(signature: Any, build: Callable[..., Any]) -> Any:
    return _intrinsic(len(signature.args), lambda *arguments: signature, build)


def _uniform(arity: int, build: Callable[..., Any]) -> Any:
    """A function whose arguments and result all have the type of its first argument."""
    return _intrinsic(arity, lambda first, *others: first(*[first] * arity), build)


def _libdevice(name: str, arity: int) -> Any:
    def build(builder: Any, *args: Any) -> Any:
        kind = args[0].type
        symbol = f"__nv_{name}{'f' if kind == F32 else ''}"
        function = cgutils.get_or_insert_function(
            builder.module, ir.FunctionType(kind, [kind] * arity), symbol
        )
        return builder.call(function, args)

    return _uniform(arity, build)


def _instruction(result: Any, text: str, constraints: str) -> Callable[..., Any]:
    def build(builder: Any, value: Any) -> Any:
        return builder.call(ir.InlineAsm(ir.FunctionType(result, [value.type]), text, constraints), [value])

    return build


def _truncation(target: Any) -> Any:
    """LLVM's own conversion is undefined out of range; the instruction saturates."""
    bits = target.bitwidth

    def build(builder: Any, x: Any) -> Any:
        source, register = ("f32", "f") if x.type == F32 else ("f64", "d")
        constraints = f"={'r' if bits == 32 else 'l'},{register}"
        return _instruction(ir.IntType(bits), f"cvt.rzi.s{bits}.{source} $0, $1;", constraints)(builder, x)

    return _intrinsic(1, lambda x: target(x), build)


def _reinterpretation(target: Any) -> Any:
    is_float = isinstance(target, types.Float)
    kind = {32: F32, 64: ir.DoubleType()}[target.bitwidth] if is_float else ir.IntType(target.bitwidth)
    return _intrinsic(1, lambda x: target(x), lambda builder, x: builder.bitcast(x, kind))


def _division(signed: str, unsigned: str) -> Any:
    @intrinsic
    def divide(typing: Any, a: Any, b: Any) -> Any:
        name = signed if a.signed else unsigned
        return a(a, a), lambda context, builder, signature, args: getattr(builder, name)(*args)

    return divide


def _fast_quotient(builder: Any, n: Any, multiplier: Any, shift: Any) -> Any:
    product = builder.mul(builder.zext(n, I64), builder.zext(multiplier, I64))
    return builder.lshr(builder.add(builder.trunc(builder.lshr(product, I64(32)), I32), n), shift)


def _where_signature(condition: Any, a: Any, b: Any) -> Any:
    assert a == b, f"where() of {a} and {b}"
    return a(types.boolean, a, a)


@cache
def _common_names() -> dict[str, Any]:
    i32, u16, f32 = types.int32, types.uint16, types.float32
    arities = dict.fromkeys(("copysign", "fmod", "hypot", "pow", "atan2"), 2) | {"fma": 3}
    numbers = {name: getattr(types, name) for name in TYPE_NAMES}
    return {
        **numbers,
        **{name: _libdevice(name, arities.get(name, 1)) for name in (*MATHS, "fma")},
        "abs": _libdevice("fabs", 1),
        **{f"bits_as_{name}": _reinterpretation(kind) for name, kind in numbers.items() if name != "boolean"},
        "__name__": __name__,
        "cuda": cuda,
        "device": device,
        "inf": inf,
        "nan": nan,
        "index32": i32,
        "index64": types.int64,
        "min32": _fixed(
            i32(i32, i32), lambda builder, a, b: builder.select(builder.icmp_signed("<", a, b), a, b)
        ),
        "fast_quotient": _fixed(i32(i32, types.uint32, i32), _fast_quotient),
        "quotient": _division("sdiv", "udiv"),
        "modulo": _division("srem", "urem"),
        "where": _intrinsic(3, _where_signature, lambda builder, *args: builder.select(*args)),
        "truncate_to_int32": _truncation(i32),
        "truncate_to_int64": _truncation(types.int64),
        "from_float16": _fixed(f32(u16), _instruction(F32, "cvt.f32.f16 $0, $1;", "=f,h")),
        "to_float16": _fixed(u16(f32), _instruction(I16, "cvt.rn.f16.f32 $0, $1;", "=h,f")),
        "from_bfloat16": _fixed(f32(u16), from_bfloat16),
        "to_bfloat16": _fixed(u16(f32), to_bfloat16),
    }


class _Layout:
    """One access to memory: an element part by part, or a vector of elements in aligned words."""

    def __init__(self, dtype: DType, width: int | None) -> None:
        self.dtype, self.width = dtype, width
        self.value_type = types.UniTuple(numba_type(dtype), width) if width else numba_type(dtype)
        self.part_bytes = dtype.real.itemsize
        self.total_bytes = dtype.itemsize * (width or 1)
        floats = {dtypes.float32: F32, dtypes.float64: ir.DoubleType()}
        self.part = floats.get(dtype.real, ir.IntType(8 * self.part_bytes))
        # NVVM splits a vector of 8- or 16-bit parts, so those travel packed into 32-bit words.
        self.parts_per_word = max(1, min(4, self.total_bytes) // self.part_bytes)
        self.word = (
            ir.IntType(8 * self.part_bytes * self.parts_per_word) if self.parts_per_word > 1 else self.part
        )
        self.words = self.total_bytes // (self.part_bytes * self.parts_per_word)
        self.is_vector = bool(width) and self.words > 1

    def load(self, builder: Any, address: Any) -> Any:
        if self.is_vector:
            vector = builder.load(self._vector_pointer(builder, address), align=self.total_bytes)
            words = [builder.extract_element(vector, I32(k)) for k in range(self.words)]
        else:
            words = [builder.load(pointer) for pointer in self._word_pointers(builder, address)]
        shifts = [self.word(8 * self.part_bytes * k) for k in range(1, self.parts_per_word)]
        parts = [
            part if self.parts_per_word == 1 else builder.trunc(part, self.part)
            for word in words
            for part in (word, *(builder.lshr(word, shift) for shift in shifts))
        ]
        if self.dtype is dtypes.bool_:
            parts = [builder.icmp_unsigned("!=", part, I8(0)) for part in parts]
        if self.dtype.is_complex:
            parts = [cgutils.pack_array(builder, pair) for pair in _groups(parts, 2)]
        return cgutils.pack_array(builder, parts) if self.width else parts[0]

    def store(self, builder: Any, address: Any, value: Any) -> None:
        parts = cgutils.unpack_tuple(builder, value) if self.width else [value]
        if self.dtype.is_complex:
            parts = [part for pair in parts for part in cgutils.unpack_tuple(builder, pair)]
        if self.dtype is dtypes.bool_:
            parts = [builder.zext(part, I8) for part in parts]
        words = [self._packed(builder, group) for group in _groups(parts, self.parts_per_word)]
        if not self.is_vector:
            for word, pointer in zip(words, self._word_pointers(builder, address), strict=True):
                builder.store(word, pointer)
            return
        vector = ir.VectorType(self.word, self.words)(ir.Undefined)
        for k, word in enumerate(words):
            vector = builder.insert_element(vector, word, I32(k))
        builder.store(vector, self._vector_pointer(builder, address), align=self.total_bytes)

    def _packed(self, builder: Any, parts: Sequence[Any]) -> Any:
        if len(parts) == 1:
            return parts[0]
        word = self.word(0)
        for k, part in enumerate(parts):
            word = builder.or_(
                word, builder.shl(builder.zext(part, self.word), self.word(8 * self.part_bytes * k))
            )
        return word

    def _vector_pointer(self, builder: Any, address: Any) -> Any:
        return builder.inttoptr(address, ir.VectorType(self.word, self.words).as_pointer(_GLOBAL))

    def _word_pointers(self, builder: Any, address: Any) -> list[Any]:
        first = builder.inttoptr(address, self.word.as_pointer(_GLOBAL))
        return [builder.gep(first, [I32(k)]) for k in range(self.words)]


@cache
def _accessor(access: Access) -> Any:
    layout = _Layout(access.dtype, access.width)
    if access.verb == "load":
        return _fixed(layout.value_type(types.int64), layout.load)
    return _fixed(types.void(types.int64, layout.value_type), layout.store)


def _groups(items: Sequence[Any], size: int) -> list[Sequence[Any]]:
    return [items[start : start + size] for start in range(0, len(items), size)]
