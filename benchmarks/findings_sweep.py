"""Do the findings agree with the clock? Times ops on many layouts in PyTorch, and asks `explain` about each.

    python benchmarks/findings_sweep.py [--set tuning|held-out] [--timings FILE.json] [--misses]

Two layouts of one call make a pair if one takes four times as long as the other. The slow one should have a
major finding, and the fast one none. With --timings, times are read from the file, and new ones added to it.
"""

import argparse
import json
from collections import Counter
from collections.abc import Iterator
from itertools import permutations, product
from math import prod
from pathlib import Path
from time import perf_counter
from typing import Any, NamedTuple

from opscope.workbench.explain.report import explain
from opscope.workbench.language import parse

Shape = tuple[int, ...]
FACTOR = 4
PASSES = 2  # over the whole set, since a disturbance can outlast the repeats of one call


class Group(NamedTuple):
    """One call, whose operands take every layout in turn."""

    call: str
    operands: dict[str, tuple[Shape, str]]

    @property
    def title(self) -> str:
        operands = (f"{name} {dtype} {shape}" for name, (shape, dtype) in self.operands.items())
        return f"{self.call} of {', '.join(operands)}"

    def setups(self) -> Iterator[tuple[str, ...]]:
        """The last operand takes all its layouts, and each other only two."""
        *others, last = (
            [f"{name} = {text}" for text in layouts(*operand)] for name, operand in self.operands.items()
        )
        return product(*(texts[:2] for texts in others), last)


def made(shape: Shape, dtype: str) -> str:
    if dtype == "bool":
        return f"(torch.rand({shape}) > 0.5)"
    if "int" in dtype:
        return f"torch.randint(1, 100, {shape}, dtype=torch.{dtype})"
    return f"(torch.rand({shape}, dtype=torch.{dtype}) + 0.5)"


def layouts(shape: Shape, dtype: str) -> list[str]:
    """Contiguous, permuted, and with gaps between the elements or between the rows."""
    plain = tuple(range(len(shape)))
    orders = {4: [plain, (0, 2, 3, 1), (0, 1, 3, 2), (0, 2, 1, 3), (3, 2, 1, 0)]}
    texts = []
    for order in orders.get(len(shape), permutations(plain)):
        back = tuple(map(order.index, plain))
        texts.append(made(tuple(shape[dim] for dim in order), dtype) + f".permute{back}" * (order != plain))
    if 1 in shape:
        return texts[:1]
    *outer, last = shape
    steps = (2, 16) if prod(shape) <= 2**19 else (2,)
    texts += [f"{made((*outer, last * step), dtype)}[..., ::{step}]" for step in steps]
    return texts + [f"{made((*outer, last + 5), dtype)}[..., :{last}]"] * bool(outer)


def unary(calls: str, shapes: list[Shape], dtype: str = "float32") -> Iterator[Group]:
    """`{d}` in a call stands for each dim."""
    for shape, call in product(shapes, calls.split("; ")):
        for text in dict.fromkeys(call.format(d=dim) for dim in range(len(shape))):
            yield Group(text, {"x": (shape, dtype)})


def binary(calls: str, shapes: list[tuple[Shape, Shape]], dtypes: str = "float32 float32") -> Iterator[Group]:
    for pair, call in product(shapes, calls.split("; ")):
        yield Group(call, dict(zip("xy", zip(pair, dtypes.split(), strict=True), strict=True)))


def alike(shapes: list[Shape]) -> list[tuple[Shape, Shape]]:
    return [(shape, shape) for shape in shapes]


def tuning() -> Iterator[Group]:
    """The rules' constants were fitted to these."""
    square = [(1024, 1024), (1000, 1000), (256, 256)]
    narrow = [(131072, 3), (32768, 8), (16384, 24), (8192, 64)]
    deep = [(32, 128, 128), (8, 64, 32, 32), (16, 3, 96, 96)]
    shapes = [*square, *narrow, *deep]
    few = [(1024, 1024), (1000, 1000), (131072, 3), (16384, 24)]
    yield from unary(
        "x * 2; x.relu(); x.exp(); x.sigmoid(); F.gelu(x); x.pow(2); x.pow(1.5); x > 1; x.clone(); "
        "x.contiguous() + 0; x.double(); x.half(); x.fill_(1); x.flip({d})",
        [(2**18,), *shapes],
    )
    yield from unary(
        "x.tril(); x.sum(); x.max(); x.argmax(); x.norm(); F.layer_norm(x, x.shape[-1:])", shapes
    )
    yield from unary(
        "x.sum({d}); x.amax({d}); x.argmax({d}); x.norm(dim={d}); x.max({d}); x.cumsum({d}); x.softmax({d})",
        [*shapes, (2048, 2048)],
    )
    yield from unary("x.var({d}); x.prod({d}); x.topk(2, {d})", few)
    yield from unary("x.sort({d})", [(256, 256), (16384, 3)])
    yield from unary("x.index_select({d}, torch.arange(x.shape[{d}])); x[torch.arange(x.shape[0])]", few)
    for dtype in ("float64", "bfloat16", "int32", "uint8"):
        yield from unary("x * 2; x.sum({d}); x.amax({d}); x.max({d})", few, dtype)
        yield from binary("x + y", alike(few), f"{dtype} {dtype}")
    yield from unary("x.any({d}); x.sum({d})", few, "bool")
    broadcast = [((n, k), other) for n, k in [*narrow, (1024, 1024)] for other in [(k,), (n, 1)]]
    broadcast += [((16, 3, 96, 96), (3, 1, 1)), ((8, 64, 32, 32), (64, 1, 1)), ((400, 1, 2), (1, 600, 2))]
    yield from binary("x + y; x / y; x > y; x.add_(y)", alike([*shapes, (2048, 2048)]))
    yield from binary("x.copy_(y); torch.maximum(x, y); torch.addcmul(x, x, y)", alike(shapes))
    yield from binary("torch.cat([x, y]); torch.cat([x, y], 1); torch.stack([x, y], -1)", alike(shapes))
    yield from binary("torch.where(y, x, x); x.masked_fill(y, 0)", alike(few), "float32 bool")
    yield from binary("y + x; y / x", [(other, shape) for shape, other in broadcast])
    products = [((512, 512), (512, 512)), ((8, 1024), (1024, 1024)), ((1024,), (1024, 1024))]
    yield from binary("x @ y", [*products, ((32, 64, 64), (32, 64, 64)), ((512, 8, 8), (512, 8, 8))])
    yield from unary(
        "x.gather({d}, torch.zeros(x.shape, dtype=torch.int64)); x[:, torch.arange(x.shape[1])]; "
        "x.cummax({d}); x.diff(dim={d}); "
        "x.count_nonzero({d}); x.median({d}); x.repeat(1, 2); x.repeat_interleave(2, {d}); x.nansum({d}); "
        "x.index_add({d}, torch.arange(x.shape[{d}]), x); F.normalize(x, dim={d}); F.pad(x, (1, 1))",
        few,
    )
    images = [(8, 64, 32, 32), (16, 3, 96, 96), (4, 24, 100, 100)]
    yield from unary(
        "F.max_pool2d(x, 2); F.max_pool2d(x, 3, 2); F.avg_pool2d(x, 2); F.adaptive_avg_pool2d(x, 7); "
        "F.interpolate(x, scale_factor=2); F.interpolate(x, scale_factor=2, mode='bilinear'); "
        "F.batch_norm(x, None, None, training=True); F.batch_norm(x, x[0, :, 0, 0], x[0, :, 0, 0]); "
        "F.conv2d(x, torch.ones(8, x.shape[1], 1, 1)); x.mean((2, 3)); x.amax((2, 3)); x.sum((0, 2, 3)); "
        "x.var((0, 2, 3)); F.pixel_unshuffle(x, 2); F.group_norm(x, 1)",
        images,
    )


def held_out() -> Iterator[Group]:
    """Other ops, at other shapes."""
    shapes = [(1536, 768), (700, 1300), (512, 384), (200000, 2), (50000, 12), (20, 30000), (4096, 128)]
    shapes += [(48, 100, 160), (4, 32, 56, 56), (2, 4, 256, 192)]
    few = [(1536, 768), (700, 1300), (200000, 2), (50000, 12)]
    yield from unary(
        "x.abs(); x - 1; x.log(); x.tanh(); x.sqrt(); x.rsqrt(); F.silu(x); F.softplus(x); x.clamp(0, 1); "
        "x.reciprocal(); x.floor(); x.isnan(); x.int(); x.bfloat16(); x.zero_(); x.triu(); x.mean(); x.min()",
        shapes,
    )
    yield from unary(
        "x.mean({d}); x.amin({d}); x.argmin({d}); x.min({d}); x.log_softmax({d}); x.norm(1, {d})", shapes
    )
    yield from unary("x.std({d}); x.logsumexp({d}); x.cumprod({d}); x.roll(1, {d})", few)
    yield from unary("F.embedding(torch.arange(x.shape[0]), x); x.reshape(-1) * 2", few)
    for dtype in ("float16", "int64", "int16"):
        yield from unary("x.neg(); x.amin({d}); x.cumsum({d})", few, dtype)
        yield from binary("x * y", alike(few), f"{dtype} {dtype}")
    yield from unary("x.all({d}); ~x", few, "bool")
    yield from binary(
        "x - y; x.mul_(y); x <= y; torch.minimum(x, y); torch.lerp(x, y, 0.3); torch.atan2(x, y); "
        "F.mse_loss(x, y); torch.stack([x, y])",
        alike(shapes),
    )
    broadcast = [((4,), (90000, 4)), ((70000, 1), (70000, 6)), ((4, 1, 1), (8, 4, 128, 128))]
    yield from binary("y * x; y - x", [*broadcast, ((768,), (1536, 768)), ((40, 1, 3), (40, 4000, 3))])
    yield from binary("F.linear(x, y)", [((4, 768), (2304, 768)), ((4, 96, 256), (512, 256))])
    yield from binary("torch.bmm(x, y)", [((96, 40, 32), (96, 32, 40))])


SETS = {"tuning": tuning, "held-out": held_out}


def timed(groups: list[Group]) -> Iterator[tuple[str, float]]:
    """Least times, on one thread. Groups with like operands follow one another, and share them."""
    import torch

    torch.set_num_threads(1)
    torch.empty(30 << 20, dtype=torch.uint8)  # once this is freed, malloc keeps smaller blocks for reuse
    tensors: dict[str, Any] = {}
    for group in groups:
        lines = {line for setup in group.setups() for line in setup}
        tensors = {x: tensors[x] if x in tensors else eval(x[4:], {"torch": torch}) for x in lines}
        call = compile(group.call, "call", "eval")
        for setup in group.setups():
            names = {"torch": torch, "F": torch.nn.functional} | {line[0]: tensors[line] for line in setup}
            times: list[float] = []
            while len(times) < 2 or (len(times) < 6 and sum(times) < 0.006):
                start = perf_counter()
                eval(call, names)
                times.append(perf_counter() - start)
            yield program(group, setup), min(times)
        if "_(" in group.call:  # it changed its operands
            tensors = {}


def program(group: Group, setup: tuple[str, ...]) -> str:
    return "; ".join([*setup, group.call])


def is_flagged(text: str, group: Group) -> bool | None:
    """Whether any call of the last statement has a major finding. None if `explain` cannot take it."""
    explanation = explain(parse(text.replace("; ", "\n")))
    if explanation.run.error:
        return None
    calls = [x for x in explanation.calls if x.call.position.line > len(group.operands)]
    return any(finding.severity == "major" for call in calls for finding in call.findings)


def score(groups: list[Group], seconds: dict[str, float], *, with_misses: bool) -> None:
    counts: Counter[str] = Counter()
    for group in groups:
        times = {text: seconds[text] for text in (program(group, setup) for setup in group.setups())}
        pairs = [(slow, fast) for slow, fast in permutations(times, 2) if times[slow] >= FACTOR * times[fast]]
        flags = {text: is_flagged(text, group) for text in {text for pair in pairs for text in pair}}
        if None in flags.values():
            counts["left out"] += len(pairs)
            continue
        counts.update(pairs=len(pairs), slow=sum(bool(flags[slow]) for slow, _ in pairs))
        counts.update(fast=sum(bool(flags[fast]) for _, fast in pairs))
        misses = {x for x, _ in pairs if not flags[x]} | {x for _, x in pairs if flags[x]}
        for text in sorted(misses) if with_misses else ():
            print(
                f"{'flagged' if flags[text] else 'missed '} {times[text] / min(times.values()):5.1f}×  {text}"
            )
    pairs_count = max(counts["pairs"], 1)
    print(f"{counts['pairs']:,} pairs, and {counts['left out']:,} more that `explain` cannot take")
    print(f"the slow one has a major finding in {counts['slow'] / pairs_count:.1%}")
    print(f"the fast one has a major finding in {counts['fast'] / pairs_count:.1%}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--set", choices=SETS, default="held-out")
    parser.add_argument("--timings", type=Path)
    parser.add_argument("--misses", action="store_true", help="list the layouts that are judged wrongly")
    options = parser.parse_args()
    groups = sorted(SETS[options.set](), key=lambda group: (str(group.operands), "_(" in group.call))
    file = options.timings
    seconds = json.loads(file.read_text()) if file and file.exists() else {}
    untimed = [x for x in groups if any(program(x, setup) not in seconds for setup in x.setups())]
    for _ in range(PASSES if untimed else 0):
        for text, taken in timed(untimed):
            seconds[text] = min(taken, seconds.get(text, taken))
    if file:
        file.write_text(json.dumps(seconds))
    score(groups, seconds, with_misses=options.misses)


if __name__ == "__main__":
    main()
