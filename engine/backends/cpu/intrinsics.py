"""The names that a kernel may use, each with its numba type and its LLVM code."""

import math
from collections.abc import Callable, Iterable, Mapping
from functools import partial
from typing import Any

from llvmlite import ir
from numba import types

from opscope.engine.backends.bfloat16 import from_bfloat16, to_bfloat16
from opscope.engine.backends.cpu import halves, quotients, rare_lanes
from opscope.engine.backends.cpu.language import Record
from opscope.engine.backends.cpu.machine import processor
from opscope.engine.backends.cpu.numba_adapter import WORDS, Global, RecordPointer, Site, Vector
from opscope.engine.backends.printer import TYPE_NAMES
from opscope.engine.scalar.expression import MATHS

I8, I32, I64 = map(ir.IntType, (8, 32, 64))
NAMESPACE: dict[str, object] = {"inf": math.inf, "nan": math.nan}


def scope(names: Mapping[str, Any]) -> dict[str, Any]:
    """A kernel's globals, with the intrinsics in place of their declarations, and records as type names."""
    records = {
        name: Global(f"{value.__module__}.{name}", partial(RecordPointer, value), Site.converted)
        for name, value in names.items()
        if isinstance(value, type) and issubclass(value, Record)
    }
    return {**names, **records, **NAMESPACE}


def intrinsic(typing: Any, name: str = "") -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """Define a name. `typing` is the result's type, or a function from the arguments' types to it."""

    def define(build: Callable[..., Any]) -> Callable[..., Any]:
        rule = (lambda *args: typing) if isinstance(typing, types.Type) else typing
        NAMESPACE[name or build.__name__] = Global(name or build.__name__, rule, build)
        return build

    return define


def _first(*args: Any) -> Any:
    return types.unliteral(args[0])


def _named(type_name: Any) -> Any:
    """The type that a name such as `float32` converts to."""
    return type_name.typing()


def _pointer_to(type_name: Any) -> Any:
    return kind if isinstance(kind := _named(type_name), RecordPointer) else types.CPointer(kind)


def _call_llvm(site: Site, name: str, *args: Any) -> Any:
    kind = args[0].type
    return site.builder.call(site.declare(f"llvm.{name}.{_suffix(kind)}", kind, args), args)


def _suffix(kind: Any) -> str:
    return f"v{kind.count}{_suffix(kind.element)}" if isinstance(kind, ir.VectorType) else kind.intrinsic_name


# Conversions


for _name in TYPE_NAMES:
    intrinsic(getattr(types, _name), _name)(Site.converted)
    intrinsic(getattr(types, _name), f"bits_as_{_name}")(
        lambda site, x: site.builder.bitcast(x, site.llvm_result)
    )

for _result, _builds in (
    (types.float32, (halves.from_float16, from_bfloat16)),
    (types.uint16, (halves.to_float16, to_bfloat16)),
):
    for _build in _builds:
        intrinsic(_result, _build.__name__)(lambda site, x, build=_build: build(site.builder, x))


# Arithmetic


@intrinsic(lambda condition, a, b: types.unliteral(a))
def where(site: Site, condition: Any, a: Any, b: Any) -> Any:
    chosen = site.builder.select(condition, a, b)
    chosen.set_metadata("unpredictable", site.builder.module.add_metadata([]))  # or x86 makes it a branch
    return chosen


@intrinsic(types.float32)
def rarely(site: Site, *args: Any) -> Any:
    return rare_lanes.call(site.builder, *args)


@intrinsic(types.boolean)
def likely(site: Site, condition: Any) -> Any:
    args = [condition, condition.type(1)]
    return site.builder.call(site.declare("llvm.expect.i1", condition.type, args), args)


@intrinsic(_first)
def quotient(site: Site, a: Any, b: Any) -> Any:
    return site.builder.sdiv(a, b) if site.result.signed else site.builder.udiv(a, b)


@intrinsic(_first)
def modulo(site: Site, a: Any, b: Any) -> Any:
    return site.builder.srem(a, b) if site.result.signed else site.builder.urem(a, b)


@intrinsic(_first)
def lane_quotient(site: Site, a: Any, b: Any) -> Any:
    """`quotient`, in a form that vectorises where the processor allows."""
    return quotients.truncated(site.builder, a, b, signed=site.result.signed)


@intrinsic(_first)
def fma(site: Site, a: Any, b: Any, c: Any) -> Any:
    if processor().fuses_multiply_add:
        return _call_llvm(site, "fma", a, b, c)
    if site.result == types.float32:  # the maths functions count on an exact product
        a, b, c = (site.builder.fpext(x, ir.DoubleType()) for x in (a, b, c))
        return site.builder.fptrunc(site.builder.fadd(site.builder.fmul(a, b), c), site.llvm_result)
    return site.builder.fadd(site.builder.fmul(a, b), c)


@intrinsic(_first)
def reassoc_add(site: Site, a: Any, b: Any) -> Any:
    """A float sum that LLVM may regroup, and so spread over vector lanes."""
    return site.builder.fadd(a, b, flags=["reassoc"])


@intrinsic(_first)
def reassoc_mul(site: Site, a: Any, b: Any) -> Any:
    return site.builder.fmul(a, b, flags=["reassoc"])


@intrinsic(_first, "abs")
def _absolute(site: Site, x: Any) -> Any:
    if isinstance(site.result, types.Float):
        return _call_llvm(site, "fabs", x)
    return site.builder.select(site.builder.icmp_signed("<", x, x.type(0)), site.builder.neg(x), x)


def _extreme(comparison: str) -> Callable[..., Any]:
    def build(site: Site, a: Any, b: Any) -> Any:
        builder = site.builder
        if isinstance(site.result, types.Float):
            return builder.select(builder.fcmp_ordered(comparison, b, a), b, a)
        compare = builder.icmp_signed if site.result.signed else builder.icmp_unsigned
        return builder.select(compare(comparison, b, a), b, a)

    return build


intrinsic(_first, "min")(_extreme("<"))
intrinsic(_first, "max")(_extreme(">"))


def _maths(name: str) -> Callable[..., Any]:
    def build(site: Site, *args: Any) -> Any:
        if name in ("floor", "ceil", "trunc", "rint", "sqrt", "copysign"):
            return _call_llvm(site, name, *args)
        function = site.declare(name + "f" * (site.result == types.float32), site.llvm_result, args)
        for attribute in ("readnone", "nounwind", "nobuiltin"):  # nobuiltin: no rewriting that rounds anew
            function.attributes.add(attribute)
        return site.builder.call(function, args)

    return build


for _name in MATHS:
    intrinsic(_first, _name)(_maths(_name))


@intrinsic(types.float32)
def opaque(site: Site, x: Any) -> Any:
    """The same float32, with its origin hidden from LLVM. Unlike LLVM's own fences, this vectorises."""
    b = site.builder
    with b.goto_entry_block():
        zero = b.asm(ir.FunctionType(I32, [I32]), "", "=r,0", [I32(0)], side_effect=False)
    return b.bitcast(b.xor(b.bitcast(x, I32), zero), x.type)


# Memory


@intrinsic(lambda address, element: _pointer_to(element))
def ptr(site: Site, address: Any, element: Any) -> Any:
    return site.builder.inttoptr(address, site.llvm_result)


@intrinsic(types.int64)
def address_of(site: Site, pointer: Any) -> Any:
    return site.builder.ptrtoint(pointer, I64)


@intrinsic(lambda element, count: _pointer_to(element))
def stack(site: Site, element: Any, count: Any) -> Any:
    """Uninitialised room for a constant count of elements, aligned to a cache line."""
    with site.builder.goto_entry_block():
        room = site.builder.alloca(site.llvm_result.pointee, site.types[1].literal_value)
    room.align = 64
    return room


@intrinsic(WORDS)
def by_reference(site: Site, value: Any) -> Any:
    with site.builder.goto_entry_block():
        room = site.builder.alloca(I64)
    site.builder.store(value, room)
    return room


@intrinsic(types.none)
def vectorise(site: Site, vectors: Any) -> None:
    """As a loop's last statement: promise that no iteration touches what another one writes.

    A constant count of `vectors` for each trip keeps the processor busy during a long chain of arithmetic.
    """
    site.vector_loops[site.builder.block] = site.types[0].literal_value


@intrinsic(types.none)
def transpose(site: Site, target: Any, target_step: Any, source: Any, source_step: Any) -> None:
    """Turn two squares of 16-byte rows into 32-byte rows, in registers. The steps between rows count bytes.

    The squares share registers, one in each half, since shuffles across the halves are slow on x86.
    """
    b, element = site.builder, source.type.pointee
    side = 128 // element.width

    def row(base: Any, step: Any, number: int, length: int) -> Any:
        address = b.gep(b.bitcast(base, I8.as_pointer()), [b.mul(step, I64(number))])
        return b.bitcast(address, ir.VectorType(element, length).as_pointer())

    def shuffle(first: Any, second: Any, order: Iterable[int]) -> Any:
        return b.shuffle_vector(first, second, ir.VectorType(I32, 2 * side)(list(order)))

    rows = [b.load(row(source, source_step, number, side), align=1) for number in range(2 * side)]
    rows = [shuffle(rows[k], rows[k + side], range(2 * side)) for k in range(side)]
    riffles = [
        [square + start + k // 2 + k % 2 * 2 * side for square in (0, side) for k in range(side)]
        for start in (0, side // 2)
    ]
    for _ in range(side.bit_length() - 1):
        rows = [shuffle(rows[k], rows[k + side // 2], order) for k in range(side // 2) for order in riffles]
    for number, values in enumerate(rows):
        b.store(values, row(target, target_step, number, 2 * side), align=1)


@intrinsic(types.none)
def prefetch(site: Site, address: Any) -> None:
    args = [site.builder.inttoptr(address, I8.as_pointer()), I32(0), I32(3), I32(1)]  # data, to read and keep
    site.builder.call(site.declare("llvm.prefetch.p0", ir.VoidType(), args), args)


@intrinsic(types.none)
def stream_line(site: Site, target: Any, source: Any) -> None:
    """Copy 64 bytes to an address that is a multiple of 64, past the caches. End with `stream_fence`."""
    b, line = site.builder, ir.VectorType(I64, 8).as_pointer()
    store = b.store(b.load(b.inttoptr(source, line), align=1), b.inttoptr(target, line), align=64)
    store.set_metadata("nontemporal", b.module.add_metadata([I32(1)]))


@intrinsic(types.none)
def stream_fence(site: Site) -> None:
    if processor().triple.startswith("x86"):
        site.builder.call(site.declare("llvm.x86.sse.sfence", ir.VoidType(), []), [])


# Vectors. `fma` and `reassoc_add` take them too


@intrinsic(lambda x, lanes: Vector(x, lanes.literal_value))
def splat(site: Site, x: Any, lanes: Any) -> Any:
    b, kind = site.builder, site.llvm_result
    first = b.insert_element(kind(ir.Undefined), x, I32(0))
    return b.shuffle_vector(first, first, ir.VectorType(I32, kind.count)(None))


@intrinsic(lambda array, at, lanes, count: Vector(array.dtype, lanes.literal_value))
def load_vector(site: Site, array: Any, at: Any, lanes: Any, count: Any) -> Any:
    """Only the first `count` lanes are read, and the rest are 0. Both numbers are constants."""
    b, kind = site.builder, site.llvm_result
    mask = [lane < site.types[3].literal_value for lane in range(kind.count)]
    address = b.bitcast(b.gep(array, [at]), kind.as_pointer())
    if all(mask):
        return b.load(address, align=1)
    args = [address, I32(1), ir.VectorType(ir.IntType(1), kind.count)(mask), kind(None)]
    return b.call(site.declare(f"llvm.masked.load.{_suffix(kind)}.p0", kind, args), args)


@intrinsic(lambda vector: vector.element)
def sum_lanes(site: Site, vector: Any) -> Any:
    args = [site.llvm_result(-0.0), vector]
    function = site.declare(f"llvm.vector.reduce.fadd.{_suffix(vector.type)}", site.llvm_result, args)
    return site.builder.call(function, args, fastmath=["reassoc"])


@intrinsic(types.none)
def store_vector(site: Site, array: Any, at: Any, vector: Any) -> None:
    b = site.builder
    b.store(vector, b.bitcast(b.gep(array, [at]), vector.type.as_pointer()), align=1)


class _BFloat16(ir.Type):
    def _to_string(self) -> str:
        return "bfloat"


_PAIRS = ir.VectorType(_BFloat16(), 32)


@intrinsic(lambda a, b, sums: sums)
def dot_pairs(site: Site, a: Any, b: Any, sums: Any) -> Any:
    """Add to each of 16 float32 sums the two products of bfloat16 pairs. Subnormals count as 0."""
    args = [sums, *(site.builder.bitcast(x, _PAIRS) for x in (a, b))]
    return site.builder.call(site.declare("llvm.x86.avx512bf16.dpbf16ps.512", sums.type, args), args)


# Threads


@intrinsic(types.int64)
def atomic_load(site: Site, word: Any) -> Any:
    return site.builder.load_atomic(word, "seq_cst", 8)


@intrinsic(types.int64)
def atomic_swap(site: Site, word: Any, value: Any) -> Any:
    return site.builder.atomic_rmw("xchg", word, value, "seq_cst")


@intrinsic(types.int64)
def atomic_add(site: Site, word: Any, value: Any) -> Any:
    """Gives the value from before."""
    return site.builder.atomic_rmw("add", word, value, "seq_cst")


@intrinsic(types.none)
def pause(site: Site) -> None:
    """Tell the processor that this is a waiting loop, so that it favours the core's other thread."""
    if processor().triple.startswith("x86"):
        site.builder.call(site.declare("llvm.x86.sse2.pause", ir.VoidType(), []), [])


# Calls


@intrinsic(types.none)
def call(site: Site, kernel: Any, *args: Any) -> None:
    """Run the kernel at an address."""
    signature = ir.FunctionType(ir.VoidType(), [arg.type for arg in args])
    site.builder.call(site.builder.inttoptr(kernel, signature.as_pointer()), args)


@intrinsic(lambda result, name, *args: _named(result))
def c_call(site: Site, result: Any, name: Any, *args: Any) -> Any:
    """`c_call(type, "name", *args)` calls a function of the C library or of Python's C API."""
    return site.builder.call(site.declare(site.types[1].literal_value, site.llvm_result, args), args)
