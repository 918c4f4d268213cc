import gc
from collections import Counter

import numpy as np
import pytest

import opscope

torch = pytest.importorskip("torch", reason="it traces PyTorch")

from tests.support.planted_model import line_of, train  # noqa: E402

INF, NAN = float("inf"), float("nan")


def numerics_of(work, *args, **kwargs):
    with opscope.trace(numerics=True) as region:
        work(*args, **kwargs)
    return region.to_json()["numerics"]


def origin_of(work):
    origin = numerics_of(work)["origin"]
    return origin and (origin["op"], origin["kind"])


@pytest.mark.parametrize(
    ("fault", "dtype", "op", "phase", "step", "kind"),
    [
        ("overflow", torch.float16, "mul", "forward", 2, "overflow"),
        ("row", torch.float32, "_softmax", "forward", 2, "invalid"),
        ("sqrt", torch.float32, "div", "backward", 1, "division by zero"),
    ],
)
def test_a_planted_fault_is_found_at_its_line_and_module(fault, dtype, op, phase, step, kind):
    origin = numerics_of(train, fault, dtype)["origin"]
    keys = ("op", "line", "module", "phase", "step", "kind")
    assert [origin[key] for key in keys] == [op, line_of(fault), "blocks.1", phase, step, kind]
    assert origin["reached"][0] == ("gradient" if phase == "backward" else "loss")
    assert "weight" in origin["reached"]
    assert (origin["infinities_from"] or {}).get("line") == (line_of("mask") if fault == "row" else None)
    assert origin["path"][0]["distance"] == 1 and len(origin["path"]) <= 12


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16])
def test_masks_and_an_overflow_under_a_sigmoid_are_no_alarm(dtype):
    numerics = numerics_of(train, None, dtype)
    assert (numerics["origin"], numerics["inaccurate"]) == (None, [])
    assert [x["line"] for x in numerics["harmless"]] == [line_of("harmless")]
    assert numerics["recomputed"] > 100


def test_looking_changes_no_weight_statistic_or_random_number():
    def run():
        weights = [*train().parameters()]
        norm = torch.nn.BatchNorm1d(4)
        q = norm(torch.nn.functional.dropout(torch.randn(1, 4, 6)))[None]
        attended = torch.nn.functional.scaled_dot_product_attention(q, q, q, dropout_p=0.5)
        return [*weights, norm.running_mean, attended, torch.rand(3)]

    methods = dict(vars(torch.Tensor))
    with opscope.trace(numerics=True):
        watched = run()
    assert all(map(torch.equal, watched, run()))
    assert dict(vars(torch.Tensor)) == methods


@pytest.mark.parametrize(
    ("work", "origin"),
    [
        (lambda: torch.tensor([1e3]).exp(), ("exp", "overflow")),
        (lambda: torch.tensor([1e3]).double().exp(), ("exp", "overflow")),
        (lambda: torch.tensor([7e4]).half(), ("_to_copy", "overflow")),
        (lambda: torch.full((9,), 1e4).half().sum(), ("sum", "overflow")),
        (lambda: torch.zeros(2).log(), ("log", "division by zero")),
        (lambda: torch.ones(2).atanh(), ("atanh", "division by zero")),
        (lambda: torch.ones(2) / 0, ("div", "division by zero")),
        (lambda: torch.arange(1, 3) / torch.arange(2), ("div", "division by zero")),
        (lambda: torch.zeros(2) / torch.zeros(2), ("div", "invalid")),
        (lambda: torch.ones(2).neg_().sqrt_(), ("sqrt_", "invalid")),
        (lambda: torch.sqrt(x := -torch.ones(2), out=x), ("sqrt", "invalid")),
        (lambda: torch.ones(0).mean(), ("mean", "invalid")),
        (lambda: torch.zeros(2) * -INF, ("mul", "invalid")),
        (lambda: torch.zeros(2) * torch.full((2,), -INF), ("mul", "invalid")),
        (lambda: (x := torch.zeros(2)) * x.log(), ("log", "division by zero")),
        (lambda: torch.zeros(2).log().softmax(0), ("_softmax", "invalid")),
        (lambda: torch.from_numpy(np.array([1, NAN])) * 2, ("lift_fresh", "already in the input")),
        (lambda: torch.tensor([1, INF]) * 2, ("lift_fresh", "already in the input")),
        (lambda: torch.tensor([1j]) / 0, ("div", "division by zero")),
        (lambda: torch._foreach_sqrt([torch.ones(2), -torch.ones(2)]), ("_foreach_sqrt", "invalid")),
        (lambda: torch.ones(2).neg().sqrt().argmax(), ("sqrt", "invalid")),
        (lambda: torch.tensor([1e3]).exp().isfinite().all(), ("exp", "overflow")),
        (lambda: torch.ones(2, 2).triu().log().add(1).softmax(1), None),
        (lambda: torch.ones(3).masked_fill(torch.arange(3) > 1, -INF) + 1, None),
        (lambda: torch.tensor(INF), None),
        (lambda: torch.tensor([1, NAN]).isnan().sum(), None),
        (lambda: torch.where((x := torch.arange(-1.0, 2)) > 0, x.log(), 0), None),
        (lambda: torch.arange(-1.0, 2).sqrt()[1:], None),
    ],
)
def test_the_kind_of_what_is_printed(work, origin):
    assert origin_of(lambda: repr(work())) == origin


def test_an_overflow_is_seen_beside_a_mask_in_one_call():
    mask, big = torch.tensor([[0, -INF]]).half(), torch.full((1, 2), 300.0).half()
    assert origin_of(lambda: torch.addmm(mask, big, big.expand(2, 2)).tolist()) == ("addmm", "overflow")


def test_a_write_through_a_view_is_followed_and_not_taken_for_its_neighbour():
    def work(column):
        table = torch.zeros(4, 3)
        table[:, 0].add_(1e3).exp_()
        table.t()[1] = torch.ones(4).neg().log()
        table[:, 2] = 1
        return table[:, column].sum().item()

    found = [origin_of(lambda k=k: work(k)) for k in range(3)]
    assert found == [("exp_", "overflow"), ("log", "invalid"), None]


def test_the_origin_is_the_one_that_gets_through():
    def work():
        earlier, later = torch.ones(2).neg().log(), torch.ones(2).neg().sqrt()
        return float(torch.where(torch.ones(2) > 0, later, earlier).sum())

    assert origin_of(work) == ("sqrt", "invalid")


def test_a_buffer_that_is_overwritten_or_never_read_is_no_alarm():
    def work():
        torch.ones(2).neg().log()
        return torch.ones(2).neg().sqrt().copy_(torch.ones(2)).tolist()

    numerics = numerics_of(work)
    assert (numerics["origin"], [x["op"] for x in numerics["harmless"]]) == (None, ["log", "sqrt"])


def test_a_nan_from_before_the_region_is_in_the_first_call_that_reads_it():
    x = torch.tensor([2, NAN])
    origin = numerics_of(lambda: f"{x.exp().sum():.1f}")["origin"]
    assert (origin["op"], origin["kind"]) == ("exp", "already in the input")
    assert [origin["operands"][0][key] for key in ("name", "low", "high", "nans")] == ["self", 2, 2, 1]


def test_what_a_kernel_writes_unseen_is_traced_to_its_allocation():
    def work():
        out = torch.empty(2)
        with torch.utils._python_dispatch._disable_current_modes():
            out.fill_(NAN)
        out.sum().item()

    origin = numerics_of(work)["origin"]
    assert (origin["op"], origin["is_unwritten"]) == ("empty", True)


def test_a_masked_label_makes_the_mask_the_origin_of_an_infinite_loss():
    def work():
        logits = torch.ones(1, 2, requires_grad=True).masked_fill(torch.tensor([True, False]), -INF)
        torch.nn.functional.cross_entropy(logits, torch.tensor([0])).backward()

    assert origin_of(work) == ("masked_fill", "already in the input")


def test_a_script_that_tests_for_nan_or_saves_it_has_come_to_harm(tmp_path):
    def work():
        x = torch.ones(2).neg().sqrt()
        if x.isnan().any():
            torch.save(x, tmp_path / "x.pt")

    assert numerics_of(work)["origin"]["reached"] == ["test", "saved"]


def test_running_statistics_carry_an_origin():
    def work():
        norm = torch.nn.BatchNorm1d(2)
        norm(torch.full((3, 2), 1e3).exp())
        repr(norm.eval()(torch.ones(3, 2)))

    assert origin_of(work) == ("exp", "overflow")


def test_a_line_that_overflowed_harmlessly_may_then_divide_by_zero():
    def work():
        repr([torch.full((2,), 1e30) / torch.full((2,), d) for d in (1e-30, 0.0)][-1])

    assert origin_of(work) == ("div", "division by zero")


def test_functional_transforms_are_followed():
    assert origin_of(lambda: repr(torch.func.vmap(torch.func.grad(torch.sqrt))(torch.zeros(2))))[0] == "div"


def test_a_call_that_refuses_nan_is_harm():
    def work():
        with pytest.raises(RuntimeError):
            torch.multinomial(torch.ones(2).neg().sqrt(), 1)

    assert numerics_of(work)["origin"]["reached"] == ["error"]


@pytest.mark.parametrize("options", [{}, {"foreach": True}])
def test_an_eps_that_underflows_is_found_in_the_optimiser(options):
    def work():
        weights = [torch.ones(2, dtype=torch.float16, requires_grad=True) for _ in range(2)]
        (weights[0].sum() + 1e-4 * weights[1].sum()).backward()
        torch.optim.Adam(weights, **options).step()

    origin = numerics_of(work)["origin"]
    assert (origin["phase"], origin["kind"], origin["reached"]) == (
        "optimiser",
        "division by zero",
        ["weight"],
    )


@pytest.mark.parametrize(("function", "kind"), [(torch.square, None), (torch.sqrt, "division by zero")])
def test_a_loss_scaler_excuses_overflow_and_nothing_else(function, kind):
    def work():
        weight, scaler = torch.tensor([0.0, 4], requires_grad=True), torch.amp.GradScaler("cpu", 2.0**15)
        optimiser = torch.optim.SGD([weight], 0.1)
        scaler.scale(function(weight.half()).float().sum()).backward()
        scaler.step(optimiser)

    numerics = numerics_of(work)
    assert (numerics["origin"] or {}).get("kind") == kind
    assert kind or numerics["harmless"][0]["is_caught"]


def test_unusual_tensors_pass_through_and_unread_kinds_are_named():
    def work():
        x = torch.ones(2, 2)
        (x.to_sparse() * 2).to_dense().to(torch.float8_e4m3fn).float().add(torch.ones(2, 2, 0).sum(2))
        torch.ones(2, device="meta").exp(), torch.ones((), dtype=torch.cfloat).conj().exp()
        torch.ones(2, dtype=torch.uint16).clone(), x.expand(3, 2, 2).fill_(2), x.resize_(9), x.unsqueeze_(0)

    assert numerics_of(work)["not_read"] == ["sparse_coo"]


def test_memory_does_not_grow_with_the_steps():
    def held(steps):
        for _ in range(steps):
            x = torch.full((2,), 1e3, requires_grad=True)
            x.exp().reciprocal().sum().backward()
        gc.collect()
        return sum(n for kind, n in Counter(map(type, gc.get_objects())).items() if "opscope" in repr(kind))

    with opscope.trace(numerics=True):
        counts = [held(steps) for steps in (20, 200)]
    assert counts[1] <= counts[0] + 5


@pytest.mark.parametrize("options", [{"numerics": True}, {"values": True}, {"against": "engine"}])
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_a_tensor_whose_values_were_read_can_still_grow(options, dtype, tmp_path):
    with opscope.trace(tmp_path / "run.trace", **options):
        x = torch.ones(5, dtype=dtype)
        y = x - x.flip(0) * 0.999
        grown = [tensor.resize_(100).numel() for tensor in (x, y)]
    assert grown == [100, 100]
