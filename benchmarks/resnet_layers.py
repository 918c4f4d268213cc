"""Each layer of ResNet-50 on the CPU, against PyTorch: `python benchmarks/resnet_layers.py [BATCH]`.

The calls are those of one training step, weighted by how often it makes them. Both libraries run on the same
memory, in alternating rounds. A ratio above 1 means that the engine is faster.
"""

import sys
import time
from collections import Counter, defaultdict
from collections.abc import Callable
from statistics import median
from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from transformers import ResNetConfig, ResNetModel

from opscope import engine
from opscope.engine.dispatch.registry import OPS

ROUNDS = 3


class Layers(TorchDispatchMode):
    """Keeps one call of each kind."""

    def __init__(self) -> None:
        super().__init__()
        self.counts: Counter[str] = Counter()
        self.calls: dict[str, tuple[Any, tuple[Any, ...]]] = {}

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name = op.overloadpacket.__name__
        if name in OPS and OPS[name].family == "network":
            kind = repr([name, *((x.shape, x.stride()) if torch.is_tensor(x) else x for x in args)])
            self.counts[kind] += 1
            self.calls.setdefault(kind, (op, tuple(x.detach() if torch.is_tensor(x) else x for x in args)))
        return op(*args, **(kwargs or {}))


def seconds(function: Callable[..., Any], args: tuple[Any, ...]) -> float:
    time.sleep(0.01)  # for the other library's threads to stop spinning
    start = time.perf_counter()
    function(*args)
    return time.perf_counter() - start


def compare(batch: int, memory_format: torch.memory_format) -> None:
    model = ResNetModel(ResNetConfig()).to(memory_format=memory_format)
    with Layers() as layers:
        model(torch.randn(batch, 3, 224, 224).to(memory_format=memory_format)).pooler_output.sum().backward()
    totals: dict[str, list[float]] = defaultdict(lambda: [0.0, 0.0])
    for kind, (op, args) in layers.calls.items():
        name = op.overloadpacket.__name__
        shared = tuple(engine.from_dlpack(x) if torch.is_tensor(x) else x for x in args)
        sides = (op, args), (getattr(engine, name), shared)
        rounds = [[seconds(*side) for side in sides] for _ in range(1 + ROUNDS)][1:]  # the first compiles
        for side, times in enumerate(zip(*rounds, strict=True)):
            totals[name][side] += layers.counts[kind] * median(times)
    totals["all"] = [sum(column) for column in zip(*totals.values(), strict=True)]
    print(f"{memory_format!s:36}{'PyTorch':>10}{'engine':>10}{'ratio':>7}")
    for name, (theirs, ours) in totals.items():
        print(f"{name:36}{theirs * 1e3:7.0f} ms{ours * 1e3:7.0f} ms{theirs / ours:7.2f}", flush=True)


if __name__ == "__main__":
    for each in (torch.contiguous_format, torch.channels_last):
        compare(int(sys.argv[1]) if sys.argv[1:] else 8, each)
