"""Random operands and flags, planned here and by PyTorch's real TensorIterator."""

import random

import pytest

from opscope.engine.core import dtypes
from opscope.engine.core.device import CPU
from opscope.engine.core.meta import tensor_meta
from opscope.engine.iterator import config as presets
from opscope.engine.iterator.build import build
from opscope.engine.iterator.plan import Operand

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


def random_tensor(rng, shape, dtype, memory=None):
    order = rng.sample(range(len(shape)), len(shape)) if rng.random() < 0.6 else reversed(range(len(shape)))
    strides, step, irregular = [0] * len(shape), 1, rng.random() < 0.4
    for dim in order:
        step *= rng.choice([1, 1, 2]) if irregular else 1
        strides[dim] = rng.choice([0, 1, step, step, step]) if irregular else step
        step *= max(shape[dim], 1)
    if memory is None or memory.dtype != getattr(torch, dtype):
        memory = torch.zeros(step + 8, dtype=getattr(torch, dtype))
    return memory.as_strided(shape, strides, rng.choice([0, 0, 1, 4]))


def random_call(rng):
    config = rng.choice(PRESETS)._replace(enforce_linear_iteration=rng.random() < 0.1)
    shape = [rng.choice([1, 1, 2, 2, 3, 4, 0 if rng.random() < 0.2 else 5]) for _ in range(rng.randrange(6))]
    memory = torch.zeros(120_000) if rng.random() < 0.2 else None

    def operand(shrink):
        own = [1 if shrink and rng.random() < 0.4 else size for size in shape]
        own = own[rng.randrange(len(own) + 1) :] if shrink and not config.is_reduction else own
        return random_tensor(rng, own, rng.choice(DTYPES), memory)

    count = rng.randint(1, 3) if config.promote_inputs_to_common_dtype else 1
    inputs = [operand(not config.is_reduction and rng.random() < 0.3) for _ in range(count)]
    choices = [operand(config.is_reduction or rng.random() < 0.2)]
    if config.resize_outputs:
        choices += [None, None, inputs[0]]
    return config, rng.choice(choices), inputs


def describe(tensor, role):
    if tensor is None:
        return Operand("out", role, None)
    meta = tensor_meta(tuple(tensor.shape), tensor.stride(), dtypes.BY_NAME[str(tensor.dtype)[6:]], CPU)
    return Operand(role, role, meta, tensor.storage_offset(), tensor.untyped_storage()._cdata, id(tensor))


@pytest.mark.parametrize("seed", range(5))
def test_plans_match_the_real_iterator(seed):
    rng = random.Random(seed)
    accepted = 0
    for _ in range(600):
        config, out, inputs = random_call(rng)
        planning = build(config, [describe(out, "write"), *(describe(x, "read") for x in inputs)])
        case = planning.stages[0].plan
        try:
            real = oracle.TensorIterator(outputs=[out], const_inputs=inputs, **config._asdict())
        except RuntimeError:
            assert planning.error, case
            continue
        assert not planning.error, case
        accepted += 1
        assert planning.plan.shape == tuple(real.shape), case
        for index, operand in enumerate(planning.plan.operands):
            assert operand.stride_bytes == tuple(real.strides(index)), case
            assert f"torch.{operand.dtype}" == str(real.dtype(index)), case
        if out is None:
            assert planning.plan.outputs[0].meta.strides == real.output().stride(), case
    assert accepted > 300
