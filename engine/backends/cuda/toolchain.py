"""From a kernel's source to PTX, to a cubin and to SASS. None of it needs a GPU or a driver."""

import re
import sys
from contextlib import suppress
from functools import cache, lru_cache
from hashlib import sha256
from pathlib import Path

from opscope.engine.backends import cache as disk
from opscope.engine.backends.cuda.kernels.grid import MAX_THREADS
from opscope.engine.backends.cuda.program import ENTRY, Kernel
from opscope.engine.backends.cuda.user_code import blamed_for_errors
from opscope.engine.backends.forking import delaying_fork
from opscope.engine.core.errors import OpError

Capability = tuple[int, int]

LISTED_FOR: Capability = (9, 0)  # an H100
INSTALL = "install the CUDA packages with: pip install 'opscope[cuda]'"
_PACKAGES = ("numba", "numba-cuda", "cuda-bindings", "nvidia-nvvm", "nvidia-nvjitlink", "nvmath-python")


@cache
def versions() -> dict[str, str]:
    """The version of each relevant package that is installed."""
    from importlib import metadata

    found = {}
    for name in _PACKAGES:
        with suppress(metadata.PackageNotFoundError):
            found[name] = metadata.version(name)
    return found


def is_installed() -> bool:
    return {"numba-cuda", "cuda-bindings"} <= versions().keys()


def broken(what: str, error: Exception) -> OpError:
    """The error for a CUDA library that is missing, or that does not match the others."""
    cause = str(error).strip().partition("\n")[0] or type(error).__name__
    return OpError("device", f"{what} ({cause}); {INSTALL}")


def cubin(kernel: Kernel, capability: Capability) -> bytes:
    """Machine code, from the cache if it is there. A kernel that calls a user's function is never kept."""
    if kernel.user_functions:
        return assemble(kernel, capability)[0]
    identity = repr((kernel.source, kernel.parameters, capability)).encode()
    name = f"cuda/{sha256(_toolchain_digest() + identity).hexdigest()[:32]}"
    code = disk.read(name)
    if code is None:
        code = assemble(kernel, capability)[0]
        disk.write(name, code)
    return code


@lru_cache(maxsize=256)
@delaying_fork
def ptx(kernel: Kernel, capability: Capability) -> str:
    if not is_installed():
        raise OpError("device", f"compiling a CUDA kernel needs numba-cuda; {INSTALL}")
    try:
        from opscope.engine.backends.cuda import numba_adapter
    except Exception as error:  # numba-cuda without the toolkit's libraries fails in several ways
        raise broken("the CUDA compiler did not load", error) from None
    from opscope.engine.backends.cuda import intrinsics

    with numba_adapter.compiling_for(capability), blamed_for_errors(kernel):
        names = intrinsics.namespace(kernel)
        exec(compile(kernel.source, "<cuda kernel>", "exec"), names)
        parameters = tuple(map(intrinsics.numba_type, kernel.parameters))
        return numba_adapter.ptx(names[ENTRY], parameters, capability, MAX_THREADS)


@lru_cache(maxsize=256)
@delaying_fork
def assemble(kernel: Kernel, capability: Capability) -> tuple[bytes, str]:
    """The cubin, and the assembler's account of registers and spills."""
    text = ptx(kernel, capability)
    from cuda.core import Linker, LinkerOptions, ObjectCode

    arch = "sm_{}{}".format(*capability)
    options = LinkerOptions(arch=arch, verbose=True, ptxas_options="-v", no_cache=True)
    try:
        linker = Linker(ObjectCode.from_ptx(text.encode()), options=options)
        return bytes(linker.link("cubin").code), linker.get_info_log()
    except Exception as error:  # such as an nvJitLink that is older than NVVM
        raise broken(f"nvJitLink cannot assemble a kernel for {arch}", error) from error


def sass(kernel: Kernel, capability: Capability) -> str:
    """The machine instructions, under a heading that gives registers, shared memory and spills."""
    code, log = assemble(kernel, capability)
    import subprocess
    import tempfile

    from cuda.pathfinder import find_nvidia_binary_utility

    if not (tool := find_nvidia_binary_utility("nvdisasm")):
        raise OpError("device", f"showing SASS needs nvdisasm; {INSTALL}")
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "kernel.cubin")
        path.write_bytes(code)
        listing = subprocess.run([tool, "-c", path], capture_output=True, text=True, check=True).stdout
    usage = dict.fromkeys(re.findall(r"\d+ (?:registers|bytes (?:smem|stack frame|spill \w+))", log))
    return f"// sm_{capability[0]}{capability[1]}: {', '.join(usage)}\n{listing}"


@cache
def _toolchain_digest() -> bytes:
    digest = sha256(repr((sys.version_info[:2], versions(), MAX_THREADS)).encode())
    for name in ("toolchain.py", "numba_adapter.py", "intrinsics.py", "../bfloat16.py"):
        digest.update(Path(__file__).parent.joinpath(name).read_bytes())
    return digest.digest()
