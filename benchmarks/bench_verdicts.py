"""Whether `bench` can be trusted here: a program against itself, and against one with twice its work.

python benchmarks/bench_verdicts.py [RUNS]
"""

import sys
from collections import Counter

from opscope.workbench.compare.bench import Bench
from opscope.workbench.language import parse

SETUP = "a = randn(1024, 1024); b = randn(1024, 1024); o = empty(1024, 1024)\n"
ONCE = parse(SETUP + "add(a, b, out=o)")
TWICE = parse(SETUP + "add(a, b, out=o), add(a, b, out=o)")


def main(runs: int) -> None:
    bench = Bench("cpu")
    for title, program in (("against itself", ONCE), ("with twice the work", TWICE)):
        rows = [bench.row(title, program, [], 0, ONCE) for _ in range(runs)]
        speedups = [speedup for row in rows if (speedup := row.speedup("vs"))]
        verdicts = dict(Counter(speedup.verdict for speedup in speedups))
        ratios = sorted(speedup.ratio for speedup in speedups)
        busy = sum(row.is_busy for row in rows)
        print(f"{title}: {verdicts}; ratios {ratios[0]:.2f} to {ratios[-1]:.2f}; {busy} on a busy machine")


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 20)
