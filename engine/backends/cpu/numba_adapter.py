"""A kernel through numba's front end and type inference to LLVM. Every use of numba's internals is here.

A plain `@cfunc` spends most of its time on what a kernel never uses: loading numba's library, rewrite
passes, wrappers, reference counts and three rounds of optimisation. This pipeline leaves those out.
It differs from numba in one rule: an operator on two integers of one type keeps that type, and wraps.
"""

import operator
from collections.abc import Callable, Sequence
from functools import cache
from importlib import import_module
from typing import Any, NamedTuple, get_args

import llvmlite.binding as llvm
from llvmlite import ir
from numba import types
from numba.core import cgutils, compiler, cpu, typed_passes, typing, untyped_passes
from numba.core.compiler_lock import global_compiler_lock
from numba.core.compiler_machinery import PassManager, register_pass
from numba.core.datamodel import models, register_default
from numba.core.ir import Jump, SetAttr
from numba.core.lowering import Lower
from numba.core.registry import cpu_target
from numba.core.typing import templates

from opscope.engine.backends.cpu import loop_hints, machine
from opscope.engine.backends.cpu.language import Record

I64 = ir.IntType(64)
WORDS = types.CPointer(types.int64)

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


class Site(NamedTuple):
    """A call that is being lowered."""

    builder: Any
    context: Any
    result: Any  # its numba type
    types: Sequence[Any]  # of the arguments
    vector_loops: dict[Any, int]  # by the last block of each loop that called `vectorise`: its `vectors`

    @property
    def llvm_result(self) -> Any:
        return self.context.get_value_type(self.result)

    def converted(self, first: Any) -> Any:
        return self.context.cast(self.builder, first, types.unliteral(self.types[0]), self.result)

    def declare(self, name: str, result: Any, args: Sequence[Any]) -> Any:
        signature = ir.FunctionType(result, [arg.type for arg in args])
        return cgutils.get_or_insert_function(self.builder.module, signature, name)


class Intrinsic(types.Callable, types.Dummy):
    """A function of kernel source. `typing` gives its result's type, and `build` its code.

    numba's own `@intrinsic` loads all of numba's library when first used, and types every call slowly.
    """

    def __init__(self, name: str, typing: Callable[..., Any], build: Callable[..., Any]) -> None:
        super().__init__(f"intrinsic {name}")
        self.typing, self.build = typing, build

    def get_call_type(self, context: Any, args: Any, kws: Any) -> Any:
        return self.typing(*args)(*args)

    def get_call_signatures(self) -> tuple[list[Any], bool]:
        return [], True

    def get_impl_key(self, signature: Any) -> "Intrinsic":
        return self


register_default(Intrinsic)(models.OpaqueModel)


class Global:
    """What source sees under an intrinsic's name: a value whose numba type is the intrinsic."""

    def __init__(self, name: str, typing: Callable[..., Any], build: Callable[..., Any]) -> None:
        self._numba_type_ = Intrinsic(name, typing, build)


class RecordPointer(types.CPointer):
    """The address of a `Record`. An index steps over whole records."""

    def __init__(self, record: type[Record]) -> None:
        super().__init__(types.int64)
        self.record, self.name = record, record.__name__

    @property
    def key(self) -> type[Record]:
        return self.record


register_default(RecordPointer)(models.PointerModel)


class Vector(types.Type):
    """Lanes of one number type, for the few kernels that lay out their own registers."""

    def __init__(self, element: Any, lanes: int) -> None:
        super().__init__(f"{element}x{lanes}")
        self.element, self.lanes = element, lanes


@register_default(Vector)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: Vector) -> None:
        super().__init__(manager, kind, ir.VectorType(manager[kind.element].get_value_type(), kind.lanes))


def _type_of(annotation: Any) -> Any:
    """Of a kernel's parameter or a record's field."""
    if annotation in (int, bool):
        return types.int64
    (element,) = get_args(annotation) or (annotation,)
    return RecordPointer(element) if issubclass(element, Record) else WORDS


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

    def resolve_getattr(self, owner: Any, name: str) -> Any:
        return _type_of(owner.record.__annotations__[name]) if isinstance(owner, RecordPointer) else None

    def resolve_setattr(self, owner: Any, name: str, value: Any) -> Any:
        return types.none(owner, self.resolve_getattr(owner, name))

    def resolve_function_type(self, func: Any, args: Any, kws: Any) -> Any:
        if getattr(func, "typing_key", func) is operator.getitem and isinstance(args[0], RecordPointer):
            return args[0](args[0], types.int64)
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
        if isinstance(inst, SetAttr):
            self.builder.store(self.loadvar(inst.value.name), self._field(inst.target, inst.attr))
            return
        super().lower_inst(inst)
        if isinstance(inst, Jump) and self.builder.block in self.vector_loops:
            self._vector_loop_start = inst.target
        elif isinstance(inst, Jump) and inst.target < self._vector_loop_start:
            loop_hints.keep_rolled(self.builder.block)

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
        elif expr.op == "getitem" and isinstance(result, RecordPointer):
            words = self.builder.mul(self.loadvar(expr.index.name), I64(result.record.size_bytes // 8))
            return self.builder.gep(self.loadvar(expr.value.name), [words])
        elif expr.op == "getitem" and type(self.typeof(expr.value.name)) is types.CPointer:
            # LLVM loads whole vectors for a step of 2 to 4 only if it knows that addresses do not wrap.
            index = self.context.cast(
                self.builder, self.loadvar(expr.index.name), self.typeof(expr.index.name), types.int64
            )
            return self.builder.load(self.builder.gep(self.loadvar(expr.value.name), [index], inbounds=True))
        elif expr.op == "getattr":
            field = self._field(expr.value, expr.attr)
            if result == types.int64:
                return self.builder.load(field)
            if not get_args(self.typeof(expr.value.name).record.__annotations__[expr.attr]):
                return field  # an atomic word
            return self.builder.gep(field, [self.builder.load(field)])
        return super().lower_expr(result, expr)

    def _field(self, owner: Any, name: str) -> Any:
        offset = self.typeof(owner.name).record.offsets[name]
        return self.builder.gep(self.loadvar(owner.name), [I64(offset // 8)])

    def post_lower(self) -> None:
        super().post_lower()
        if self.vector_loops:
            loop_hints.mark_independent(self.function, self.vector_loops)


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
        self.module.data_layout = str(machine.target_machine().target_data)
        self.callees: list[Any] = []
        self._reload_init: set[Any] = set()

    def create_ir_module(self, name: str) -> Any:
        return self.module

    def add_ir_module(self, module: Any) -> None:
        pass

    def add_linking_library(self, library: Any) -> None:
        if library not in self.callees:
            self.callees.append(library)


@cache
def _target() -> _Target:
    return _Target(_Typing())


def _flags(*, is_kernel: bool) -> Any:
    flags = compiler.Flags()
    flags.no_cpython_wrapper = flags.no_cfunc_wrapper = True
    flags.no_compile, flags.forceinline, flags.nrt = is_kernel, is_kernel, not is_kernel
    flags.error_model = "numpy"
    return flags


@global_compiler_lock
def lowered(function: Callable[..., Any], symbol: str) -> Any:
    """An LLVM module whose one public function, `symbol`, has the C convention.

    Parameters with no annotations are two pointers to int64, and two int64s.
    """
    annotations = [kind for name, kind in function.__annotations__.items() if name != "return"]
    parameters = tuple(map(_type_of, annotations)) or (WORDS, WORDS, types.int64, types.int64)
    target, library = _target(), _Library()
    flags = _flags(is_kernel=True)
    pipeline = _Pipeline(target.typing_context, target, library, parameters, None, flags, {})
    _add_entry(library.module, symbol, pipeline.compile_extra(function).fndesc)
    module = llvm.parse_assembly(str(library.module))
    for callee in library.callees:
        module.link_in(callee._get_module_for_linking(), preserve=True)
    for value in (*module.functions, *module.global_variables):
        if not value.is_declaration and value.name != symbol and not value.name.startswith("llvm."):
            value.linkage = "internal"
    return module


def _add_entry(module: Any, symbol: str, description: Any) -> None:
    """A C function around numba's, which returns the kernel's int64 if it has one."""
    target, parameters = _target(), description.argtypes
    entry = ir.Function(module, ir.FunctionType(I64, list(map(target.get_value_type, parameters))), symbol)
    entry.attributes.add("nounwind")
    builder = ir.IRBuilder(entry.append_basic_block())
    inner = module.get_global(description.mangled_name)
    _, result = target.call_conv.call_function(builder, inner, description.restype, parameters, entry.args)
    builder.ret(result if result.type == I64 else I64(0))


class UserFunction:
    """A Python function through the whole of numba, for a kernel to call."""

    def __init__(self, function: Callable[..., Any], args: tuple[Any, ...]) -> None:
        contexts = cpu_target.typing_context, cpu_target.target_context
        plain = getattr(function, "py_func", function)
        self._compiled = compiler.compile_extra(*contexts, plain, args, None, _flags(is_kernel=False), {})
        self.result = self._compiled.signature.return_type

    def call(self, site: Site, args: Sequence[Any]) -> tuple[Any, Any]:
        """Whether it raised, and its result. It is inlined, unless it needs numba's own linker."""
        description, library, context = self._compiled.fndesc, self._compiled.library, site.context
        if any("unresolved" in value.name for value in library._get_module_for_linking().global_variables):
            signature = context.call_conv.get_function_type(description.restype, description.argtypes)
            address = library.get_pointer_to_function(description.llvm_func_name)
            callee = site.builder.inttoptr(I64(address), ir.PointerType(signature))
        else:
            context.add_linking_libs([library])
            callee = context.declare_function(site.builder.module, description)
        status, result = context.call_conv.call_function(site.builder, callee, site.result, site.types, args)
        return status.is_error, result
