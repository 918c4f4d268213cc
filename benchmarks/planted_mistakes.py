"""Does `trace` rank a planted mistake first, and does its remedy speed up the script?

    python benchmarks/planted_mistakes.py [--show]

Each mistake is one line in a small transformer. The remedy that `trace` gives is written into that line, and
both versions of the step are timed.
"""

import sys
from pathlib import Path
from runpy import run_path
from tempfile import TemporaryDirectory
from timeit import timeit
from typing import Any

import opscope

MODEL = """
import torch
from torch import nn

BATCH, LENGTH, WIDTH, HEADS = 4, 512, 256, 4


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.norm = nn.LayerNorm(WIDTH)
        self.qkv, self.out = nn.Linear(WIDTH, 3 * WIDTH), nn.Linear(WIDTH, WIDTH)
        self.register_buffer("bias", torch.randn(LENGTH, LENGTH))
        self.register_buffer("scale", torch.full((1,), 0.125))
        self.register_buffer("wide_scale", self.scale.double())
        self.register_buffer("votes", torch.randint(0, 3, (8192, 1024), dtype=torch.int8))

    def forward(self, x):
        q, k, v = self.qkv(self.norm(x)).view(BATCH, LENGTH, 3, HEADS, -1).permute(2, 0, 3, 1, 4)
        scores = q @ k.mT
        scores = scores * {scale}
        scores = scores + {bias}
        weights = {softmax}
        mixed = weights.to(v.dtype) @ v
        total = {total}
        return x + self.out(mixed.transpose(1, 2).flatten(2)) + total


model, x = nn.Sequential(Block(), Block()), torch.randn(BATCH, LENGTH, WIDTH)


@torch.no_grad()
def step():
    return model(x)
"""
HEALTHY = {"scale": "self.scale", "bias": "self.bias", "softmax": "scores.softmax(-1)", "total": "0"}
MISTAKES = {
    "none": {},
    "a transposed table": {"bias": "self.bias.t()"},
    "a float64 scale": {"scale": "self.wide_scale"},
    "an int8 sum": {"total": "self.votes.sum()"},
    "a softmax of a transposed tensor": {"softmax": "scores.mT.softmax(-1)"},
}


def loaded(path: Path, parts: dict[str, str]) -> Any:
    path.write_text(MODEL.format(**HEALTHY | parts))
    step = run_path(str(path))["step"]
    step()
    return step


def try_mistake(folder: Path, name: str, parts: dict[str, str]) -> None:
    step = loaded(path := folder / f"{name.split()[-1]}.py", parts)
    with opscope.trace() as trace:
        for _ in range(3):
            step()
    if "--show" in sys.argv:
        print(trace)
    majors = [finding for finding in trace.findings if finding.severity == "major"]
    print(f"{name}: {len(majors)} major")
    for hole, text in parts.items():
        first = trace.findings[0]
        is_first = path.read_text().splitlines()[first.line - 1].endswith(text)
        print(f"  ranked first: {is_first}, with {first.share:.0%} of the step")
        if is_first and first.remedy:
            remedy = first.remedy.remedy
            cured = loaded(folder / "cured.py", {hole: remedy.replacement or text + remedy.method})
            rounds = [[timeit(version, number=1) for version in (step, cured)] for _ in range(31)]
            before, after = map(min, zip(*rounds, strict=True))
            print(f"  {first.remedy.advice}")
            print(f"  {first.remedy.speedup:.1f}× for its calls, {before / after:.2f}× for the step")
            print(f"  the step is quicker in {sum(new < old for old, new in rounds)} of {len(rounds)} rounds")


if __name__ == "__main__":
    with TemporaryDirectory() as temporary:
        for mistake in MISTAKES.items():
            try_mistake(Path(temporary), *mistake)
