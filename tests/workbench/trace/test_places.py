"""Lines, modules and phases, and set-up against the step."""

import copy
import importlib
import sys

import pytest

import opscope
from tests.support.tracing import calls_of, source_of, traced

torch = pytest.importorskip("torch", reason="tracing needs PyTorch")
nn = torch.nn

LIBRARY = """
import torch

class Block(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.norm = torch.nn.LayerNorm(4)

    def forward(self, x):
        return self.norm(x).tanh()

def load(count):
    for _ in range(count):
        torch.eye(4)
    return torch.nn.Sequential(*(Block() for _ in range(count)))
"""


@pytest.fixture
def library(tmp_path, monkeypatch):
    (folder := tmp_path / "site-packages").mkdir()
    (folder / "modeling_toy.py").write_text(LIBRARY)
    monkeypatch.syspath_prepend(folder)
    yield importlib.import_module("modeling_toy")
    del sys.modules["modeling_toy"]


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.encoder = nn.Sequential(nn.Linear(4, 4), nn.Sequential(nn.Sigmoid()))

    def forward(self, x):
        hidden = self.encoder(x).exp().clone()
        hidden[0].mul_(x[0])
        return nn.Softplus()(hidden).cos()


def test_a_line_is_the_innermost_outside_torch_and_the_caller_is_the_users(library):
    model, x = library.load(2), torch.ones(3, 4)
    with opscope.trace() as trace:
        model(x)
    norms = calls_of(trace, "native_layer_norm")
    assert [(call.module, source_of(call)) for call in norms] == [
        (f"{k}.norm", "return self.norm(x).tanh()") for k in range(2)
    ]
    assert norms[0].to_json()["caller"]["file"] == __file__
    assert "modeling_toy.py:10" in str(trace)


def test_a_backward_call_has_the_place_of_its_forward_call():
    model, x = Net(), torch.ones(3, 4)
    trace = traced(lambda: model(x).sum().backward())
    backward = {call.traced.call.site.node: call for call in trace.calls if call.phase == "backward"}
    assert {node: (backward[node].module, source_of(backward[node])) for node in backward} == {
        "SumBackward0": (None, "trace = traced(lambda: model(x).sum().backward())"),
        "AccumulateGrad": (None, "trace = traced(lambda: model(x).sum().backward())"),
        "CosBackward0": ("Net", "return nn.Softplus()(hidden).cos()"),
        "SoftplusBackward0": ("Net.Softplus", "return nn.Softplus()(hidden).cos()"),
        "CopySlices": ("Net", "hidden[0].mul_(x[0])"),
        "ExpBackward0": ("Net", "hidden = self.encoder(x).exp().clone()"),
        "SigmoidBackward0": ("encoder.1.0", "hidden = self.encoder(x).exp().clone()"),
        "AddmmBackward0": ("encoder.0", "hidden = self.encoder(x).exp().clone()"),
        "TBackward0": ("encoder.0", "hidden = self.encoder(x).exp().clone()"),
    }


def test_a_node_from_before_the_region_gets_the_line_of_backward():
    w = torch.ones(2, requires_grad=True)
    loss = w.sin().sum()
    with opscope.trace() as trace:
        (w * 2).cos()
        loss.backward()
    assert {source_of(call) for call in trace.calls if call.phase == "backward"} == {"loss.backward()"}


def test_a_recomputed_call_keeps_its_own_module():
    from torch.utils.checkpoint import checkpoint

    model, x = Net(), torch.ones(3, 4)
    trace = traced(lambda: checkpoint(model, x, use_reentrant=False).sum().backward())
    assert [(x.phase, x.module) for x in calls_of(trace, "sigmoid")] == [
        ("forward", "encoder.1.0"),
        ("backward", "encoder.1.0"),
    ]


@pytest.mark.parametrize("is_built_within", [False, True])
def test_a_part_that_is_called_directly_has_its_path_in_the_whole(is_built_within):
    model = None if is_built_within else Net()
    with opscope.trace() as trace:
        model = model or Net()
        model.encoder[1](torch.ones(2))
    assert calls_of(trace, "sigmoid")[0].module == "encoder.1.0"


def test_an_error_in_a_module_leaves_it():
    with opscope.trace() as trace:
        with pytest.raises(RuntimeError):
            Net()(torch.ones(3, 5))
        torch.eye(2)
    assert calls_of(trace, "eye")[0].module is None


def test_an_optimiser_of_the_users_own_has_that_phase_and_its_own_lines():
    class Sign(torch.optim.Optimizer):
        def step(self):
            for weight in self.param_groups[0]["params"]:
                weight.data.sign_()

    optimiser = Sign([torch.ones(2, requires_grad=True)], {})
    trace = traced(lambda: (optimiser.step(), torch.eye(2)))
    assert [(x.phase, source_of(x)) for x in calls_of(trace, "sign_")] == [
        ("optimiser", "weight.data.sign_()")
    ]
    assert calls_of(trace, "eye")[0].phase == "forward"


def test_loading_building_and_state_are_set_up_even_beside_a_single_step(library):
    with opscope.trace() as trace:
        model = nn.Sequential(library.load(3), *(nn.Linear(4, 4) for _ in range(3))).double()
        optimiser = torch.optim.Adam(model.parameters())
        nn.functional.mse_loss(model(torch.rand(3, 4).double()), torch.randn(3, 4).double()).backward()
        optimiser.step()
    ops = {flag: {call.op for call in trace.calls if call.traced.is_setup == flag} for flag in (True, False)}
    assert {"eye", "uniform_", "_to_copy", "zeros_like", "rand"} <= ops[True] - ops[False]
    assert {"tanh", "mse_loss", "mse_loss_backward", "addcdiv_"} <= ops[False] - ops[True]


def test_without_a_model_the_step_is_what_runs_again():
    with opscope.trace() as trace:
        x = torch.rand(2, 3, 3) + torch.rand(2, 3, 3)
        x @ x
        for size in (1, 2):
            x[:size].sum()
    assert {call.op for call in trace.calls if not call.traced.is_setup} == {"sum"}


def test_the_users_own_ways_to_build_a_model_are_set_up():
    class Stack(nn.Module):
        def __init__(s):
            super().__init__()
            s.tables = [torch.eye(2) for _ in range(3)]
            s.layers = nn.Sequential(*(nn.Linear(2, 2) for _ in range(3)))

    with opscope.trace() as trace:
        model = Stack().apply(lambda part: torch.randn(2))
        copy.deepcopy(model).layers(torch.ones(2))
    assert {call.op for call in trace.calls if not call.traced.is_setup} <= {
        "t",
        "view",
        "addmm",
        "mm",
        "add",
    }


def test_a_forward_that_is_called_directly_is_in_its_module():
    model = Net()
    (call,) = calls_of(traced(model.forward, torch.ones(3, 4)), "cos")
    assert (call.module, call.traced.is_setup) == ("Net", False)


def test_a_closure_is_no_part_of_its_optimiser():
    w = torch.ones(2, requires_grad=True)
    trace = traced(torch.optim.SGD([w]).step, lambda: w.cos().sum().backward())
    assert [calls_of(trace, op)[0].phase for op in ("cos", "sin", "add_")] == [
        "forward",
        "backward",
        "optimiser",
    ]


def test_a_recomputed_function_keeps_its_own_lines():
    from torch.utils.checkpoint import checkpoint

    def block(x):
        x = x.tan()
        return x.exp()

    trace = traced(
        lambda: checkpoint(block, torch.ones(2, requires_grad=True), use_reentrant=False).sum().backward()
    )
    assert [source_of(call) for call in calls_of(trace, "tan")] == ["x = x.tan()"] * 2


def test_a_call_that_is_made_once_leads_the_report_if_there_is_no_model():
    x = torch.ones(9, 9)
    with opscope.trace() as trace:
        x[1:, 1:].t().softmax(1)
        for _ in range(2):
            x.neg()
    assert [call.op for call in trace.calls if not call.traced.is_setup] == ["neg"]
    calls_of(trace, "_softmax")[0].traced.seconds = 100
    assert [line[:4] for line in str(trace).splitlines() if line.startswith(("Once", "Step"))] == [
        "Once",
        "Step",
    ]


def test_a_module_that_no_model_holds_goes_under_each_of_its_callers():
    shared = nn.Sequential(nn.Tanh())

    class Layer(nn.Module):
        def forward(self, x):
            return shared(x)

    model = nn.Sequential(Layer(), Layer())
    trace = traced(lambda: [model(torch.ones(2)) for _ in range(2)])
    found = [(call.module, call.count) for call in calls_of(trace, "tanh")]
    assert found == [("0.Sequential.0", 2), ("1.Sequential.0", 2)]
