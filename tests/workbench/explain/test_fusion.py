import json

import pytest

from opscope.workbench.explain.fusion import fusion_of
from opscope.workbench.language import parse
from tests.support.command_line import opscope

SETUP = "x = randn(64, 512); w = randn(512, 512); "


def groups_of(statement, device="cpu"):
    return [group.ops for group in fusion_of(parse(SETUP + statement), device).groups]


@pytest.mark.parametrize("device", ["cpu", "cuda"])
@pytest.mark.parametrize(
    ("statement", "groups"),
    [
        ("(x + 1).relu()", [("add", "relu")]),
        ("x * x.square().mean(1, True).rsqrt()", [("square", "mean", "rsqrt", "mul")]),
        ("((x * 2).relu() @ w + 1).tanh()", [("mul", "relu"), ("matmul",), ("add", "tanh")]),
        ("y = x * 2; y.exp()", [("exp",)]),
        ("(randn(64, 512) + x).exp()", [("add", "exp")]),
        ("x.t()", []),
        ("(x * 2).relu()[x > 0]", [("mul", "relu"), ("gt",), ("index",), ("index",)]),
    ],
)
def test_the_groups_of_the_last_statement(statement, groups, device):
    assert groups_of(statement, device) == groups


def test_traffic_leaves_out_the_temporaries():
    status, out, _ = opscope("explain", SETUP + "((x + 1) * 2).relu()", "--fuse", "--json")
    fusion, each = json.loads(out)["fusion"], 64 * 512 * 4
    assert (status, fusion["unfused_kernels"]) == (0, 3)
    assert (fusion["unfused_bytes"], fusion["bytes"]) == (6 * each, 2 * each)


def test_one_listing_holds_the_whole_chain():
    status, out, _ = opscope("explain", SETUP + "(x * 3).abs().sqrt()", "--fuse", "--kernel", "source")
    assert (status, out.count("def ")) == (0, 1)
    assert "abs(" in out and "sqrt(" in out


def test_a_lone_op_says_how_to_get_a_chain():
    assert "Only the last statement" in opscope("explain", SETUP + "y = x * 2; y + 1", "--fuse")[1]
    assert opscope("explain", SETUP + "x @ w + 1", "--fuse")[1].endswith("Nothing is joined.\n")


def test_the_factories_of_a_gradient_count_on_both_sides():
    fusion = fusion_of(parse(SETUP + "x.requires_grad_(); x.sum().backward()"))
    assert ([group.ops for group in fusion.groups], len(fusion.unfused)) == ([("ones_like", "copy_")], 3)


def test_a_rejected_call_is_reported_as_without_fusion():
    status, _, err = opscope("explain", SETUP + "(x + w).relu()", "--fuse")
    assert status == 1 and "error[shape]" in err
