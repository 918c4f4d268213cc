"""How the time and memory of `opscope replay` grow with the number of cases.

python benchmarks/replay_scaling.py [COUNT...]
"""

import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

CALLS = ("a + b", "addcmul(a, b, b, value=0.5)", "(a * 2).exp()", "a.mul_(b)", "maximum(a, b)")


def scenario(count: int) -> str:
    """Small cases of many shapes, each with its own program and expectations."""
    cases = []
    for k in range(count):
        rows, columns = 2 + k % 7, 2 + k // 7 % 11
        program = (
            f"a = full(({columns}, {rows}), {k % 50}.0).t(); b = ones({columns}); {CALLS[k % len(CALLS)]}"
        )
        expectations = f'expect.shape = [{rows}, {columns}]\nexpect.dtype = "float32"'
        cases.append(f'[[case]]\nname = "case {k}"\nrun = "{program}"\n{expectations}\n')
    return "\n".join(cases)


def replay_seconds(count: int, folder: Path) -> float:
    path = folder / f"{count}.toml"
    path.write_text(scenario(count))
    started = time.perf_counter()
    command = [sys.executable, "-m", "opscope", "replay", str(path), "--json"]
    subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
    return time.perf_counter() - started


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        replay_seconds(400, Path(folder))  # compiles the kernels
        for count in map(int, sys.argv[1:] or (1000, 10_000)):
            seconds = replay_seconds(count, Path(folder))
            peak_mib = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss / 1024
            print(f"{count:>7,} cases  {seconds:6.1f} s  largest process so far {peak_mib:.0f} MiB")


if __name__ == "__main__":
    main()
