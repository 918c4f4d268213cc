import numpy as np
import pytest

from opscope.workbench.scenario import Options, load_scenario, replay_case
from opscope.workbench.scenario.updating import cautions, update_files


@pytest.fixture
def path(tmp_path):
    return tmp_path / "a.toml"


def replayed(path):
    return replay_case(*load_scenario(path).cases)


def update(path):
    """Returns the warnings."""
    outcomes = [replay_case(*load_scenario(path).cases, Options(updating=True))]
    update_files(outcomes)
    return cautions(outcomes)


def outcome(path, run, expect):
    path.write_text(f'[[case]]\nrun = "{run}"\nexpect = {{ {expect} }}\n')
    return replayed(path)


def test_without_the_key_a_tolerance_means_what_it_did(path):
    run, values = "full((2,), 1e-6) * -5", "values = [1e-6, 1e-6]"
    assert outcome(path, run, values).status == "passed"
    update(path)
    assert "rounding" not in path.read_text()
    assert outcome(path, run, f"{values}, rounding = 0").status == "failed"
    assert outcome(path, run, f"{values}, rounding = 0, atol = 1e-5").status == "passed"


@pytest.mark.parametrize("rounding", ["[4, 0]", "'bounds.npy'"])
@pytest.mark.parametrize(("second", "status"), [(4e-8, "passed"), (5e-8, "failed")])
def test_each_element_may_have_its_own_rounding(path, rounding, second, status):
    np.save(path.with_name("bounds.npy"), [4.0, 0.0])
    assert (
        outcome(path, "tensor([0, 4e-8])", f"values = [3, {second}], rounding = {rounding}").status == status
    )


def test_bounds_must_be_as_many_as_the_values(path):
    [problem] = outcome(path, "ones(2)", "values = [1, 1], rounding = [0, 0, 0]").problems
    assert "3 bounds for 2 values" in problem.message


def test_an_update_loosens_only_the_element_that_cancels(path):
    path.write_text('[[case]]\nrun = "tensor([[1, 1e-7, -1], [1e-8, 2e-8, 1e-8]]).sum(1)"\n')
    update(path)
    cancelling, small = load_scenario(path).cases[0].expect["rounding"]
    assert small < 1e-12 < 1e-7 < cancelling <= 1e-5


def test_an_update_replaces_the_rounding_with_the_values(path):
    outcome(path, "ones(2)", "values = [0, 0], rounding = 0.5")
    update(path)
    assert "rounding" not in path.read_text()


@pytest.mark.parametrize(
    ("bound", "is_wide"), [("rtol = 0", True), ("rounding = 2e-6", True), ("atol = 0", False)]
)
def test_a_pass_that_zeros_would_get_too_says_so(path, bound, is_wide):
    result = outcome(path, "full((2,), 1e-6)", f"values = [1e-6, 1e-6], {bound}")
    assert (result.status, "zeros would pass" in result.remark) == ("passed", is_wide)


def test_an_update_says_when_there_are_too_many_values_to_pin(path):
    path.write_text('[[case]]\nrun = "arange(300.0) * 1"\n')
    assert "300 values" in update(path)[0]


@pytest.mark.parametrize(
    ("run", "changed"),
    [
        ("full((2,), 1e-6) * 1", "full((2,), 1e-6) * -5"),
        ("full((2,), 1e-6) * 0", "full((2,), 1e-6) * 1"),
        ("tensor([1e-6, 1, 3000]) * 1", "tensor([-1e-6, 1, 3000]) * 1"),
        ("tensor([1e-9j]) * 1", "tensor([1e-9j]) * 2"),
        ("ones(2), full((2,), 1e-6)", "ones(2), full((2,), 2e-6)"),
        ("tensor([0.0, 1.0])", "tensor([9e-6, 1.0])"),
        ("full((2,), 1e-8).log1p()", "(1 - full((2,), 1e-8)).log()"),
        ("full((2,), 1e-3).half().log1p()", "(1 - full((2,), 1e-3).half()).log()"),
        ("full((2,), 1e-2).bfloat16().log1p()", "(1 - full((2,), 1e-2).bfloat16()).log()"),
        ("x = 100 + randn(16) / 100; x.var()", "x = 100 + randn(16) / 100; (x * x).mean() - x.mean() ** 2"),
        ("x = full((2,), 100).bfloat16(); x - x", "x = full((2,), 100).bfloat16(); x - x + 3"),
        ("ones(2), 3", "ones(2), 4"),
        ("[ones(2), (ones(2), 0.5)]", "[ones(2), (ones(2), -0.5)]"),
    ],
)
def test_what_an_update_pins_catches_a_change(path, run, changed):
    path.write_text(f'[[case]]\nrun = "{run}"\n')
    update(path)
    assert replayed(path).status == "passed"
    path.write_text(path.read_text().replace(run, changed))
    assert {problem.key[-1] for problem in replayed(path).problems} & {"values", "value"}
    update(path)
    assert replayed(path).status == "passed"


def test_nan_throughout_is_remarked_on_unless_the_case_spells_it_out(path):
    path.write_text('[[case]]\nrun = "full((2,), -1.0).sqrt()"\nagainst = ["reference"]\n')
    assert "NaN throughout" in replayed(path).remark
    assert "NaN throughout" in update(path)[0]
    assert replayed(path).remark == ""
