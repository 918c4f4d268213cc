"""The processor that kernels are built for, and their object code in memory. Needs llvmlite, not numba."""

import ctypes
import os
from functools import cache
from typing import Any, NamedTuple

import llvmlite.binding as llvm


class Processor(NamedTuple):
    triple: str
    name: str
    features: str  # as LLVM lists them: "+avx2,-avx512f"

    def has(self, feature: str) -> bool:
        return f"+{feature}" in self.features.split(",")

    @property
    def is_arm(self) -> bool:
        return self.triple.startswith(("aarch64", "arm64"))

    @property
    def converts_float16(self) -> bool:
        return self.is_arm or self.has("f16c")

    @property
    def fuses_multiply_add(self) -> bool:
        return self.is_arm or self.has("fma")


@cache
def processor() -> Processor:
    """The host, unless numba's NUMBA_CPU_NAME or NUMBA_CPU_FEATURES names a lesser one."""
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    name = os.environ.get("NUMBA_CPU_NAME")
    features = os.environ.get("NUMBA_CPU_FEATURES", "" if name else None)
    if features is None:
        try:
            features = llvm.get_host_cpu_features().flatten()
        except RuntimeError:  # LLVM cannot ask every system
            features = ""
    return Processor(llvm.get_process_triple(), name or llvm.get_host_cpu_name(), features)


def new_target_machine() -> Any:
    triple, name, features = processor()
    relocation = "static" if triple.startswith("x86") else "pic" if triple.startswith("p") else "default"
    return llvm.Target.from_triple(triple).create_target_machine(
        cpu=name, features=features, opt=2, reloc=relocation, codemodel="jitdefault", jit=True
    )


target_machine = cache(new_target_machine)  # for compiling; the linker owns another


@cache
def _linker() -> Any:
    linker = llvm.create_mcjit_compiler(llvm.parse_assembly(""), new_target_machine())
    # Never unload: worker threads are still in this code while Python shuts down.
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(linker))
    return linker


def link(object_code: bytes, symbol: str) -> int:
    """Load object code for good, and give the address of its function `symbol`."""
    linker = _linker()
    linker.add_object_file(llvm.ObjectFileRef.from_data(object_code))
    linker.finalize_object()
    return linker.get_function_address(symbol)
