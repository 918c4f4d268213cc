"""Generated operands and flags, planned here and by PyTorch's real TensorIterator."""

import pytest
from hypothesis import strategies as st

from opscope.engine.core import dtypes
from opscope.engine.core.device import CPU
from opscope.engine.core.meta import tensor_meta
from opscope.engine.iterator import config as presets
from opscope.engine.iterator.build import build
from opscope.engine.iterator.plan import Operand
from tests.support.strategies import layouts, one_in, shapes, share_accepted

torch = pytest.importorskip("torch", reason="the oracle is PyTorch's own iterator")
oracle = pytest.importorskip("torch._tensor_iterator", reason="needs PyTorch 2.13")

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

PRESETS = [
    presets.UNARY,
    presets.UNARY_FLOAT,
    presets.BINARY,
    presets.BINARY_FLOAT,
    presets.COPY,
    presets.REDUCE,
]
DTYPES = [dtype.name for dtype in dtypes.REALS] + ["float32"] * 12


@st.composite
def calls(draw):
    config = draw(st.sampled_from(PRESETS))._replace(enforce_linear_iteration=draw(one_in(10)))
    shape, shared = draw(shapes(5)), torch.zeros(120_000) if draw(one_in(5)) else None

    def operand(shrink):
        own = [1 if shrink and draw(one_in(3)) else size for size in shape]
        own = own[draw(st.integers(0, len(own))) :] if shrink and not config.is_reduction else own
        (strides, extent), dtype = draw(layouts(own)), getattr(torch, draw(st.sampled_from(DTYPES)))
        memory = (
            shared if shared is not None and shared.dtype == dtype else torch.zeros(extent + 8, dtype=dtype)
        )
        return memory.as_strided(own, strides, draw(st.sampled_from([0, 0, 1, 4])))

    count = draw(st.integers(1, 3)) if config.promote_inputs_to_common_dtype else 1
    inputs = [operand(shrink=not config.is_reduction and draw(one_in(3))) for _ in range(count)]
    if config.resize_outputs and not draw(one_in(4)):
        return config, inputs[0] if draw(one_in(3)) else None, inputs
    return config, operand(shrink=config.is_reduction or draw(one_in(5))), inputs


def describe(tensor, role):
    if tensor is None:
        return Operand("out", role, None)
    meta = tensor_meta(tuple(tensor.shape), tensor.stride(), dtypes.BY_NAME[str(tensor.dtype)[6:]], CPU)
    return Operand(role, role, meta, tensor.storage_offset(), tensor.untyped_storage()._cdata, id(tensor))


def assert_plans_agree(call):
    config, out, inputs = call
    planning = build(config, [describe(out, "write"), *(describe(x, "read") for x in inputs)])
    case = planning.stages[0].plan
    try:
        real = oracle.TensorIterator(outputs=[out], const_inputs=inputs, **config._asdict())
    except RuntimeError:
        assert planning.error, case
        return False
    assert not planning.error, case
    assert planning.plan.shape == tuple(real.shape), case
    for index, operand in enumerate(planning.plan.operands):
        assert operand.stride_bytes == tuple(real.strides(index)), case
        assert f"torch.{operand.dtype}" == str(real.dtype(index)), case
    if out is None:
        assert planning.plan.outputs[0].meta.strides == real.output().stride(), case
    return True


def test_plans_match_the_real_iterator():
    assert 0.4 < share_accepted(calls(), assert_plans_agree, 1200) < 1
