import itertools

import pytest

from opscope import engine
from opscope.engine.core.dtypes import ALL


def operands(library):
    for dtype in (getattr(library, dtype.name) for dtype in ALL):
        yield from (library.empty(1, dtype=dtype), library.empty((), dtype=dtype))
    yield from (True, 1, 1.0, 1j)


def test_promotion_queries_answer_as_pytorch_does():
    torch = pytest.importorskip("torch", reason="PyTorch is the oracle")

    def answers(library):
        dtypes = [getattr(library, dtype.name) for dtype in ALL]
        found = [library.result_type(a, b) for a, b in itertools.product(operands(library), repeat=2)]
        for a, b in itertools.product(dtypes, repeat=2):
            found += [library.promote_types(a, b), library.can_cast(a, b)]
        return [str(answer).removeprefix("torch.") for answer in found]

    assert answers(engine) == answers(torch)


@pytest.mark.parametrize(
    "call",
    [
        lambda x: x.is_contiguous(memory_format=3),
        lambda x: x.size(True),
        lambda x: x.stride(0.0),
        lambda x: x.resize_(1.5),
        lambda x: x.resize_(2, memory_format="a"),
        lambda x: engine.result_type(x, engine.int8),
        lambda x: engine.promote_types(x, engine.int8),
        lambda x: engine.can_cast(None, engine.int8),
    ],
)
def test_an_argument_of_another_type_is_refused(call):
    with pytest.raises(engine.OpError) as refusal:
        call(engine.ones(2, 3))
    assert refusal.value.kind == "argument"


def test_resize_reads_the_storage_in_order_and_never_shrinks_it():
    base = engine.arange(6).view(2, 3)
    x = base.t()
    assert x.resize_(3, 2).stride() == (1, 3)
    assert x.resize_(2, 2).tolist() == [[0, 1], [2, 3]]
    assert x.resize_([8]).tolist() == [0, 1, 2, 3, 4, 5, 0, 0]
    x[0] = 9
    assert (base.tolist(), base._version) == ([[9, 1, 2], [3, 4, 5]], 3)
    assert x.resize_(1, 2, 2, 2, memory_format=engine.channels_last).stride() == (8, 1, 4, 2)


@pytest.mark.parametrize(
    ("make", "size", "kind"),
    [
        (lambda: engine.ones(2, requires_grad=True), 3, "autograd"),
        (lambda: engine.ones(2, names=["N"]), 3, "names"),
        (lambda: engine.from_numpy(engine.ones(2).numpy()), 3, "argument"),
        (lambda: engine.ones(2), -1, "shape"),
        (lambda: engine.ones(2), 10**15, "limit"),
    ],
)
def test_a_refused_resize_changes_nothing(make, size, kind):
    x = make()
    with pytest.raises(engine.OpError) as refusal:
        x.resize_(size)
    assert (refusal.value.kind, x.tolist()) == (kind, [1, 1])
