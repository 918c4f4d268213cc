import numpy as np
import pytest

import opscope
from opscope import engine
from opscope.engine.core.errors import OpError
from tests.support import command_line

PROGRAM = "a = randn(600, 700); a + randn(700, 600).t()"


@pytest.fixture
def torch():
    return pytest.importorskip("torch", reason="it takes PyTorch's tensors")


def result_of(explained):
    result = explained.to_json()["results"][0]
    return tuple(result["shape"]), tuple(result["strides"]), result["dtype"]


def test_a_program_gives_what_the_command_gives():
    explained = opscope.explain(PROGRAM)
    assert explained.to_json()["plan"] == command_line.opscope("explain", PROGRAM, "--json").json["plan"]
    assert explained.findings and explained.findings[0].code in repr(explained.to_json())
    assert "coalesce_dimensions" in repr(explained) and "<pre" in explained._repr_html_()


def test_live_calls_have_the_result_that_pytorch_gives(torch):
    x = torch.randn(2, 3, 4, 5).to(memory_format=torch.channels_last)[:, 1:]
    bias = torch.nn.Parameter(torch.ones(2, 1, 1, dtype=torch.float64))
    calls = [
        (torch.add, (x, bias), {"alpha": 2}),
        (torch.Tensor.mul, (x, 2), {}),
        (x.sum, (1,), {"dtype": torch.float64}),
        (torch.cat, ([x, x],), {"dim": 1}),
        (torch.nn.functional.gelu, (x,), {}),
        (torch.nn.functional.softmax, (x, -1), {}),
        (torch.ops.aten.sub.Tensor, (x, x), {}),
        (torch.nn.functional.logsigmoid, (x,), {}),
        (torch.special.erf, (x,), {}),
        (torch.ops.aten._softmax.default, (x, np.int64(1), False), {}),
        (x.__mul__, (np.float64(2),), {}),
        (x.__getitem__, ((slice(1, None), ..., torch.tensor([0, 2])),), {}),
        (torch.neg, (x,), {"out": torch.empty(2, 2, 4, 5)}),
    ]
    for function, args, kwargs in calls:
        real = function(*args, **kwargs)
        expected = real.shape, real.stride(), str(real.dtype).removeprefix("torch.")
        assert result_of(opscope.explain(function, *args, **kwargs)) == expected


def test_aliasing_and_leaves_are_kept_and_nothing_runs(torch):
    x = torch.ones(8)
    assert opscope.explain(x[1:].add_, x[:-1]).error.kind == "overlap"
    assert opscope.explain(x.add_, x).error is None and x.sum() == 8
    assert "leaf" in repr(opscope.explain(torch.nn.Parameter(x).mul_, 2))
    assert opscope.explain(torch.nn.Parameter(x)[1:].mul_, 2).error


def test_a_view_is_explained_and_a_missing_op_is_no_rejection(torch):
    x = torch.ones(4, 4)
    assert repr(opscope.explain(x.view, -1)).split()[0] == "view"
    with pytest.raises(OpError, match="opscope trace"):
        opscope.explain(torch.linalg.det, x)


def test_another_device_is_planned_on_the_cpu_and_says_so(torch):
    assert "on `meta`" in repr(opscope.explain(torch.exp, torch.empty(2**20, 2**20, device="meta")))


def test_the_engines_tensors_go_in_too():
    explained = opscope.explain(engine.sum, engine.ones(3, 4, device="cuda-sim").t(), 0, dtype=engine.float64)
    assert result_of(explained) == ((3,), (1,), "float64")


def test_a_function_of_the_users_is_not_taken_for_the_op_of_its_name():
    def add(a, b):
        return a - b

    with pytest.raises(OpError, match=r"opscope\.trace"):
        opscope.explain(add, engine.ones(2), 1)
