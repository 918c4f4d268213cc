"""Generated calls of views and copies, as text that runs with `lib` bound to the engine or to torch."""

from math import prod

from hypothesis import strategies as st

from tests.support.strategies import one_in, shapes


@st.composite
def starts(draw):
    shape = draw(shapes(5))
    return f"lib.arange({prod(shape)}.0).view({shape})"


@st.composite
def steps(draw, shape):
    """An expression in `x`, a tensor of that shape. About one in five is invalid."""
    rank = len(shape)

    def pick(choices):
        return draw(st.sampled_from(choices))

    def between(low, high):
        return draw(st.integers(low, high))

    def regrouped():
        sizes, numel = [], prod(shape)
        for _ in range(between(0, 3)):
            sizes.append(pick([size for size in range(1, 7) if numel % size == 0]))
            numel //= sizes[-1]
        sizes.append(pick([numel, numel, numel, -1, -1, numel + 1]))
        return tuple(draw(st.permutations(sizes)))

    def dim(extra=0):
        count = max(rank + extra, 1)
        return count if draw(one_in(20)) else between(-count, count - 1)

    def dims():
        return tuple(dim() for _ in range(between(0, 2)))

    def small():
        return pick([-3, -1, 0, 0, 1, 1, 1, 2, 2, 3, 5])

    def index():
        def bound():
            return pick(["", small()])

        choices = [
            ":",
            "None",
            small(),
            f"{bound()}:{bound()}",
            f"{bound()}:{bound()}:{between(0, 3)}",
        ]
        items = [str(pick(choices)) for _ in range(between(1, max(rank, 1)))]
        if draw(one_in(3)):
            items.insert(between(0, len(items)), "...")
        return ", ".join(items)

    def expanded():
        leading = [pick([1, 2]) for _ in range(between(0, 1))]
        return (*leading, *(pick([0, 1, 2, 3, -1] if n == 1 else [n] * 8 + [-1, 1]) for n in shape))

    def memory_format():
        suited = {4: "channels_last", 5: "channels_last_3d"}.get(rank, "contiguous_format")
        choices = [suited, suited, suited, "contiguous_format", "preserve_format", "channels_last"]
        return f"memory_format=lib.{pick(choices)}"

    def strided():
        count = between(0, 3)
        size, stride = ([between(0, 3) for _ in range(count)] for _ in range(2))
        return f"x.as_strided({size}, {stride}, {pick([None, small()])})"

    return pick([
        lambda: f"x.permute({draw(st.permutations(range(rank)))})",
        lambda: f"x.permute({draw(st.permutations(range(-rank, 0)))})",
        lambda: f"x.transpose({dim()}, {dim()})",
        lambda: pick(["x.t()", "x.T", "x.mT", "x.squeeze()", "x.flatten()", "x.real"]),
        lambda: f"x.movedim({dim()}, {dim()})",
        lambda: f"x.movedim({dims()}, {dims()})",
        lambda: f"x.squeeze({dim()})",
        lambda: f"x.squeeze({dims()})",
        lambda: f"x.unsqueeze({dim(1)})",
        lambda: f"x.expand({expanded()})",
        lambda: f"x.view({regrouped()})",
        lambda: f"x.reshape({regrouped()})",
        lambda: f"x.flatten({dim()}, {dim()})",
        lambda: f"x.unflatten({dim()}, {pick([(1, -1), (-1, 2), (2, 1, -1), (2, 2), (-1,)])})",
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
        lambda: pick(["x.clone()", "x.contiguous()", "x.double()", "x.float()", "x._lazy_clone()"]),
        lambda: f"x.clone({memory_format()})",
        lambda: f"x.contiguous({memory_format()})",
        lambda: f"x.to({memory_format()})",
        lambda: f"x.to(lib.float32, copy=True, {memory_format()})",
        lambda: f"lib.full_like(x, 7, {memory_format()})",
        lambda: f"x.flip({dims()})",
        lambda: f"lib.cat([x, {pick(['x', 'x.contiguous()', 'lib.zeros(0)', 'x.mT'])}, x], {dim()})",
        lambda: f"lib.stack([x, {pick(['x', 'x.contiguous()', 'x.double()'])}], {dim(1)})",
    ])()  # fmt: skip
