"""What `opscope trace` costs: time on real models beside torch.profiler, and memory as calls grow.

python benchmarks/tracing.py [--rounds N] [--only time|memory] [--numerics]
"""

import argparse
import json
import os
import re
import subprocess
import sys
import time
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

MODELS = ("distilgpt2_generate", "distilgpt2_adamw", "resnet50", "whisper_tiny")
SCRIPT = str(Path(__file__).with_name("traced_models.py"))
OPSCOPE = [sys.executable, "-m", "opscope"]
PLAIN: dict[str, list[str] | None] = {"trace": [], "profiler": None}
NUMERICS: dict[str, list[str] | None] = {
    "NaN search": ["--numerics", "--recompute", "none"],
    "with float64": ["--numerics"],
}
# Eleven calls a step, forward and backward, with a slice and a scalar that change at each.
LOOP = """
import resource, sys, torch
data, w = torch.ones(10**6), torch.ones(8, requires_grad=True)
for step in range({steps}):
    torch.autograd.grad((data[step : step + 8] * w).add(step / 7).relu().sum(), w)
print("peak", resource.getrusage(resource.RUSAGE_SELF).ru_maxrss, file=sys.stderr)
"""


def seconds_of(command: list[str]) -> tuple[float, float]:
    """Of the model's work alone, and of the whole command with its report."""
    start = time.perf_counter()
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    return float(re.findall(r"^seconds (\S+)", done.stderr, re.M)[-1]), time.perf_counter() - start


def time_models(rounds: int, trace: str, ways: dict[str, list[str] | None]) -> None:
    """Each way has its options for `trace`, or None for the profiler."""
    names = " | ".join(ways)
    print(f"| Model | Plain work | {names} | Plain command | {names} | File | Planner equals |")
    print("|---" + "|--:" * (2 * len(ways) + 4) + "|")
    for model in MODELS:
        plain = [sys.executable, SCRIPT, model]
        commands = [plain] + [
            [*plain, "--profile"]
            if flags is None
            else [*OPSCOPE, "trace", *flags, "-o", trace, SCRIPT, model]
            for flags in ways.values()
        ]
        samples = [[seconds_of(command) for command in commands] for _ in range(rounds)]
        cells = []
        for part in (0, 1):
            first, *watched = (median(sample[k][part] for sample in samples) for k in range(len(commands)))
            cells += [f"{first:.2f} s", *(f"{seconds / first:.2f}×" for seconds in watched)]
        planner = json.loads(subprocess.check_output([*OPSCOPE, "explain", trace, "--json"]))["planner"]
        agreed = f"{planner['compared'] - len(planner['mismatches']):,} of {planner['compared']:,}"
        print(
            f"| {' | '.join([model, *cells, f'{os.path.getsize(trace) / 1e6:.2f} MB', agreed])} |", flush=True
        )


def measure_memory(trace: str, flags: list[str]) -> None:
    print("| Calls | Distinct | Peak of the script | Above the plain run | File |\n|--:|--:|--:|--:|--:|")
    for steps in (10_000, 100_000):
        code = LOOP.format(steps=steps)
        runs = [[sys.executable, "-c", code], [*OPSCOPE, "trace", *flags, "--json", "-o", trace, "-c", code]]
        done = [subprocess.run(command, capture_output=True, text=True, check=True) for command in runs]
        plain, traced = (int(re.findall(r"^peak (\d+)", run.stderr, re.M)[0]) / 1024 for run in done)
        summary = json.loads(done[1].stdout)["summary"]
        sizes = f"{traced:.1f} MiB | {traced - plain:.1f} MiB | {os.path.getsize(trace) / 1024:.1f} KiB"
        print(f"| {summary['calls']:,} | {summary['distinct']} | {sizes} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--only", choices=("time", "memory"))
    parser.add_argument("--numerics", action="store_true", help="measure `trace --numerics`")
    options = parser.parse_args()
    with TemporaryDirectory() as folder:
        trace = os.path.join(folder, "run.trace")
        subprocess.run(
            [*OPSCOPE, "trace", "-c", "import torch"], capture_output=True
        )  # compiles the observer
        if options.only != "memory":
            time_models(options.rounds, trace, NUMERICS if options.numerics else PLAIN)
        if options.only != "time":
            measure_memory(trace, ["--numerics"] * options.numerics)


if __name__ == "__main__":
    main()
