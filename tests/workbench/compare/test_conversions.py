import sys

import numpy as np
import pytest

from opscope import engine
from opscope.workbench.compare import conversions
from opscope.workbench.compare.conversions import Copier, contents_of, overwrite, storage_key


@pytest.fixture(params=["engine", "numpy", "torch"])
def library(request):
    if request.param == "torch":
        pytest.importorskip("torch", reason="copies into torch")
    return request.param


@pytest.mark.parametrize("dtype", [engine.float32, engine.bfloat16, engine.bool, engine.complex64])
def test_a_round_trip_keeps_gaps_offsets_and_aliasing(library, dtype):
    base = engine.from_numpy((np.arange(24) % 5).astype(dtype.numpy))
    views = [base.view(4, 6)[1:, ::2].t(), base[5].expand(3), base[7], base[:0], base]
    there = Copier(library)([*views, base])
    back = Copier("engine")(there)
    assert there[-1] is there[-2]
    assert len({storage_key(copy) for copy in back if copy.numel()}) == 1
    for view, copy in zip(views, back, strict=False):
        assert (copy.shape, copy.dtype) == (view.shape, dtype)
        if view.numel():
            assert (copy.stride(), copy.storage_offset()) == (view.stride(), view.storage_offset())
            assert np.array_equal(contents_of(copy).memory, contents_of(view).memory)


def test_a_copy_is_private_and_its_aliases_see_a_write(library):
    base = engine.from_numpy(np.zeros(4, np.uint8))
    whole, part = Copier(library)((base, base[2:]))
    overwrite(whole, np.arange(4, dtype=np.uint8))
    assert contents_of(part).values.tolist() == [2, 3]
    assert base.tolist() == [0, 0, 0, 0]


def test_a_reversed_array_is_read_but_not_made_a_tensor():
    reversed_array = np.arange(4.0)[::-1]
    assert contents_of(reversed_array).values.tolist() == [3, 2, 1, 0]
    with pytest.raises(engine.OpError, match="negative strides"):
        Copier("engine")(reversed_array)


def test_a_missing_torch_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "torch", None)
    with pytest.raises(conversions.MissingBackend, match="torch is not installed"):
        conversions.import_torch()
