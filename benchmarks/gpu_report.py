"""Run the GPU tests, time the engine against PyTorch on the GPU, and write a report.

It needs the engine, pytest and the CUDA packages. Without a CUDA build of PyTorch it times the engine alone.
The exit status is 1 if a test fails or a result differs, and 2 if there is no GPU.
"""

import argparse
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from functools import partial
from math import isqrt
from pathlib import Path
from statistics import median
from typing import Any

ROOT = Path(__file__).resolve().parent.parent
sys.path.insert(0, str(ROOT))

from opscope import engine  # noqa: E402
from opscope.engine.backends import cuda  # noqa: E402

TEST_SECONDS, BENCHMARK_SECONDS = 330, 110  # together, under eight minutes
ROUNDS, CALLS = 7, 10


def fused(chain: Callable[[Any, Any], Any]) -> Callable[[Any, Any], Any]:
    """On the engine alone: PyTorch makes the calls one by one."""
    compiled = engine.compile(chain)
    return lambda a, b: (compiled if isinstance(a, engine.Tensor) else chain)(a, b)


# A name, the speed to aim for as a multiple of PyTorch's, the dtype, and the call on two square matrices.
WORKLOADS: list[tuple[str, float | None, str, Callable[[Any, Any], Any]]] = [
    ("a + b", 0.95, "float32", lambda a, b: a + b),
    ("a + b", 0.95, "bfloat16", lambda a, b: a + b),
    ("addcmul(a, a, b, value=0.5)", 0.95, "float32", lambda a, b: a.addcmul(a, b, value=0.5)),
    ("exp(a)", 0.95, "float32", lambda a, b: a.exp()),
    ("a + b.t()", 1.5, "float32", lambda a, b: a + b.t()),
    ("a.t().contiguous()", 1.5, "float32", lambda a, b: a.t().contiguous()),
    ("a + b[0]", None, "float32", lambda a, b: a + b[0]),
    ("a[:, ::2] * 2", None, "float32", lambda a, b: a[:, ::2] * 2),
    ("a.sum()", None, "float32", lambda a, b: a.sum()),
    ("a.sum(0)", None, "float32", lambda a, b: a.sum(0)),
    ("a.sum(1)", None, "float32", lambda a, b: a.sum(1)),
    ("a.softmax(1)", None, "float32", lambda a, b: a.softmax(1)),
    ("a.cumsum(1)", None, "float32", lambda a, b: a.cumsum(1)),
    ("(a * b + a).relu(), fused", 1.5, "float32", fused(lambda a, b: (a * b + a).relu())),
    ("RMSNorm, fused", 1.5, "float32", fused(lambda a, b: a * a.square().mean(1, True).rsqrt() * b[0])),
    ("a @ b", None, "float32", lambda a, b: a @ b),
    ("a @ b", None, "bfloat16", lambda a, b: a @ b),
    ("a[0] + b[0], for the cost of a call", None, "float32", lambda a, b: a[0] + b[0]),
]


def run_tests() -> tuple[bool, str]:
    command = [sys.executable, "-m", "pytest", "-q", "--tb=short", "--confcutdir=tests/gpu", "tests/gpu"]
    try:
        done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, timeout=TEST_SECONDS)
    except subprocess.TimeoutExpired as late:
        return False, f"{(late.stdout or b'').decode()}\nstopped after {TEST_SECONDS} s"
    return done.returncode == 0, done.stdout + done.stderr


def gpu_torch() -> Any:
    try:
        import torch
    except ImportError:
        return None
    return torch if torch.cuda.is_available() else None


def median_seconds(calls: list[Callable[[], Any]]) -> list[float]:
    """Interleaved, so that a change of clock speed falls on both sides. Both use the default stream."""

    def repeated(call: Callable[[], Any]) -> None:
        for _ in range(CALLS):
            call()

    rounds = [[cuda.elapsed_seconds(partial(repeated, call)) for call in calls] for _ in range(1 + ROUNDS)]
    return [median(times) / CALLS for times in zip(*rounds[1:], strict=True)]  # the first round compiles


def measure(call: Callable[[Any, Any], Any], dtype: str, side: int, torch: Any) -> tuple[list[float], bool]:
    """The time of the engine and of PyTorch, on the same memory, and whether their results agree."""
    operands = [engine.rand(side, side, device="cuda").to(getattr(engine, dtype)) for _ in range(2)]
    calls = [partial(call, *operands)]
    if torch is None:
        return median_seconds(calls), True
    calls.append(partial(call, *map(torch.from_dlpack, operands)))
    tolerance = 2e-2 if dtype == "bfloat16" else 1e-4
    agrees = torch.allclose(torch.from_dlpack(calls[0]()), calls[1](), rtol=tolerance, atol=1e-7)
    return median_seconds(calls), agrees


def benchmark_rows(side: int, torch: Any) -> Iterator[tuple[bool, list[str]]]:
    deadline = time.monotonic() + BENCHMARK_SECONDS
    for name, aim, dtype, call in WORKLOADS:
        try:
            if time.monotonic() > deadline:
                raise TimeoutError("out of time")
            (ours, *theirs), agrees = measure(call, dtype, side, torch)
        except (RuntimeError, TimeoutError) as error:
            yield False, [f"`{name}`", dtype, "", "", "", str(error).partition("\n")[0]]
            continue
        cells = [f"`{name}`", dtype, f"{ours * 1e6:,.1f}", "", "", ""]
        if theirs:
            speed = theirs[0] / ours
            verdict = "" if aim is None else f"{'meets' if speed >= aim else 'misses'} {aim}×"
            cells[3:] = f"{theirs[0] * 1e6:,.1f}", f"{speed:.2f}×", verdict if agrees else "RESULTS DIFFER"
        yield agrees, cells


def main(arguments: list[str]) -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--output", type=Path, default=Path("gpu_report.md"))
    parser.add_argument("--elements", type=int, default=2**26, help="in each operand (default: 64M)")
    parser.add_argument("--skip-tests", action="store_true")
    options = parser.parse_args(arguments)
    if options.elements < 1 or not options.output.parent.is_dir():
        parser.error("--elements must be positive, and --output must be in a folder that exists")
    facts = cuda.diagnose()
    if not cuda.is_available():
        print(f"GPU {facts['GPU']}", file=sys.stderr)
        return 2
    lines: list[str] = []

    def add(*more: str) -> None:
        """The report is saved as it grows, so a crash keeps what came before."""
        print(*more, sep="\n", flush=True)
        lines.extend(more)
        draft = options.output.with_name(f"{options.output.name}.draft")
        draft.write_text("\n".join([*lines, ""]), encoding="utf-8")
        draft.replace(options.output)

    torch, side, passed = gpu_torch(), isqrt(options.elements), True
    facts["PyTorch"] = torch.__version__ if torch else "no CUDA build, so nothing is compared"
    add("# GPU report", "", *(f"- {name}: {fact}" for name, fact in facts.items()))
    if not options.skip_tests:
        passed, output = run_tests()
        add("", f"## Tests: {'passed' if passed else 'FAILED'}", "", "```", output.strip(), "```")
    add("", f"## Speed on {side} × {side} elements", "")
    add("| Call | Dtype | Engine, µs | PyTorch, µs | Speed | Note |", "|---|---|--:|--:|--:|---|")
    for is_right, cells in benchmark_rows(side, torch):
        passed &= is_right
        add(f"| {' | '.join(cells)} |")
    return 0 if passed else 1


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
