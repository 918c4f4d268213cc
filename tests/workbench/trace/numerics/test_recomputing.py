import pytest

import opscope
from tests.support import command_line

torch = pytest.importorskip("torch", reason="it traces PyTorch")

from tests.support.planted_model import line_of, train  # noqa: E402

FAULTS = {
    "none": lambda x, right: right,
    "one element": lambda x, right: right.index_fill(0, torch.tensor(7), 1.001 * right[7]),
    "half inside": lambda x, right: right.half().float(),
    "other formula": lambda x, right: torch.nn.functional.gelu(x, approximate="tanh"),
}
SCRIPT = """
import torch
weight = torch.full((3, 2), 200.0, dtype=torch.float16)
for step in range(3):
    print(weight.t().mul_(step + 1).pow_(1).sum().item())
    weight[1:].t().mul_(50)
"""


@torch.library.custom_op("numerics_test::gelu", mutates_args=())
def ported_gelu(x: torch.Tensor, fault: str) -> torch.Tensor:
    right = torch.nn.functional.gelu(x)
    if fault == "float32 only":
        assert x.dtype is torch.float32
        return right
    return right if x.dtype is torch.float64 else FAULTS[fault](x, right)


def numerics_of(work):
    with opscope.trace(numerics=True) as region:
        work()
    return region.to_json()["numerics"]


@pytest.mark.parametrize("fault", FAULTS)
def test_a_faulty_kernel_is_named_and_not_the_calls_after_it(fault):
    numerics = numerics_of(lambda: ported_gelu(torch.linspace(3, -3, 500), fault).exp().sum())
    assert [x["op"] for x in numerics["inaccurate"]] == ["gelu"] * (fault != "none")
    assert fault != "one element" or numerics["inaccurate"][0]["index"] == [7]


def test_free_signs_and_rounded_coordinates_are_no_fault():
    def work():
        x = torch.randn(1, 1, 100, 100, generator=torch.Generator().manual_seed(0))
        torch.linalg.svd(x), torch.linalg.eigh(x), torch.nn.functional.interpolate(x, 224, mode="bilinear")

    assert numerics_of(work)["inaccurate"] == []


def test_an_op_that_cannot_run_in_float64_is_listed_and_not_passed():
    numerics = numerics_of(lambda: ported_gelu(torch.ones(9), "float32 only"))
    assert (numerics["recomputed"], numerics["not_recomputed"]) == (0, ["gelu"])


@pytest.mark.parametrize(
    ("work", "risks"),
    [
        (lambda: (torch.full((4,), 200.0).half() * 200).neg(), [("mul", "near overflow")]),
        (lambda: (torch.full((4,), 1e-3).half() * 1e-3).neg(), [("mul", "near underflow")]),
        (lambda: torch.ones(4).half() + torch.full((4,), torch.finfo(torch.half).min).half(), []),
        (lambda: torch.ones(4).bfloat16() - torch.ones(4).bfloat16(), []),
    ],
)
def test_a_value_near_its_limit_is_listed_where_it_gets_there(work, risks):
    assert [(x["op"], x["kind"]) for x in numerics_of(work)["at_risk"]] == risks


def test_a_variance_that_cancels_shows_in_one_run():
    risks = numerics_of(lambda: train("variance", torch.bfloat16, steps=1))["at_risk"]
    found = [(x["kind"], x["line"], x["module"]) for x in risks]
    assert found == [("cancellation", line_of("variance"), "blocks.1.norm")]


def test_the_saved_case_has_the_operands_of_the_guilty_run_and_replays(tmp_path):
    (script := tmp_path / "[red]train.py").write_text(SCRIPT)
    case, trace = tmp_path / "nan.toml", tmp_path / "run.trace"
    done = command_line.opscope("trace", "--numerics", "--save-case", case, "-o", trace, "--json", script)
    origin, saved = done.json["numerics"]["origin"], done.json["saved_case"]
    assert (origin["op"], origin["step"], origin["operands"][0]["high"]) == ("sum", 2, 20_000)
    assert saved["bytes"] == sum(x.stat().st_size for x in [case, *tmp_path.glob("nan.values/*")])
    assert command_line.opscope("replay", case).status == 0
    text = " ".join(command_line.opscope("explain", trace).out.split())
    assert "An infinity reached a printed result. It began in run 2 of this call, with an overflow" in text
    assert "[red]train.py:5" in "".join(text.split())
    again = command_line.opscope("trace", "--numerics", "--save-case", case, script)
    assert (again.status, "exists" in again.err) == (2, True)


@pytest.mark.parametrize("flags", [["--save-case", "a.toml"], ["--recompute", "all"]])
def test_its_options_need_numerics(flags):
    done = command_line.opscope("trace", *flags, "-c", "pass")
    assert (done.status, "needs --numerics" in done.err) == (2, True)
