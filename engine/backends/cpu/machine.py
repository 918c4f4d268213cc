"""The processor that kernels are built for, and their object code in memory. Needs llvmlite, not numba."""

import ctypes
import os
from collections.abc import Iterable
from functools import cache
from itertools import count
from typing import Any, NamedTuple

import llvmlite.binding as llvm

from opscope.engine.core.errors import OpError

ENTRY = "kernel"  # the one public function of any object code

_X86_TUNING = (
    "+prefer-no-gather",  # on AMD, and on Intel since Downfall, plain loads and stores are faster
    "+prefer-no-scatter",
    "-prefer-256-bit",  # or LLVM would leave half of each AVX-512 register idle on Intel
)

_numbers = count()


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
    def keeps_constants_near(self) -> bool:
        """Whether code finds them by their distance. A full address costs an instruction for each use."""
        return self.triple.startswith("x86_64") and "linux" in self.triple

    @property
    def converts_float16(self) -> bool:
        return self.is_arm or self.has("f16c")

    @property
    def fuses_multiply_add(self) -> bool:
        return self.is_arm or self.has("fma")

    @property
    def vector_bytes(self) -> int:
        return 64 if self.has("avx512f") else 32 if self.has("avx") else 16

    @property
    def vector_registers(self) -> int:
        return 32 if self.is_arm or self.has("avx512f") else 16

    @property
    def converts_int64_vectors(self) -> bool:
        return self.has("avx512dq")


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


@cache
def target_machine() -> Any:
    triple, name, features = processor()
    if triple.startswith("x86"):
        features = ",".join(filter(None, (features, *_X86_TUNING)))
    relocation = "static" if triple.startswith("x86") else "pic" if triple.startswith("p") else "default"
    relocation, model = ("pic", "small") if processor().keeps_constants_near else (relocation, "jitdefault")
    return llvm.Target.from_triple(triple).create_target_machine(
        cpu=name, features=features, opt=2, reloc=relocation, codemodel=model, jit=True
    )


@cache
def _linker() -> Any:
    # Only JITLink promises to put an object's code and constants side by side.
    return _kept(llvm.create_lljit_compiler(target_machine(), use_jit_link=processor().keeps_constants_near))


def link(object_code: bytes, imports: Iterable[str] = ()) -> int:
    """Load object code for good, and give the address of its function.

    It may call what the process exports, and those `imports` that numba has registered with LLVM.
    """
    library = llvm.JITLibraryBuilder().add_object_img(object_code).add_current_process().export_symbol(ENTRY)
    for name in imports:
        if address := llvm.address_of_symbol(name):
            library.import_symbol(name, address)
    try:
        return _kept(library.link(_linker(), f"library{next(_numbers)}"))[ENTRY]
    except RuntimeError as error:  # LLVM has named the routine on stderr
        raise OpError("unsupported", "a kernel calls a routine that this system lacks") from error


def _kept(code: Any) -> Any:
    """Never unload: worker threads are still in this code while Python shuts down."""
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(code))
    return code
