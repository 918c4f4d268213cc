"""The bundled scenarios pass, and they notice when a contract of the engine is broken."""

from pathlib import Path

import pytest

from opscope.engine.autograd import recording
from opscope.engine.backends import settings
from opscope.engine.core.storage import Storage
from opscope.engine.dispatch import custom, launch
from opscope.engine.dispatch.tensor_iterator import TensorIterator
from opscope.engine.iterator import shapes
from opscope.engine.ops.options import TensorOptions
from opscope.engine.ops.products import driver
from opscope.workbench.scenario import load_scenario, replay_case

LIBRARY = Path(__file__).parents[2] / "scenarios"
FILES = sorted(path for path in LIBRARY.rglob("*.toml") if "speed" not in path.parts)


def failures(path):
    outcomes = map(replay_case, load_scenario(path).cases)
    return [(outcome.case.name, outcome.problems) for outcome in outcomes if outcome.is_bad]


@pytest.mark.parametrize("path", FILES, ids=lambda path: path.stem)
def test_every_case_passes(path):
    assert failures(path) == []


def like_without_names(tensor, like=TensorOptions.like):
    return like(tensor)._replace(names=None)


def replace_counting_outputs(self, index, data):
    self.unsafe_replace_operand(index, data)


def read_as_if_writing(self):
    self.prepare_write()
    return self.address


def beta_as_a_multiplier(number, dtype, label, factor=driver._factor):
    return factor(number or 1e-30, dtype, label)


@pytest.mark.parametrize(
    ("file", "owner", "name", "broken"),
    [
        ("contracts/names", shapes, "unify_names", lambda a, b, labels: a or b),
        ("contracts/like-factories", TensorOptions, "like", like_without_names),
        ("contracts/reads-and-writes", TensorIterator, "unsafe_replace_input", replace_counting_outputs),
        ("contracts/reads-and-writes", Storage, "is_shared", False),
        ("contracts/reads-and-writes", Storage, "read_address", read_as_if_writing),
        ("contracts/overlap", launch, "read_first", lambda source, *labels: source),
        ("contracts/schemas", custom, "scalar_collection_problem", lambda schema: None),
        ("contracts/gradients", recording._OpNode, "_unpack", lambda self, saved: saved.tensor),
        ("products", driver, "_factor", beta_as_a_multiplier),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_breaking_a_rule_fails_a_scenario(file, owner, name, broken, monkeypatch):
    monkeypatch.setattr(owner, name, broken)
    try:
        assert failures(LIBRARY / f"{file}.toml")
    finally:
        settings.forget_launches()
