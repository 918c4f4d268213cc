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
    assert "tolerance" not in path.read_text()
    assert outcome(path, run, f'{values}, tolerance = "rounding"').status == "failed"
    assert outcome(path, run, f'{values}, tolerance = "rounding", atol = 1e-5').status == "passed"


@pytest.mark.parametrize(("second", "status"), [(4e-8, "passed"), (5e-8, "failed")])
def test_cancellation_loosens_only_its_own_element(path, second, status):
    run = "(tensor([[1e8, 3, -1e8], [1e-8, 2e-8, 1e-8]]) * 1).sum(1)"
    assert outcome(path, run, f'values = [3, {second}], tolerance = "rounding"').status == status


@pytest.mark.parametrize(
    ("run", "changed"),
    [
        ("full((2,), 1e-6) * 1", "full((2,), 1e-6) * -5"),
        ("full((2,), 1e-6) * 0", "full((2,), 1e-6) * 1"),
        ("tensor([1e-6, 1, 3000]) * 1", "tensor([-1e-6, 1, 3000]) * 1"),
        ("tensor([1e-9j]) * 1", "tensor([1e-9j]) * 2"),
        ("ones(2), full((2,), 1e-6)", "ones(2), full((2,), 2e-6)"),
    ],
)
def test_an_update_pins_small_values(path, run, changed):
    path.write_text(f'[[case]]\nrun = "{run}"\n')
    update(path)
    assert replayed(path).status == "passed"
    path.write_text(path.read_text().replace(run, changed))
    assert replayed(path).status == "failed"
    update(path)
    assert replayed(path).status == "passed"


def test_nan_throughout_is_remarked_on_unless_the_case_spells_it_out(path):
    path.write_text('[[case]]\nrun = "full((2,), -1.0).sqrt()"\nagainst = ["reference"]\n')
    assert "NaN throughout" in replayed(path).remark
    assert "NaN throughout" in update(path)[0]
    assert replayed(path).remark == ""
