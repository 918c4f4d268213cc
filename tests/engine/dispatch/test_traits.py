"""Each trait and role is held against what the op does."""

import numpy as np
import pytest

from opscope import engine
from opscope.engine.core.errors import OpError
from opscope.engine.dispatch.aten_names import public_name
from opscope.engine.dispatch.binding import signatures
from opscope.engine.dispatch.registry import FUNCTIONS, OPS
from opscope.engine.dispatch.traits import Role, Trait

BUILT_IN = [op for op in OPS.values() if not op.has(Trait.USER_CODE)]


def names_with(trait):
    return [op.name for op in BUILT_IN if op.has(trait)]


def test_only_random_and_uninitialised_factories_lack_a_reference():
    factories = [op for op in BUILT_IN if op.has(Trait.CREATES)]
    assert {op.name for op in factories if op.reference is None} == {
        op.name for op in factories if op.has(Trait.RANDOM, Trait.UNINITIALISED)
    }


def test_roles_name_arguments_or_results():
    for op in BUILT_IN:
        schemas = [signature.schema for signature in signatures(op)]
        known = {part.name or "out" for schema in schemas for part in (*schema.arguments, *schema.returns)}
        assert op.roles.keys() <= known, op.name


@pytest.mark.parametrize("name", names_with(Trait.HOMOGENEOUS))
def test_a_homogeneous_op_scales_with_its_input(name):
    x = engine.tensor([1.0, -2.0, 4.0])
    assert np.allclose(FUNCTIONS[name](x * 8, dim=0).tolist(), (FUNCTIONS[name](x, dim=0) * 8).tolist())


@pytest.mark.parametrize("name", [op.name for op in BUILT_IN if op.arguments_with(Role.DIVISOR)])
def test_an_integer_divisor_cannot_be_zero(name):
    options = {"rounding_mode": "floor"} if "rounding_mode" in OPS[name].schemas[0] else {}
    with pytest.raises(OpError, match="zero"):
        FUNCTIONS[name](engine.tensor([1]), engine.tensor([0]), **options)


@pytest.mark.parametrize(
    ("aten_name", "public"),
    [
        ("add_", "add_"),
        ("_log_softmax", "log_softmax"),
        ("unsafe_split", "split"),
        ("_local_scalar_dense", "item"),
        ("__lshift__", "bitwise_left_shift"),
        ("__irshift__", "bitwise_right_shift_"),
        ("maximum", "maximum"),
        ("_foreach_maximum_", "clamp_min_"),
        ("_foreach_norm", "linalg_vector_norm"),
        ("_foreach_mul", "mul"),
    ],
)
def test_public_names(aten_name, public):
    assert public_name(aten_name) == public
