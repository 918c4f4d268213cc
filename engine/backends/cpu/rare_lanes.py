"""`rarely(condition, rare, usual)`: a float32 `where`, for which a vector with no rare lane skips `rare`.

LLVM's vectoriser would turn a branch into a blend, and compute both sides. So it sees a function, and is told
that a library has vector forms of that. Their branch is inlined later, and `rare`'s steps sink into it.
"""

from typing import Any

import llvmlite.binding as llvm
from llvmlite import ir

_NAME = "rarely"
_WIDTHS = (2, 4, 8, 16)


class _HasVectorForms(ir.FunctionAttributes):
    """llvmlite knows no attributes with values."""

    def __bool__(self) -> bool:
        return True

    def _to_list(self, result: Any) -> list[str]:
        forms = ",".join(f"_ZGV_LLVM_N{lanes}vvv_{_NAME}({_NAME}{lanes})" for lanes in _WIDTHS)
        return ["memory(none) nounwind willreturn", f'"vector-function-abi-variant"="{forms}"']


def call(builder: Any, *args: Any) -> Any:
    if _NAME not in builder.module.globals:
        _declare(builder.module, [arg.type for arg in args])
    return builder.call(builder.module.globals[_NAME], args)


def _declare(module: Any, kinds: list[Any]) -> None:
    ir.Function(module, ir.FunctionType(kinds[1], kinds), _NAME).attributes = _HasVectorForms()
    forms = []
    for lanes in _WIDTHS:
        wide = [ir.VectorType(kind, lanes) for kind in kinds]
        form = ir.Function(module, ir.FunctionType(wide[1], wide), f"{_NAME}{lanes}")
        forms.append(form.bitcast(ir.IntType(8).as_pointer()))
    # Or they would be dropped before they have a caller.
    used = ir.GlobalVariable(module, ir.ArrayType(forms[0].type, len(forms)), "llvm.compiler.used")
    used.linkage, used.section, used.initializer = "appending", "llvm.metadata", used.value_type(forms)


def are_in(module: Any) -> bool:
    return any(function.name.startswith(_NAME) for function in module.functions)


def inlining(module: Any) -> Any:
    """Add each form's code to a module whose loops are vectorised, and give the passes to run next."""
    module.link_in(llvm.parse_assembly("".join(map(_definition, (0, *_WIDTHS)))))
    passes = llvm.create_new_module_pass_manager()
    passes.add_always_inliner_pass()
    passes.add_sinking_pass()
    return passes


def _definition(lanes: int) -> str:
    mask, real = (f"<{lanes} x {kind}>" if lanes else kind for kind in ("i1", "float"))
    name, bits = f"{_NAME}{lanes or ''}", f"i{lanes or 1}"
    return f"""
define available_externally {real} @{name}({mask} %holds, {real} %rare, {real} %usual) alwaysinline {{
start:
  %bits = bitcast {mask} %holds to {bits}
  %any = icmp ne {bits} %bits, 0
  br i1 %any, label %mix, label %end, !prof !{{!"branch_weights", i32 1, i32 2000}}
mix:
  %mixed = select {mask} %holds, {real} %rare, {real} %usual
  call void @llvm.sideeffect()
  br label %end
end:
  %result = phi {real} [%mixed, %mix], [%usual, %start]
  ret {real} %result
}}
"""
