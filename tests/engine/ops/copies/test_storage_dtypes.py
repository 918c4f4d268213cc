"""float8 and the wider unsigned dtypes, which are stored and cast, and not computed with."""

import numpy as np
import pytest

from opscope import engine
from opscope.engine.core import dtypes

# Every value of 10 significant bits, so every tie, and the numbers just beside them.
HIGH_BITS = np.arange(1 << 18, dtype=np.int64) << 14
FLOATS = (HIGH_BITS[:, None] + [-1, 0, 1]).astype(np.uint32).view(np.float32).ravel()


@pytest.mark.parametrize("dtype", dtypes.FLOAT8S, ids=str)
def test_float8_casts_give_pytorchs_bits(dtype):
    torch = pytest.importorskip("torch")
    theirs = torch.from_numpy(FLOATS).to(getattr(torch, dtype.name)).view(torch.uint8).numpy()
    np.testing.assert_array_equal(engine.from_numpy(FLOATS).to(dtype).view(engine.uint8).numpy(), theirs)
    codes = engine.from_numpy(np.arange(256, dtype=np.uint8)).view(dtype)
    np.testing.assert_array_equal(codes.float().numpy(), torch.from_dlpack(codes).float().numpy())


@pytest.mark.parametrize("device", ["cpu", "cuda-sim"])
def test_they_are_made_viewed_copied_and_printed(device):
    x = engine.tensor([[0.3, 1000.0]], dtype=engine.float8_e4m3fn, device=device)
    joined = engine.cat([x, engine.full_like(x, 2)]).t().contiguous()
    assert joined.tolist() == [[0.3125, 2], [448, 2]] and "3.125e-01" in repr(joined)
    wide = engine.tensor([3.5, 2.0**63 + 2**20], dtype=engine.float64, device=device).to(engine.uint64)
    assert wide.tolist() == [3, 2**63 + 2**20] and wide.double().tolist() == wide.tolist()
    assert engine.tensor([-1], device=device).to(engine.uint32).to(engine.uint16).long().item() == 65535


@pytest.mark.parametrize("dtype", [engine.float8_e5m2, engine.uint32], ids=str)
@pytest.mark.parametrize("program", ["x + x", "x.sum()", "x @ x", "engine.ones(2).sum(dtype=x.dtype)"])
def test_arithmetic_is_refused(dtype, program):
    with pytest.raises(engine.OpError, match=f"only stores and casts {dtype}"):
        eval(program, {"x": engine.empty(2, 2, dtype=dtype), "engine": engine})
