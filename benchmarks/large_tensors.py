"""Time and extra memory of ops on large tensors: python benchmarks/large_tensors.py

Operands and outputs are written first, so any growth of the peak is a temporary. It needs about 6 GiB.
"""

import resource
import time
from collections.abc import Callable

from opscope import engine

SIDE = 12_649  # 160M elements
BEYOND_INT32 = 2**31 + 1_000


def peak_mib() -> float:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024


def measure(name: str, call: Callable[[], object]) -> None:
    before = peak_mib()
    call()  # compiles
    start = time.perf_counter()
    call()
    print(f"| {name} | {(time.perf_counter() - start) * 1e3:,.0f} ms | {peak_mib() - before:,.0f} MiB |")


def at_160m() -> None:
    a, out = engine.rand(SIDE, SIDE), engine.ones(SIDE, SIDE)
    half = engine.rand(SIDE, SIDE, dtype=engine.float16)
    measure("160M: `add(a, a, out=out)`", lambda: engine.add(a, a, out=out))
    measure("160M: `add(a, half.t(), out=out)`", lambda: engine.add(a, half.t(), out=out))
    measure("160M: `half.sum(0, dtype=float32)`", lambda: half.sum(0, dtype=engine.float32))
    measure("160M: `a.var(1)`", lambda: a.var(1))
    measure("160M: `a.t().logsumexp(1)`", lambda: a.t().logsumexp(1))


def beyond_int32() -> None:
    x = engine.ones(BEYOND_INT32, dtype=engine.int8)
    x[-1] = 5
    measure("2³¹ + 1,000 int8: `x.add_(1)`", lambda: x.add_(1))
    measure("2³¹ + 1,000 int8: `x.sum()`", lambda: x.sum())
    assert (x.sum().item(), x.argmax().item()) == (3 * BEYOND_INT32 + 4, BEYOND_INT32 - 1)


if __name__ == "__main__":
    import numba  # noqa: F401 (so that its own memory is not counted against the first op)

    print("| Call | Time | Growth of peak memory |\n|---|---|---|")
    at_160m()
    beyond_int32()
