"""Every derivative in the registry against central differences, at float64 and complex128.

Both sides run on the reference back end. That tests the formulas and compiles nothing; the kernels that
they call are tested in test_records.py.
"""

import numpy as np
import pytest

from opscope import engine
from opscope.engine.core.arrays import read_array
from opscope.engine.dispatch.binding import bind
from opscope.engine.dispatch.calls import tensors_in
from opscope.engine.dispatch.op import Form
from opscope.engine.dispatch.registry import OPS
from opscope.workbench.compare.reference import reference_mode
from tests.support import op_cases, samples

SIZES = {"m": 3, "n": 4, "k": 5, "b": 2}
STEP = 1e-6

CASES = [
    pytest.param(op, dtype, id=f"{op.name}-{dtype}")
    for op in OPS.values()
    if op.derivatives or (op.composite and op.family != "factory")
    for dtype in (engine.float64, engine.complex128)
    if dtype in op.dtypes
    if "ctc_loss" not in op.name  # as in PyTorch, right only after a log_softmax; test_layers.py has that
]


def results_of(op, sample, tensors):
    engine.manual_seed(0)
    supply = iter(tensors)
    args, kwargs = samples.map_likes(sample, lambda like: next(supply))
    form = op_cases.first_form(op)
    if form is Form.INPLACE:  # a leaf cannot be written
        args = (args[0].clone(), *args[1:])
    results = [x for x in tensors_in([op_cases.call_engine(op, form, args, kwargs)]) if x.dtype.is_inexact]
    return results[:1] if op.family == "network" else results  # the others are saved for its backward op


def noise_like(array, generator):
    noise = generator.normal(size=array.shape)
    return np.asarray(noise + 1j * generator.normal(size=array.shape) if np.iscomplexobj(array) else noise)


def projection(weights, values):
    """The real loss whose gradient, by PyTorch's convention, is `weights`."""
    return sum(np.vdot(weight, value).real for weight, value in zip(weights, values, strict=True))


def check_sample(op, sample, dtype):
    """Returns the number of gradients that it compared."""
    generator = np.random.default_rng(0)
    arrays = [samples.draw(like, dtype, SIZES, generator) for like in samples.likes_of(sample)]

    def values_at(position, moved):
        tensors = [engine.from_numpy(np.array(moved if k == position else x)) for k, x in enumerate(arrays)]
        return [read_array(result) for result in results_of(op, sample, tensors)]

    leaves = [engine.from_numpy(np.array(x)).requires_grad_(x.dtype.kind in "fc") for x in arrays]
    supply = iter(leaves)
    for name, value in bind(op, *samples.map_likes(sample, lambda _: next(supply)))[1].items():
        if name.startswith("running_") and value is not None:  # statistics, which have no gradient
            value.requires_grad_(False)
    try:
        results = results_of(op, sample, leaves)
    except engine.OpError as error:
        if dtype.is_complex and error.kind == "dtype":  # an option that is for real numbers alone
            return 0
        raise
    if any(result.dtype.real is not engine.float64 for result in results):
        return 0  # too coarse for differences
    weights = [noise_like(read_array(result), generator) for result in results]
    for result, weight in zip(results, weights, strict=True):
        result.backward(engine.from_numpy(weight), retain_graph=True)
    inexact = [k for k, leaf in enumerate(leaves) if leaf.requires_grad and leaf.dtype.real is engine.float64]
    for position in inexact:
        array, grad = arrays[position], leaves[position].grad
        direction = noise_like(array, generator)
        ahead, behind = (
            projection(weights, values_at(position, array + s * direction)) for s in (STEP, -STEP)
        )
        claimed = 0 if grad is None else projection([read_array(grad)], [direction])
        assert claimed == pytest.approx((ahead - behind) / (2 * STEP), rel=1e-5, abs=1e-6), (
            f"tensor {position}"
        )
    return len(inexact)


@pytest.mark.parametrize(("op", "dtype"), CASES)
def test_gradient_matches_central_differences(op, dtype):
    with reference_mode():
        assert sum(check_sample(op, sample, dtype) for sample in op.samples)
