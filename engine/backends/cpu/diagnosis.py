"""What `doctor` says about the CPU back end."""

import os
from pathlib import Path

from opscope.engine.backends import cache, settings

# Best first: LLVM's name for the feature, and ours.
_VECTOR_SETS = (
    ("avx512f", "AVX-512"), ("avx2", "AVX2"), ("avx", "AVX"), ("sse4.2", "SSE4.2"), ("sse2", "SSE2"),
    ("sve", "SVE"), ("neon", "NEON"), ("vsx", "VSX"),
)  # fmt: skip


def facts() -> dict[str, str]:
    sizes, folder = cache.entry_sizes(), settings.cache_folder()
    writable = "" if _is_writable(folder) else " (not writable, so every run compiles its kernels anew)"
    return {
        "threads": str(settings.get_num_threads()),
        **_processor_facts(),
        "kernel cache": f"{folder}{writable}",
        "cached kernels": f"{len(sizes):,} ({sum(sizes) / 2**20:.1f} MiB)",
    }


def _processor_facts() -> dict[str, str]:
    try:
        from opscope.engine.backends.cpu.machine import processor

        host = processor()
    except (ImportError, OSError, RuntimeError) as error:
        return {"processor": f"unknown, since llvmlite does not load: {error}"}
    baseline = "NEON" if host.is_arm else "SSE2" if host.triple.startswith("x86_64") else "none"
    hardware = "in hardware" if host.is_arm else "in hardware (F16C)"
    return {
        "processor": f"{host.name} ({host.triple})",
        "vector ISA": next((name for feature, name in _VECTOR_SETS if host.has(feature)), baseline),
        "float16 conversion": hardware if host.converts_float16 else "in software (no F16C)",
    }


def _is_writable(folder: Path) -> bool:
    """Whether the folder can be written, or else made."""
    nearest = next((path for path in (folder, *folder.parents) if os.path.exists(path)), folder)
    return os.path.isdir(nearest) and os.access(nearest, os.W_OK | os.X_OK)
