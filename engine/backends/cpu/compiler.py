"""Kernel source through numba's front end and type inference to LLVM, and from there to object code.

A plain `@cfunc` spends most of its time on what a kernel never uses: loading numba's library, rewrite
passes, wrappers, reference counts and three rounds of optimisation. This pipeline leaves those out.
It differs from numba in one rule: an operator on two integers of one type keeps that type, and wraps.
"""

import operator
from collections.abc import Callable, Mapping
from functools import cache
from importlib import import_module
from typing import Any

import llvmlite.binding as llvm
from llvmlite import ir
from numba import types
from numba.core import compiler, cpu, typed_passes, typing, untyped_passes
from numba.core.compiler_lock import global_compiler_lock
from numba.core.compiler_machinery import PassManager, register_pass
from numba.core.ir import Jump
from numba.core.lowering import Lower
from numba.core.typing import templates

from opscope.engine.backends.cpu import machine
from opscope.engine.backends.cpu.intrinsics import I32, I64, NAMESPACE, WORDS, Intrinsic, Site
from opscope.engine.core.collector import collector_paused

_SIGNATURE = (WORDS, WORDS, types.int64, types.int64)

# The instruction for signed and for unsigned integers.
_INTEGER_OPERATORS = {
    operator.add: ("add", "add"), operator.sub: ("sub", "sub"), operator.mul: ("mul", "mul"),
    operator.and_: ("and_", "and_"), operator.or_: ("or_", "or_"), operator.xor: ("xor", "xor"),
    operator.lshift: ("shl", "shl"), operator.rshift: ("ashr", "lshr"),
    operator.neg: ("neg", "neg"), operator.invert: ("not_", "not_"),
}  # fmt: skip
_INTEGER_OPERATORS |= {
    getattr(operator, f"i{plain.__name__.rstrip('_')}", plain): instructions
    for plain, instructions in _INTEGER_OPERATORS.items()
}  # += and the like


def object_code(source: str, symbol: str, functions: Mapping[str, Callable[..., Any]]) -> bytes:
    return _target_machine().emit_object(_optimised(source, symbol, functions))


def llvm_text(source: str, functions: Mapping[str, Callable[..., Any]]) -> str:
    return str(_optimised(source, "kernel", functions))


def assembly(source: str, functions: Mapping[str, Callable[..., Any]]) -> str:
    return _target_machine().emit_assembly(_optimised(source, "kernel", functions))


def _is_integer_operation(function: Any, operands: Any) -> bool:
    first = operands[0] if operands else None
    return type(first) is types.Integer and function in _INTEGER_OPERATORS and operands[-1] == first


def _is_plain(template: Any) -> bool:
    return any(base.__module__ == "numba.core.typing.builtins" for base in template.__mro__)


class _Typing(typing.Context):
    def init(self) -> None:
        self._resolved: dict[tuple[Any, ...], Any] = {}

    def refresh(self) -> None:
        """Declare numba's built-in operators, but not its `@overload`s, which would load all the rest."""
        if self._registries:
            return
        import_module("numba.core.typing.builtins")
        plain = templates.Registry()
        plain.functions = list(filter(_is_plain, templates.builtin_registry.functions))
        plain.globals = [
            (value, kind)
            for value, kind in templates.builtin_registry.globals
            if all(map(_is_plain, getattr(kind, "templates", ())))
        ]
        self.install_registry(plain)

    def resolve_function_type(self, func: Any, args: Any, kws: Any) -> Any:
        if isinstance(func, Intrinsic):
            return func.get_call_type(self, args, kws)
        if _is_integer_operation(getattr(func, "typing_key", func), args):
            return args[0](*args)
        key = (func, *args, *dict(kws).items())
        if key not in self._resolved:
            self._resolved[key] = super().resolve_function_type(func, args, kws)
        return self._resolved[key]


class _Target(cpu.CPUContext):
    def load_additional_registries(self) -> None:
        for name in ("builtins", "iterators", "numbers", "rangeobj", "tupleobj"):
            import_module(f"numba.cpython.{name}")

    def post_lowering(self, module: Any, library: Any) -> None:
        pass


class _Lower(Lower):
    def init(self) -> None:
        super().init()
        self.vector_loops: dict[Any, int] = {}
        self._vector_loop_start = -1  # the label of the latest one

    def lower_inst(self, inst: Any) -> None:
        super().lower_inst(inst)
        if isinstance(inst, Jump) and self.builder.block in self.vector_loops:
            self._vector_loop_start = inst.target
        elif isinstance(inst, Jump) and inst.target < self._vector_loop_start:
            _keep_rolled(self.builder.block)

    def lower_expr(self, result: Any, expr: Any) -> Any:
        if expr.op in ("binop", "inplace_binop", "unary"):
            names = [expr.value.name] if expr.op == "unary" else [expr.lhs.name, expr.rhs.name]
            operands = [self.typeof(name) for name in names]
            if _is_integer_operation(expr.fn, operands):
                instruction = getattr(self.builder, _INTEGER_OPERATORS[expr.fn][not operands[0].signed])
                value = instruction(*map(self.loadvar, names))
                return self.context.cast(self.builder, value, operands[0], result)
        elif expr.op == "call" and isinstance(callee := self.typeof(expr.func.name), Intrinsic):
            signature = self.fndesc.calltypes[expr]
            site = Site(self.builder, self.context, signature.return_type, signature.args, self.vector_loops)
            value = callee.build(site, *(self.loadvar(arg.name) for arg in expr.args))
            if value is None:
                return self.context.get_dummy_value()
            return self.context.cast(self.builder, value, signature.return_type, result)
        return super().lower_expr(result, expr)

    def post_lower(self) -> None:
        super().post_lower()
        if self.vector_loops:
            _mark_independent(self.function, self.vector_loops)


def _mark_independent(function: Any, latches: dict[Any, int]) -> None:
    """Spare the loops LLVM's run-time overlap checks, which would send an in-place op down a scalar path."""
    accesses = _distinct_node(function.module, [])
    for block in function.blocks:
        for instruction in block.instructions:
            if instruction.opname in ("load", "store"):
                instruction.set_metadata("llvm.access.group", accesses)
    for latch, vectors in latches.items():
        independent = ["llvm.loop.parallel_accesses", accesses]
        _hint_loop(
            latch, [independent, ["llvm.loop.interleave.count", I32(vectors)], ["llvm.loop.unroll.disable"]]
        )


def _keep_rolled(latch: Any) -> None:
    """Unrolling a loop around a vector loop would only make copies of that."""
    _hint_loop(latch, [["llvm.loop.unroll.runtime.disable"]])
    builder = ir.IRBuilder()
    builder.position_before(latch.terminator)  # LLVM would drop an empty block, and the hint with it
    builder.call(
        latch.module.declare_intrinsic("llvm.sideeffect", (), ir.FunctionType(ir.VoidType(), [])), []
    )


def _hint_loop(latch: Any, hints: list[list[Any]]) -> None:
    loop = _distinct_node(latch.module, [])
    loop.operands = (loop, *map(latch.module.add_metadata, hints))
    latch.terminator.set_metadata("llvm.loop", loop)


class _DistinctNode(ir.MDValue):
    __hash__, __eq__ = object.__hash__, object.__eq__

    def descr(self, buffer: list[str]) -> None:
        buffer.append("distinct ")
        super().descr(buffer)


def _distinct_node(module: Any, operands: list[Any]) -> Any:
    return _DistinctNode(module, operands, name=str(len(module.metadata)))


@register_pass(mutates_CFG=True, analysis_only=False)
class _Lowering(typed_passes.NativeLowering):
    _name = "opscope_kernel_lowering"
    lowering_class = _Lower


class _Pipeline(compiler.CompilerBase):
    def define_pipelines(self) -> list[Any]:
        passes = PassManager("kernel")
        for step in (
            untyped_passes.TranslateByteCode, untyped_passes.FixupArgs, untyped_passes.IRProcessing,
            untyped_passes.ReconstructSSA, typed_passes.NopythonTypeInference,
            typed_passes.PreLowerStripPhis, _Lowering,
        ):  # fmt: skip
            passes.add_pass(step)
        passes.finalize()
        return [passes]


class _Library:
    """Stands in for numba's code library, and keeps the LLVM code as numba made it."""

    recorded_timings = None

    def __init__(self) -> None:
        self.module = ir.Module("kernel")
        self.module.triple = machine.processor().triple
        self.module.data_layout = str(_target_machine().target_data)
        self.callees: list[Any] = []
        self._reload_init: set[Any] = set()

    def create_ir_module(self, name: str) -> Any:
        return self.module

    def add_ir_module(self, module: Any) -> None:
        pass

    def add_linking_library(self, library: Any) -> None:
        if library not in self.callees:
            self.callees.append(library)


_target_machine = cache(machine.new_target_machine)


@cache
def _target() -> _Target:
    return _Target(_Typing())


def _flags() -> Any:
    flags = compiler.Flags()
    flags.no_compile = flags.no_cpython_wrapper = flags.no_cfunc_wrapper = flags.forceinline = True
    flags.error_model = "numpy"
    return flags


@global_compiler_lock
def _optimised(source: str, symbol: str, functions: Mapping[str, Callable[..., Any]]) -> Any:
    with collector_paused():  # numba makes so many short-lived objects that collecting them is slow
        module = _lowered(source, symbol, functions)
    tuning = llvm.create_pipeline_tuning_options(speed_level=2)
    tuning.loop_vectorization = tuning.slp_vectorization = True
    builder = llvm.create_pass_builder(_target_machine(), tuning)
    passes = builder.getModulePassManager()
    passes.run(module, builder)
    # llvmlite's own clean-up never reaches this method, and would leak the passes for every kernel.
    llvm.newpassmanagers.NewPassManager._dispose(passes)
    passes.detach()
    return module


def _lowered(source: str, symbol: str, functions: Mapping[str, Callable[..., Any]]) -> Any:
    scope = {**NAMESPACE, "__name__": "kernels"}
    if functions:
        from opscope.engine.backends.cpu.user_code import as_global

        scope |= {name: as_global(function) for name, function in functions.items()}
    defined: dict[str, Any] = {}
    exec(compile(source, "<kernel>", "exec"), scope, defined)
    (function,) = defined.values()
    target, library = _target(), _Library()
    pipeline = _Pipeline(target.typing_context, target, library, _SIGNATURE, None, _flags(), {})
    _add_entry(library.module, symbol, pipeline.compile_extra(function).fndesc)
    module = llvm.parse_assembly(str(library.module))
    for callee in library.callees:
        module.link_in(callee._get_module_for_linking(), preserve=True)
    for value in (*module.functions, *module.global_variables):
        if not value.is_declaration and value.name != symbol:
            value.linkage = "internal"
    return module


def _add_entry(module: Any, symbol: str, description: Any) -> None:
    """A C function around numba's, which returns the kernel's int64 if it has one."""
    target = _target()
    entry = ir.Function(module, ir.FunctionType(I64, list(map(target.get_value_type, _SIGNATURE))), symbol)
    entry.attributes.add("nounwind")
    builder = ir.IRBuilder(entry.append_basic_block())
    inner = module.get_global(description.mangled_name)
    _, result = target.call_conv.call_function(builder, inner, description.restype, _SIGNATURE, entry.args)
    builder.ret(result if result.type == I64 else I64(0))
