import pytest

from opscope.engine.core import dtypes
from opscope.engine.core.device import CPU, CUDA
from opscope.engine.core.meta import tensor_meta
from opscope.engine.iterator import config
from opscope.engine.iterator.build import STAGES, build
from opscope.engine.iterator.plan import Operand

NEW = Operand("out", "write", None)


def operand(label, shape, strides=None, dtype=dtypes.float32, device=CPU, names=None, role="read", **more):
    return Operand(label, role, tensor_meta(shape, strides, dtype, device, names), **more)


def stage(planning, name):
    return next(stage for stage in planning.stages if stage.name == name)


def test_reasons_name_the_operand_that_decided():
    planning = build(
        config.BINARY, [NEW, operand("a", (8, 3, 4, 4), (48, 1, 12, 3)), operand("b", (3, 1, 1))]
    )
    assert stage(planning, "reorder_dimensions").summary.startswith("`a` decided the order")
    assert (
        "`b` steps 4 bytes along one and 0 along the other"
        in stage(planning, "coalesce_dimensions").reasons[0]
    )
    assert planning.plan.shape == (3, 128)
    assert planning.plan.dims == ((1,), (3, 2, 0))
    assert planning.plan.outputs[0].meta.strides == (48, 1, 12, 3)


def test_the_fast_path_skips_the_later_stages():
    planning = build(config.BINARY, [NEW, operand("a", (2, 3), (1, 2)), operand("b", (2, 3), (1, 2))])
    assert len(planning.stages) == len(STAGES)
    assert planning.plan.fast_path == "non_overlapping_dense"
    assert [stage.outcome for stage in planning.stages[-5:]] == ["changed"] + ["skipped"] * 4


def test_a_refusal_ends_the_stages():
    planning = build(config.BINARY, [NEW, operand("a", (2, 3)), operand("b", (4,))])
    assert (planning.stages[-1].name, planning.stages[-1].outcome) == ("compute_shape", "refused")
    assert planning.error.kind == "shape"
    assert "`a` (2, 3) and `b` (4,)" in str(planning.error)


@pytest.mark.parametrize(("device", "strides"), [(CPU, (4, 1)), (CUDA, (1, 3))])
def test_cast_temporaries_make_the_layout_depend_on_the_device(device, strides):
    expanded = operand("v", (3, 4), (0, 1), dtypes.int32, device)
    plan = build(config.BINARY, [NEW, expanded, operand("x", (3, 4), (1, 3), device=device)]).plan
    assert plan.outputs[0].meta.strides == strides
    assert (plan.inputs[0].temporary is not None) == (device is CPU)


def test_a_device_op_takes_one_cpu_scalar_only():
    on_gpu, scalar = operand("a", (3,), device=CUDA), operand("s", ())
    assert build(config.BINARY, [NEW, on_gpu, scalar]).plan.device is CUDA
    assert build(config.BINARY, [NEW, on_gpu, scalar, scalar]).error.kind == "device"
    assert build(config.BINARY, [NEW, on_gpu, operand("b", (3,))]).error.kind == "device"


def test_names_label_coalesced_dims():
    image = operand("x", (2, 3, 4, 5), names=("N", None, "H", "W"))
    planning = build(config.BINARY, [NEW, image, operand("bias", (3, 1, 1), names=("C", None, None))])
    assert [planning.plan.dim_label(dims) for dims in planning.plan.dims] == ["H·W", "C", "N"]
    assert "C comes from `bias`" in stage(planning, "compute_names").reasons


@pytest.mark.parametrize(("names", "problem"), [(("N", "H"), "clash"), (("C", None), "misaligned")])
def test_names_that_do_not_unify(names, problem):
    operands = [NEW, operand("a", (2, 2), names=(None, "C")), operand("b", (2, 2), names=names)]
    assert problem in str(build(config.BINARY, operands).error)


def test_a_declared_shape_stays_within_the_operands():
    fixed = config.UNARY._replace(static_shape=(2, 1))
    assert build(fixed, [operand("o", (2, 5), role="write"), operand("a", (2, 5))]).plan.shape == (2,)
    assert build(fixed, [operand("o", (1, 5), role="write"), operand("a", (2, 5))]).error.kind == "shape"
