import runpy
from pathlib import Path

import pytest


def test_only_the_families_that_the_docs_name_are_missing():
    torch = pytest.importorskip("torch", reason="the tags are PyTorch's")
    script = runpy.run_path(Path(__file__).parents[2] / "scripts" / "op_coverage.py")
    for tag, families in (
        (torch.Tag.core, ("fft", "dist_", "grid_sampler")),
        (torch.Tag.pointwise, ("bessel", "polynomial", "airy", "i0e", "i1e")),
    ):
        assert len(names := script["tagged"](tag)) > 150
        assert [name for name in script["missing"](names) if not any(x in name for x in families)] == []
