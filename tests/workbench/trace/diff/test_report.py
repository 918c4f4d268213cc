import io
import json
import zipfile
from functools import cache

import numpy as np
import pytest

import opscope
from opscope.workbench.trace.numerics import inspector, summarising
from opscope.workbench.trace.numerics.sketches import sketch_of, values_of
from tests.support import command_line

torch = pytest.importorskip("torch", reason="it traces PyTorch")

from tests.support.planted_model import line_of, train  # noqa: E402


@pytest.fixture(scope="module")
def traced(tmp_path_factory):
    @cache
    def run(*args, work=train, **kwargs):
        with opscope.trace(path := tmp_path_factory.mktemp("run") / "run.trace", numerics=True):
            work(*args, **kwargs)
        return path

    return run


def diff(first, second):
    done = command_line.opscope("diff", first, second, "--json")
    assert done.status == {"passed": 0, "failed": 1, "inconclusive": 4}[done.json["verdict"]]
    assert done.json["agrees"] == (done.status == 0)
    return done.json


def place(site):
    return site["line"], site["module"]


@pytest.mark.parametrize(
    "change",
    [
        {"seed": 0},
        {"dtype": torch.bfloat16},
        {"dtype": torch.float64},
        {"autocast": True},
        {"foreach": True},
        {"fault": "by hand"},
    ],
    ids=str,
)
def test_rounding_casts_and_another_spelling_do_not_part_two_runs(traced, change):
    found = diff(traced(), traced(**change))
    assert (found["verdict"], found["first"]) == ("passed", None)
    assert found["calls_compared"] > 200
    assert any(found["differences"]) or "seed" in change or "foreach" in change


def test_a_changed_eps_is_found_with_both_values(traced):
    found = diff(traced(), traced("eps"))
    assert place(found["first"]) == place(found["worst"]) == (line_of("eps"), "blocks.1.norm")
    assert found["first"]["arguments"] == {"eps": ["1e-05", "1e-06"]}
    text = command_line.opscope("diff", traced(), traced("eps")).out
    assert "`eps` is 1e-05 in" in text and "F first" in text and "█" in text


def test_a_variance_that_cancels_in_bfloat16_is_found(traced):
    found = diff(traced("variance"), traced("variance", torch.bfloat16))
    assert place(found["first"]) == place(found["worst"]) == (line_of("variance"), "blocks.1.norm")


@pytest.mark.parametrize("side", ["a", "b"])
def test_a_call_that_only_one_run_makes_takes_the_blame(traced, side):
    runs = [traced(), traced("scale")]
    first = diff(*(runs if side == "b" else runs[::-1]))["first"]
    assert (*place(first), first["side"]) == (line_of("scale"), "blocks.1", side)


def test_other_seeds_are_called_that(traced):
    assert diff(traced(), traced(seed=1))["random_streams_differ"]
    assert not diff(traced(), traced("eps"))["random_streams_differ"]
    assert "random streams differ" in command_line.opscope("diff", traced(), traced(seed=1)).out


def test_random_weights_that_a_checkpoint_replaces_do_not_count(traced):
    def work(seed):
        torch.manual_seed(seed)
        layer = torch.nn.Linear(4, 4)
        layer.load_state_dict({"weight": torch.eye(4), "bias": torch.ones(4)})
        layer(torch.ones(4))

    assert diff(traced(0, work=work), traced(1, work=work))["agrees"]


def test_one_element_of_the_data_is_enough(traced):
    def work(value):
        data = np.ones(50_000, np.float32)
        data[12_345] = value
        torch.from_numpy(data).exp()

    assert diff(traced(1, work=work), traced(1.5, work=work))["first"]["op"] == "lift_fresh"


def descend(change=None):
    torch.manual_seed(0)
    model = torch.nn.Sequential(
        torch.nn.Linear(8, 4), torch.nn.BatchNorm1d(4, momentum=0.1 + (change == "bn") / 2)
    )
    optimiser = torch.optim.SGD(model.parameters(), 0.1)
    for step in range(2):
        if change != "zero_grad":
            optimiser.zero_grad()
        output = model(torch.randn(6, 8))
        if change == "logging":
            output.detach().abs().max()
        output.pow(3).mean().backward()
        if not (step and change == "step"):
            optimiser.step()


@pytest.mark.parametrize(
    ("change", "verdict"),
    [("zero_grad", "failed"), ("bn", "failed"), ("step", "inconclusive"), ("logging", "passed")],
)
def test_a_change_to_the_training_loop(traced, change, verdict):
    assert diff(traced(work=descend), traced(change, work=descend))["verdict"] == verdict


def test_a_fused_lstm_and_another_mask_value_agree(traced):
    def work(dtype, mask):
        torch.manual_seed(0)
        output, _ = torch.nn.LSTM(8, 16).to(dtype)(torch.randn(5, 4, 8).to(dtype))
        (output + torch.full((4, 16), mask, dtype=dtype).triu(9)).softmax(-1)

    assert diff(traced(torch.float32, -1e9, work=work), traced(torch.float16, -1e4, work=work))["agrees"]


def test_what_was_not_compared_leaves_the_verdict_open(traced, monkeypatch):
    def work(name):
        getattr(torch.arange(1.0, 9).mul(2), name)()

    assert diff(traced("exp", work=work), traced("log", work=work))["verdict"] == "inconclusive"
    assert diff(traced(), traced("exp", work=work))["verdict"] == "inconclusive"
    monkeypatch.setattr(inspector, "MOST_SUMMARIES", 50)
    assert "first 50 calls only" in diff(traced(), traced(steps=1))["not_compared"][0]


def test_traces_that_cannot_be_compared_get_a_clear_error(traced, tmp_path):
    with opscope.trace(plain := tmp_path / "plain.trace"):
        torch.ones(2)
    document = json.loads(zipfile.ZipFile(traced()).read("trace.json"))
    del document["trace"]["calls"][5:]
    with zipfile.ZipFile(data := io.BytesIO(), "w") as archive:
        archive.writestr("trace.json", json.dumps(document))
    (damaged := tmp_path / "damaged.trace").write_bytes(data.getvalue())
    for others, words in [([plain], "`--numerics`"), ([damaged], "damaged"), ([], "two traces")]:
        done = command_line.opscope("diff", traced(), *others)
        assert (done.status, words in done.err) == (2, True)


@pytest.mark.parametrize("shape", [(3, 5), (70, 100), (700, 900)])
def test_a_sketch_keeps_the_norm_and_ignores_the_layout(shape):
    x = torch.randn(shape, generator=torch.Generator().manual_seed(0)) + 1
    assert sketch_of(torch, x) == sketch_of(torch, x.t().contiguous().t())
    assert 0.6 < np.linalg.norm(values_of(sketch_of(torch, x))) / x.norm() < 1.4


def test_sketches_that_were_summed_in_another_order_name_no_worst_call(traced, monkeypatch):
    def work():
        x = torch.randn(256, 256, generator=torch.Generator().manual_seed(0))
        return [x.sum(k % 2, keepdim=True).add(k).expand(256, 256) / 3 for k in range(20)]

    first = traced(work=work)
    monkeypatch.setattr(
        summarising,
        "sketch_of",
        lambda torch, x: (
            (values_of(sketch_of(torch, x)) * (1 + 3e-7 * (x.numel() > 256))).astype("<f4").tobytes()
        ),
    )
    found = diff(first, traced(work=lambda: work()))
    assert (found["verdict"], found["worst"]) == ("passed", None)
    assert 0 < max(found["differences"]) < 4e-7
