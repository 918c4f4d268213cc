from itertools import product

import pytest

from opscope import engine
from opscope.engine.core import dtypes
from opscope.engine.core.promotion import Rank, common_dtype


@pytest.mark.parametrize(
    ("weak", "rank", "expected"),
    [
        (dtypes.int64, Rank.ZERO_DIM, dtypes.int8),
        (dtypes.float64, Rank.ZERO_DIM, dtypes.float64),
        (dtypes.float64, Rank.NUMBER, dtypes.float32),
        (dtypes.uint8, Rank.TENSOR, dtypes.int16),
    ],
)
def test_a_lower_rank_counts_only_if_its_kind_is_higher(weak, rank, expected):
    assert common_dtype([(dtypes.int8, Rank.TENSOR), (weak, rank)]) is expected


@pytest.mark.filterwarnings("ignore:ComplexHalf")
def test_every_pair_matches_torch():
    torch = pytest.importorskip("torch", reason="compares with PyTorch")
    numbers = {dtype: kind(1) for kind, dtype in dtypes.NUMBER_DTYPES.items()}
    operands = [(dtype, rank) for dtype in dtypes.ALL for rank in Rank if rank or dtype in numbers]

    def in_torch(dtype, rank):
        return torch.ones((1,) * (rank - 1), dtype=getattr(torch, dtype.name)) if rank else numbers[dtype]

    for a, b in product(operands, repeat=2):
        expected = torch.result_type(in_torch(*a), in_torch(*b))
        assert f"torch.{common_dtype([a, b])}" == str(expected), (a, b)


def test_complex32_can_be_compared_in_but_not_returned():
    half = engine.tensor([0.1, 1.0], dtype=engine.float16)
    assert (half == 0.1 + 0j).tolist() == [True, False]
    with pytest.raises(engine.OpError, match="complex32"):
        half * 1j
