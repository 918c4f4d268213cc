"""Random calls of views and copies, as text that runs with `lib` bound to the engine or to torch."""

from math import prod


def start(random):
    rank = random.choice([0, 1, 2, 2, 3, 3, 4, 4, 4, 5])
    shape = tuple(random.choices([0, 1, 2, 3, 4], [1, 8, 8, 6, 4], k=rank))
    return f"lib.arange({prod(shape)}.0).view({shape})"


def _regrouped(random, numel):
    shape = []
    for _ in range(random.randint(0, 3)):
        shape.append(random.choice([size for size in range(1, 7) if numel % size == 0]))
        numel //= shape[-1]
    shape.append(random.choice([numel, numel, numel, -1, -1, numel + 1]))
    return tuple(random.sample(shape, len(shape)))


def step(random, shape):
    """An expression in `x`, a tensor of that shape. About one in five is invalid."""
    rank = len(shape)

    def dim(extra=0):
        count = max(rank + extra, 1)
        return random.randrange(-count, count) if random.random() < 0.95 else count

    def dims():
        return tuple(dim() for _ in range(random.randint(0, 2)))

    def small():
        return random.choice([-3, -1, 0, 0, 1, 1, 1, 2, 2, 3, 5])

    def index():
        def bound():
            return random.choice(["", small()])

        choices = [
            ":",
            "None",
            small(),
            f"{bound()}:{bound()}",
            f"{bound()}:{bound()}:{random.randint(0, 3)}",
        ]
        items = [str(random.choice(choices)) for _ in range(random.randint(1, max(rank, 1)))]
        if random.random() < 0.3:
            items.insert(random.randint(0, len(items)), "...")
        return ", ".join(items)

    def expanded():
        leading = [random.choice([1, 2]) for _ in range(random.randint(0, 1))]
        return (*leading, *(random.choice([0, 1, 2, 3, -1] if n == 1 else [n] * 8 + [-1, 1]) for n in shape))

    def memory_format():
        suited = {4: "channels_last", 5: "channels_last_3d"}.get(rank, "contiguous_format")
        choices = [suited, suited, suited, "contiguous_format", "preserve_format", "channels_last"]
        return f"memory_format=lib.{random.choice(choices)}"

    def strided():
        count = random.randint(0, 3)
        size, stride = ([random.randint(0, 3) for _ in range(count)] for _ in range(2))
        return f"x.as_strided({size}, {stride}, {random.choice([None, small()])})"

    return random.choice([
        lambda: f"x.permute({random.sample(range(rank), rank)})",
        lambda: f"x.permute({random.sample(range(-rank, 0), rank)})",
        lambda: f"x.transpose({dim()}, {dim()})",
        lambda: random.choice(["x.t()", "x.T", "x.mT", "x.squeeze()", "x.flatten()", "x.real"]),
        lambda: f"x.movedim({dim()}, {dim()})",
        lambda: f"x.movedim({dims()}, {dims()})",
        lambda: f"x.squeeze({dim()})",
        lambda: f"x.squeeze({dims()})",
        lambda: f"x.unsqueeze({dim(1)})",
        lambda: f"x.expand({expanded()})",
        lambda: f"x.view({_regrouped(random, prod(shape))})",
        lambda: f"x.reshape({_regrouped(random, prod(shape))})",
        lambda: f"x.flatten({dim()}, {dim()})",
        lambda: f"x.unflatten({dim()}, {random.choice([(1, -1), (-1, 2), (2, 1, -1), (2, 2), (-1,)])})",
        lambda: f"x.narrow({dim()}, {small()}, {small()})",
        lambda: f"x.select({dim()}, {small()})",
        lambda: f"x[{index()}]",
        lambda: f"x[{index()}]",
        lambda: f"x.diagonal({small()}, {dim()}, {dim()})",
        lambda: f"x.unfold({dim()}, {small()}, {small()})",
        lambda: f"x.split({small()}, {dim()})[-1]",
        lambda: f"x.split([1, {small()}], {dim()})[-1]",
        lambda: f"x.chunk({small()}, {dim()})[-1]",
        lambda: f"(x, *x.unbind({dim()}))[-1]",
        strided,
        lambda: random.choice(["x.clone()", "x.contiguous()", "x.double()", "x.float()", "x._lazy_clone()"]),
        lambda: f"x.clone({memory_format()})",
        lambda: f"x.contiguous({memory_format()})",
        lambda: f"x.to({memory_format()})",
        lambda: f"x.to(lib.float32, copy=True, {memory_format()})",
        lambda: f"lib.full_like(x, 7, {memory_format()})",
        lambda: f"x.flip({dims()})",
        lambda: f"lib.cat([x, {random.choice(['x', 'x.contiguous()', 'lib.zeros(0)', 'x.mT'])}, x], {dim()})",
        lambda: f"lib.stack([x, {random.choice(['x', 'x.contiguous()', 'x.double()'])}], {dim(1)})",
    ])()  # fmt: skip
