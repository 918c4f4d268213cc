import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import erf

from opscope.engine.core.device import CPU
from opscope.engine.core.dtypes import from_numpy_dtype
from opscope.engine.core.meta import tensor_meta
from opscope.workbench.accuracy.any_kernel import AnyKernel
from tests.support.faults import FAULTS, OPS, SCALES, operands


def passes(kernel, reference, *arrays):
    inputs, result = {str(k): x for k, x in enumerate(arrays)}, kernel(*arrays)

    def exact(changes):
        return (reference(*(x.astype(float) for x in (inputs | changes).values())),)

    meta = tensor_meta(result.shape, None, from_numpy_dtype(arrays[0].dtype), CPU)
    return not AnyKernel(inputs, (meta,), exact).wrong(0, result).any()


@given(st.sampled_from(list(OPS.values())), st.sampled_from(SCALES), st.integers(0, 999))
def test_faults_are_caught_at_every_scale_and_sound_kernels_pass(pair, scale, seed):
    right, arrays = pair[0], operands(scale, seed)
    assert passes(right, right, *arrays)
    assert [name for name, plant in FAULTS.items() if passes(plant(*pair), right, *arrays)] == []


@pytest.mark.parametrize("scale", SCALES)
def test_a_long_product_may_cancel(scale):
    assert passes(np.matmul, np.matmul, *operands(scale, side=256))


def test_small_half_results_are_not_all_alike():
    def reference(x):
        return x * 1e-3 / (1 + x * x)

    x = np.linspace(-3, 3, 15, dtype=np.float16)
    assert passes(reference, reference, x)
    assert not passes(lambda x: x * 0, reference, x)


def test_a_formula_may_cancel_in_its_tail():
    def gelu(x):
        return x / 2 * (1 + erf(x * 0.5**0.5))

    assert passes(gelu, gelu, np.float32([-4.5]))
