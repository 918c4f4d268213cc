"""Indexing and sorting on the CPU, against PyTorch: `python benchmarks/indexing.py [WORD...]`.

Both run on the same memory, in alternating rounds. A ratio above 1 means that the engine is faster.
"""

import sys
import time
from statistics import median

import torch

from opscope import engine

ROUNDS = 7
CASES = (
    "table[ids]",
    "lib.embedding(table, ids)",
    "lib.embedding_dense_backward(rows, ids, len(table), -1, False)",
    "table.index_add(0, ids, rows)",
    "matrix.index_select(1, columns)",
    "matrix[:, columns]",
    "matrix.gather(1, places)",
    "matrix.gather(0, places)",
    "matrix.scatter(1, places, matrix)",
    "matrix.scatter_add(0, places, matrix)",
    "vector[anywhere]",
    "vector.index_put((anywhere,), vector, True)",
    "mask.nonzero()",
    "matrix[mask]",
    "matrix.masked_select(mask)",
    "matrix.masked_scatter(mask, vector)",
    "vector.sort()",
    "anywhere.sort()",
    "matrix.sort(1)",
    "matrix.sort(0)",
    "logits.topk(50)",
    "routes.topk(2)",
    "matrix.median(1)",
    "anywhere.unique()",
    "lib.searchsorted(edges, vector)",
    "anywhere.bincount()",
    "matrix.cummax(1)",
    "matrix.logcumsumexp(1)",
    "small[few]",
    "small.sort()",
)


def operands() -> dict[str, torch.Tensor]:
    torch.manual_seed(0)
    return {
        "table": torch.randn(8192, 768),
        "ids": torch.randint(8192, (4096,)),
        "rows": torch.randn(4096, 768),
        "matrix": torch.randn(1000, 1000),
        "mask": torch.rand(1000, 1000) < 0.5,
        "places": torch.randint(1000, (1000, 1000)),
        "columns": torch.randint(1000, (500,)),
        "vector": torch.randn(10**6),
        "anywhere": torch.randint(10**6, (10**6,)),
        "edges": torch.linspace(-3, 3, 1000),
        "logits": torch.randn(16, 50257),
        "routes": torch.randn(16384, 16),
        "small": torch.randn(8, 8),
        "few": torch.tensor([1, 5, 2]),
    }


def seconds(case: str, names: dict[str, object], repeats: int) -> float:
    code = compile(case, case, "eval")
    time.sleep(0.01)  # for the other library's threads to stop spinning
    start = time.perf_counter()
    for _ in range(repeats):
        eval(code, names)
    return (time.perf_counter() - start) / repeats


def main() -> None:
    tensors = operands()
    theirs: dict[str, object] = {"lib": torch, **tensors}
    ours: dict[str, object] = {"lib": engine} | {name: engine.from_dlpack(x) for name, x in tensors.items()}
    print(f"{'':64}{'PyTorch':>10}{'engine':>10}{'ratio':>7}")
    for case in CASES:
        if sys.argv[1:] and not any(word in case for word in sys.argv[1:]):
            continue
        sides = [(case.replace("lib.embedding_dense", "lib.ops.aten.embedding_dense"), theirs), (case, ours)]
        slowest = max([seconds(*side, 1) for side in sides * 2][2:])  # the first calls compile
        repeats = max(1, min(200, int(0.01 / slowest)))
        rounds = [[seconds(*side, repeats) for side in sides] for _ in range(ROUNDS)]
        a, b = map(median, zip(*rounds, strict=True))
        print(f"{case:64}{a * 1e3:8.3f}ms{b * 1e3:8.3f}ms{a / b:7.2f}")


if __name__ == "__main__":
    main()
