"""What is released stays. A new public name is added to public_names.txt on purpose, and none is removed."""

from pathlib import Path

import opscope
from opscope import engine


def public_names():
    names = set(engine.__all__) | {f"cuda.{name}" for name in engine.cuda.__all__}
    for kind in (engine.Tensor, engine.TensorIterator, engine.TensorIteratorConfig):
        names |= {f"{kind.__name__}.{name}" for name in dir(kind) if not name.startswith("_")}
    return names


def test_opscopes_own_names_are_the_promised_ones():
    assert opscope.__all__ == ["check", "engine", "explain", "interpret_triton", "trace"]
    names = [name for name in dir(opscope.trace()) if not name.startswith("_")]
    assert names == ["calls", "findings", "to_json"]


def test_the_public_names_are_the_promised_ones():
    promised = Path(__file__).with_name("public_names.txt").read_text(encoding="utf-8").split()
    assert public_names() == set(promised)
    assert all(hasattr(engine, name) for name in engine.__all__)
